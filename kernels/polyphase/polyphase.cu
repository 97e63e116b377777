// A convolution at a fractional stride: y[position] = the sum over cells of x[cell] * w[start + position * down - cell
// * up]. A position reads one phase of w, and the phases repeat after a period. So a thread owns one position in each
// of PERIODS neighbouring periods, and loads each tap once for all of them. Neighbouring threads own neighbouring
// results.
//
// Given:
//   X, W, Acc  the element types of x, of w, and of the sums and y
//   PERIODS    results of a thread
//   STEP       elements from one cell of x to the next, or 0 if only Params knows
//   ADVANCE    likewise cells from one period to the next
//   CHAIN      terms that are added one by one before they join the total, for accuracy
//   IS_SHORT   whether no sum has more than CHAIN terms
#include "common/index.cuh"

struct Lines {
  index_t offset, batch, channel, step;
};

// start = first_cell * up + first_tap. A period has `period` positions, and moves on by `advance` cells.
struct Params {
  Lines x, y;
  FastDivmod channels, period, stretches, up;
  index_t threads, size, positions, taps, w_offset, w_step, down, first_cell, first_tap, advance;
};

// Adds `count` terms to each sum, going forwards through w and backwards through x.
template <bool AT_EDGE>
INLINE void add_terms(Acc (&sums)[PERIODS], const X* line, index_t cell, const W* w, int count, const Params& p) {
  // Constant steps become the loads' immediate offsets.
  const i64 step = STEP ? STEP : p.x.step, apart = (ADVANCE ? ADVANCE : p.advance) * step;
  const i64 between_taps = i64(p.up.value) * p.w_step;
  const X* cells = line + cell * step;
  _Pragma("unroll (AT_EDGE ? 1 : 4)") for (int term = 0; term < count; term++, cells -= step, w += between_taps) {
    const Acc tap = convert<Acc>(*w);
    UNROLL for (int i = 0; i < PERIODS; i++) {
      if (!AT_EDGE || inside(cell + i * p.advance - term, p.size))
        sums[i] = multiply_add(convert<Acc>(cells[i * apart]), tap, sums[i]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    polyphase(const X* __restrict__ x, const W* __restrict__ w, Acc* __restrict__ y, const Params p) {
  index_t number = index_t(blockIdx.x) * THREADS + threadIdx.x;
  if (number >= p.threads) return;
  const index_t channel = pop_coordinate(number, p.channels), slot = pop_coordinate(number, p.period);
  const index_t first_period = pop_coordinate(number, p.stretches) * PERIODS, batch = number;
  const X* line = x + (p.x.offset + batch * p.x.batch + channel * p.x.channel);

  index_t last_cell = p.first_tap + slot * p.down;
  const index_t phase = pop_coordinate(last_cell, p.up), terms = divide(p.taps - 1 - phase + p.up.value, p.up);
  last_cell += p.first_cell + first_period * p.advance;

  Acc totals[PERIODS] = {};
  ROLLED for (index_t done = 0; done < terms; done += CHAIN) {
    const index_t cell = last_cell - done;
    const int count = least<index_t>(terms - done, CHAIN);
    const W* taps = w + (p.w_offset + (phase + done * p.up.value) * p.w_step);
    Acc sums[PERIODS] = {};
    const bool is_inside = cell >= count - 1 && cell + (PERIODS - 1) * p.advance < p.size;
    if (is_inside)
      add_terms<false>(sums, line, cell, taps, count, p);
    else
      add_terms<true>(sums, line, cell, taps, count, p);
    UNROLL for (int i = 0; i < PERIODS; i++) totals[i] = IS_SHORT ? sums[i] : add(totals[i], sums[i]);
    if (IS_SHORT) break;
  }
  UNROLL for (int i = 0; i < PERIODS; i++) {
    const index_t position = slot + (first_period + i) * p.period.value;
    if (position < p.positions) y[p.y.offset + batch * p.y.batch + channel * p.y.channel + position * p.y.step] = totals[i];
  }
}
