// cp.async.bulk.tensor, from global to shared memory. A copy is a run of lines along the map's first axis.

namespace emulator {

// `span` is 128, 64 or 32 bytes, or 0 for none.
inline unsigned swizzled(unsigned address, unsigned span) {
  return span ? address ^ (address / 128 % (span / 16)) * 16 : address;
}

void read_line(unsigned char* line, const TensorMap& map, const int64_t* at, const char* site) {
  memset(line, 0, map.box[0] * map.itemsize);
  const int64_t first = std::max<int64_t>(at[0], 0), end = std::min(at[0] + map.box[0], int64_t(map.last[0]) + 1);
  uintptr_t address = uintptr_t(map.address) + first * map.itemsize;
  for (int i = 1; i < map.rank; i++) {
    if (at[i] < 0 || at[i] > map.last[i]) return;
    address += at[i] * map.strides[i - 1];
  }
  if (first >= end) return;
  const size_t size = (end - first) * map.itemsize;
  const auto holds = [&](const Region& region) { return allows(region, address, size, READ); };
  if (std::none_of(launch->regions, launch->regions + launch->region_count, holds))
    fail_outside(address, size, READ, site);
  memcpy(line + (first - at[0]) * map.itemsize, (const void*)address, size);
  if (map.type != TFLOAT32) return;
  for (unsigned* bits = (unsigned*)line; bits < (unsigned*)line + map.box[0]; bits++)
    *bits = (*bits & 0x7fffffff) > 0x7f800000 ? 0x7fffe000 : (*bits + 0xfff + (*bits >> 13 & 1)) & ~0x1fffu;
}

// Where the lines of one copy are.
struct LineWalk {
  int lines = 1;
  int64_t at[5], restart[5], last[5], shift[5] = {};

  LineWalk(const TensorMap& map, const int* start, const unsigned short* tap, const char* site) {
    for (int i = 0; i < map.rank; i++) {
      at[i] = restart[i] = start[i], last[i] = start[i] + map.box[i] - 1;
      if (i) lines *= (map.box[i] + map.steps[i] - 1) / map.steps[i];
    }
    if (!map.im2col) return;
    lines = map.box[1], last[map.rank - 1] = INT64_MAX;
    for (int i = 1; i < map.rank - 1; i++) {
      restart[i] = map.lower[i - 1], last[i] = int64_t(map.last[i]) + map.upper[i - 1], shift[i] = tap[i - 1];
      if (at[i] < restart[i] || at[i] > last[i]) fail(site, nullptr, "an im2col copy starts outside its bounding box");
      if (shift[i] >> 16 / (map.rank - 2)) fail(site, nullptr, "an im2col offset of %d is too large", int(shift[i]));
    }
  }

  void next(const TensorMap& map) {
    for (int i = 1; i < map.rank && (at[i] += map.steps[i]) > last[i]; i++) at[i] = restart[i];
  }
};

void load_tensor(void* shared, const void* encoded, void* barrier_address, int rank, const int* start,
                 const unsigned short* tap) noexcept {
  const char* const site = CALLER;
  const TensorMap& map = *(const TensorMap*)encoded;
  if (map.rank != rank || map.im2col != bool(tap)) fail(site, nullptr, "the tensor map has another rank or mode");
  Barrier& barrier = barrier_at(barrier_address, site);
  if (!barrier.published) fail(site, nullptr, "a tensor copy uses a barrier that has not been published");

  LineWalk walk(map, start, tap, site);
  const size_t offset = shared_offset(shared), line_bytes = map.box[0] * map.itemsize, bytes = walk.lines * line_bytes;
  if (offset >= sizeof shared_memory || offset + bytes > size_t(launch->shared_bytes))
    fail(site, nullptr, "out of bounds: tensor copy of %zu bytes to shared byte %td", bytes, offset);
  // The manual allows a swizzled copy to start inside its pattern, but then descriptors need a base offset.
  if (shared_address(shared) % std::max(128, 8 * map.swizzle) || start[0] * map.itemsize % 16)
    fail(site, nullptr, "misaligned tensor copy from element %d to shared byte %zu", start[0], offset);
  if (map.swizzle && line_bytes != map.swizzle) fail(site, nullptr, "lines shorter than the swizzle are not emulated");
  check_not_barrier(offset, bytes, "overwrite", site);

  const Clock& clock = own_clock();
  for (Piece* piece = pieces + offset / 16; piece < pieces + (offset + bytes) / 16; piece++) {
    check_free(*piece, clock, "overwrite", site);
    piece->barrier = &barrier - barriers.data(), piece->landed = barrier.phase + 1, piece->copy_site = site;
  }
  // The pieces guard these bytes from now on, so to the other checks they have been there all along.
  for_each_cell(shared, bytes, [](Cell& cell, size_t) { cell = {block_start}; });

  for (unsigned to = shared_address(shared); walk.lines--; walk.next(map)) {
    alignas(16) unsigned char line[256 * 8];
    int64_t at[5];
    for (int i = 0; i < rank; i++) at[i] = walk.at[i] + walk.shift[i];
    read_line(line, map, at, site);
    for (size_t byte = 0; byte < line_bytes; byte += 16, to += 16)
      memcpy(shared_memory + (swizzled(to, map.swizzle) - SHARED_BASE), line + byte, 16);
  }
  barrier.missing_bytes -= bytes, barrier.last_loaded = barrier.phase + 1, barrier.copy_site = site;
  settle(barrier, site);
}

}  // namespace emulator
