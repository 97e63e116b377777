// Where a GEMM's M x N result goes.
//
// Given:
//   OutMatrix         the result's Matrix type, which says whether some elements fall outside the array
//   M_ORDER, N_ORDER  the order of the coordinates in a row number and in a column number
//   OUT_ALONG_N       whether successive columns, rather than rows, are adjacent in the result's memory
#include "common/epilogue.cuh"
#include "common/matrix.cuh"

// The bias depends on the column alone.
struct Destination {
  Dimension m, n;
  MatrixMap out, residual, bias;
};

// Split-K slices leave their partial sums in scratch. These are its offset and its strides.
struct Partials {
  index_t offset, slice, group, row, column;
};

INLINE index_t partial_offset(const Partials& partials, index_t slice, index_t group, index_t m, index_t n) {
  return partials.offset + slice * partials.slice + group * partials.group + m * partials.row + n * partials.column;
}

// The row and column of the element numbered `number`, counting along the result's memory. `rest` is what remains of
// the number, which holds its group and then anything slower, such as a split-K slice.
struct ResultElement {
  index_t m, n, rest;
};

INLINE ResultElement element_of(index_t number, const FastDivmod& rows, const FastDivmod& columns) {
  ResultElement cell;
  if (OUT_ALONG_N) cell.n = pop_coordinate(number, columns);
  cell.m = pop_coordinate(number, rows);
  if (!OUT_ALONG_N) cell.n = pop_coordinate(number, columns);
  cell.rest = number;
  return cell;
}

// Applies the epilogue and stores, for one group.
struct Writer {
  Out* out;
  const Bias* bias;
  const Residual* residual;
  const Destination& to;
  index_t group;

  // Where one element lies in each array, and whether it is inside the result.
  struct Offsets {
    bool real;
    index_t out, residual, bias;
  };

  INLINE Offsets offsets_of(const Index& row, const Index& column) const {
    Place place = place_of(to.out, group, row, column);
    return {OutMatrix::resolve(place, to.out), place.offset, place_of(to.residual, group, row, column).offset,
            advance(origin(to.bias, group), column, to.bias.column).offset};
  }

  INLINE Bias bias_of(const Index& column) const {
    return gather_if<HAS_BIAS, 1>(bias + offsets_of({}, column).bias, 0)[0];
  }

  // Adds to the column's plain coordinate.
  INLINE void move(Offsets& offsets, index_t channels) const {
    offsets.out += channels * to.out.column.plain;
    offsets.residual += channels * to.residual.column.plain;
    offsets.bias += channels * to.bias.column.plain;
  }

  // N elements that are adjacent in the result and in the residual, with what is added to their accumulators.
  template <int N>
  struct Run {
    bool real;
    Out* at;
    Vector<Residual, N> added;
    Vector<Bias, N> biases;
  };

  // With the first element's bias for all.
  template <int N>
  INLINE Run<N> run_from(const Offsets& offsets, bool wanted) const {
    Run<N> run = {wanted && offsets.real, out + offsets.out};
    if (run.real) {
      run.added = load_if<HAS_RESIDUAL, N>(residual + offsets.residual);
      run.biases = gather_if<HAS_BIAS, N>(bias + offsets.bias, 0);
    }
    return run;
  }

  // The run `count` times so many channels after a real one.
  template <int N>
  INLINE Run<N> later_run(const Offsets& offsets, int count, index_t channels) const {
    const auto later = [&](auto* at, const MatrixMap& map) {
      return ptx::stepped(at, count, channels * map.column.plain);
    };
    return {true, later(out + offsets.out, to.out),
            load_if<HAS_RESIDUAL, N>(later(residual + offsets.residual, to.residual)),
            gather_if<HAS_BIAS, N>(later(bias + offsets.bias, to.bias), 0)};
  }

  template <int N>
  static INLINE void write(const Run<N>& run, const Vector<Acc, N>& acc) {
    const Vector<Out, N> finished = finish(acc, run.biases, run.added);
    if (run.real) store(run.at, finished);
  }

  INLINE void write(const Index& row, const Index& column, Acc sum) const {
    write(run_from<1>(offsets_of(row, column), true), {sum});
  }
};
