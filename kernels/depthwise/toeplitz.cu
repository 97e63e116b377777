// out[position] = finish(sum over filter rows of the source rows times that filter row's Toeplitz matrix).
//
// A block owns one tile or one walk, and its warps take a tile's patches in turn; see halo.cuh. Where each warp has
// exactly one, the staged sums may take the source's place. Strides and dilations are 1.
#include "depthwise/halo_filter.cuh"
#include "depthwise/toeplitz.cuh"

constexpr int M = PATCH_ROWS / 16;
using Product = Toeplitz<M, PATCH_COLUMNS / 8, TAP_COLUMNS>;
using Taps = FilterTile<T, FILTER_TAPS, 1>;

INLINE Product correlate(const T* filter, const Tiling& tiling, const Patch& patch, int buffer) {
  const int pitch = tiling.source.pitch[ROW];
  Product product;
  ROLLED for (int first = 0; first < FILTER_ROWS; first += TAP_ROWS) {
    const T* corner = patch.corner(tiling, first, buffer) + Product::pointed_column();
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
      const T* cells = patch.corner(tiling, filter_row, buffer) + row * pitch + column;
      sum = add_plainly(sum, cells, filter + filter_row * TAP_COLUMNS, TAP_COLUMNS);
    }
    return sum;
  });
  return product;
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, BLOCKS_PER_SM)
    toeplitz(const T* source, const Weight* weights, Out* out, const Bias* bias, const Residual* residual,
             const Params p) {
  const Tiling& tiling = p.tiling;
  const Share share(tiling);
  const Place place = share.place(share.number, tiling);
  clear_tiles(tiling);
  const auto fetch = [&](const Step& step) {
    if (step.number == 0) Taps::load(weights, p, place);
  };
  walk(source, tiling, place, fetch, [&](const Step& step) {
    Staged* tile = tiling.positions_byte ? reinterpret_cast<Staged*>(shared_memory + tiling.positions_byte)
                                         : reinterpret_cast<Staged*>(source_tile(tiling, step.number));
    ROLLED for (int number = threadIdx.x / 32; number < tiling.patch_count; number += blockDim.x / 32) {
      const Patch patch(number, tiling);
      const Bias own_bias = early_bias(bias, p, place, patch);
      const Product product = correlate(Taps::band(p, patch.channel), tiling, patch, step.number);
      if (!tiling.positions_byte) __syncthreads();
      Staged* staged = tile + patch.slot(tiling.positions);
      UNROLL for (int i = 0; i < Product::COUNT; i += 2) {
        const Vector<float, 2> pair = {product.sums[i], product.sums[i + 1]};
        stage(staged + Product::row(i) * tiling.positions.pitch[ROW] + Product::column(i), pair, &own_bias);
      }
    }
    store_staged(out, tile, bias, residual, p, step.place());
  });
}
