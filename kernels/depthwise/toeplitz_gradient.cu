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

// `y` is the subtile's, and has so many rows inside the array.
template <Round ROUND>
INLINE void add_rows(Product& product, const T* y, int real_rows, const Tiling& tiling, const Subtile& subtile) {
  const T* rows[M];
  UNROLL for (int m = 0; m < M; m++)
    rows[m] = subtile.corner(tiling, least(product.pointed_row(m), FILTER_ROWS - 1)) + product.pointed_column();
  ROLLED for (int row = 0; row < real_rows; row++) {
    const T* sequence = y + row * tiling.positions.pitch[ROW];
    product.add<ROUND>(rows, [&](int i, bool first, bool second) {
      return bit_cast<u32>(Vector<T, 2>{first ? sequence[i] : T{}, second ? sequence[i + 1] : T{}});
    });
    UNROLL for (int m = 0; m < M; m++) rows[m] += tiling.source.pitch[ROW];
  }
}

INLINE bool add_counts(Product& product, int real_rows, int real_columns, const Tiling& tiling,
                       const Subtile& subtile) {
  bool has_infinities = false;
  ROLLED for (int first = 0; first < FILTER_ROWS; first += TAP_ROWS) {
    // The filter rows of other planes get windows above this one.
    const auto top = [&](int filter_row) {
      return u32(filter_row - first) < TAP_ROWS ? filter_row - first : -real_rows;
    };
    has_infinities |= product.add_counts(subtile.corner(tiling, first), tiling.source.pitch[ROW],
                                         real_rows + TAP_ROWS - 1, top, real_rows, real_columns);
  }
  return has_infinities;
}

// Whether the structural zeros may have spoilt a sum that still matters: a tap's, whose total is not NaN already.
INLINE bool may_be_spoilt(Product& product, const float (&totals)[Product::COUNT]) {
  if (!any_in_warp(any_non_finite(product.acc))) return false;
  product.lane = lane_afresh();
  bool any = false;
  UNROLL for (int i = 0; i < Product::COUNT; i++) {
    const bool is_tap = product.row(i) < FILTER_ROWS && product.column(i) < TAP_COLUMNS;
    any |= is_tap & is_nan(product.acc[i]) & !is_nan(totals[i]);
  }
  return any_in_warp(any);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, BLOCKS_PER_SM)
    toeplitz_gradient(const Source* x, const Positions* y, float* partials, const Params p) {
  const Tiling& tiling = p.tiling;
  const BlockTiles block(tiling);
  const int warps = blockDim.x / 32;

  // Tensor cores round toward zero, so they add only one subtile at a time.
  float totals[Product::COUNT] = {};
  for_each_tile(x, y, tiling, block, [&](const TileIndex& tile_index) {
    ROLLED for (int number = threadIdx.x / 32; number < tiling.subtile_count; number += warps) {
      const Subtile subtile(number, tiling);
      const int real_rows = subtile.real(ROW, tiling.positions, tile_index);
      const T* own_y = positions_tile(tiling) + subtile.shared_offset(tiling.positions);
      Product product;
      add_rows<Round::plain>(product, own_y, real_rows, tiling, subtile);
      if (may_be_spoilt(product, totals))
        sum_in_rounds(product.acc, any_in_warp, [&](auto round) {
          if constexpr (round.value == Round::counts)
            return add_counts(product, real_rows, subtile.real(COLUMN, tiling.positions, tile_index), tiling, subtile);
          else
            add_rows<round.value>(product, own_y, real_rows, tiling, subtile);
        });
      UNROLL for (int i = 0; i < Product::COUNT; i++) totals[i] = add(totals[i], product.acc[i]);
    }
  });

  index_t slice = block.number * warps + threadIdx.x / 32;
  const int channel = pop_coordinate(slice, tiling.subtiles[CHANNEL]);
  const Product layout;
  UNROLL for (int i = 0; i < Product::COUNT; i++) {
    const int filter_row = layout.row(i), tap = layout.column(i);
    if (filter_row < FILTER_ROWS && tap < TAP_COLUMNS)
      write_partial(partials, tiling, block, slice, channel, filter_row * TAP_COLUMNS + tap, totals[i]);
  }
}
