// A ring of STAGES buffers in shared memory, which one warp fills and READERS warps empty. Each has two mbarriers.
// Every warp keeps its own position, and passes every stage in order.
#include "hopper/ptx_hopper.cuh"

template <int STAGE_BYTES, int READERS>
struct StageRing {
  static constexpr int BYTES = STAGES * (STAGE_BYTES + 2 * sizeof(ptx::Barrier));

  u8* memory;
  bool on_trial;                // see ptx::wait_for_phase
  unsigned stage = 0, lap = 0;  // laps are counted modulo 2

  INLINE u8* data() const { return memory + stage * STAGE_BYTES; }
  INLINE ptx::Barrier* full() const { return reinterpret_cast<ptx::Barrier*>(memory + STAGES * STAGE_BYTES) + stage; }
  INLINE ptx::Barrier* empty() const { return full() + STAGES; }

  INLINE void next() {
    if (++stage == STAGES) stage = 0, lap ^= 1;
  }

  // For the whole block.
  INLINE void init() const {
    if (threadIdx.x == 0) {
    UNROLL for (int i = 0; i < STAGES; i++) ptx::init_barrier(full() + i, 1), ptx::init_barrier(empty() + i, READERS);
      ptx::publish_barriers();
    }
    __syncthreads();
  }

  // After this, the filling warp must start copies of exactly STAGE_BYTES. The first lap does not wait.
  INLINE void claim() const {
    ptx::wait_for_phase(empty(), lap ^ 1, on_trial);
    if (threadIdx.x % 32 == 0) ptx::arrive_expecting(full(), STAGE_BYTES);
    __syncwarp();
  }

  INLINE void await() const { ptx::wait_for_phase(full(), lap, on_trial); }

  // The warp's wgmmas on this stage must be complete. Plain loads from it need a proxy fence, unless they fed those.
  INLINE void release() const {
    if (threadIdx.x % 32 == 0) ptx::arrive(empty());
  }
};
