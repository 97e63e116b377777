// Index arithmetic.

using uindex_t = Select<sizeof(index_t) == 4, u32, u64>;

// A divisor, with the constants that turn division into a multiplication and a shift. Python derives them from `value`.
struct FastDivmod {
  index_t value, multiplier, shift;
};

// n must not be negative.
INLINE index_t divide(index_t n, const FastDivmod& by) {
  const uindex_t high = sizeof(index_t) == 4 ? __umulhi(n, by.multiplier) : __umul64hi(n, by.multiplier);
  return (high + uindex_t(n)) >> by.shift;
}

// divmod: returns n % base, which is the fastest-varying coordinate of a flat index, and leaves n / base in n.
INLINE index_t pop_coordinate(index_t& n, const FastDivmod& base) {
  const index_t rest = divide(n, base), coordinate = n - rest * base.value;
  n = rest;
  return coordinate;
}

INLINE bool inside(index_t cell, index_t size) { return uindex_t(cell) < uindex_t(size); }

// The cell of the input that a cell of the padded axis reads. The padding may be wider than the input.
INLINE index_t source_cell(Padding mode, index_t cell, index_t size) {
  if (mode == Padding::zeros || inside(cell, size)) return cell;
  if (mode == Padding::replicate || size == 1) return cell < 0 ? 0 : size - 1;
  const index_t period = mode == Padding::circular ? size : mode == Padding::reflect ? 2 * size - 2 : 2 * size;
  cell += cell < 0 ? period : cell < period ? 0 : -period;
  if (!inside(cell, period)) {  // only padding wider than the input needs the division
    cell %= period;
    if (cell < 0) cell += period;
  }
  return cell < size ? cell : period - cell - (mode == Padding::symmetric);
}
