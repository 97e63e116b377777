// The kernels of the facts. Each writes what it saw to `out`.

struct Record {
  int small;
  long long large;
  float three[3];
};

extern "C" __global__ void arguments(double* out, const int* view, const int* absent, long long whole, double real,
                                     const Record record) {
  const double seen[] = {double(view[0]),      double(view[1]),      double(absent == nullptr), double(whole), real,
                         double(record.small), double(record.large), double(record.three[2])};
  for (int i = 0; i < 8; ++i) out[i] = seen[i];
}

extern "C" __global__ void count_blocks(int* out) { atomicAdd(out, 1); }

// Touches the last byte of `bytes`, and reports where dynamic shared memory starts.
extern "C" __global__ void shared_extent(int* out, int bytes) {
  extern __shared__ __align__(128) unsigned char memory[];
  volatile unsigned char* last = memory + bytes - 1;
  *last = 7;
  out[0] = *last;
  out[1] = int(__cvta_generic_to_shared(memory));
}

// Doubles x[0] with the C++ operator and in PTX, and compares it with x[1].
extern "C" __global__ void subnormals(float* out, const float* x) {
  out[0] = x[0] + x[0];
  asm("add.rn.f32 %0, %1, %1;" : "=f"(out[1]) : "f"(x[0]));
  out[2] = x[0] > x[1];
}

extern "C" __global__ void has_hopper_features(int* out) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  if (threadIdx.x == 0) *out = 1;
#endif
}

#if __CUDA_ARCH__ >= 900
extern "C" __global__ void __cluster_dims__(2, 1, 1) cluster_ranks(int* out) {
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(out[blockIdx.x]));
}
#endif

// Waits for `cycles` before it writes, so that work which is not ordered after it reads the old value.
extern "C" __global__ void late_write(int* out, long long cycles) {
  const long long start = clock64();
  while (clock64() - start < cycles) {
  }
  *out = 1;
}
