// out[position] = epilogue(sum over source channels and taps of filter[tap] * source[cell(position, tap)]).
//
// A block owns one tile. If SUBTILE_FILTERS > 1 it is persistent, and takes many tiles for the same filters.
// A thread owns one subtile of each. Only real taps are multiplied, so a NaN stays in its windows. The staged
// accumulators overwrite the source tile.
//
// Its constants are listed in halo.cuh, halo_filter.cuh and stencil.cuh.
#include "depthwise/halo_filter.cuh"
#include "depthwise/stencil.cuh"

struct Accumulators {
  Acc at[SUBTILE_ROWS][SUBTILE_COLUMNS][SUBTILE_FILTERS];
};

constexpr int TAP_VECTOR = SUBTILE_FILTERS > 1 ? vector_size<Acc>(SUBTILE_FILTERS) : WIDEST<Acc>;

// The tile's filters in shared memory, as (subtile channel, band, tap, filter).
struct Taps {
  static constexpr int BAND_VECTORS = (BAND_TAPS * SUBTILE_FILTERS + TAP_VECTOR - 1) / TAP_VECTOR;
  static constexpr u32 BAND_SIZE = BAND_VECTORS * TAP_VECTOR, SIZE = BANDS * BAND_SIZE;
  static constexpr int VECTORS = BANDS * BAND_VECTORS | 1;  // odd, so that neighbouring channels use different banks

  static INLINE Acc* band(const Params& p, int subtile_channel, int number = 0) {
    return reinterpret_cast<Acc*>(shared_memory + p.filters_byte) +
           (subtile_channel * VECTORS + number * BAND_VECTORS) * TAP_VECTOR;
  }

  // Follow with `await_tiles`. A band is padded to whole vectors with copies of its last tap.
  static INLINE void load(const Weight* weights, const Params& p, const TileIndex& tile_index) {
    const u32 count = u32(p.tiling.subtiles[CHANNEL].value) * SIZE;
    const auto offset = [&](u32 i) {
      const u32 rest = i % SIZE;
      const u32 tap = rest / BAND_SIZE * BAND_TAPS + least<u32>(rest % BAND_SIZE / SUBTILE_FILTERS, BAND_TAPS - 1);
      const uindex_t channel = array_channel(p.tiling, tile_index, i / SIZE, rest % SUBTILE_FILTERS);
      return tap_offset(p.filters, channel, tap / TAP_COLUMNS, tap % TAP_COLUMNS);
    };
    const auto place = [&](u32 i) { return band(p, i / SIZE) + i % SIZE; };
    if constexpr (HAS_ASYNC_COPY && same<Weight, Acc> && same<OperandType, Acc> && !CONJUGATE) {
      _Pragma("unroll 2") for (u32 i = threadIdx.x; i < count; i += blockDim.x)
          start_copy<1>(reinterpret_cast<Weight*>(place(i)), weights + offset(i), true);
    } else {
      load_taps(weights, count, offset,
                [&](u32 i, Weight tap) { *place(i) = conjugate_if<CONJUGATE>(as_cell<Acc>(tap)); });
    }
  }
};

INLINE void add_band(Accumulators& acc, const Params& p, const Subtile& subtile, int band) {
  Vector<Acc, TAP_VECTOR> taps[Taps::BAND_VECTORS];
  UNROLL for (int i = 0; i < Taps::BAND_VECTORS; i++)
    taps[i] = load<TAP_VECTOR>(Taps::band(p, subtile.channel, band) + i * TAP_VECTOR);
  for_each_product(p.tiling, subtile, band, [&](int row, int column, int tap, Acc cell) {
    UNROLL for (int filter = 0; filter < SUBTILE_FILTERS; filter++) {
      const int at = tap * SUBTILE_FILTERS + filter;
      Acc& sum = acc.at[row][column][filter];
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
    stencil(const Source* source, const Weight* weights, Out* out, const Bias* bias, const Residual* residual,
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
  clear_tiles(tiling);
  ROLLED while (true) {
    const TileIndex tile_index = block.tile_at(tile, tiling);
    load_source(source, tiling, tile_index, [&] {
    if (tile == block.number) Taps::load(weights, p, first);
    });
    Accumulators acc = {};
    if (has_subtile) {
      ROLLED for (int band = 0; band < BANDS; band++) {
        if (subtile.meets(band * BAND)) add_band(acc, p, subtile, band);
      }
    }
    __syncthreads();
    Staged* staged = reinterpret_cast<Staged*>(source_tile());
    if (has_subtile) stage_subtile(staged + subtile.shared_offset(tiling.positions), acc, own_bias, tiling);
    store_staged(out, staged, bias, residual, p, tile_index);
    if (SUBTILE_FILTERS == 1 || (tile += tiling.tile_step) >= tiling.tile_count) break;
    __syncthreads();
  }
}
