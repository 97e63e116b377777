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
// The rows under a subtile. If the filter is high, looking through them costs little beside multiplying them.
constexpr int CELL_ROWS = SUBTILE_ROWS + TAP_ROWS - 1;
constexpr bool LOOKS_FIRST = 12 * ((CELL_ROWS + 15) / 16) <= M * TAP_ROWS;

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

template <Round ROUND>
INLINE void add_rows(Product& product, const u32* filter, const Tiling& tiling, const Subtile& subtile) {
  constexpr int UNROLLED_ROWS = ROUND != Round::plain || Product::COUNT > 32 ? 1 : Product::COUNT > 8 ? 4 : 16;
  const int pitch = tiling.source.pitch[ROW];
  ROLLED for (int first = 0; first < FILTER_ROWS; first += TAP_ROWS) {
    const T* corner = subtile.corner(tiling, first) + product.pointed_column();
    const T* rows[M];
    UNROLL for (int m = 0; m < M; m++) rows[m] = corner + product.pointed_row(m) * pitch;
    const u32* pairs = filter + first * ROW_PAIRS;
    _Pragma("unroll UNROLLED_ROWS") for (int row = 0; row < TAP_ROWS; row++, pairs += ROW_PAIRS) {
      product.add<ROUND>(rows, [&](int i, bool first, bool second) {
        return pairs[first || second ? i + 1 : i < 0 ? -1 : TAP_COLUMNS + 1];
      });
      UNROLL for (int m = 0; m < M; m++) rows[m] += pitch;
    }
  }
}

INLINE Product correlate(const u32* filter, const Tiling& tiling, const Subtile& subtile) {
  const int pitch = tiling.source.pitch[ROW];
  const auto any_plane = [&](auto holds) {
    bool any = false;
    ROLLED for (int first = 0; first < FILTER_ROWS; first += TAP_ROWS) any |= holds(subtile.corner(tiling, first));
    return any;
  };
  Product product;
  const auto is_tainted = [&](const T* corner) { return product.finds_non_finite(corner, pitch, CELL_ROWS); };
  if (!LOOKS_FIRST || !any_in_warp(any_plane(is_tainted))) {
    add_rows<Round::plain>(product, filter, tiling, subtile);
    if (LOOKS_FIRST || !any_in_warp(any_non_finite(product.acc))) return product;
  }
  sum_in_rounds(product.acc, any_in_warp, [&](auto round) {
    product.lane = lane_afresh();
    if constexpr (round.value == Round::counts)
      return any_plane([&](const T* corner) {
        return product.add_counts(corner, pitch, CELL_ROWS, [](int row) { return row; }, TAP_ROWS, TAP_COLUMNS);
      });
    else
      add_rows<round.value>(product, filter, tiling, subtile);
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
        stage(staged + product.row(j) * tiling.positions.pitch[ROW] + product.column(j), pair, &own_bias);
      }
    }
    // Large subtiles have no registers to keep the tile's coordinates in.
    unsigned zero = 0;
    if (Product::COUNT > 32) ptx::pin(zero);
    store_staged(out, tile, bias, residual, p, block.tile_at(number + zero, tiling));
    __syncthreads();
  }
}
