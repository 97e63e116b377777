// partials[slot][filter][filter row][tap] = sum over rows of y, of the row of x under that filter row times the
// Toeplitz matrix of y's row.
//
// A block owns a share of the tiles; see halo_gradient.cuh. Its warps are a multiple of the tile's channels, so a warp
// that takes the patches in turn keeps to one filter, and has a slot of its own. Strides and dilations are 1.
#include "depthwise/halo_gradient.cuh"
#include "depthwise/toeplitz.cuh"

constexpr int M = (FILTER_ROWS + 15) / 16;
using Product = Toeplitz<M, (TAP_COLUMNS + 7) / 8, PATCH_COLUMNS>;

extern "C" __global__ void __launch_bounds__(MOST_THREADS, BLOCKS_PER_SM)
    toeplitz_gradient(const T* x, const T* y, float* partials, const Params p) {
  const Tiling& tiling = p.tiling;
  const Share share(tiling);
  const int warps = blockDim.x / 32, x_pitch = tiling.source.pitch[ROW], y_pitch = tiling.positions.pitch[ROW];

  // Tensor cores round toward zero, so they add only one patch at a time.
  float totals[Product::COUNT] = {};
  for_each_tile(x, y, tiling, share, [&](const Step& step) {
    const Place place = step.place();
    ROLLED for (int number = threadIdx.x / 32; number < tiling.patch_count; number += warps) {
      const Patch patch(number, tiling);
      const int real_rows = patch.real(ROW, tiling.positions, place);
      const auto under = [&](int filter_row) {
        return patch.corner(tiling, least(filter_row, FILTER_ROWS - 1), step.number);
      };
      const T* own_y = positions_tile(tiling, step) + patch.slot(tiling.positions);
      const T* rows[M];
      UNROLL for (int m = 0; m < M; m++) rows[m] = under(Product::pointed_row(m)) + Product::pointed_column();
      Product product;
      ROLLED for (int row = 0; row < real_rows; row++) {
        product.add(rows, own_y + row * y_pitch);
        UNROLL for (int m = 0; m < M; m++) rows[m] += x_pitch;
      }
      product.repair([&](int filter_row, int tap) {
        const int real_columns = tap < TAP_COLUMNS ? patch.real(COLUMN, tiling.positions, place) : 0;
        float sum = 0;
        ROLLED for (int row = 0; row < real_rows; row++)
          sum = add_plainly(sum, under(filter_row) + row * x_pitch + tap, own_y + row * y_pitch, real_columns);
        return sum;
      });
      UNROLL for (int i = 0; i < Product::COUNT; i++) totals[i] = add(totals[i], product.sums[i]);
    }
  });

  index_t slot = share.number * warps + threadIdx.x / 32;
  const int channel = pop_coordinate(slot, tiling.patches[CHANNEL]);
  UNROLL for (int i = 0; i < Product::COUNT; i++) {
    const int filter_row = Product::row(i), tap = Product::column(i);
    if (filter_row < FILTER_ROWS && tap < TAP_COLUMNS)
      write_partial(partials, tiling, share, slot, channel, filter_row * TAP_COLUMNS + tap, totals[i]);
  }
}
