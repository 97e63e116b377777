// partials[slice][filter][filter row][tap] = sum over rows of y, of the row of x under that filter row times the
// Toeplitz matrix of y's row. On tensor cores, for large 16-bit filters whose strides and dilations are 1.
//
// A block's warps take the subtiles of its tiles in turn. Their number is a multiple of the tile's channels, so each
// warp keeps to one filter, and is a split-K slice of its own.
//
// Its constants are listed in halo.cuh and halo_gradient.cuh.
#include "depthwise/halo_gradient.cuh"
#include "depthwise/toeplitz.cuh"

constexpr int M = (FILTER_ROWS + 15) / 16;
using Product = Toeplitz<M, (TAP_COLUMNS + 7) / 8, SUBTILE_COLUMNS>;

extern "C" __global__ void __launch_bounds__(MOST_THREADS, BLOCKS_PER_SM)
    toeplitz_gradient(const Source* x, const Positions* y, float* partials, const Params p) {
  const Tiling& tiling = p.tiling;
  const BlockTiles block(tiling);
  const int warps = blockDim.x / 32, x_pitch = tiling.source.pitch[ROW], y_pitch = tiling.positions.pitch[ROW];

  // Tensor cores round toward zero, so they add only one subtile at a time.
  float totals[Product::COUNT] = {};
  for_each_tile(x, y, tiling, block, [&](const TileIndex& tile_index) {
  ROLLED for (int number = threadIdx.x / 32; number < tiling.subtile_count; number += warps) {
      const Subtile subtile(number, tiling);
      const int real_rows = subtile.real(ROW, tiling.positions, tile_index);
      const auto under = [&](int filter_row) { return subtile.corner(tiling, least(filter_row, FILTER_ROWS - 1)); };
      const T* own_y = positions_tile(tiling) + subtile.shared_offset(tiling.positions);
      const T* rows[M];
      UNROLL for (int m = 0; m < M; m++) rows[m] = under(Product::pointed_row(m)) + Product::pointed_column();
      Product product;
      ROLLED for (int row = 0; row < real_rows; row++) {
        const T* sequence = own_y + row * y_pitch;
        product.add(rows, [&](int i, bool first, bool second) {
          return bit_cast<u32>(Vector<T, 2>{first ? sequence[i] : T{}, second ? sequence[i + 1] : T{}});
        });
        UNROLL for (int m = 0; m < M; m++) rows[m] += x_pitch;
      }
      product.redo_non_finite([&](int filter_row, int tap) {
        const int real_columns = tap < TAP_COLUMNS ? subtile.real(COLUMN, tiling.positions, tile_index) : 0;
        float sum = 0;
        ROLLED for (int row = 0; row < real_rows && !is_nan(sum); row++)
          sum = add_plainly(sum, under(filter_row) + row * x_pitch, tap, own_y + row * y_pitch, 1, real_columns);
        return sum;
      });
      UNROLL for (int i = 0; i < Product::COUNT; i++) totals[i] = add(totals[i], product.acc[i]);
    }
  });

  index_t slice = block.number * warps + threadIdx.x / 32;
  const int channel = pop_coordinate(slice, tiling.subtiles[CHANNEL]);
  UNROLL for (int i = 0; i < Product::COUNT; i++) {
    const int filter_row = Product::row(i), tap = Product::column(i);
    if (filter_row < FILTER_ROWS && tap < TAP_COLUMNS)
      write_partial(partials, tiling, block, slice, channel, filter_row * TAP_COLUMNS + tap, totals[i]);
  }
}
