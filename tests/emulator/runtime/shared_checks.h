// Remembers who last wrote and read each part of shared memory, to find races and uninitialised reads.

namespace emulator {

// Time advances at every barrier. An access is visible to all once a block barrier has followed it.
unsigned now, block_start, last_barrier;

struct WarpTimes {
  unsigned all_met, some_met;  // the last __syncwarp of the whole warp, and of a part of it
  unsigned met[32][32];        // the last of the second kind that two lanes shared
} warp_times[MAX_THREADS / 32];

struct Cell {
  unsigned written, read;  // times
  unsigned reading_lanes;
  unsigned short writer;
  unsigned char reading_warp;
  bool in_flight : 1, atomic : 1;
  const char *write_site, *read_site;
};

// Cells are as large as the launch's accesses have allowed so far.
Cell cells[sizeof shared_memory];
int cell_shift;

void forget_shared_memory() {
  now = 0, cell_shift = 4;
  memset(cells, 0, sizeof(Cell) * (launch->shared_bytes / 16 + 1));
  memset(warp_times, 0, sizeof(WarpTimes) * ((launch->threads + 31) / 32));
}

__attribute__((noinline)) void split_cells() {
  cell_shift--;
  for (int i = (launch->shared_bytes - 1) >> cell_shift; i > 0; i--) cells[i] = cells[i / 2];
}

inline bool happened_before(unsigned time, int thread) {
  if (time < last_barrier || thread == current->index) return true;
  const WarpTimes& times = warp_times[current->warp()];
  return thread / 32 == current->warp() && time < std::max(times.all_met, times.met[current->lane()][thread % 32]);
}

// Warps run one at a time between barriers, so a read by an earlier warp is the one worth keeping.
inline void note_read(Cell& cell, const char* site) {
  const int warp = current->warp();
  const bool stale = cell.read < last_barrier;
  if (!stale && cell.reading_warp != warp) return;
  if (stale || cell.read < warp_times[warp].all_met) cell.reading_lanes = 0;
  // One time serves all the readers, so those that are already ordered before this one must go.
  if (cell.read < warp_times[warp].some_met) FOR_EACH_LANE(lane, cell.reading_lanes)
    if (happened_before(cell.read, warp * 32 + lane)) cell.reading_lanes &= ~(1u << lane);
  cell.reading_lanes |= 1u << current->lane();
  cell.read = now, cell.reading_warp = warp, cell.read_site = site;
}

inline void check_cell(Cell& cell, size_t offset, Access access, const char* site) {
  const char* const name = ACCESS_NAMES[access];
  if (cell.in_flight && cell.written >= block_start)
    fail(site, cell.write_site, "%s of shared byte %zu while an async copy to it is in flight", name, offset);
  if (!happened_before(cell.written, cell.writer) && !(access == ATOMIC && cell.atomic))
    fail(site, cell.write_site, "race: %s of shared byte %zu, which thread %d writes", name, offset, cell.writer);
  if (access == READ) return note_read(cell, site);
  if (cell.read >= last_barrier) FOR_EACH_LANE(lane, cell.reading_lanes) {
    const int reader = cell.reading_warp * 32 + lane;
    if (!happened_before(cell.read, reader))
      fail(site, cell.read_site, "race: %s of shared byte %zu, which thread %d reads", name, offset, reader);
  }
  cell.written = now, cell.writer = current->index, cell.write_site = site;
  cell.in_flight = false, cell.atomic = access == ATOMIC;
}

inline size_t shared_offset(const void* at) { return uintptr_t(at) - uintptr_t(shared_memory); }

template <class Visit>
inline void for_each_cell(const void* at, size_t size, Visit visit) {
  const size_t offset = shared_offset(at);
  while ((offset | size) & ((1 << cell_shift) - 1)) split_cells();
  for (size_t byte = offset; byte < offset + size; byte += 1 << cell_shift) visit(cells[byte >> cell_shift], byte);
}

inline void check_shared(const void* at, size_t size, size_t alignment, Access access, const char* site,
                         Traffic traffic) {
  const size_t offset = shared_offset(at);
  if (offset >= sizeof shared_memory || offset + size > size_t(launch->shared_bytes))
    fail(site, nullptr, "out of bounds: %s of %zu bytes at byte %td of %d of shared memory", ACCESS_NAMES[access], size,
         offset, launch->shared_bytes);
  if (offset & (alignment - 1))
    fail(site, nullptr, "misaligned %s of %zu bytes at shared byte %zu", ACCESS_NAMES[access], size, offset);
  if (has_barriers) check_beside_copies(offset, size, access, site);
  size_t unwritten = 0;
  for_each_cell(at, size, [&](Cell& cell, size_t byte) {
    unwritten += size_t(cell.written < block_start) << cell_shift;
    check_cell(cell, byte, access, site);
  });
  // A whole vector may overhang the data that a kernel needs. The rest is poison, which shows if it is used.
  const bool may_overhang = traffic == SHARED_READ && size >= 16;
  if (access != WRITE && unwritten >= (may_overhang ? size : 1))
    fail(site, nullptr, "uninitialised %s of %zu bytes at shared byte %zu", ACCESS_NAMES[access], size, offset);
  if (launch->counting) note_request(site, traffic, offset, size);
}

}  // namespace emulator
