// Lays weights out as the tensor-core fragments that patch_gemm.cu streams:
// [bundle][strip of STRIP columns][chunk][step of two units][16 columns of the strip][lane], 16 bytes each.
// A thread owns those 16 bytes. Padding, and terms that join different groups of a bundle, are zero.
#include "patch/k_order.cuh"
#include "common/vector.cuh"

struct Params { MatrixMap w; Dimension n; Terms terms; FastDivmod steps, chunks, strips; index_t threads; };

extern "C" __global__ void __launch_bounds__(THREADS)
patch_weights(const B::Element* __restrict__ w, OperandType* __restrict__ fragments, const Params p) {
  const index_t thread = index_t(blockIdx.x) * THREADS + threadIdx.x;
  if (thread >= p.threads) return;
  const int lane = thread % 32, sixteen = thread / 32 % (STRIP / 16);
  index_t bundle = thread / (2 * STRIP);
  const index_t step = pop_coordinate(bundle, p.steps), chunk = pop_coordinate(bundle, p.chunks);
  const index_t n0 = pop_coordinate(bundle, p.strips) * STRIP + sixteen * 16 + lane / 4;

  constexpr int WORD = CELL / 4;
  Vector<OperandType, CELL> values = {};
  UNROLL for (int i = 0; i < CELL; i++) {
    const index_t n = n0 + i / (2 * WORD) * 8;
    Index column = coordinates<N_ORDER>(n, p.n), term;
    const bool is_term = find_term(p.terms, chunk, 2 * step + i / WORD % 2, lane % 4 * WORD + i % WORD, term);
    const index_t group = unbundle(p.terms, bundle, column.plain, p.terms.group_filters);
    const bool joined = group == unbundle(p.terms, bundle, term.plain, p.terms.group_channels);
    Place place = place_of(p.w, group, column, term);
    if (n < p.n.size && is_term && joined && B::resolve(place, p.w)) values[i] = convert<OperandType>(w[place.offset]);
  }
  store(fragments + thread * CELL, values);
}
