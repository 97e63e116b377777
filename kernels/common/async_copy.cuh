// Copies from global to shared memory: asynchronous from Ampere on, ordinary before.
#include "common/vector.cuh"

constexpr bool HAS_ASYNC_COPY = __CUDA_ARCH__ >= 800;

// N elements, or zeros if not `real`.
template <int N, class T>
INLINE void start_copy(T* shared, const T* global, bool real) {
#if __CUDA_ARCH__ >= 800
  if constexpr (N * sizeof(T) >= 4)
    ptx::cp_async<N * sizeof(T)>(shared, global, real);
  else
#endif
    store(shared, real ? load<N>(global) : Vector<T, N>{});
}

INLINE void end_copy_group() {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_commit();
#endif
}

// Afterwards the whole block sees all groups but the last PENDING.
template <int PENDING>
INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_wait<PENDING>();
#endif
  __syncthreads();
}
