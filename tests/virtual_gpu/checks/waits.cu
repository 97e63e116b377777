// Warp 0 waits for a barrier that warp 1 completes, after dawdling, if it `arrives`. out[0] becomes 1 if the wait ends.
#include "hopper/ptx_hopper.cuh"

enum Wait { with_deadline, on_trial, with_few_tries, with_many_tries };

INLINE void try_often(ptx::Barrier* barrier, int tries) {
  ROLLED for (unsigned over = 0; !over;) {
    if (!tries--) __trap();
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(over) : "r"(ptx::shared_address(barrier)) : "memory");
  }
}

INLINE u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

extern "C" __global__ void waits(int* out, const Wait wait, const int arrives) {
  ptx::Barrier* const barrier = reinterpret_cast<ptx::Barrier*>(shared_memory);
  if (threadIdx.x == 0) ptx::init_barrier(barrier, 32);
  __syncthreads();
  if (threadIdx.x >= 32) {
    for (const u64 start = nanoseconds(); nanoseconds() - start < 1ull << 33;) continue;
    if (arrives) ptx::arrive(barrier);
    return;
  }
  if (wait <= on_trial) ptx::wait_for_phase(barrier, 0, wait == on_trial);
  else try_often(barrier, wait == with_few_tries ? 4 : 1 << 30);
  if (threadIdx.x == 0) out[0] = 1;
}
