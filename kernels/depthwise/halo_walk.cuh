// A block may walk along the depth with a tile one plane deep. Either of two ways then loads each source plane once:
//   RING > 1     The last RING source planes stay in shared memory, and each step loads one over the oldest.
//   CARRIED > 1  A step has one source plane, and threads keep the CARRIED planes of positions it meets in registers.
//
// If AHEAD, the next step's loads start before this step's arithmetic, into one more buffer.
#include "depthwise/halo.cuh"

constexpr bool WALKS = RING > 1 || CARRIED > 1;

// Step n has the source under tile n of the walk or, if CARRIED > 1, the first plane of it. So there are CARRIED - 1
// more steps than tiles.
struct Step {
  Place first;
  int number, tiles;

  // Of the tile `back` before this step's.
  INLINE bool has_tile(int back = 0) const { return !WALKS || u32(number - back) < u32(tiles); }

  INLINE Place place(int back = 0) const {
    Place moved = first;
    moved.tile[DEPTH] += number - back;
    return moved;
  }

  // Whether the step finishes no tile, and has met only the zeros before the array.
  INLINE bool is_idle(const Box& source) const {
    return number < CARRIED - 1 && DEPTH_MODE == Padding::zeros && place().origin(source, DEPTH) < 0;
  }
};

INLINE void load_source(T* tile, const T* array, const Tiling& tiling, Place place) {
  if constexpr (PATCH_FILTERS > 1) place.tile[CHANNEL] = uindex_t(place.origin(tiling.positions, CHANNEL)) / FILTERS;
  load_padded_box<SOURCE_INNER, SOURCE_ADJACENT, DEPTH_MODE, ROW_MODE, COLUMN_MODE>(tile, array, tiling.source, place);
}

// `fetch(step)` starts whatever other loads a step needs. `use(step)` finds them done, and its source in the buffers
// from `step.number` on. It may overwrite the first of those.
template <class Fetch, class Use>
INLINE void walk(const T* array, const Tiling& tiling, Place first, Fetch fetch, Use use) {
  if constexpr (WALKS) first.tile[DEPTH] *= tiling.steps;
  const int tiles = WALKS ? least<index_t>(tiling.steps, tiling.positions.size[DEPTH] - first.tile[DEPTH]) : 1;
  const int steps = tiles + CARRIED - 1;
  ROLLED for (int number = 1 - RING; number < steps + AHEAD; number++) {
    if (number > 0) AHEAD ? await_tiles() : __syncthreads();
    if (number < steps) {
      const Step coming = {first, number, tiles};
      load_source(source_tile(tiling, number + RING - 1), array, tiling, coming.place(1 - RING));
      if (number >= 0) fetch(coming);
    }
    if (number < AHEAD) continue;
    if constexpr (!AHEAD) await_tiles();
    use(Step{first, number - AHEAD, tiles});
  }
}
