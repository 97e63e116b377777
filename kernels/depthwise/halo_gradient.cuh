// What the weight gradients over halo tiles share. A persistent block sums over its tiles (`BlockTiles`), which are one
// split-K slice, and common/split_k_reduce.cu adds the slices in a fixed order. The source is x, and the positions y.
//
// Given, beside the constants of halo.cuh:
//   Acc        the accumulators' type
//   Positions  y's element type in its array
#include "depthwise/halo.cuh"

struct Params {
  Tiling tiling;
};

INLINE T* positions_tile(const Tiling& tiling) { return reinterpret_cast<T*>(shared_memory + tiling.positions_byte); }

// Calls `use(tile_index)` with each of the block's tiles of x and y in shared memory.
template <class Use>
INLINE void for_each_tile(const Source* x, const Positions* y, const Tiling& tiling, const BlockTiles& block, Use use) {
  clear_tiles(tiling);
  ROLLED for (index_t tile = block.number; tile < tiling.tile_count; tile += tiling.tile_step) {
    const TileIndex tile_index = block.tile_at(tile, tiling);
    load_source(x, tiling, tile_index, [&] {
    load_box<POSITIONS_INNER, POSITIONS_ADJACENT>(positions_tile(tiling), y, tiling.positions, tile_index);
    });
    use(tile_index);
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
