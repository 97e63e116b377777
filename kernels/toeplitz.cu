// out[position] = finish(sum over filter rows of the source rows times that filter row's Toeplitz matrix).
//
// A block owns one tile, and its warps take the patches in turn; see halo.cuh. Strides and dilations are 1.
#include "halo_filter.cuh"
#include "toeplitz.cuh"

constexpr int M = PATCH_ROWS / 16;
using Product = Toeplitz<M, PATCH_COLUMNS / 8, TAP_COLUMNS>;

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT)
    toeplitz(const T* source, const Weight* weights, Out* out, const Bias* bias, const Residual* residual,
             const Params p) {
  const Tiling& tiling = p.tiling;
  const Place place = own_place(tiling);
  clear_tiles(tiling);
  load_source(source, tiling, place);
  T* filters = filters_tile<T>(p);
  load_filters(filters, weights, p, place);
  await_tiles();

  const int pitch = tiling.source.pitch[ROW];
  ROLLED for (int number = threadIdx.x / 32; number < tiling.patch_count; number += blockDim.x / 32) {
    const Patch patch(number, tiling);
    const Bias own_bias = early_bias(bias, p, place, patch);
    const T* filter = filters + patch.channel * FILTER_PITCH;
    Product product;
    ROLLED for (int first = 0; first < FILTER_ROWS; first += TAP_ROWS) {
      const T* corner = source_tile() + patch.source_slot(tiling.source, first) + Product::pointed_column();
      const T* rows[M];
      UNROLL for (int m = 0; m < M; m++) rows[m] = corner + Product::pointed_row(m) * pitch;
      ROLLED for (int filter_row = first; filter_row < first + TAP_ROWS; filter_row++) {
        product.add(rows, filter + filter_row * TAP_COLUMNS);
        UNROLL for (int m = 0; m < M; m++) rows[m] += pitch;
      }
    }
    product.repair([&](int row, int column) {
      float sum = 0;
      ROLLED for (int filter_row = 0; filter_row < FILTER_ROWS; filter_row++) {
        const T* cells = source_tile() + patch.source_slot(tiling.source, filter_row) + row * pitch + column;
        sum = add_plainly(sum, cells, filter + filter_row * TAP_COLUMNS, TAP_COLUMNS);
      }
      return sum;
    });
    Staged* staged = positions_tile<Staged>(tiling) + patch.slot(tiling.positions);
    UNROLL for (int i = 0; i < Product::COUNT; i += 2) {
      const Vector<float, 2> pair = {product.sums[i], product.sums[i + 1]};
      stage(staged + Product::row(i) * tiling.positions.pitch[ROW] + Product::column(i), pair, own_bias);
    }
  }
  store_staged(out, positions_tile<Staged>(tiling), bias, residual, p, place);
}
