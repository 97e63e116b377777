#include "global_memory.h"

// A shadow is many times the size of its buffer.
constexpr u64 MOST_BYTES_SHADOWED = 64 << 20;

void GlobalMemory::start_launch(const Span* buffers, size_t count, bool checks_races) {
  buffers_.clear();
  for (size_t i = 0; i < count; i++) buffers_.push_back({buffers[i], nullptr});
  recent_ = buffers_.data();
  checks_races_ = checks_races;
  shadows_used_ = 0;
}

void GlobalMemory::find(u64 address, u32 size, Access access) {
  const auto starts_later = [](u64 at, const Buffer& buffer) { return at < buffer.start; };
  const auto next = std::upper_bound(buffers_.begin(), buffers_.end(), address, starts_later);
  recent_ = &*(next == buffers_.begin() ? next : next - 1);
  if (recent_->holds(address, size)) return;
  const bool next_is_nearer =
      next != buffers_.end() && s64(next->start - address) < s64(address - recent_->start - recent_->size);
  const Buffer& nearest = next_is_nearer ? *next : *recent_;
  fail("out of bounds: %s of %u bytes at %#lx, which is byte %ld of a buffer of %lu", name_of(access), size, address,
       s64(address - nearest.start), nearest.size);
}

// Nothing orders two blocks. Atomics are not followed, since a compare-and-swap loop starts with a plain read.
void GlobalMemory::check_races(Warp& warp, int lane, u64 address, u32 size, Access access) {
  if (access == Access::atomic_read || access > Access::write) return;
  if (!recent_->shadow) {
    if (recent_->size > MOST_BYTES_SHADOWED || shadows_used_ == std::size(shadows_)) return;
    recent_->shadow = &shadows_[shadows_used_++];
    recent_->shadow->reset(recent_->size + 16);
  }
  const Timeline& timeline = warp.timeline;
  const Touch now = warp.touch(lane);
  const auto race = [&](Touch other, Mask lanes, const char* verb) {
    other.lanes = lanes;
    fail("race: %s of byte %lu of a buffer by thread %d, which thread %d of %s block %s at @%d", name_of(access),
         address - recent_->start, now.thread(), other.thread(),
         timeline.is_of_earlier_block(other) ? "another" : "this", verb, other.pc);
  };
  recent_->shadow->each_cell(address - recent_->start / 16 * 16, size, [&](Cell& cell) {
    if (cell.write.kind != Touch::none) {
      if (access == Access::constant)
        fail("read through the read-only cache of what this launch writes at @%d", cell.write.pc);
      cell.check_write_is_over(timeline, lane, race);
    }
    if (access != Access::write) return cell.note_read(timeline, now);
    cell.check_reads_are_over(timeline, lane, race);
    cell = {now};
  });
}
