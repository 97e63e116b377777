// dx[i] = sum over the windows o on cell i, of dy[o] where i is o's maximum, or of dy[o] / divisor(o).
//
// A thread owns the cells of a strip (strips.cuh) and walks down every window that touches them, finding the
// maxima again from x. The sums of rows that later windows still reach stay in registers, so each cell is written
// once, by one thread. Step s owns the cells from s * STRIDE - before, but across a row those from s * STRIDE,
// which keeps its writes aligned.
//
// Its constants are listed in strips.cuh.
#include "pool/strips.cuh"

// The windows that touch a strip's CELLS columns lie in FRAMES frames, start ROWS_ABOVE rows above it, and are COUNT
// across, from FROM steps past the strip's first (0 or less).
constexpr int FRAMES = (TAPS[DEPTH] - 1) / STRIDE[DEPTH] + 1;
constexpr int ROWS_ABOVE = (TAPS[ROW] - 1) / STRIDE[ROW];
constexpr int CELLS = STRIP_WIDTH * STRIDE[COLUMN];
constexpr int FROM = -((TAPS[COLUMN] - 1 - LEFT_PADDING) / STRIDE[COLUMN]);
constexpr int COUNT = (CELLS - 1 + LEFT_PADDING) / STRIDE[COLUMN] + 1 - FROM;

// At a stride of 1 every frame of an average gives to the same cells, so the frames are added up first. Where they all
// have one divisor, that is before the division.
constexpr bool MERGES = !IS_EXTREME && STRIDE[DEPTH] == 1, DIVIDES_LAST = MERGES && !COUNTED;

// One row of windows in one frame.
struct WindowRow {
  Sums amounts[COUNT];
  Vector<Reduced, COUNT> argmax;
};

// `started` is known at compile time, and saves adding to zero.
struct Gradient {
  Sums sums{};
  bool started = false;

  INLINE void join(const Sums& more) { sums = started ? add(sums, more) : more, started = true; }

  // What the windows give to one cell, which lies on their `line`-th row of taps.
  template <class Row>
  INLINE void gather(const Row& shares, int line, int cell) {
    Gradient across;  // of an average, the same on every line, so it is summed only once
    UNROLL for (int i = 0; i < COUNT; i++) {
      const int w = cell + LEFT_PADDING - (FROM + i) * STRIDE[COLUMN];
      if (w < 0 || w >= TAPS[COLUMN]) continue;
      if constexpr (IS_EXTREME) {
        UNROLL for (int c = 0; c < CHANNELS; c++)
          if (shares.argmax[i].tap(c) == line * TAPS[COLUMN] + w)
            sums[c] = started ? add(sums[c], shares.amounts[i][c]) : shares.amounts[i][c];
        started = true;
      } else across.join(shares.amounts[i]);
    }
    if (across.started) join(across.sums);
  }
};

INLINE void walk(const Params& p, const Strip& strip, const PlaneView<const T>& dy, const PlaneView<const T>& x,
                 const PlaneView<Result>& dx) {
  const index_t front = strip.frame * STRIDE[DEPTH] - p.before[DEPTH];
  index_t top = (strip.row - ROWS_ABOVE) * STRIDE[ROW] - p.before[ROW];
  SlidingWindows<FROM, COUNT> sliding[FRAMES];
  if constexpr (IS_EXTREME)
    UNROLL for (int s = 0; s < FRAMES; s++) sliding[s].start(x, front - s * STRIDE[DEPTH], top, strip.column);

  Sums kept[STRIDE[DEPTH]][greatest(KEPT_ROWS, 1)][CELLS] = {};
  ROLLED for (index_t row = strip.row - ROWS_ABOVE; row < strip.end_row; row++, top += STRIDE[ROW]) {
    WindowRow shares[FRAMES];
    UNROLL for (int s = 0; s < FRAMES; s++) {
      const auto grads = dy.read<STRIP_WIDTH, FROM, COUNT, Outside::zero>(strip.frame - s, row, strip.column);
      if constexpr (IS_EXTREME) shares[s].argmax = sliding[s].next(x, front - s * STRIDE[DEPTH], top, strip.column);
      UNROLL for (int i = 0; i < COUNT; i++) {
        const auto divided = [&](Sums sums) { return window_mean(p, sums, strip.frame - s, row, strip.column + FROM + i); };
        Sums amount = convert_each<Sum>(grads[i]);
        if (!IS_EXTREME && !DIVIDES_LAST) amount = divided(amount);
        if (MERGES && s) amount = add(shares[0].amounts[i], amount);
        shares[MERGES ? 0 : s].amounts[i] = DIVIDES_LAST && s == FRAMES - 1 ? divided(amount) : amount;
      }
    }

    UNROLL for (int d = 0; d < STRIDE[DEPTH]; d++) {
      UNROLL for (int h = 0; h < greatest(TAPS[ROW], STRIDE[ROW]); h++) {
        Vector<Sum, CELLS * CHANNELS> line;
        UNROLL for (int i = 0; i < CELLS; i++) {
          Gradient cell;
          if (h < KEPT_ROWS) cell.join(kept[d][h][i]);
          UNROLL for (int s = 0; s < (MERGES ? 1 : FRAMES); s++) {
            const int tap = d + s * STRIDE[DEPTH];
            if (tap < TAPS[DEPTH] && h < TAPS[ROW]) cell.gather(shares[s], tap * TAPS[ROW] + h, i);
          }
          if (h >= STRIDE[ROW]) kept[d][h - STRIDE[ROW]][i] = cell.sums;
          UNROLL for (int c = 0; c < CHANNELS; c++) line[i * CHANNELS + c] = cell.sums[c];
        }
        if (h < STRIDE[ROW] && row >= strip.row && dx.has(DEPTH, front + d) && dx.has(ROW, top + h))
          dx.write(front + d, top + h, strip.column * STRIDE[COLUMN],
                   bit_cast<Vector<Vector<Result, CHANNELS>, CELLS>>(convert_each<Result>(line)));
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
pool_sliding_backward(const T* __restrict__ dy, const T* __restrict__ x, Result* __restrict__ dx, const Params p) {
  const Strip strip(p.strips);
  if constexpr (STAGED) {
    if constexpr (IS_EXTREME) strip.tile(p.other).read(x);
    strip.tile(p.source).read(dy);
    end_copy_group();
    await_copies<0>();
  }
  if (strip.exists())
    walk(p, strip, strip.view(dy, p.source), IS_EXTREME ? strip.view(x, p.other) : PlaneView<const T>{},
         strip.view(dx, p.result));
  if constexpr (STAGED) {
    __syncthreads();
    strip.tile(p.result).write(dx);
  }
}
