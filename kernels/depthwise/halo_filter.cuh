// The two ends of a forward pass or input gradient over halo tiles: filters in, finished positions out.
//
// Sums pass through shared memory, so that stores are wide and coalesced whatever the patch and the layout.
#include "common/epilogue.cuh"
#include "depthwise/halo_walk.cuh"

// Finishing a sum before it is staged halves the staged bytes, but repeats the activation's code for every sum.
using Staged = Select<FINISH_EARLY, Out, Acc>;

struct Params {
  Tiling tiling;
  Filters filters;
  int filters_byte;  // where they lie in shared memory
  int filter_count;  // the patches' channels; beyond LANES they start again
  View residual;
  index_t bias_offset, bias_step;
};

// Channels past the array's last repeat it.
INLINE uindex_t array_channel(const Tiling& tiling, const Place& place, int patch_channel, int filter) {
  const index_t channel = place.origin(tiling.positions, CHANNEL) + channel_of(tiling, patch_channel, filter);
  return least(channel, tiling.positions.size[CHANNEL] - 1);
}

// The tile's filters in shared memory, as (patch channel, band, tap, filter), to be read CHUNK elements at a time.
template <class Element, int BAND_TAPS, int CHUNK>
struct FilterTile {
  static constexpr int BAND_CHUNKS = (BAND_TAPS * PATCH_FILTERS + CHUNK - 1) / CHUNK;
  // Odd, so that neighbouring channels use different banks.
  static constexpr int CHUNKS = FILTER_TAPS / BAND_TAPS * BAND_CHUNKS | 1;

  static INLINE Element* band(const Params& p, int patch_channel, int number = 0) {
    return reinterpret_cast<Element*>(shared_memory + p.filters_byte) +
           (patch_channel * CHUNKS + number * BAND_CHUNKS) * CHUNK;
  }

  // Follow with `await_tiles`. The last tap fills up its band's last chunk.
  static INLINE void load(const Weight* weights, const Params& p, const Place& place) {
    constexpr u32 BAND_SIZE = BAND_CHUNKS * CHUNK, SIZE = FILTER_TAPS / BAND_TAPS * BAND_SIZE;
    const index_t* step = p.filters.step;
    _Pragma("unroll 2") for (u32 i = threadIdx.x; i < u32(p.filter_count) * SIZE; i += blockDim.x) {
      const u32 local = i / SIZE, rest = i % SIZE;
      const u32 tap = rest / BAND_SIZE * BAND_TAPS + least<u32>(rest % BAND_SIZE / PATCH_FILTERS, BAND_TAPS - 1);
      const int row = tap / TAP_COLUMNS, column = tap % TAP_COLUMNS;
      const uindex_t channel = array_channel(p.tiling, place, LANES > 1 ? local % LANES : local, rest % PATCH_FILTERS);
      const index_t group = channel / FILTERS, filter = channel % FILTERS;
      const index_t at = p.filters.offset + group * step[0] + filter * step[1] + column * step[5] +
                         row / (TAP_DEPTH * TAP_ROWS) * step[2] + row / TAP_ROWS % TAP_DEPTH * step[3] +
                         row % TAP_ROWS * step[4];
      Element* slot = band(p, local) + rest;
      if constexpr (same<Weight, T> && same<Element, T>) start_copy<1>(slot, weights + at, true);
      else *slot = convert<Element>(convert<T>(weights[at]));
    }
  }
};

// The bias that `stage` needs.
INLINE Bias early_bias(const Bias* bias, const Params& p, const Place& place, const Patch& patch, int filter = 0) {
  const index_t channel = array_channel(p.tiling, place, patch.channel, filter);
  return gather_if<HAS_BIAS && FINISH_EARLY, 1>(bias + (p.bias_offset + channel * p.bias_step), 0)[0];
}

// Sum i takes `bias[i * bias_step]`.
template <int N>
INLINE void stage(Staged* at, const Vector<Acc, N>& sums, const Bias* bias, int bias_step = 0) {
  if constexpr (FINISH_EARLY) store(at, finish(sums, gather_if<true, N>(bias, bias_step), {}));
  else store(at, sums);
}

template <int N, class Element>
INLINE Vector<Out, N> finish_staged(const Vector<Element, N>& staged, const Bias* bias, const Residual* residual,
                                    const Params& p, index_t image, const index_t (&cell)[4]) {
  if constexpr (FINISH_EARLY) {
    return staged;
  } else {
    const index_t bias_step = POSITIONS_INNER == CHANNEL ? p.bias_step : 0;
    return finish(staged, gather_if<HAS_BIAS, N>(bias + (p.bias_offset + cell[CHANNEL] * p.bias_step), bias_step),
                  load_if<HAS_RESIDUAL, N>(residual + locate(p.residual, image, cell)));
  }
}

INLINE void store_staged(Out* out, const Staged* tile, const Bias* bias, const Residual* residual, const Params& p,
                         const Place& place) {
  __syncthreads();
  store_box<POSITIONS_INNER, POSITIONS_ADJACENT>(
      out, tile, p.tiling.positions, place, [&](const auto& staged, const index_t(&cell)[4]) {
        return finish_staged(staged, bias, residual, p, place.image, cell);
      });
}
