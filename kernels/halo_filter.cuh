// The two ends of a forward pass or input gradient over halo tiles: filters in, finished positions out.
//
// Sums pass through shared memory, so that stores are wide and coalesced whatever the patch and the layout.
#include "epilogue.cuh"
#include "halo.cuh"

// Finishing a sum before it is staged halves the staged bytes, but repeats the activation's code for every sum.
using Staged = Select<FINISH_EARLY, Out, Acc>;

// Odd, so that neighbouring channels use different banks.
constexpr int FILTER_PITCH = FILTER_TAPS | 1;

struct Params {
  Tiling tiling;
  Filters filters;
  int filters_byte;  // where they lie in shared memory
  View residual;
  index_t bias_offset, bias_step;
};

INLINE Place own_place(const Tiling& tiling) {
  index_t number = blockIdx.x;
  const index_t channel_tile = take_digit(number, tiling.tiles[CHANNEL]);
  return place_of(channel_tile, number, tiling);
}

// The tile's filters in shared memory, FILTER_PITCH apart.
template <class Element>
INLINE Element* filters_tile(const Params& p) { return reinterpret_cast<Element*>(shared_memory + p.filters_byte); }

// Follow with `await_tiles`.
template <class Element>
INLINE void load_filters(Element* filters, const Weight* weights, const Params& p, const Place& place) {
  const Box& positions = p.tiling.positions;
  const index_t* step = p.filters.step;
  const u32 count = p.tiling.patches[CHANNEL].value * FILTER_TAPS;
  _Pragma("unroll 2") for (u32 i = threadIdx.x; i < count; i += blockDim.x) {
    const int local = i / FILTER_TAPS, tap = i % FILTER_TAPS, row = u32(tap) / TAP_COLUMNS;
    const uindex_t channel = least(place.origin(positions, CHANNEL) + local, positions.size[CHANNEL] - 1);
    const index_t at = p.filters.offset + index_t(channel / FILTERS) * step[0] + index_t(channel % FILTERS) * step[1] +
                       row / (TAP_DEPTH * TAP_ROWS) * step[2] + row / TAP_ROWS % TAP_DEPTH * step[3] +
                       row % TAP_ROWS * step[4] + tap % TAP_COLUMNS * step[5];
    filters[local * FILTER_PITCH + tap] = convert<Element>(convert<T>(weights[at]));
  }
}

// The bias that `stage` needs.
INLINE Bias early_bias(const Bias* bias, const Params& p, const Place& place, const Patch& patch) {
  const Box& positions = p.tiling.positions;
  const index_t channel = least(place.origin(positions, CHANNEL) + patch.channel, positions.size[CHANNEL] - 1);
  return gather_if<HAS_BIAS && FINISH_EARLY, 1>(bias + (p.bias_offset + channel * p.bias_step), 0)[0];
}

template <int N>
INLINE void stage(Staged* at, const Vector<Acc, N>& sums, Bias bias) {
  if constexpr (FINISH_EARLY) store(at, finish(sums, gather_if<true, N>(&bias, 0), {}));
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
  store_box<POSITIONS_INNER, POSITIONS_INNER == TILE_INNER>(
      out, tile, p.tiling.positions, place, [&](const auto& staged, const index_t(&cell)[4]) {
        return finish_staged(staged, bias, residual, p, place.image, cell);
      });
}
