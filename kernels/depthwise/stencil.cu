// out[position] = finish(sum over source channels and taps of filter[tap] * source[cell(position, tap)]).
//
// A block owns one tile or one walk or, if PATCH_FILTERS > 1, many tiles for the same filters. A thread owns one patch
// of each; see halo.cuh. Only real taps are multiplied, so a NaN stays in its windows. The staged sums take the place
// of the source tile, or of a ring's oldest plane.
#include "depthwise/halo_filter.cuh"
#include "depthwise/stencil.cuh"

struct Sums { Acc at[PATCH_ROWS][PATCH_COLUMNS][PATCH_FILTERS]; };

constexpr int TAP_CHUNK = PATCH_FILTERS > 1 ? chunk_for<Acc>(PATCH_FILTERS) : WIDEST<Acc>;
using Taps = FilterTile<Acc, CARRIED * BAND_TAPS, TAP_CHUNK>;

// Eight threads are served together. Those that pass the last lane read on into copies of the first filters, which
// lie in other banks.
INLINE int filter_slot(const Patch& patch) {
  return LANES > 8 && LANES % 8 ? threadIdx.x / 8 * 8 % LANES + threadIdx.x % 8 : patch.channel;
}

INLINE void add_band(Sums (&sums)[CARRIED], const Params& p, const Patch& patch, int band, int buffer) {
  Vector<Acc, TAP_CHUNK> taps[Taps::BAND_CHUNKS];
  UNROLL for (int i = 0; i < Taps::BAND_CHUNKS; i++)
    taps[i] = load<TAP_CHUNK>(Taps::band(p, filter_slot(patch), band) + i * TAP_CHUNK);
  for_each_product(p.tiling, patch, band, buffer, [&](int row, int column, int tap, Acc cell) {
    UNROLL for (int i = 0; i < CARRIED * PATCH_FILTERS; i++) {
      const int back = i / PATCH_FILTERS, filter = i % PATCH_FILTERS;
      const int at = (back * BAND_TAPS + tap) * PATCH_FILTERS + filter;
      Acc& sum = sums[back].at[row][column][filter];
      sum = multiply_add(taps[at / TAP_CHUNK][at % TAP_CHUNK], cell, sum);
    }
  });
}

// Each access takes neighbouring filters or neighbouring columns, as the tile has them.
INLINE void stage_patch(Staged* corner, const Sums& sums, const Bias* bias, const Tiling& tiling) {
  constexpr int ALONG_FILTERS = FILTERS_ADJACENT ? chunk_for<Staged>(PATCH_FILTERS) : 1;
  constexpr int ALONG_COLUMNS = FILTERS_ADJACENT ? 1 : chunk_for<Staged>(PATCH_COLUMNS);
  const int* pitch = tiling.positions.pitch;
  const int filter_pitch = FILTERS_ADJACENT ? 1 : channel_of(tiling, 0, 1) * pitch[CHANNEL];
  const int column_pitch = FILTERS_ADJACENT ? pitch[COLUMN] : LANES;
  UNROLL for (int filter = 0; filter < PATCH_FILTERS; filter += ALONG_FILTERS) {
    UNROLL for (int row = 0; row < PATCH_ROWS; row++) {
      UNROLL for (int column = 0; column < PATCH_COLUMNS; column += ALONG_COLUMNS) {
        constexpr int N = ALONG_FILTERS * ALONG_COLUMNS;
        stage(corner + filter * filter_pitch + row * pitch[ROW] + column * column_pitch,
              gather_if<true, N>(&sums.at[row][column][filter], FILTERS_ADJACENT ? 1 : PATCH_FILTERS), bias + filter,
              FILTERS_ADJACENT);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, BLOCKS_PER_SM)
    stencil(const T* source, const Weight* weights, Out* out, const Bias* bias, const Residual* residual,
            const Params p) {
  const Tiling& tiling = p.tiling;
  const Share share(tiling);
  index_t tile = share.number;
  const Place first = share.place(tile, tiling);
  const bool has_patch = int(threadIdx.x) < tiling.patch_count;
  const Patch patch(least<int>(threadIdx.x, tiling.patch_count - 1), tiling);
  Bias own_bias[PATCH_FILTERS];
  UNROLL for (int filter = 0; filter < PATCH_FILTERS; filter++)
    own_bias[filter] = early_bias(bias, p, first, patch, filter);
  Sums sums[CARRIED] = {};
  clear_tiles(tiling);
  const auto fetch = [&](const Step& step) {
    if (step.number == 0 && tile == share.number) Taps::load(weights, p, first);
  };
  const auto use = [&](const Step& step) {
    if (step.is_idle(tiling.source)) return;
    carry(sums);
    // Without a branch, carrying costs nothing: each sum's first product writes it to its new register.
    if (CARRIED > 1 || has_patch) {
      ROLLED for (int band = 0; band < BANDS; band++) {
        if (CARRIED > 1 || patch.meets(band * BAND)) add_band(sums, p, patch, band, step.number);
      }
    }
    if (step.number < CARRIED - 1) return;
    __syncthreads();
    Staged* staged = reinterpret_cast<Staged*>(source_tile(tiling, step.number));
    if (has_patch) stage_patch(staged + patch.slot(tiling.positions), sums[CARRIED - 1], own_bias, tiling);
    store_staged(out, staged, bias, residual, p, step.place(CARRIED - 1));
  };
  ROLLED while (true) {
    walk(source, tiling, share.place(tile, tiling), fetch, use);
    if (PATCH_FILTERS == 1 || (tile += tiling.shares) >= tiling.tile_count) break;
    __syncthreads();
  }
}
