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

// The tile's filters in shared memory. Word i of a filter row holds taps i - 1 and i, so that a lane gets any pair of
// neighbours in one read. Taps outside the row are zero, and so is a word on either side of it.
constexpr int ROW_PAIRS = TAP_COLUMNS + 3;
constexpr int UNROLLED_ROWS = Product::COUNT <= 8 ? 16 : Product::COUNT <= 32 ? 4 : 1;

INLINE u32* pairs_of(const Params& p, int filter_row) {
  return reinterpret_cast<u32*>(shared_memory + p.filters_byte) + filter_row * ROW_PAIRS + 1;
}

INLINE void load_pairs(const Weight* weights, const Params& p, const TileIndex& tile_index) {
  const auto offset = [&](u32 i) {
    const uindex_t channel = array_channel(p.tiling, tile_index, i / FILTER_TAPS, 0);
    return tap_offset(p.filters, channel, i % FILTER_TAPS / TAP_COLUMNS, i % TAP_COLUMNS);
  };
  load_taps(weights, u32(p.tiling.subtiles[CHANNEL].value) * FILTER_TAPS, offset, [&](u32 i, Weight tap) {
    const int column = i % TAP_COLUMNS;
    T* halves = reinterpret_cast<T*>(pairs_of(p, i / TAP_COLUMNS) + column);
    halves[1] = halves[2] = as_cell<T>(tap);
    if (column == 0) halves[-2] = halves[-1] = halves[0] = {};
    if (column == TAP_COLUMNS - 1) halves[3] = halves[4] = halves[5] = {};
  });
}

INLINE Product correlate(const u32* filter, const Tiling& tiling, const Subtile& subtile) {
  const int pitch = tiling.source.pitch[ROW];
  Product product;
  ROLLED for (int first = 0; first < FILTER_ROWS; first += TAP_ROWS) {
    const T* corner = subtile.corner(tiling, first) + Product::pointed_column();
    const T* rows[M];
    UNROLL for (int m = 0; m < M; m++) rows[m] = corner + Product::pointed_row(m) * pitch;
    const u32* pairs = filter + first * ROW_PAIRS;
    _Pragma("unroll UNROLLED_ROWS") for (int row = 0; row < TAP_ROWS; row++, pairs += ROW_PAIRS) {
      product.add(rows, [&](int i, bool first, bool second) { return pairs[first || second ? i + 1 : i < 0 ? -1 : TAP_COLUMNS + 1]; });
      UNROLL for (int m = 0; m < M; m++) rows[m] += pitch;
    }
  }
  product.redo_non_finite([&](int row, int column) {
    float sum = 0;
    ROLLED for (int filter_row = 0; filter_row < FILTER_ROWS && !is_nan(sum); filter_row++) {
      const T* taps = reinterpret_cast<const T*>(filter + filter_row * ROW_PAIRS) + 1;
      sum = add_plainly(sum, subtile.corner(tiling, filter_row) + row * pitch, column, taps, 2, TAP_COLUMNS);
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
    if (number == block.number) load_pairs(weights, p, tile_index);
    });
    Staged* tile = reinterpret_cast<Staged*>(shared_memory + tiling.positions_byte);
    ROLLED for (int i = threadIdx.x / 32; i < tiling.subtile_count; i += blockDim.x / 32) {
      const Subtile subtile(i, tiling);
      const Bias own_bias = early_bias(bias, p, tile_index, subtile);
      const Product product = correlate(pairs_of(p, subtile.channel * FILTER_ROWS), tiling, subtile);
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
