// A block may walk along the depth of a volume, with a tile one frame deep. Either of two ways then loads each source
// frame once:
//   RING > 1     The last RING source frames stay in shared memory, and each step loads one over the oldest.
//   CARRIED > 1  Shared memory has one source frame, and threads keep the CARRIED frames of positions that it meets in
//                registers.
// If PREFETCH is 1, the next step's loads start before this step's arithmetic, into one more buffer.
// With RING and CARRIED both 1, a walk is a single step.
#include "depthwise/halo.cuh"

constexpr bool WALKS = RING > 1 || CARRIED > 1;

// Step n has the source frames under tile n of the walk. If CARRIED > 1 it has only the first of them, and tile n is
// complete CARRIED - 1 steps later.
struct WalkStep {
  TileIndex first;
  int number, tiles;

  // Of the tile `back` before this step's.
  INLINE bool has_tile(int back = 0) const { return !WALKS || u32(number - back) < u32(tiles); }

  INLINE TileIndex tile_at(int back = 0) const {
    TileIndex moved = first;
    moved.tile[DEPTH] += number - back;
    return moved;
  }

  // Whether the step finishes no tile, and has met only the zeros before the array.
  INLINE bool is_idle(const Box& source) const {
    return number < CARRIED - 1 && DEPTH_MODE == Padding::zeros && tile_at().origin(source, DEPTH) < 0;
  }
};

INLINE void load_source(T* tile, const T* array, const Tiling& tiling, TileIndex tile_index) {
  if constexpr (SUBTILE_FILTERS > 1) tile_index.tile[CHANNEL] = uindex_t(tile_index.origin(tiling.positions, CHANNEL)) / FILTERS;
  load_padded_box<SOURCE_INNER, SOURCE_ADJACENT, DEPTH_MODE, ROW_MODE, COLUMN_MODE>(tile, array, tiling.source, tile_index);
}

// `fetch(step)` starts whatever other loads a step needs. `use(step)` finds them done, and its source in the buffers
// from `step.number` on. It may overwrite the first of those.
template <class Fetch, class Use>
INLINE void walk(const T* array, const Tiling& tiling, TileIndex first, Fetch fetch, Use use) {
  if constexpr (WALKS) first.tile[DEPTH] *= tiling.steps;
  const int tiles = WALKS ? least<index_t>(tiling.steps, tiling.positions.size[DEPTH] - first.tile[DEPTH]) : 1;
  const int steps = tiles + CARRIED - 1;
  ROLLED for (int number = 1 - RING; number < steps + PREFETCH; number++) {
    if (number > 0) PREFETCH ? await_tiles() : __syncthreads();
    if (number < steps) {
      const WalkStep coming = {first, number, tiles};
      load_source(source_tile(tiling, number + RING - 1), array, tiling, coming.tile_at(1 - RING));
      if (number >= 0) fetch(coming);
    }
    if (number < PREFETCH) continue;
    if constexpr (!PREFETCH) await_tiles();
    use(WalkStep{first, number - PREFETCH, tiles});
  }
}
