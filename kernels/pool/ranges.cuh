// Along one axis: the cells that a window covers, and the windows that cover a cell. Both are evenly spaced.
#include "common/index.cuh"

struct Windows {
  int adaptive;  // if so, only `size` and `positions` matter
  FastDivmod size, positions, stride, dilation;
  index_t taps, before;
  FastDivmod common, period;  // gcd(stride, dilation), and dilation / common
  index_t inverse;            // of stride / common, modulo the period
};

// first, first + step, ... while below end.
struct Range {
  index_t first, end, step;
};

INLINE index_t divide_up(index_t n, const FastDivmod& by) { return n > 0 ? divide(n - 1, by) + 1 : 0; }

INLINE bool is_empty(const Range& range) { return range.first >= range.end; }

struct Quotient {
  index_t whole, rest;
};

// a * b / by. In 64 bits the product may overflow, but the remainder of a close guess does not.
INLINE Quotient scale(index_t a, index_t b, const FastDivmod& by) {
  const index_t guess = sizeof(index_t) == 4 ? divide(a * b, by) : index_t(double(a) * double(b) / double(by.value));
  const index_t rest = uindex_t(a) * b - uindex_t(guess) * by.value;
  const index_t error = rest < 0 ? -1 : rest >= by.value;
  return {guess + error, rest - error * by.value};
}

// The parts of one division of an axis that meet part `i` of another.
INLINE Range overlapping(index_t i, const FastDivmod& parts, const FastDivmod& other_parts) {
  const Quotient end = scale(i + 1, parts.value, other_parts);
  return {scale(i, parts.value, other_parts).whole, end.whole + (end.rest > 0), 1};
}

// The window's cells from `low` up to `high`.
INLINE Range cells_of(const Windows& w, index_t position, index_t low, index_t high) {
  if (w.adaptive) return overlapping(position, w.size, w.positions);
  const index_t start = position * w.stride.value - w.before, step = w.dilation.value;
  return {start + divide_up(low - start, w.dilation) * step, least(start + (w.taps - 1) * step + 1, high), step};
}

INLINE index_t count_cells(const Windows& w, index_t position, index_t low, index_t high) {
  const Range cells = cells_of(w, position, low, high);
  return divide_up(cells.end - cells.first, w.dilation);
}

// The positions from `low` up to `high` whose windows have a tap on the cell.
INLINE Range positions_over(const Windows& w, index_t cell, index_t low, index_t high) {
  if (w.adaptive) {
    const Range all = overlapping(cell, w.positions, w.size);
    return {greatest(all.first, low), least(all.end, high), 1};
  }
  index_t padded = cell + w.before;
  Range range = {greatest(divide_up(padded - (w.taps - 1) * w.dilation.value, w.stride), low),
                 least(divide(padded, w.stride) + 1, high), w.period.value};
  if (w.dilation.value > 1) {
    // The dilation must divide padded - position * stride, which fixes the position modulo the period.
    if (pop_coordinate(padded, w.common)) return {0, 0, 1};
    index_t first = range.first;
    const index_t skip =
        scale(pop_coordinate(padded, w.period), w.inverse, w.period).rest - pop_coordinate(first, w.period);
    range.first += skip < 0 ? skip + range.step : skip;
  }
  return range;
}

INLINE index_t tap_on(const Windows& w, index_t cell, index_t position) {
  return divide(cell + w.before - position * w.stride.value, w.dilation);
}
