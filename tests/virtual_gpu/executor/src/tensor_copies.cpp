// Tensor copies (TMA) to shared memory. One spoils its destination at once, and lands only when the block is stalled.
#include "instruction.h"

namespace {

// Written by tensor_maps.py.
struct TensorMap {
  u64 address, flags, strides[4];
  u32 last[5], tag;
  u16 box[5];  // in the im2col mode: channels, and then pixels
  s16 lower[3], upper[3];
  u8 steps[5], rank, rounds_to_tf32, item_bytes, swizzle_bytes, is_im2col;
};

constexpr u32 TENSOR_MAP_TAG = 0x544d4150;

using Point = std::array<s64, 5>;

TensorMap read_tensor_map(Warp& warp, int lane, u64 address) {
  if (address % 64) fail("misaligned tensor map");
  u8 bytes[128];
  for (int at = 0; at < 128; at += 16)
    memcpy(bytes + at, locate(warp, lane, Space::generic, address + at, 16, Access::read), 16);
  TensorMap map;
  memcpy(&map, bytes, sizeof map);
  return map;
}

// Where each line of channels starts, in the order that they take in shared memory.
std::vector<Point> tiled_lines(const TensorMap& map, const Point& start) {
  std::vector<Point> lines;
  for (Point at = start;;) {
    lines.push_back(at);
    int axis = 1;
    for (; axis < map.rank && (at[axis] += map.steps[axis]) >= start[axis] + map.box[axis]; axis++)
      at[axis] = start[axis];
    if (axis == map.rank) return lines;
  }
}

// The window's origin walks the bounding box, image after image. `offsets` then pick the pixel.
std::vector<Point> im2col_lines(const TensorMap& map, Point at, const std::array<u16, 3>& offsets) {
  const int batch = map.rank - 1, offset_bits = 16 / (map.rank - 2);
  const auto last = [&](int axis) { return s64(map.last[axis]) + map.upper[axis - 1]; };
  for (int axis = 1; axis < batch; axis++) {
    if (at[axis] < map.lower[axis - 1] || at[axis] > last(axis))
      fail("an im2col copy starts at %ld on axis %d, outside its bounding box", at[axis], axis);
    if (offsets[axis - 1] >> offset_bits) fail("an im2col offset of %u is too large", offsets[axis - 1]);
  }
  std::vector<Point> lines;
  while (lines.size() < map.box[1]) {
    Point& pixel = lines.emplace_back(at);
    for (int axis = 1; axis < batch; axis++) pixel[axis] += offsets[axis - 1];
    int axis = 1;
    for (; axis < batch && (at[axis] += map.steps[axis]) > last(axis); axis++) at[axis] = map.lower[axis - 1];
    if (axis == batch) at[batch] += map.steps[batch];
  }
  return lines;
}

std::vector<Transfer::Chunk> chunks_of(const TensorMap& map, const std::vector<Point>& lines, u32 shared) {
  const u32 line_bytes = map.box[0] * map.item_bytes, span = std::max<u32>(16, map.swizzle_bytes);
  const s64 first_byte = lines[0][0] * map.item_bytes, end_byte = (s64(map.last[0]) + 1) * map.item_bytes;
  // The manual lets a swizzled copy start inside its pattern, but then descriptors need a base offset.
  if (first_byte % 16 || shared % (8 * span))
    fail("misaligned tensor copy from element %ld to %#x", lines[0][0], shared);
  std::vector<Transfer::Chunk> chunks;
  for (const Point& at : lines) {
    bool inside = true;
    u64 line = map.address;
    for (int axis = 1; axis < map.rank; axis++) {
      inside &= at[axis] >= 0 && at[axis] <= map.last[axis];
      line += at[axis] * map.strides[axis - 1];
    }
    for (u32 byte = 0; byte < line_bytes; byte += 16) {
      const s64 from = first_byte + byte;
      const u32 source_bytes = inside && from >= 0 ? std::clamp<s64>(end_byte - from, 0, 16) : 0;
      chunks.push_back({(const u8*)(line + from), swizzled(shared + byte, span), source_bytes});
    }
    shared += std::max(line_bytes, span);
  }
  return chunks;
}

void start_transfer(Warp& warp, int lane, Transfer transfer) {
  Block& block = *warp.block;
  const Mbarrier& barrier = mbarrier_at(block, transfer.barrier);
  const bool fenced = barrier.init_is_fenced || !warp.timeline.known.fenced.beyond(barrier.init);
  if (block.launch.races && block.launch.init_fence && !fenced)
    fail("no fence between a tensor copy and the init of its mbarrier at @%d", barrier.init.pc);
  for (const Transfer::Chunk& chunk : transfer.chunks) {
    if (chunk.source_bytes) block.global.access(warp, lane, u64(chunk.from), chunk.source_bytes, Access::read);
    block.shared.start_tensor_copy(warp, lane, chunk.to);
  }
  block.transfers.push_back(std::move(transfer));
}

void land(Block& block, const Transfer& transfer) {
  Mbarrier& barrier = mbarrier_at(block, transfer.barrier);
  barrier.phases_with_copies = barrier.phases + 1;
  barrier.copy_pc = transfer.pc;
  for (const Transfer::Chunk& chunk : transfer.chunks) {
    u32 words[4] = {};
    if (chunk.source_bytes) memcpy(words, chunk.from, chunk.source_bytes);
    if (transfer.rounds_to_tf32) {
      for (u32& word : words) word = encode(TF32, as_float(word));
    }
    memcpy(block.shared.land_tensor_copy(chunk.to, barrier.number, barrier.phases_with_copies), words, 16);
  }
  update_mbarrier(block, barrier, -16 * s64(transfer.chunks.size()), 0);
}

}  // namespace

// Lands the oldest that somebody waits for, or else the oldest.
bool land_a_transfer(Block& block) {
  if (block.transfers.empty()) return false;
  auto next = std::find_if(block.transfers.begin(), block.transfers.end(), [&](const Transfer& transfer) {
    return std::find(block.awaited.begin(), block.awaited.end(), transfer.barrier) != block.awaited.end();
  });
  if (next == block.transfers.end()) next = block.transfers.begin();
  land(block, *next);
  block.transfers.erase(next);
  return true;
}

// The next block may be given this shared memory.
void check_transfers_were_awaited(Block& block) {
  int pc = block.transfers.empty() ? -1 : block.transfers[0].pc;
  for (const Mbarrier& barrier : block.mbarriers) {
    u32 known = 0;
    for (const Warp& warp : block.warps) known = std::max(known, warp.timeline.known.phases_of(barrier.number));
    if (known < barrier.phases_with_copies) pc = barrier.copy_pc;
  }
  if (pc >= 0) fail("the block ends without waiting for the tensor copy at @%d", pc);
}

Operation decode_tensor_copy(Instruction& ins) {
  const size_t rank = ins.choose_one({"1d", "2d", "3d", "4d", "5d"}) + 1;
  const bool is_im2col = ins.choose({"tile", "im2col"}) == 1;
  ins.ignore({"async", "tensor", "L2::cache_hint", "mbarrier::complete_tx::bytes"});
  if (ins.take_space() != Space::shared || ins.take_space() != Space::global) unsupported();
  const Slots source = ins.operand(1), taps = is_im2col ? ins.operand(3) : Slots{};  // the map's address comes first
  if (source.size() != 2 + rank || (is_im2col && taps.size() != rank - 2)) unsupported();
  return [=, to = ins.address(0), map_address = ins.address(1), barrier = ins.address(2)](Warp& warp, Mask active) {
    for (int lane : Lanes{active}) {
      const TensorMap map = read_tensor_map(warp, lane, map_address.of(warp, lane));
      if (map.tag != TENSOR_MAP_TAG || map.rank != rank || map.is_im2col != is_im2col)
        fail("not a tensor map of this rank and mode");
      Point start{};
      std::array<u16, 3> offsets{};
      for (size_t axis = 0; axis < rank; axis++) start[axis] = s32(warp.r[source[2 + axis]][lane]);
      for (size_t axis = 0; axis < taps.size(); axis++) offsets[axis] = warp.r[taps[axis]][lane];
      const auto lines = is_im2col ? im2col_lines(map, start, offsets) : tiled_lines(map, start);
      start_transfer(
          warp, lane,
          {chunks_of(map, lines, to.of(warp, lane)), u32(barrier.of(warp, lane)), warp.pc, bool(map.rounds_to_tf32)});
    }
  };
}
