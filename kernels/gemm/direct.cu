// A convolution with scalar FMAs and no tiles. It runs every problem, and the other kernels are checked against it.
// A thread owns one split-K slice of one element. Neighbouring threads own neighbouring elements of the result.
//
// Given: the constants of common/contraction.cuh and common/fill.cuh.
#include "common/contraction.cuh"
#include "common/fill.cuh"

struct Params {
  Contraction c;
  FastDivmod rows, columns, groups;
  index_t threads;
  Fill fill;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    direct(const A::Element* __restrict__ a, const B::Element* __restrict__ b, Acc* __restrict__ partials,
           Out* __restrict__ out, const Bias* __restrict__ bias, const Residual* __restrict__ residual,
           const Params p) {
  const index_t thread = index_t(blockIdx.x) * THREADS + threadIdx.x;
  if (thread >= p.threads) return;
  const Contraction& c = p.c;
  auto [m, n, slice] = element_of(thread, p.rows, p.columns);
  const index_t group = pop_coordinate(slice, p.groups), first = slice * c.slice_k;
  const Index row = coordinates<M_ORDER>(m, c.to.m), column = coordinates<N_ORDER>(n, c.to.n);
  const index_t end = least(c.k.size, first + c.slice_k);
  const Acc sum = direct_sum<HAS_FILL>(a, b, c, group, row, column, first, end, padding_value<Acc>(p.fill));
  if (c.to_partials)
    partials[partial_offset(c.partials, slice, group, m, n)] = sum;
  else
    Writer{out, bias, residual, c.to, group}.write(row, column, sum);
}
