// Thread t copies N words from in[t * global_step] to out[t * N], by way of shared[t * shared_step].
#include "common/vector.cuh"

struct Params { int global_step, shared_step; };

extern "C" __global__ void __launch_bounds__(64) strided(const int* in, int* out, const Params p) {
  int* const slot = reinterpret_cast<int*>(shared_memory) + threadIdx.x * p.shared_step;
  store(slot, load<N>(in + threadIdx.x * p.global_step));
  __syncthreads();
  store(out + threadIdx.x * N, load<N>(slot));
}
