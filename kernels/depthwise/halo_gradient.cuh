// What the weight gradients over halo tiles share. A persistent block sums over its tiles (`BlockTiles`), which are one
// split-K slice, and common/split_k_reduce.cu adds the slices in a fixed order. Here x is the source, and y the positions.
//
// Given, beside the constants of halo.cuh:
//   Acc  the accumulators' type
#include "depthwise/halo_walk.cuh"

struct Params { Tiling tiling; };

INLINE T* positions_tile(const Tiling& tiling, const WalkStep& step) {
  return reinterpret_cast<T*>(shared_memory + tiling.positions_byte) + (step.number & PREFETCH) * tiling.positions_pitch;
}

// Calls `use(step)` with each of the block's pairs of tiles in shared memory. See `walk`.
template <class Use>
INLINE void for_each_tile(const T* x, const T* y, const Tiling& tiling, const BlockTiles& block, Use use) {
  clear_tiles(tiling);
  const auto fetch = [&](const WalkStep& step) {
    if (step.has_tile())
      load_box<POSITIONS_INNER, POSITIONS_ADJACENT>(positions_tile(tiling, step), y, tiling.positions, step.tile_at());
  };
  ROLLED for (index_t tile = block.number; tile < tiling.tile_count; tile += tiling.tile_step) {
    walk(x, tiling, block.tile_at(tile, tiling), fetch, use);
    __syncthreads();
  }
}

// `partials` is (slices, channels, FILTER_TAPS) without gaps, and `channel` counts within the tile.
INLINE void write_partial(Acc* partials, const Tiling& tiling, const BlockTiles& block, index_t slice, int channel, int tap,
                          Acc sum) {
  const index_t channels = tiling.positions.size[CHANNEL];
  const index_t filter = block.channel_tile * tiling.positions.advance[CHANNEL] + channel;
  if (filter < channels) partials[(slice * channels + filter) * FILTER_TAPS + tap] = sum;
}
