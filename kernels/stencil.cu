// out[position] = finish(sum over source channels and taps of filter[tap] * source[cell(position, tap)]).
//
// A block owns one tile and a thread one patch of it; see halo.cuh. Only real taps are multiplied, so a NaN stays in
// its windows. The staged sums take the place of the source tile, or of a ring's oldest plane.
#include "halo_filter.cuh"
#include "stencil.cuh"

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT)
    stencil(const T* source, const Weight* weights, Out* out, const Bias* bias, const Residual* residual,
            const Params p) {
  const Tiling& tiling = p.tiling;
  const Patch patch(threadIdx.x, tiling);
  Acc* filters = filters_tile<Acc>(p);
  bool has_filters = false;
  clear_tiles(tiling);
  walk(source, tiling, own_place(tiling), [&](const Place& place, int oldest) {
    if (!has_filters) load_filters(filters, weights, p, place);
    has_filters = true;
    const Bias own_bias = early_bias(bias, p, place, patch);
    await_tiles();

    constexpr int CHUNK = chunk_for<Staged>(PATCH_COLUMNS);
    Vector<Acc, CHUNK> sums[PATCH_ROWS][PATCH_COLUMNS / CHUNK] = {};
    if (patch.repeat == 0) {
      ROLLED for (int band = 0; band < BANDS; band++) {
        if (!patch.meets(band * BAND)) continue;
        const auto taps = gather_if<true, BAND_TAPS>(filters + patch.channel * FILTER_PITCH + band * BAND_TAPS, 1);
        for_each_product(tiling.source, patch, band, oldest, [&](int row, int column, int tap, Acc cell) {
          Acc& sum = sums[row][column / CHUNK][column % CHUNK];
          sum = multiply_add(taps[tap], cell, sum);
        });
      }
    }
    __syncthreads();

    Staged* tile = reinterpret_cast<Staged*>(source_tile() + oldest * tiling.source.pitch[DEPTH]);
    if (patch.repeat == 0) {
      Staged* staged = tile + patch.slot(tiling.positions);
      UNROLL for (int row = 0; row < PATCH_ROWS; row++) {
        UNROLL for (int chunk = 0; chunk < PATCH_COLUMNS / CHUNK; chunk++)
          stage(staged + row * tiling.positions.pitch[ROW] + chunk * CHUNK * LANES, sums[row][chunk], own_bias);
      }
    }
    store_staged(out, tile, bias, residual, p, place);
  });
}
