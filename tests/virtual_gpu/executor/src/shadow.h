// Remembers who last wrote and read each byte of some memory, to find races.
#pragma once
#include <cstdlib>

#include "timeline.h"

// A `constant` read is ld.global.nc. Volatile and relaxed accesses count as atomic.
enum class Access { read, constant, matrix_read, atomic_read, write, atomic_write, atomic };

inline const char* name_of(Access access) {
  return access < Access::write ? "read" : access == Access::atomic ? "atomic" : "write";
}

// Bytes that have always been accessed together.
struct Cell {
  Touch write;
  Touch reads[2];  // two that are not ordered; if they are of two warps, any write races with one

  // Both report a race by calling race(touch, its unordered lanes, what it does).
  template <class Race>
  void check_write_is_over(const Timeline& timeline, int lane, Race race) const {
    check(write, timeline, lane, "writes", race);
  }

  template <class Race>
  void check_reads_are_over(const Timeline& timeline, int lane, Race race) const {
    for (const Touch& read : reads) check(read, timeline, lane, "reads", race);
  }

  void note_read(const Timeline& timeline, const Touch& now) {
    const auto simultaneous = [&](const Touch& read) { return read.time == now.time && read.warp == now.warp; };
    Touch& first = reads[0];
    const bool replaces_first = !timeline.is_of_earlier_block(first) && !timeline.known.accesses.beyond(first);
    Touch& slot = simultaneous(first) || replaces_first ? first : reads[1];
    if (simultaneous(slot))
      slot.lanes |= now.lanes;
    else
      slot = now;
  }

 private:
  template <class Race>
  static void check(const Touch& touch, const Timeline& timeline, int lane, const char* verb, Race race) {
    const Mask lanes = timeline.is_of_earlier_block(touch) ? touch.lanes : timeline.unordered(touch, lane);
    if (lanes) race(touch, lanes, verb);
  }
};

// Each 16 bytes are one cell, until a smaller access splits them.
class Shadow {
 public:
  Shadow() = default;
  Shadow(const Shadow&) = delete;
  ~Shadow() { free_cells(); }

  void reset(u64 bytes);

  // Calls visit(cell) on the cells of an access, which must not cross a multiple of 16.
  template <class Visit>
  void each_cell(u64 offset, u32 size, Visit visit) {
    const int needed = std::countr_zero(offset | size | 16);
    if (shifts_[offset / 16] > needed) split(offset / 16, needed);
    const int shift = shifts_[offset / 16];
    Cell* cell = &cells_[shift][offset >> shift];
    for (const Cell* end = cell + (size >> shift); cell < end; cell++) visit(*cell);
  }

  // Makes 16 bytes one cell again.
  void overwrite(u64 offset, const Touch& write);

 private:
  static constexpr int WHOLE = 4, UNTOUCHED = 5;

  void split(u64 piece, int shift);
  Cell* cells_of(u64 piece, int shift);
  void free_cells();

  std::vector<u8> shifts_;       // log2 of each piece's bytes per cell
  Cell* cells_[WHOLE + 1] = {};  // by that shift; only the cells that it selects are initialised
  u64 capacity_ = 0;             // in pieces
};
