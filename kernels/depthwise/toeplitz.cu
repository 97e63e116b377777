// out[position] = epilogue(sum over filter rows of the source rows times that filter row's Toeplitz matrix), on tensor
// cores, for large 16-bit filters whose strides and dilations are 1.
//
// A block may be persistent, to load its filters once. Its warps take a tile's subtiles in turn. Where each
// warp has exactly one, the staged accumulators overwrite the source tile.
//
// Its constants are listed in halo.cuh and halo_filter.cuh.
#include "depthwise/halo_filter.cuh"
#include "depthwise/toeplitz.cuh"

constexpr int M = SUBTILE_ROWS / 16;
using Product = Toeplitz<M, SUBTILE_COLUMNS / 8, TAP_COLUMNS>;
using Taps = FilterTile<T, FILTER_TAPS, 1>;

INLINE Product correlate(const T* filter, const Tiling& tiling, const Subtile& subtile) {
  const int pitch = tiling.source.pitch[ROW];
  Product product;
  ROLLED for (int first = 0; first < FILTER_ROWS; first += TAP_ROWS) {
    const T* corner = subtile.corner(tiling, first) + Product::pointed_column();
    const T* rows[M];
    UNROLL for (int m = 0; m < M; m++) rows[m] = corner + Product::pointed_row(m) * pitch;
    ROLLED for (int filter_row = first; filter_row < first + TAP_ROWS; filter_row++) {
      product.add(rows, filter + filter_row * TAP_COLUMNS);
      UNROLL for (int m = 0; m < M; m++) rows[m] += pitch;
    }
  }
  product.redo_non_finite([&](int row, int column) {
    float sum = 0;
    ROLLED for (int filter_row = 0; filter_row < FILTER_ROWS; filter_row++) {
      const T* cells = subtile.corner(tiling, filter_row) + row * pitch + column;
      sum = add_plainly(sum, cells, filter + filter_row * TAP_COLUMNS, TAP_COLUMNS);
    }
    return sum;
  });
  return product;
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, BLOCKS_PER_SM)
    toeplitz(const Source* source, const Weight* weights, Out* out, const Bias* bias, const Residual* residual,
             const Params p) {
  const Tiling& tiling = p.tiling;
  const BlockTiles block(tiling);
  ROLLED for (index_t number = block.number; number < tiling.tile_count; number += tiling.tile_step) {
    const TileIndex tile_index = block.tile_at(number, tiling);
    clear_tiles(tiling);
    load_source(source, tiling, tile_index, [&] {
    if (number == block.number) Taps::load(weights, p, tile_index);
    });
    Staged* tile = reinterpret_cast<Staged*>(shared_memory + tiling.positions_byte);
    ROLLED for (int i = threadIdx.x / 32; i < tiling.subtile_count; i += blockDim.x / 32) {
      const Subtile subtile(i, tiling);
      const Bias own_bias = early_bias(bias, p, tile_index, subtile);
      const Product product = correlate(Taps::band(p, subtile.channel), tiling, subtile);
      if (!tiling.positions_byte) __syncthreads();
      Staged* staged = tile + subtile.shared_offset(tiling.positions);
      UNROLL for (int j = 0; j < Product::COUNT; j += 2) {
        const Vector<float, 2> pair = {product.acc[j], product.acc[j + 1]};
        stage(staged + Product::row(j) * tiling.positions.pitch[ROW] + Product::column(j), pair, &own_bias);
      }
    }
    store_staged(out, tile, bias, residual, p, tile_index);
    __syncthreads();
  }
}
