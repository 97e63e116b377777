// partials[slice][filter][tap] = sum over the slice's positions of y[position] * x[cell(position, tap)], on FMA units.
//
// A block owns one split-K slice. A thread owns the same subtile of every tile, and one band of its filter. Positions
// past the array's edge hold zero, which would turn an infinite x into NaN, so a block that finds a non-finite
// accumulator starts again and visits only the real positions.
//
// Its constants are listed in halo.cuh, halo_gradient.cuh and stencil.cuh.
#include "depthwise/halo_gradient.cuh"
#include "depthwise/stencil.cuh"

constexpr int Y_VECTOR = vector_size<T>(SUBTILE_COLUMNS);

INLINE void add_subtile(Acc (&acc)[BAND_TAPS], const T* y, const Tiling& tiling, const Subtile& subtile) {
  Vector<Acc, SUBTILE_COLUMNS - 1 + Y_VECTOR> y_rows[SUBTILE_ROWS];
  UNROLL for (int row = 0; row < SUBTILE_ROWS; row++)
    y_rows[row] = read_row<0, SUBTILE_COLUMNS - 1, Y_VECTOR>(y + row * tiling.positions.pitch[ROW]);
  for_each_product(tiling, subtile, subtile.band, [&](int row, int column, int tap, Acc cell) {
    acc[tap] = multiply_add(y_rows[row][column], conjugate_if<CONJUGATE>(cell), acc[tap]);
  });
}

INLINE void add_real_positions(Acc (&acc)[BAND_TAPS], const T* y, const Tiling& tiling, const Subtile& subtile,
                               const TileIndex& tile_index) {
  const Box& box = tiling.positions;
  const int rows = subtile.real(ROW, box, tile_index), columns = subtile.real(COLUMN, box, tile_index);
  const T* x = subtile.corner(tiling, subtile.band * BAND);
  ROLLED for (int row = 0; row < rows; row++) {
    ROLLED for (int column = 0; column < columns; column++) {
      const Acc y_value = convert<Acc>(y[row * box.pitch[ROW] + column * CELL_CHANNELS]);
      UNROLL for (int tap = 0; tap < BAND_TAPS; tap++) {
        const T cell = x[(row * STRIDE[1] + tap / TAP_COLUMNS * DILATION[1]) * tiling.source.pitch[ROW] +
                         (column * STRIDE[2] + tap % TAP_COLUMNS * DILATION[2] + LEAD[2]) * CELL_CHANNELS];
        acc[tap] = multiply_add(y_value, conjugate_if<CONJUGATE>(convert<Acc>(cell)), acc[tap]);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, BLOCKS_PER_SM)
    stencil_gradient(const Source* x, const Positions* y, Acc* partials, const Params p) {
  const Tiling& tiling = p.tiling;
  const BlockTiles block(tiling);
  const Subtile subtile(threadIdx.x, tiling);

  Acc acc[BAND_TAPS];
  ROLLED for (bool careful = false;; careful = true) {
    UNROLL for (int tap = 0; tap < BAND_TAPS; tap++) acc[tap] = {};
    for_each_tile(x, y, tiling, block, [&](const TileIndex& tile_index) {
      if (subtile.band >= BANDS) return;
      const T* own_y = positions_tile(tiling) + subtile.shared_offset(tiling.positions);
      if (careful) add_real_positions(acc, own_y, tiling, subtile, tile_index);
      else add_subtile(acc, own_y, tiling, subtile);
    });
    if (careful || !__syncthreads_or(any_non_finite(acc))) break;
  }

  // Adds up the threads that share a filter, through shared memory.
  Acc* table = reinterpret_cast<Acc*>(shared_memory);
  const int pitch = blockDim.x + 1, channels = tiling.subtiles[CHANNEL].value;
  UNROLL for (int tap = 0; tap < BAND_TAPS; tap++) table[tap * pitch + threadIdx.x] = acc[tap];
  __syncthreads();
  ROLLED for (u32 i = threadIdx.x; i < u32(channels * FILTER_TAPS); i += blockDim.x) {
    const int channel = i / FILTER_TAPS, tap = i % FILTER_TAPS;
    const Acc* terms = table + tap % BAND_TAPS * pitch + tap / BAND_TAPS * tiling.subtile_count + channel;
    const int count = divide(tiling.subtile_count, tiling.subtiles[CHANNEL]);
    Acc sum = {};
    _Pragma("unroll 4") for (int term = 0; term < count; term++) sum = add(sum, terms[term * channels]);
    write_partial(partials, tiling, block, block.number, channel, tap, sum);
  }
}
