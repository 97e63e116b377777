// What the weight gradients over halo tiles share. A block takes its `Share` of the tiles and leaves partial sums,
// which another kernel adds in a fixed order.
#include "depthwise/halo_walk.cuh"

struct Params { Tiling tiling; };

INLINE T* positions_tile(const Tiling& tiling, const Step& step) {
  return reinterpret_cast<T*>(shared_memory + tiling.positions_byte) + (step.number & AHEAD) * tiling.positions_pitch;
}

// Calls `use(step)` with each of the block's pairs of tiles in shared memory. See `walk`.
template <class Use>
INLINE void for_each_tile(const T* x, const T* y, const Tiling& tiling, const Share& share, Use use) {
  clear_tiles(tiling);
  const auto fetch = [&](const Step& step) {
    if (step.has_tile())
      load_box<POSITIONS_INNER, POSITIONS_ADJACENT>(positions_tile(tiling, step), y, tiling.positions, step.place());
  };
  ROLLED for (index_t tile = share.number; tile < tiling.tile_count; tile += tiling.shares) {
    walk(x, tiling, share.place(tile, tiling), fetch, use);
    __syncthreads();
  }
}

// `partials` is (slots, channels, FILTER_TAPS) without gaps, and `channel` counts within the tile.
INLINE void write_partial(Acc* partials, const Tiling& tiling, const Share& share, index_t slot, int channel, int tap,
                          Acc sum) {
  const index_t channels = tiling.positions.size[CHANNEL];
  const index_t filter = share.channel_tile * tiling.positions.advance[CHANNEL] + channel;
  if (filter < channels) partials[(slot * channels + filter) * FILTER_TAPS + tap] = sum;
}
