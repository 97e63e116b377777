// out[position] = epilogue(sum over source channels and taps of filter[tap] * source[cell(position, tap)]), on FMA units.
//
// A block owns one tile or one walk. If SUBTILE_FILTERS > 1 it is persistent, and takes many tiles for the same filters.
// A thread owns one subtile of each. Only real taps are multiplied, so a NaN stays in its windows. The staged
// accumulators overwrite the source tile, or a ring's oldest frame.
//
// Its constants are listed in halo.cuh, halo_filter.cuh and stencil.cuh.
#include "depthwise/halo_filter.cuh"
#include "depthwise/stencil.cuh"

struct Accumulators { Acc at[SUBTILE_ROWS][SUBTILE_COLUMNS][SUBTILE_FILTERS]; };

constexpr int TAP_VECTOR = SUBTILE_FILTERS > 1 ? vector_size<Acc>(SUBTILE_FILTERS) : WIDEST<Acc>;
using Taps = FilterTile<Acc, CARRIED * BAND_TAPS, TAP_VECTOR>;

// A 16-byte read serves eight threads at once. If CELL_CHANNELS is no multiple of 8, some of the eight wrap round to
// the first channels and would conflict, so they read copies of those filters that follow the last one.
INLINE int filter_index(const Subtile& subtile) {
  return CELL_CHANNELS > 8 && CELL_CHANNELS % 8 ? threadIdx.x / 8 * 8 % CELL_CHANNELS + threadIdx.x % 8 : subtile.channel;
}

INLINE void add_band(Accumulators (&acc)[CARRIED], const Params& p, const Subtile& subtile, int band, int buffer) {
  Vector<Acc, TAP_VECTOR> taps[Taps::BAND_VECTORS];
  UNROLL for (int i = 0; i < Taps::BAND_VECTORS; i++)
    taps[i] = load<TAP_VECTOR>(Taps::band(p, filter_index(subtile), band) + i * TAP_VECTOR);
  for_each_product(p.tiling, subtile, band, buffer, [&](int row, int column, int tap, Acc cell) {
    UNROLL for (int i = 0; i < CARRIED * SUBTILE_FILTERS; i++) {
      const int back = i / SUBTILE_FILTERS, filter = i % SUBTILE_FILTERS;
      const int at = (back * BAND_TAPS + tap) * SUBTILE_FILTERS + filter;
      Acc& sum = acc[back].at[row][column][filter];
      sum = multiply_add(taps[at / TAP_VECTOR][at % TAP_VECTOR], cell, sum);
    }
  });
}

// Each access takes neighbouring filters or neighbouring columns, as the tile has them.
INLINE void stage_subtile(Staged* corner, const Accumulators& acc, const Bias* bias, const Tiling& tiling) {
  constexpr int ALONG_FILTERS = FILTERS_ADJACENT ? vector_size<Staged>(SUBTILE_FILTERS) : 1;
  constexpr int ALONG_COLUMNS = FILTERS_ADJACENT ? 1 : vector_size<Staged>(SUBTILE_COLUMNS);
  const int* pitch = tiling.positions.pitch;
  const int filter_pitch = FILTERS_ADJACENT ? 1 : channel_of(tiling, 0, 1) * pitch[CHANNEL];
  const int column_pitch = FILTERS_ADJACENT ? pitch[COLUMN] : CELL_CHANNELS;
  UNROLL for (int filter = 0; filter < SUBTILE_FILTERS; filter += ALONG_FILTERS) {
    UNROLL for (int row = 0; row < SUBTILE_ROWS; row++) {
      UNROLL for (int column = 0; column < SUBTILE_COLUMNS; column += ALONG_COLUMNS) {
        constexpr int N = ALONG_FILTERS * ALONG_COLUMNS;
        stage(corner + filter * filter_pitch + row * pitch[ROW] + column * column_pitch,
              gather_if<true, N>(&acc.at[row][column][filter], FILTERS_ADJACENT ? 1 : SUBTILE_FILTERS), bias + filter,
              FILTERS_ADJACENT);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, BLOCKS_PER_SM)
    stencil(const T* source, const Weight* weights, Out* out, const Bias* bias, const Residual* residual,
            const Params p) {
  const Tiling& tiling = p.tiling;
  const BlockTiles block(tiling);
  index_t tile = block.number;
  const TileIndex first = block.tile_at(tile, tiling);
  const bool has_subtile = int(threadIdx.x) < tiling.subtile_count;
  const Subtile subtile(least<int>(threadIdx.x, tiling.subtile_count - 1), tiling);
  Bias own_bias[SUBTILE_FILTERS];
  UNROLL for (int filter = 0; filter < SUBTILE_FILTERS; filter++)
    own_bias[filter] = early_bias(bias, p, first, subtile, filter);
  Accumulators acc[CARRIED] = {};
  clear_tiles(tiling);
  const auto fetch = [&](const WalkStep& step) {
    if (step.number == 0 && tile == block.number) Taps::load(weights, p, first);
  };
  const auto use = [&](const WalkStep& step) {
    if (step.is_idle(tiling.source)) return;
    carry(acc);
    // Without a branch, carrying costs nothing: each accumulator's first product writes it to its new register.
    if (CARRIED > 1 || has_subtile) {
      ROLLED for (int band = 0; band < BANDS; band++) {
        if (CARRIED > 1 || subtile.meets(band * BAND)) add_band(acc, p, subtile, band, step.number);
      }
    }
    if (step.number < CARRIED - 1) return;
    __syncthreads();
    Staged* staged = reinterpret_cast<Staged*>(source_tile(tiling, step.number));
    if (has_subtile) stage_subtile(staged + subtile.shared_offset(tiling.positions), acc[CARRIED - 1], own_bias, tiling);
    store_staged(out, staged, bias, residual, p, step.tile_at(CARRIED - 1));
  };
  ROLLED while (true) {
    walk(source, tiling, block.tile_at(tile, tiling), fetch, use);
    if (SUBTILE_FILTERS == 1 || (tile += tiling.tile_step) >= tiling.tile_count) break;
    __syncthreads();
  }
}
