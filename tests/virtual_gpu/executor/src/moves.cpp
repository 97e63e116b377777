// Moves, selections, conversions of addresses, and the clock.
#include "lanewise.h"

namespace {

// Each reading moves a warp's clock on by this much, so that a timed spin ends soon. A wait with a time limit reads
// it only a few times, since the wait blocks.
constexpr u64 CLOCK_STEP = 1 << 16;

Operation pack_or_unpack(const Instruction& ins, Type type) {
  const Slots to = ins.operand(0), from = ins.operand(1);
  const int width = type.bytes() * 8 / std::max(to.size(), from.size());
  const u64 ones = from.size() == 1 ? ~0ull : (1ull << width) - 1;
  return [=](Warp& warp, Mask active) {
    Register whole{};
    for (size_t part = 0; part < from.size(); part++)
      for (int lane = 0; lane < 32; lane++) whole[lane] |= (warp.r[from[part]][lane] & ones) << part * width;
    for (size_t part = 0; part < to.size(); part++)
      for (int lane : Lanes{active}) warp.r[to[part]][lane] = whole[lane] >> part * width;
  };
}

Operation convert_address(Instruction& ins) {
  const bool from_generic = ins.take("to");
  const u64 window = window_of(ins.take_space()), kept = window && !from_generic ? ~0u : ~0ull;
  if (ins.take_type().bits != 64) unsupported();
  return vectorised(ins, [kept, shift = from_generic ? -window : window](u64 a) { return (a & kept) + shift; });
}

}  // namespace

Operation decode_move(Instruction& ins) {
  if (ins.name == "cvta") return convert_address(ins);
  if (ins.name == "isspacep")
    return lane_by_lane(ins, [space = ins.take_space()](u64 a) { return space_of(a) == space; });
  if (ins.name == "clock") {
    return [to = ins.slot(0)](Warp& warp, Mask active) {
      warp.clock += CLOCK_STEP;
      for (int lane : Lanes{active}) warp.r[to][lane] = warp.clock;
    };
  }
  const Type type = ins.take_type();
  if (ins.name == "selp") return vectorised(ins, [](u64 a, u64 b, u64 c) { return c & 1 ? a : b; });
  if (ins.name == "slct") {
    const bool by_float = ins.take_type().is_float();
    return lane_by_lane(ins, [=](u64 a, u64 b, u64 c) { return (by_float ? as_float(c) >= 0 : s32(c) >= 0) ? a : b; });
  }
  if (ins.name == "mapa")
    ins.take_space();  // a cluster has one block, so this is a plain move
  else if (!ins.is_plain_move())
    return pack_or_unpack(ins, type);
  return vectorised(ins, [](u64 a) { return a; });
}
