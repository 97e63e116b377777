// result = epilogue(the sum of the split-K slices' partial sums), in a fixed order.
// A run is 16 bytes of adjacent partial sums with `wide_loads`, and otherwise one sum. A block owns
// THREADS / team runs, and the `team` threads of a run share out its slices.
//
// Given: the constants of destination.cuh.
#include "common/destination.cuh"

// `rows`, `columns` and `elements` count the padding that makes each line a whole number of runs.
// `whole_vectors` says that a run is adjacent and aligned in the result too.
struct Params {
  Destination to;
  MatrixMap partials;
  FastDivmod rows, columns;
  index_t slices, slice_stride, elements, team_bits, wide_loads, whole_vectors;
};

template <int RUN>
INLINE void add_to(Vector<Acc, RUN>& sum, const Vector<Acc, RUN>& more) {
  UNROLL for (int i = 0; i < RUN; i++) sum[i] = add(sum[i], more[i]);
}

template <int RUN>
INLINE void reduce(const Acc* partials, Writer writer, const Params& p) {
  constexpr int BLOCK = 64;  // slices that are added up apart from the total, so that rounding errors stay small
  constexpr int BATCH = 8;   // loads that are under way together
  const int team_bits = p.team_bits, team = 1 << team_bits, width = THREADS >> team_bits;
  const int member = int(threadIdx.x << team_bits) / THREADS;
  const index_t element = (index_t(blockIdx.x) * width + (threadIdx.x & (width - 1))) * RUN;
  const auto [m, n, group] = element_of(least(element, p.elements - RUN), p.rows, p.columns);
  const Index row = coordinates<M_ORDER>(m, p.to.m), column = coordinates<N_ORDER>(n, p.to.n);
  const index_t offset = place_of(p.partials, group, row, column).offset;

  Vector<Acc, RUN> total = {};
  for (index_t first = member; first < p.slices; first += BLOCK * team) {
    Vector<Acc, RUN> sum = {};
    const index_t end = least<index_t>(p.slices, first + BLOCK * team);
    ROLLED for (index_t slice = first; slice < end; slice += BATCH * team) {
      Vector<Acc, RUN> terms[BATCH] = {};
      UNROLL for (int i = 0; i < BATCH; i++)
        if (slice + i * team < end) terms[i] = load<RUN>(partials + (offset + (slice + i * team) * p.slice_stride));
      UNROLL for (int i = 0; i < BATCH; i++) add_to(sum, terms[i]);
    }
    add_to(total, sum);
  }

  auto* const totals = reinterpret_cast<Vector<Acc, RUN>*>(shared_memory);
  for (int half = team / 2; half > 0; half /= 2) {
    if (member >= half && member < 2 * half) totals[threadIdx.x] = total;
    __syncthreads();
    if (member < half) add_to(total, totals[threadIdx.x + half * width]);
  }
  if (member != 0 || element >= p.elements) return;
  writer.group = group;
  if (RUN > 1 && !p.whole_vectors) {
    UNROLL for (int i = 0; i < RUN; i++) {
      const index_t own_m = m + i * !OUT_ALONG_N, own_n = n + i * OUT_ALONG_N;
      if (own_m < p.to.m.size && own_n < p.to.n.size)
        writer.write(coordinates<M_ORDER>(own_m, p.to.m), coordinates<N_ORDER>(own_n, p.to.n), total[i]);
    }
    return;
  }
  auto run = writer.run_from<RUN>(writer.offsets_of(row, column), true);
  if constexpr (OUT_ALONG_N) {
    UNROLL for (int i = 1; i < RUN; i++) run.biases[i] = writer.bias_of(coordinates<N_ORDER>(n + i, p.to.n));
  }
  Writer::write(run, total);
}

// Left to itself, the compiler would spill to fit eight blocks on an SM.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
split_k_reduce(const Acc* __restrict__ partials, Out* __restrict__ out, const Bias* __restrict__ bias,
               const Residual* __restrict__ residual, const Params p) {
  const Writer writer{out, bias, residual, p.to};
  if (p.wide_loads) reduce<16 / sizeof(Acc)>(partials, writer, p);
  else reduce<1>(partials, writer, p);
}
