// y[o] = max, min or mean of x[o * STRIDE + t * DILATION - before], over the taps t of a small window in up to three
// axes.
//
// A thread walks down a strip of windows (strips.cuh) and holds the rows that consecutive ones share in
// registers. Accesses are 16 bytes wide along the channels or the row, or else the block stages whole runs of rows.
// Taps are compared in C order, so ties and NaNs resolve as in the general kernel.
//
// Its constants are listed in strips.cuh.
#include "pool/strips.cuh"

template <class Window>
INLINE Vector<Result, CHANNELS> result_of(const Params& p, const Window& window, index_t frame, index_t row,
                                          index_t column) {
  if constexpr (IS_EXTREME)
    return window.cell();
  else
    return convert_each<Result>(window_mean(p, window.sums, frame, row, column));
}

// `frame`, `row` and `column` are the cell under the window's first tap.
template <class Window>
INLINE Vector<Index, CHANNELS> indices_of(const Params& p, const Window& window, index_t frame, index_t row,
                                          index_t column) {
  Vector<Index, CHANNELS> cells;
  UNROLL for (int c = 0; c < CHANNELS; c++) {
    const u32 tap = window.tap(c), line = tap / TAPS[COLUMN];
    const index_t d = line / TAPS[ROW] * DILATION[DEPTH], h = line % TAPS[ROW] * DILATION[ROW];
    const index_t w = tap % TAPS[COLUMN] * DILATION[COLUMN];
    cells[c] = ((frame + d) * p.source.sizes[2] + row + h) * p.source.sizes[3] + column + w;
  }
  return cells;
}

INLINE void walk(const Params& p, const Strip& strip, const PlaneView<const T>& x, const PlaneView<Result>& y, Index* indices) {
  const index_t frame = strip.frame * STRIDE[DEPTH] - p.before[DEPTH];
  index_t top = strip.row * STRIDE[ROW] - p.before[ROW];
  SlidingWindows<0, STRIP_WIDTH> sliding;
  sliding.start(x, frame, top, strip.column);
  ROLLED for (index_t row = strip.row; row < strip.end_row; row++, top += STRIDE[ROW]) {
    const auto windows = sliding.next(x, frame, top, strip.column);
    Vector<Vector<Result, CHANNELS>, STRIP_WIDTH> results;
    UNROLL for (int i = 0; i < STRIP_WIDTH; i++) results[i] = result_of(p, windows[i], strip.frame, row, strip.column + i);
    y.write(strip.frame, row, strip.column, results);
    if constexpr (INDICES) {
      Vector<Vector<Index, CHANNELS>, STRIP_WIDTH> cells;
      UNROLL for (int i = 0; i < STRIP_WIDTH; i++)
        cells[i] = indices_of(p, windows[i], frame, top, (strip.column + i) * STRIDE[COLUMN] - LEFT_PADDING);
      global_view(indices, p.other, strip.plane, strip.channel).write(strip.frame, row, strip.column, cells);
    }
  }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
pool_sliding(const T* __restrict__ x, Index* __restrict__ indices, Result* __restrict__ y, const Params p) {
  const Strip strip(p.strips);
  if constexpr (STAGED) {
    strip.tile(p.source).read(x);
    end_copy_group();
    await_copies<0>();
  }
  PlaneView<const T> source = strip.view(x, p.source);
  source.fill = p.fill;
  if (strip.exists()) walk(p, strip, source, strip.view(y, p.result), indices);
  if constexpr (STAGED) {
    __syncthreads();
    strip.tile(p.result).write(y);
  }
}
