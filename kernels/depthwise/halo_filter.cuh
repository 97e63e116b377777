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

INLINE index_t tap_offset(const Filters& filters, uindex_t channel, u32 row, u32 column) {
  const index_t* step = filters.step;
  const index_t group = channel / FILTERS, filter = channel % FILTERS;
  return filters.offset + group * step[0] + filter * step[1] + int(row / (TAP_DEPTH * TAP_ROWS)) * step[2] +
         int(row / TAP_ROWS % TAP_DEPTH) * step[3] + int(row % TAP_ROWS) * step[4] + int(column) * step[5];
}

// Calls `put(i, weights[offset(i)])` for each i below `count`, with several loads in flight before the first is needed.
template <class Offset, class Put>
INLINE void load_taps(const Weight* weights, u32 count, Offset offset, Put put) {
  constexpr int BATCH = FILTER_TAPS > 256 ? 8 : FILTER_TAPS > 64 ? 4 : FILTER_TAPS > 16 ? 2 : 1;
  ROLLED for (u32 first = threadIdx.x; first < count; first += BATCH * blockDim.x) {
    Weight batch[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) batch[i] = weights[offset(least(first + i * blockDim.x, count - 1))];
    UNROLL for (int i = 0; i < BATCH; i++)
      if (first + i * blockDim.x < count) put(first + i * blockDim.x, batch[i]);
  }
}

// The bias that `stage` needs.
INLINE Bias early_bias(const Bias* bias, const Params& p, const TileIndex& tile_index, const Subtile& subtile,
                       int filter = 0) {
  const index_t channel = array_channel(p.tiling, tile_index, subtile.channel, filter);
  constexpr bool WANTED = HAS_BIAS && FINISH_EARLY;
  return gather_if<WANTED, 1>(bias + (p.bias_offset + channel * p.bias_step), 0)[0];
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
