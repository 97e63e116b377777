// Repacks weights as the tensor-core fragments that patch_gemm.cu streams:
// [merged group][strip of WARP_N columns][chunk][MMA step][16 columns of the strip][lane], 16 bytes each.
// A thread owns those 16 bytes.
//
// Given, beside the constants of packed_weight.cuh:
//   WARP_N  the columns of one warp of patch_gemm.cu
#include "patch/packed_weight.cuh"
#include "common/vector.cuh"

struct Params {
  Weights weights;
  FastDivmod steps, chunks, strips;
  index_t threads;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    patch_weights(const B::Element* __restrict__ w, OperandType* __restrict__ fragments, const Params p) {
  const index_t thread = index_t(blockIdx.x) * THREADS + threadIdx.x;
  if (thread >= p.threads) return;
  const int lane = thread % 32, sixteen = thread / 32 % (WARP_N / 16);
  index_t merged_group = thread / (2 * WARP_N);
  const index_t step = pop_coordinate(merged_group, p.steps), chunk = pop_coordinate(merged_group, p.chunks);
  const index_t n0 = pop_coordinate(merged_group, p.strips) * WARP_N + sixteen * 16 + lane / 4;

  constexpr int WORD = VECTOR / 4;
  Vector<OperandType, VECTOR> values;
  UNROLL for (int i = 0; i < VECTOR; i++) {
    const index_t n = n0 + i / (2 * WORD) * 8, k_vector = 2 * step + i / WORD % 2;
    values[i] = packed_weight(w, p.weights, merged_group, n, chunk, k_vector, lane % 4 * WORD + i % WORD);
  }
  store(fragments + thread * VECTOR, values);
}
