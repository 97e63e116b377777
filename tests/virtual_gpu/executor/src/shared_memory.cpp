// Bounds, races and uninitialised reads in the generic proxy.
#include "shared_memory.h"

void SharedMemory::start_launch(u32 start, u32 end, int warps, bool checks_races, bool has_async_proxy) {
  bytes_.resize(end);
  start_ = start;
  warps_ = warps;
  checks_races_ = checks_races;
  checks_async_proxy_ = checks_races && has_async_proxy;
  // Readers need no clearing for each block, as the times of earlier blocks are behind every horizon.
  readers_.assign(checks_async_proxy_ ? (end / 16 + 1) * warps : 0, {});
}

void SharedMemory::start_block() {
  std::fill(bytes_.begin(), bytes_.end(), GARBAGE);
  if (checks_races_) shadow_.reset(bytes_.size());
  if (checks_async_proxy_) arrivals_.assign(bytes_.size() / 16 + 1, {});
}

void SharedMemory::fail_to_reach(u32 address, u32 size, Access access) const {
  if (address & (size - 1)) fail("misaligned %s of %u bytes at shared byte %d", name_of(access), size, offset(address));
  fail("out of bounds: %s of %u bytes at byte %d of %d of shared memory", name_of(access), size, offset(address),
       offset(bytes_.size()));
}

auto SharedMemory::race_reporter(Warp& warp, int lane, u32 address, const char* what) const {
  return [=, this, &warp](Touch other, Mask lanes, const char* verb) {
    other.lanes = lanes;
    fail("race: %s of shared byte %d by thread %d, which thread %d %s at @%d", what, offset(address),
         warp.touch(lane).thread(), other.thread(), verb, other.pc);
  };
}

void SharedMemory::check_write_is_over(const Cell& cell, Warp& warp, int lane, u32 address, const char* what) const {
  if (cell.write.kind == Touch::copy_in_flight)
    fail("%s of shared byte %d while the async copy at @%d is in flight", what, offset(address), cell.write.pc);
  cell.check_write_is_over(warp.timeline, lane, race_reporter(warp, lane, address, what));
}

void SharedMemory::check_reads_are_over(const Cell& cell, Warp& warp, int lane, u32 address, const char* what) const {
  cell.check_reads_are_over(warp.timeline, lane, race_reporter(warp, lane, address, what));
}

[[gnu::flatten]] void SharedMemory::check_generic(Warp& warp, int lane, u32 address, u32 size, Access access) {
  if (checks_async_proxy_) check_beside_async_proxy(warp, lane, address, access);
  const bool is_atomic = access == Access::atomic_read || access > Access::write;
  const Touch now = warp.touch(lane, is_atomic ? Touch::atomic : Touch::plain);
  const char* const what = name_of(access);
  bool some_written = false, all_written = true;
  shadow_.each_cell(address, size, [&](Cell& cell) {
    some_written |= cell.write.kind != Touch::none;
    all_written &= cell.write.kind != Touch::none;
    if (!is_atomic || cell.write.kind != Touch::atomic) check_write_is_over(cell, warp, lane, address, what);
    if (access >= Access::write) {
      check_reads_are_over(cell, warp, lane, address, what);
      cell = {now};
    } else if (!is_atomic) {
      cell.note_read(warp.timeline, now);
    }
  });
  if (access == Access::write || access == Access::atomic_write) return;
  // A whole vector may overhang the data that a kernel needs. The rest is garbage, which shows if it is used.
  const bool may_overhang = access == Access::read && size == 16;
  if (!(may_overhang ? some_written : all_written))
    fail("uninitialised %s of %u bytes at shared byte %d", what, size, offset(address));
}

void SharedMemory::start_copy(Warp& warp, int lane, u32 address, u32 size) {
  memset(access(warp, lane, address, size, Access::write), GARBAGE, size);
  if (!checks_races_) return;
  const Touch copy = warp.touch(lane, Touch::copy_in_flight);
  if (size == 16)
    shadow_.overwrite(address, copy);
  else
    shadow_.each_cell(address, size, [&](Cell& cell) { cell.write = copy; });
}

u8* SharedMemory::land_copy(Warp& warp, u32 address, u32 size) {
  if (checks_races_) {
    shadow_.each_cell(address, size, [&](Cell& cell) {
      cell.write.time = warp.timeline.now();
      cell.write.kind = Touch::plain;
    });
  }
  return &bytes_[address];
}
