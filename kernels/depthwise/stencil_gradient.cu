// partials[slice][filter][tap] = sum over the slice's positions of y[position] * x[cell(position, tap)], on FMA units.
//
// A block owns one split-K slice. A thread owns the same subtile of every tile, and one band of its filter. Positions
// past the array's edge hold zero, which would turn an infinite x into NaN, so a block that finds a non-finite
// accumulator starts again and visits only the real positions.
//
// Its constants are listed in halo.cuh, halo_gradient.cuh and stencil.cuh.
#include "depthwise/halo_gradient.cuh"
#include "depthwise/stencil.cuh"

constexpr int OWN_TAPS = CARRIED * BAND_TAPS, Y_VECTOR = vector_size<T>(SUBTILE_COLUMNS);

struct YTile { Vector<Acc, SUBTILE_COLUMNS - 1 + Y_VECTOR> rows[SUBTILE_ROWS]; };

INLINE void add_subtile(Acc (&acc)[OWN_TAPS], YTile (&y_tiles)[CARRIED], const Tiling& tiling, const Subtile& subtile,
                      const WalkStep& step) {
  // No need to clear them between walks: the last steps of each shift in zeros.
  carry(y_tiles);
  if (step.has_tile()) {
    const T* y = positions_tile(tiling, step) + subtile.shared_offset(tiling.positions);
    UNROLL for (int row = 0; row < SUBTILE_ROWS; row++)
      y_tiles[0].rows[row] = read_row<0, SUBTILE_COLUMNS - 1, Y_VECTOR>(y + row * tiling.positions.pitch[ROW]);
  }
  // This skips products with zero padding. A non-finite y is still noticed, in a later step.
  if (step.is_idle(tiling.source)) return;
  for_each_product(tiling, subtile, subtile.band, step.number, [&](int row, int column, int tap, Acc cell) {
    UNROLL for (int back = 0; back < CARRIED; back++) {
      Acc& sum = acc[back * BAND_TAPS + tap];
      sum = multiply_add(y_tiles[back].rows[row][column], cell, sum);
    }
  });
}

// Reads y from the array, since a walk's earlier frames have left shared memory.
INLINE void add_real_positions(Acc* acc, const T* y, const Tiling& tiling, const Subtile& subtile, int buffer,
                               const TileIndex& tile_index) {
  const Box& box = tiling.positions;
  const int rows = subtile.real(ROW, box, tile_index), columns = subtile.real(COLUMN, box, tile_index);
  index_t first[4] = {subtile.channel, subtile.depth, subtile.row, subtile.column};
  UNROLL for (int axis = 0; axis < 4; axis++) first[axis] += tile_index.origin(box, axis);
  const index_t corner = locate(box.strides, tile_index.image, first);
  ROLLED for (int row = 0; row < rows; row++) {
    ROLLED for (int column = 0; column < columns; column++) {
      const Acc y_value = convert<Acc>(y[corner + row * box.strides.step[ROW] + column * box.strides.step[COLUMN]]);
      UNROLL for (int tap = 0; tap < BAND_TAPS; tap++) {
        const int band_row = tap / TAP_COLUMNS % BAND_ROWS;
        const T* x = subtile.corner(tiling, subtile.band * BAND + tap / TAP_COLUMNS - band_row, buffer);
        const T cell = x[(row * STRIDE[1] + band_row * DILATION[1]) * tiling.source.pitch[ROW] +
                         (column * STRIDE[2] + tap % TAP_COLUMNS * DILATION[2] + LEAD[2]) * CELL_CHANNELS];
        acc[tap] = multiply_add(y_value, convert<Acc>(cell), acc[tap]);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, BLOCKS_PER_SM)
    stencil_gradient(const T* x, const T* y, Acc* partials, const Params p) {
  const Tiling& tiling = p.tiling;
  const BlockTiles block(tiling);
  const Subtile subtile(threadIdx.x, tiling);

  Acc acc[OWN_TAPS];
  YTile y_tiles[CARRIED] = {};
  ROLLED for (bool careful = false;; careful = true) {
    UNROLL for (int tap = 0; tap < OWN_TAPS; tap++) acc[tap] = 0;
    for_each_tile(x, y, tiling, block, [&](const WalkStep& step) {
      if (subtile.band >= BANDS) return;
      if (!careful) return add_subtile(acc, y_tiles, tiling, subtile, step);
      UNROLL for (int back = 0; back < CARRIED; back++) {
        if (step.has_tile(back))
          add_real_positions(acc + back * BAND_TAPS, y, tiling, subtile, step.number, step.tile_at(back));
      }
    });
    if (careful || !__syncthreads_or(any_non_finite(acc))) break;
  }

  // Adds up the threads that share a filter, through shared memory.
  Acc* table = reinterpret_cast<Acc*>(shared_memory);
  const int pitch = blockDim.x + 1, channels = tiling.subtiles[CHANNEL].value;
  UNROLL for (int tap = 0; tap < OWN_TAPS; tap++) table[tap * pitch + threadIdx.x] = acc[tap];
  __syncthreads();
  ROLLED for (u32 i = threadIdx.x; i < u32(channels * FILTER_TAPS); i += blockDim.x) {
    const int channel = i / FILTER_TAPS, tap = i % FILTER_TAPS;
    const Acc* terms = table + tap % OWN_TAPS * pitch + tap / OWN_TAPS * tiling.subtile_count + channel;
    const int count = divide(tiling.subtile_count, tiling.subtiles[CHANNEL]);
    Acc sum = 0;
    _Pragma("unroll 4") for (int term = 0; term < count; term++) sum = add(sum, terms[term * channels]);
    write_partial(partials, tiling, block, block.number, channel, tap, sum);
  }
}
