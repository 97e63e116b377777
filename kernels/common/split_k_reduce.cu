// result = epilogue(the sum of the split-K slices' partial sums), in a fixed order. With no slices it writes the
// epilogue of zero. A block owns THREADS / team elements; the `team` threads of an element share out its slices.
//
// Given: the constants of destination.cuh.
#include "common/destination.cuh"

struct Params {
  Destination to;
  MatrixMap partials;
  FastDivmod rows, columns;
  index_t slices, slice_stride, elements, team_bits;
};

extern "C" __global__ void __launch_bounds__(THREADS)
split_k_reduce(const Acc* __restrict__ partials, Out* __restrict__ out, const Bias* __restrict__ bias,
          const Residual* __restrict__ residual, const Params p) {
  constexpr int BLOCK = 64;
  const int team = 1 << p.team_bits, width = THREADS >> p.team_bits;
  const int member = int(threadIdx.x << p.team_bits) / THREADS;
  const index_t element = index_t(blockIdx.x) * width + (threadIdx.x & (width - 1));
  const auto [m, n, group] = element_of(least(element, p.elements - 1), p.rows, p.columns);
  const Index row = coordinates<M_ORDER>(m, p.to.m), column = coordinates<N_ORDER>(n, p.to.n);
  const index_t offset = place_of(p.partials, group, row, column).offset;

  Acc total = {};
  for (index_t first = member; first < p.slices; first += BLOCK * team) {
    Acc sum = {};
    const index_t end = least<index_t>(p.slices, first + BLOCK * team);
    _Pragma("unroll 4") for (index_t slice = first; slice < end; slice += team)
      sum = add(sum, partials[offset + slice * p.slice_stride]);
    total = add(total, sum);
  }

  Acc* totals = reinterpret_cast<Acc*>(shared_memory);
  for (int half = team / 2; half > 0; half /= 2) {
    if (member >= half && member < 2 * half) totals[threadIdx.x] = total;
    __syncthreads();
    if (member < half) total = add(total, totals[threadIdx.x + half * width]);
  }
  if (member == 0 && element < p.elements) Writer{out, bias, residual, p.to, group}.write(row, column, total);
}
