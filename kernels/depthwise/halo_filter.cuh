// The two ends of a forward pass or input gradient over halo tiles: filters in, results out.
// Accumulators are staged in shared memory, so that stores are wide and coalesced whatever the subtile and the layout.
//
// Given, beside the constants of halo.cuh and common/epilogue.cuh:
//   Weight        the filters' element type
//   FINISH_EARLY  whether the epilogue runs before staging. That halves the staged bytes of a 16-bit result, but
//                 repeats the activation's code for every accumulator, and cannot add a residual.
#include "common/epilogue.cuh"
#include "depthwise/halo.cuh"

using Staged = Select<FINISH_EARLY, Out, Acc>;

struct Params {
  Tiling tiling;
  Filters filters;
  int filters_byte;  // where they lie in shared memory
  Strides residual;
  index_t bias_offset, bias_step;
};

// Clamped to the array, for a last tile that overhangs its channels.
INLINE uindex_t array_channel(const Tiling& tiling, const TileIndex& tile_index, int subtile_channel, int filter) {
  const index_t channel = tile_index.origin(tiling.positions, CHANNEL) + channel_of(tiling, subtile_channel, filter);
  return least(channel, tiling.positions.size[CHANNEL] - 1);
}

// The tile's filters in shared memory, as (subtile channel, band, tap, filter), to be read VECTOR elements at a time.
template <class Element, int BAND_TAPS, int VECTOR>
struct FilterTile {
  static constexpr int BAND_VECTORS = (BAND_TAPS * SUBTILE_FILTERS + VECTOR - 1) / VECTOR;
  // Odd, so that neighbouring channels use different banks.
  static constexpr int VECTORS = FILTER_TAPS / BAND_TAPS * BAND_VECTORS | 1;

  static INLINE Element* band(const Params& p, int subtile_channel, int number = 0) {
    return reinterpret_cast<Element*>(shared_memory + p.filters_byte) +
           (subtile_channel * VECTORS + number * BAND_VECTORS) * VECTOR;
  }

  // Follow with `await_tiles`. A band is padded to whole vectors with copies of its last tap.
  static INLINE void load(const Weight* weights, const Params& p, const TileIndex& tile_index) {
    constexpr u32 BAND_SIZE = BAND_VECTORS * VECTOR, SIZE = FILTER_TAPS / BAND_TAPS * BAND_SIZE;
    const index_t* step = p.filters.step;
    _Pragma("unroll 2") for (u32 i = threadIdx.x; i < u32(p.tiling.subtiles[CHANNEL].value) * SIZE; i += blockDim.x) {
      const u32 local = i / SIZE, rest = i % SIZE;
      const u32 tap = rest / BAND_SIZE * BAND_TAPS + least<u32>(rest % BAND_SIZE / SUBTILE_FILTERS, BAND_TAPS - 1);
      const int row = tap / TAP_COLUMNS, column = tap % TAP_COLUMNS;
      const uindex_t channel = array_channel(p.tiling, tile_index, local, rest % SUBTILE_FILTERS);
      const index_t group = channel / FILTERS, filter = channel % FILTERS;
      const index_t at = p.filters.offset + group * step[0] + filter * step[1] + column * step[5] +
                         row / (TAP_DEPTH * TAP_ROWS) * step[2] + row / TAP_ROWS % TAP_DEPTH * step[3] +
                         row % TAP_ROWS * step[4];
      Element* shared_offset = band(p, local) + rest;
      if constexpr (same<Weight, OperandType> && same<Element, OperandType> && !CONJUGATE)
        start_copy<1>(shared_offset, weights + at, true);
      else
        *shared_offset = conjugate_if<CONJUGATE>(as_cell<Element>(weights[at]));
    }
  }
};

// The bias that `stage` needs.
INLINE Bias early_bias(const Bias* bias, const Params& p, const TileIndex& tile_index, const Subtile& subtile,
                       int filter = 0) {
  const index_t channel = array_channel(p.tiling, tile_index, subtile.channel, filter);
  return gather_if < HAS_BIAS && FINISH_EARLY, 1 > (bias + (p.bias_offset + channel * p.bias_step), 0)[0];
}

// Accumulator i takes `bias[i * bias_step]`.
template <int N>
INLINE void stage(Staged* at, const Vector<Acc, N>& acc, const Bias* bias, int bias_step = 0) {
  if constexpr (FINISH_EARLY)
    store(at, finish(acc, gather_if<true, N>(bias, bias_step), {}));
  else
    store(at, acc);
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
                         const TileIndex& tile_index) {
  __syncthreads();
  store_box<POSITIONS_INNER, POSITIONS_ADJACENT>(
      out, tile, p.tiling.positions, tile_index, [&](const auto& staged, const index_t(&cell)[4]) {
        return finish_staged(staged, bias, residual, p, tile_index.image, cell);
      });
}
