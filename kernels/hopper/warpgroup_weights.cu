// Packs weights for warpgroup_patch.cu: [group][one job's range of columns][chunk][K vector][column], 16 bytes
// each. That is how wgmma reads a matrix without a swizzle. A thread owns those 16 bytes.
//
// Given: the constants of patch/packed_weight.cuh.
#include "common/vector.cuh"
#include "patch/packed_weight.cuh"

struct Params {
  Weights weights;
  FastDivmod k_vectors, chunks, pairs, tiles_n;  // `pairs` of columns are in a range
  index_t threads;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    warpgroup_weights(const B::Element* __restrict__ w, OperandType* __restrict__ packed, const Params p) {
  const index_t thread = index_t(blockIdx.x) * THREADS + threadIdx.x;
  if (thread >= p.threads) return;
  // A pair of threads writes one sector. Successive pairs go along K, where the weights are adjacent.
  index_t rest = thread / 2;
  const index_t k_vector = pop_coordinate(rest, p.k_vectors), chunk = pop_coordinate(rest, p.chunks);
  const index_t column = pop_coordinate(rest, p.pairs) * 2 + thread % 2, range = rest, width = 2 * p.pairs.value;
  const index_t n = pop_coordinate(rest, p.tiles_n) * width + column, group = rest;

  Vector<OperandType, VECTOR> values;
  UNROLL for (int i = 0; i < VECTOR; i++) values[i] = packed_weight(w, p.weights, group, n, chunk, k_vector, i);
  const index_t line = (range * p.chunks.value + chunk) * p.k_vectors.value + k_vector;
  store(packed + (line * width + column) * VECTOR, values);
}
