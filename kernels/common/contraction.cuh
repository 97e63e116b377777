// result[group, m, n] = the sum over k of A[group, m, k] B[group, n, k]. Every pass of a convolution is such a GEMM:
// gpuconv/gpu/common/contraction.py says what m, n and k are in each.
//
// Given:
//   A, B         the operands' Matrix types: their element types and padding modes
//   OperandType  what both are converted to before they are multiplied
//   CONJUGATE    whether B is conjugated, as in complex gradients
//   K_ORDER      the order of the coordinates in k
#include "common/destination.cuh"
#include "common/non_finite.cuh"

// Split-K slice s takes `slice_k` values of k from s * slice_k. With `to_partials` it skips the epilogue.
struct Contraction {
  Destination to;
  Dimension k;
  MatrixMap a, b;
  Partials partials;
  index_t slice_k, to_partials;
};

// A job is one split-K slice of one M x N tile. Columns vary fastest.
template <int M, int N>
struct TileJob {
  index_t slice, group, m0, n0;

  INLINE TileJob(index_t number, const FastDivmod& tiles_m, const FastDivmod& tiles_n, const FastDivmod& groups)
      : slice(number) {
    n0 = pop_coordinate(slice, tiles_n) * N, m0 = pop_coordinate(slice, tiles_m) * M;
    group = pop_coordinate(slice, groups);
  }
};

template <class To, class From>
INLINE To as_operand(From x) {
  return convert<To>(convert<OperandType>(x));
}

// One element's sum from `k` to `end`, with scalar FMAs. It is added up in blocks, so that rounding errors stay small.
// Where A is zero padding, a product is left out, or if FILLS has `fill` for a factor.
template <bool FILLS = false>
INLINE Acc direct_sum(const A::Element* a, const B::Element* b, const Contraction& c, index_t group, const Index& row,
                      const Index& column, index_t k, index_t end, Acc fill = {}) {
  constexpr index_t BLOCK = 128;
  const Place a_row = advance(origin(c.a, group), row, c.a.row), b_row = advance(origin(c.b, group), column, c.b.row);
  Acc total = {};
  while (k < end && !is_nan(total)) {
    const index_t block_end = least(end, k + BLOCK);
    Acc sum = {};
    while (k < block_end && !is_nan(sum)) {
      const Index term = coordinates<K_ORDER>(k, c.k);
      // Values of k that differ only in their channel share one bounds check.
      const index_t run = K_ORDER == IndexOrder::plain_first ? 1 : least(block_end - k, c.k.count.value - term.plain);
      Place in_a = advance(a_row, term, c.a.column), in_b = advance(b_row, term, c.b.column);
      const bool real = A::resolve(in_a, c.a);
      if ((FILLS || real) && B::resolve(in_b, c.b))
        for (index_t i = 0; i < run; i++)
          sum = multiply_add(real ? as_operand<Acc>(a[in_a.offset + i * c.a.column.plain]) : fill,
                             conjugate_if<CONJUGATE>(as_operand<Acc>(b[in_b.offset + i * c.b.column.plain])), sum);
      k += run;
    }
    total = add(total, sum);
  }
  return total;
}
