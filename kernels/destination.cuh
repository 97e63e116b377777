// Where a matrix of sums goes. OutMatrix says whether some of its elements fall outside the result.
#include "epilogue.cuh"
#include "matrix.cuh"

// The bias depends on the column alone.
struct Destination { Dimension m, n; View out, residual, bias; };

// Sums over parts of a reduction wait in scratch, each at offset + slot, group, row and column times these.
struct Partials { index_t offset, slot, group, row, column; };

INLINE index_t partial_offset(const Partials& partials, index_t slot, index_t group, index_t m, index_t n) {
  return partials.offset + slot * partials.slot + group * partials.group + m * partials.row + n * partials.column;
}

// The row and column of the element numbered `number`, counting along the result's memory; then its group.
struct Cell { index_t m, n, rest; };

INLINE Cell cell_of(index_t number, const Divisor& rows, const Divisor& columns) {
  Cell cell;
  if (OUT_ALONG_N) cell.n = take_digit(number, columns);
  cell.m = take_digit(number, rows);
  if (!OUT_ALONG_N) cell.n = take_digit(number, columns);
  cell.rest = number;
  return cell;
}

struct Writer {
  Out* out;
  const Bias* bias;
  const Residual* residual;
  const Destination& to;
  index_t group;

  INLINE Bias bias_of(const Index& column) const {
    return gather_if<HAS_BIAS, 1>(bias + advance(origin(to.bias, group), column, to.bias.column).offset, 0)[0];
  }

  // N sums that are adjacent in the result and in the residual, starting at (row, column).
  template <int N>
  INLINE void write(const Index& row, const Index& column, const Vector<Acc, N>& sums,
                    const Vector<Bias, N>& biases) const {
    Place place = place_of(to.out, group, row, column);
    if (!OutMatrix::resolve(place, to.out)) return;
    const auto added = load_if<HAS_RESIDUAL, N>(residual + place_of(to.residual, group, row, column).offset);
    store(out + place.offset, finish(sums, biases, added));
  }

  INLINE void write(const Index& row, const Index& column, Acc sum) const {
    write<1>(row, column, {sum}, {bias_of(column)});
  }
};
