// y[o] = max or mean of x[o * STRIDE + t - before], over the taps t of a small window in up to three axes.
//
// A thread walks down a strip of windows (strips.cuh) and holds the rows that consecutive ones share in
// registers. Accesses are 16 bytes wide along the channels or the row, or else the block stages whole runs of rows.
// Taps are compared in C order, so ties and NaNs resolve as in the general kernel.
#include "pool/strips.cuh"

template <class Window>
INLINE Cell result_of(const Params& p, const Window& window, index_t slice, index_t row, index_t column) {
  if constexpr (IS_MAX) return window.cell();
  else return convert_each<T>(window_mean(p, window.sums, slice, row, column));
}

// `slice`, `row` and `column` are the cell under the window's first tap.
template <class Window>
INLINE Vector<i64, CHANNELS> indices_of(const Params& p, const Window& window, index_t slice, index_t row,
                                        index_t column) {
  Vector<i64, CHANNELS> cells;
  UNROLL for (int c = 0; c < CHANNELS; c++) {
    const u32 tap = window.tap(c), line = tap / TAPS[COLUMN];
    const index_t d = line / TAPS[ROW], h = line % TAPS[ROW], w = tap % TAPS[COLUMN];
    cells[c] = ((slice + d) * p.source.sizes[2] + row + h) * p.source.sizes[3] + column + w;
  }
  return cells;
}

INLINE void walk(const Params& p, const Strip& strip, const View<const T>& x, const View<T>& y, i64* indices) {
  const index_t slice = strip.slice * STRIDE[SLICE] - p.before[SLICE];
  index_t top = strip.row * STRIDE[ROW] - p.before[ROW];
  SlidingWindows<0, WIDE> sliding;
  sliding.start(x, slice, top, strip.column);
  ROLLED for (index_t row = strip.row; row < strip.end_row; row++, top += STRIDE[ROW]) {
    const auto windows = sliding.next(x, slice, top, strip.column);
    Vector<Cell, WIDE> results;
    UNROLL for (int i = 0; i < WIDE; i++) results[i] = result_of(p, windows[i], strip.slice, row, strip.column + i);
    y.write(strip.slice, row, strip.column, results);
    if constexpr (INDICES) {
      Vector<Vector<i64, CHANNELS>, WIDE> cells;
      UNROLL for (int i = 0; i < WIDE; i++)
        cells[i] = indices_of(p, windows[i], slice, top, (strip.column + i) * STRIDE[COLUMN] - LEFT);
      global_view(indices, p.other, strip.plane, strip.channel).write(strip.slice, row, strip.column, cells);
    }
  }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
pool_sliding(const T* __restrict__ x, i64* __restrict__ indices, T* __restrict__ y, const Params p) {
  const Strip strip(p.strips);
  if constexpr (STAGED) {
    strip.tile(p.source).read(x);
    end_copy_group();
    await_copies<0>();
  }
  if (strip.exists()) walk(p, strip, strip.view(x, p.source), strip.view(y, p.result), indices);
  if constexpr (STAGED) {
    __syncthreads();
    strip.tile(p.result).write(y);
  }
}
