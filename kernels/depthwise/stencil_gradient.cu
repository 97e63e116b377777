// partials[share][filter][tap] = sum over the share's positions of y[position] * x[cell(position, tap)].
//
// A block owns a share of the tiles; see halo_gradient.cuh. A thread owns the same patch of every tile, and band
// `patch.repeat` of its filter. Positions past the array's edge hold zero, which would turn an infinite x into NaN, so
// a block that finds a non-finite sum starts again and visits only the real positions.
#include "depthwise/halo_gradient.cuh"
#include "depthwise/stencil.cuh"

constexpr int OWN_TAPS = CARRIED * BAND_TAPS, FACTOR_CHUNK = chunk_for<T>(PATCH_COLUMNS);

struct Factors { Vector<Acc, PATCH_COLUMNS - 1 + FACTOR_CHUNK> rows[PATCH_ROWS]; };

INLINE void add_patch(Acc (&sums)[OWN_TAPS], Factors (&factors)[CARRIED], const Tiling& tiling, const Patch& patch,
                      const Step& step) {
  // Every walk ends with enough planes of zeros to begin the next.
  carry(factors);
  if (step.has_tile()) {
    const T* y = positions_tile(tiling, step) + patch.slot(tiling.positions);
    UNROLL for (int row = 0; row < PATCH_ROWS; row++)
      factors[0].rows[row] = read_row<0, PATCH_COLUMNS - 1, FACTOR_CHUNK>(y + row * tiling.positions.pitch[ROW]);
  }
  // A factor that is not finite still shows, in its last step.
  if (step.is_idle(tiling.source)) return;
  for_each_product(tiling, patch, patch.repeat, step.number, [&](int row, int column, int tap, Acc cell) {
    UNROLL for (int back = 0; back < CARRIED; back++) {
      Acc& sum = sums[back * BAND_TAPS + tap];
      sum = multiply_add(factors[back].rows[row][column], cell, sum);
    }
  });
}

// Reads y from the array, since a walk's earlier planes have left shared memory.
INLINE void add_real_positions(Acc* sums, const T* y, const Tiling& tiling, const Patch& patch, int buffer,
                               const Place& place) {
  const Box& box = tiling.positions;
  const int rows = patch.real(ROW, box, place), columns = patch.real(COLUMN, box, place);
  index_t first[4] = {patch.channel, patch.depth, patch.row, patch.column};
  UNROLL for (int axis = 0; axis < 4; axis++) first[axis] += place.origin(box, axis);
  const index_t corner = locate(box.view, place.image, first);
  ROLLED for (int row = 0; row < rows; row++) {
    ROLLED for (int column = 0; column < columns; column++) {
      const Acc factor = convert<Acc>(y[corner + row * box.view.step[ROW] + column * box.view.step[COLUMN]]);
      UNROLL for (int tap = 0; tap < BAND_TAPS; tap++) {
        const int band_row = tap / TAP_COLUMNS % BAND_ROWS;
        const T* x = patch.corner(tiling, patch.repeat * BAND + tap / TAP_COLUMNS - band_row, buffer);
        const T cell = x[(row * STRIDE[1] + band_row * DILATION[1]) * tiling.source.pitch[ROW] +
                         (column * STRIDE[2] + tap % TAP_COLUMNS * DILATION[2] + LEAD[2]) * LANES];
        sums[tap] = multiply_add(factor, convert<Acc>(cell), sums[tap]);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, BLOCKS_PER_SM)
    stencil_gradient(const T* x, const T* y, Acc* partials, const Params p) {
  const Tiling& tiling = p.tiling;
  const Share share(tiling);
  const Patch patch(threadIdx.x, tiling);

  Acc sums[OWN_TAPS];
  Factors factors[CARRIED] = {};
  ROLLED for (bool careful = false;; careful = true) {
    UNROLL for (int tap = 0; tap < OWN_TAPS; tap++) sums[tap] = 0;
    for_each_tile(x, y, tiling, share, [&](const Step& step) {
      if (patch.repeat >= BANDS) return;
      if (!careful) return add_patch(sums, factors, tiling, patch, step);
      UNROLL for (int back = 0; back < CARRIED; back++) {
        if (step.has_tile(back))
          add_real_positions(sums + back * BAND_TAPS, y, tiling, patch, step.number, step.place(back));
      }
    });
    if (careful || !__syncthreads_or(any_nonfinite(sums))) break;
  }

  Acc* table = reinterpret_cast<Acc*>(shared_memory);
  const int pitch = blockDim.x + 1, channels = tiling.patches[CHANNEL].value;
  UNROLL for (int tap = 0; tap < OWN_TAPS; tap++) table[tap * pitch + threadIdx.x] = sums[tap];
  __syncthreads();
  ROLLED for (u32 i = threadIdx.x; i < u32(channels * FILTER_TAPS); i += blockDim.x) {
    const int channel = i / FILTER_TAPS, tap = i % FILTER_TAPS;
    const Acc* terms = table + tap % OWN_TAPS * pitch + tap / OWN_TAPS * tiling.patch_count + channel;
    const int count = divide(tiling.patch_count, tiling.patches[CHANNEL]);
    Acc sum = 0;
    _Pragma("unroll 4") for (int term = 0; term < count; term++) sum = add(sum, terms[term * channels]);
    write_partial(partials, tiling, share, share.number, channel, tap, sum);
  }
}
