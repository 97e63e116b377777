// partials[share][filter][tap] = sum over the share's positions of y[position] * x[cell(position, tap)].
//
// A block owns a share of the tiles; see halo_gradient.cuh. A thread owns the same patch of every tile, and band
// `patch.repeat` of its filter. Positions past the array's edge hold zero, which would turn an infinite x into NaN, so
// a block that finds a non-finite sum starts again and visits only the real positions.
#include "halo_gradient.cuh"
#include "stencil.cuh"

INLINE void add_patch(Acc (&sums)[BAND_TAPS], const T* y, const Tiling& tiling, const Patch& patch, int oldest) {
  constexpr int CHUNK = chunk_for<T>(PATCH_COLUMNS);
  Vector<Acc, PATCH_COLUMNS - 1 + CHUNK> factors[PATCH_ROWS];
  UNROLL for (int row = 0; row < PATCH_ROWS; row++)
    factors[row] = read_row<0, PATCH_COLUMNS - 1, CHUNK>(y + row * tiling.positions.pitch[ROW]);
  for_each_product(tiling.source, patch, patch.repeat, oldest, [&](int row, int column, int tap, Acc cell) {
    sums[tap] = multiply_add(factors[row][column], cell, sums[tap]);
  });
}

INLINE void add_real_positions(Acc (&sums)[BAND_TAPS], const T* y, const Tiling& tiling, const Patch& patch, int oldest,
                               const Place& place) {
  const int rows = patch.real(ROW, tiling.positions, place), columns = patch.real(COLUMN, tiling.positions, place);
  ROLLED for (int row = 0; row < rows; row++) {
    ROLLED for (int column = 0; column < columns; column++) {
      const Acc factor = convert<Acc>(y[row * tiling.positions.pitch[ROW] + column * LANES]);
      UNROLL for (int tap = 0; tap < BAND_TAPS; tap++) {
        const int band_row = tap / TAP_COLUMNS % BAND_ROWS, first = patch.repeat * BAND + tap / TAP_COLUMNS - band_row;
        const T* x = source_tile() + patch.source_slot(tiling.source, first, oldest);
        const T cell = x[(row * STRIDE[1] + band_row * DILATION[1]) * tiling.source.pitch[ROW] +
                         (column * STRIDE[2] + tap % TAP_COLUMNS * DILATION[2] + LEAD[2]) * LANES];
        sums[tap] = multiply_add(factor, convert<Acc>(cell), sums[tap]);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT)
    stencil_gradient(const T* x, const T* y, Acc* partials, const Params p) {
  const Tiling& tiling = p.tiling;
  const Share share(p);
  const Patch patch(threadIdx.x, tiling);
  const T* own_y = positions_tile<T>(tiling) + patch.slot(tiling.positions);

  Acc sums[BAND_TAPS];
  ROLLED for (bool careful = false;; careful = true) {
    UNROLL for (int tap = 0; tap < BAND_TAPS; tap++) sums[tap] = 0;
    share.for_each_tile(x, y, p, [&](const Place& place, int oldest) {
      if (patch.repeat >= BANDS) return;
      if (careful) add_real_positions(sums, own_y, tiling, patch, oldest, place);
      else add_patch(sums, own_y, tiling, patch, oldest);
    });
    if (careful || !__syncthreads_or(any_nonfinite(sums))) break;
  }

  Acc* table = reinterpret_cast<Acc*>(shared_memory);
  const int pitch = blockDim.x + 1, channels = tiling.patches[CHANNEL].value;
  UNROLL for (int tap = 0; tap < BAND_TAPS; tap++) table[tap * pitch + threadIdx.x] = sums[tap];
  __syncthreads();
  ROLLED for (u32 i = threadIdx.x; i < u32(channels * FILTER_TAPS); i += blockDim.x) {
    const int channel = i / FILTER_TAPS, tap = i % FILTER_TAPS;
    const Acc* terms = table + tap % BAND_TAPS * pitch + tap / BAND_TAPS * tiling.patch_count + channel;
    const int count = divide(tiling.patch_count, tiling.patches[CHANNEL]);
    Acc sum = 0;
    _Pragma("unroll 4") for (int term = 0; term < count; term++) sum = add(sum, terms[term * channels]);
    share.write(partials, p, share.number, channel, tap, sum);
  }
}
