// A ring of COUNT buffers in shared memory, which some warps fill and others empty. Each has two mbarriers.
// Every warp keeps its own position, and passes every stage in order.
#include "hopper/ptx_hopper.cuh"

template <int COUNT>
struct StageRing {
  u8* memory;
  int stage_bytes;
  ptx::Barrier* barriers;       // 2 * COUNT
  bool on_trial;                // see ptx::wait_for_phase
  unsigned stage = 0, lap = 0;  // laps are counted modulo 2

  INLINE u8* data() const { return memory + stage * stage_bytes; }
  INLINE ptx::Barrier* full() const { return barriers + stage; }
  INLINE ptx::Barrier* empty() const { return full() + COUNT; }

  INLINE void next() {
    if (++stage == COUNT) stage = 0, lap ^= 1;
  }

  // For one thread, before a __syncthreads. The counts are of warps.
  INLINE void init(int writers, int readers) const {
    UNROLL for (int i = 0; i < COUNT; i++) ptx::init_barrier(full() + i, writers), ptx::init_barrier(empty() + i, readers);
    ptx::publish_barriers();
  }

  // The first lap does not wait.
  INLINE void claim() const { ptx::wait_for_phase(empty(), lap ^ 1, on_trial); }

  // After this, the warp must start TMA copies of exactly `stage_bytes`.
  INLINE void claim_for_tma() const {
    claim();
    if (threadIdx.x % 32 == 0) ptx::arrive_expecting(full(), stage_bytes);
    __syncwarp();
  }

  // For a warp that has filled its part with ordinary stores.
  INLINE void publish() const {
    __syncwarp();
    if (threadIdx.x % 32 == 0) ptx::arrive(full());
  }

  INLINE void await() const { ptx::wait_for_phase(full(), lap, on_trial); }

  // The warp's wgmmas on this stage must be complete. If TMA refills it, plain loads from it need a proxy fence, unless
  // they fed those wgmmas.
  INLINE void release() const {
    if (threadIdx.x % 32 == 0) ptx::arrive(empty());
  }
};
