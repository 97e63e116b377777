// result = epilogue(0), for the elements of a convolution that have no terms: all of them, or the cells of an input
// gradient that no tap reaches. A thread owns one run of adjacent elements, in up to CHANNELS channels.
//
// Given, beside the constants of destination.cuh:
//   CHANNELS  1 if channels are adjacent in the result
#include "common/destination.cuh"

// `rows` and `columns` count threads. A cell has terms, and may be skipped, if on every axis `reached` has the bit of
// its remainder by the `stride`.
struct Params {
  Destination to;
  FastDivmod rows, columns, stride[RANK];
  index_t threads, whole_vectors;
  int reached[RANK];
};

template <int RUN>
INLINE void write_runs(const Writer& writer, index_t thread, const Params& p) {
  const ResultElement first = element_of(thread, p.rows, p.columns);
  const index_t n = first.n * (OUT_ALONG_N ? RUN : CHANNELS);
  const Index row = coordinates<M_ORDER>(first.m * (OUT_ALONG_N ? 1 : RUN), p.to.m);
  bool has_terms = true;
  UNROLL for (int axis = 0; axis < RANK; axis++) {
    index_t cell = row.spatial[axis];
    has_terms &= p.reached[axis] >> pop_coordinate(cell, p.stride[axis]) & 1;
  }
  if (has_terms) return;
  Writer::Offsets offsets = writer.offsets_of(row, Index{n});
  _Pragma("unroll 4") for (int channel = 0; channel < least<index_t>(CHANNELS, p.to.n.size - n); channel++) {
    auto run = writer.run_from<RUN>(offsets, true);
    if constexpr (OUT_ALONG_N) run.biases = gather_if<HAS_BIAS, RUN>(writer.bias + offsets.bias, p.to.bias.column.plain);
    Writer::write(run, {});
    writer.move(offsets, 1);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    no_terms(Out* __restrict__ out, const Bias* __restrict__ bias, const Residual* __restrict__ residual, const Params p) {
  const index_t thread = index_t(blockIdx.x) * THREADS + threadIdx.x;
  if (thread >= p.threads) return;
  const Writer writer{out, bias, residual, p.to, 0};
  if (p.whole_vectors) write_runs<16 / sizeof(Out)>(writer, thread, p);
  else write_runs<1>(writer, thread, p);
}
