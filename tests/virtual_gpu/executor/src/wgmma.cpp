// wgmma and setmaxnreg. Each warp computes its 16 rows of a product at once. The checks then hold the product's
// registers and shared memory until the wait that covers it.
#include "product_registers.h"
#include "tile.h"

namespace {

// Where a matrix is in shared memory. A line is a row of a, or a column of b.
struct Descriptor {
  u32 start, leading, stride, span;

  explicit Descriptor(u64 bits)
      : start(field(bits, 0)),
        leading(field(bits, 16)),
        stride(field(bits, 32)),
        span(std::array{16, 128, 64, 32}[bits >> 62]) {
    if (bits >> 49 & 7) fail("a descriptor's base offset is not modelled");
  }

  static u32 field(u64 bits, int shift) { return (bits >> shift & 0x3fff) * 16; }
  bool is_swizzled() const { return span > 16; }

  // One half of a line's terms, when those are adjacent.
  u32 terms_of(u32 line, u32 half) const {
    return swizzled(start + line / 8 * stride + line % 8 * span + half * (is_swizzled() ? 16 : leading), span);
  }

  // One term of eight 16-bit lines, when lines are adjacent.
  u32 lines_of(u32 term, u32 first_line) const {
    const u32 across = is_swizzled() ? leading : stride, along = is_swizzled() ? stride : leading,
              byte = 2 * first_line;
    return swizzled(start + byte / span * across + byte % span + term % 8 * span + term / 8 * along, span);
  }
};

// Calls put(line - first, term, value) for `count` lines.
template <class F>
void read_described(Warp& warp, const Tile& tile, u64 bits, bool transposed, int first, int count, F put) {
  const Descriptor descriptor(bits);
  const int per_piece = tile.terms / 2;
  double values[8];
  const auto read = [&](u32 address) {
    tile.unpack<4>(warp.block->shared.read_for_product(warp, address, warp.group.products.back().time), values);
  };
  for (int line = 0; line < count; line += transposed ? 8 : 1) {
    if (transposed) {
      for (int term = 0; term < tile.terms; term++) {
        read(descriptor.lines_of(term, first + line));
        for (int i = 0; i < 8; i++) put(line + i, term, values[i]);
      }
    } else {
      for (int half = 0; half < 2; half++) {
        read(descriptor.terms_of(first + line, half));
        for (int i = 0; i < per_piece; i++) put(line, half * per_piece + i, values[i]);
      }
    }
  }
}

u64 uniform_operand(Warp& warp, int slot, u64 significant = ~0ull) {
  for (int lane = 1; lane < 32; lane++)
    if ((warp.r[slot][lane] ^ warp.r[slot][0]) & significant)
      fail("divergence: lane %d gives wgmma other operands", lane);
  warp.group.note(warp.pc, warp.r[slot][0] & significant);
  return warp.r[slot][0] & significant;
}

Operation start_product(Instruction& ins) {
  const Shape shape(ins);
  const Type sum = ins.take_type(), factor = ins.take_type();
  const Slots d = ins.operand(0), a = ins.operand(1);
  const bool in_registers = a.size() == 4, may_transpose = factor.bits == 16;
  const bool known_types = sum == F32 && ins.take_type() == factor && is_factor(factor) && factor != F64;
  const bool known_shape = shape.m == 64 && shape.n % 8 == 0 && shape.n <= 256 && shape.k * factor.bits == 256;
  const size_t operands = 6 + (may_transpose ? 2 - in_registers : 0);
  if (!known_types || !known_shape || int(d.size()) != shape.n / 2 || ins.operands.size() != operands) unsupported();
  if (ins.immediate(4) != 1 || ins.immediate(5) != 1) unsupported();  // negated factors
  const bool a_transposed = may_transpose && !in_registers && ins.immediate(6);
  const bool b_transposed = may_transpose && ins.immediate(operands - 1);
  return converged([=, b = ins.slot(2), adding = ins.slot(3)](Warp& warp) {
    const u32 time = warp.timeline.tick();
    warp.group.products.push_back({time, warp.group.groups, warp.pc, in_registers});
    hold_registers(warp, d, time, true);
    Tile& tile = Tile::of(factor, 16, shape.n, shape.k);
    if (in_registers) {
      hold_registers(warp, a, time, false);
      tile.read_a(warp, a);
    } else {
      read_described(warp, tile, uniform_operand(warp, a[0]), a_transposed, warp.index % 4 * 16, 16,
                     [&](int row, int term, double value) { tile.a[row][term] = value; });
    }
    read_described(warp, tile, uniform_operand(warp, b), b_transposed, 0, shape.n,
                   [&](int column, int term, double value) { tile.b(term, column) = value; });
    tile.read_c(warp, d, uniform_operand(warp, adding, 1));
    tile.multiply(warp.block->launch);
    tile.write_c(warp, d);
  });
}

void wait_for_products(Warp& warp, u32 groups_left) {
  auto& products = warp.group.products;
  auto product = products.begin();
  for (; product != products.end() && product->group + groups_left < warp.group.groups; ++product)
    warp.timeline.complete_product(product->time, product->uses_registers);
  products.erase(products.begin(), product);
}

}  // namespace

void check_warpgroups_are_done(Block& block) {
  for (const Warp& warp : block.warps) {
    const WarpgroupState& own = warp.group;
    if (!own.products.empty()) fail("the block ends without waiting for the wgmma at @%d", own.products[0].pc);
    const size_t first = warp.index / 4 * 4;
    for (size_t other = first; own.history && other < first + 4; other++) {
      if (other >= block.warps.size() || block.warps[other].group.history != own.history)
        fail("divergence: warp %zu does not run the wgmma and setmaxnreg of warp %d, up to @%d", other, warp.index,
             own.last_pc);
    }
  }
}

Operation decode_wgmma(Instruction& ins) {
  ins.ignore({"sync", "aligned"});
  if (ins.take("fence")) return converged([](Warp& warp) { warp.group.fences++; });
  if (ins.take("commit_group")) return converged([](Warp& warp) { warp.group.groups++; });
  if (ins.take("wait_group"))
    return converged([left = ins.immediate(0)](Warp& warp) { wait_for_products(warp, left); });
  if (!ins.take("mma_async")) unsupported();
  return start_product(ins);
}

// The block's pool starts empty: a warp can take only what another has given up.
Operation decode_setmaxnreg(Instruction& ins) {
  const bool grows = ins.choose_one({"dec", "inc"}) == 1;
  const int count = ins.immediate(0);
  ins.ignore({"sync", "aligned", "u32"});
  if (count < 24 || count > 256 || count % 8) unsupported();
  return [=](Warp& warp, Mask active) -> Mask {
    if (!warp.has_gathered(active, ALL)) return active;
    if (!warp.group.registers) return 0;
    const int more = count - warp.group.registers;
    if (grows ? more < 0 : more > 0) fail("setmaxnreg cannot go from %d to %d that way", warp.group.registers, count);
    if (more > warp.block->spare_registers) return active;
    warp.block->spare_registers -= more;
    warp.block->events++;
    warp.group.registers = count;
    warp.group.note(warp.pc, count);
    return 0;
  };
}
