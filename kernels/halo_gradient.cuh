// What the weight gradients over halo tiles share. A block keeps to one tile of channels and takes every
// `shares`-th tile of the rest. It leaves partial sums, which another kernel adds in a fixed order.
#include "halo.cuh"

struct Params {
  Tiling tiling;
  index_t tiles, shares;  // for one tile of channels
};

struct Share {
  index_t channel_tile, number;

  INLINE Share(const Params& p) : number(blockIdx.x) { channel_tile = take_digit(number, p.tiling.tiles[CHANNEL]); }

  // Calls `use(place, oldest)` with each of the block's pairs of tiles in shared memory. See `walk`.
  template <class Use>
  INLINE void for_each_tile(const T* x, const T* y, const Params& p, Use use) const {
    clear_tiles(p.tiling);
    ROLLED for (index_t tile = number; tile < p.tiles; tile += p.shares) {
      walk(x, p.tiling, place_of(channel_tile, tile, p.tiling), [&](const Place& place, int oldest) {
        load_box<POSITIONS_INNER, POSITIONS_INNER == TILE_INNER>(positions_tile<T>(p.tiling), y, p.tiling.positions,
                                                                 place);
        await_tiles();
        use(place, oldest);
      });
      __syncthreads();
    }
  }

  // `partials` is (slots, channels, FILTER_TAPS) without gaps, and `channel` counts within the tile.
  INLINE void write(Acc* partials, const Params& p, index_t slot, int channel, int tap, Acc sum) const {
    const index_t channels = p.tiling.positions.size[CHANNEL];
    const index_t filter = channel_tile * p.tiling.positions.advance[CHANNEL] + channel;
    if (filter < channels) partials[(slot * channels + filter) * FILTER_TAPS + tap] = sum;
  }
};
