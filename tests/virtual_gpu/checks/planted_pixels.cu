// One im2col copy of 32 pixels, and their product with twos in registers. It is correct unless `bug` names a fault.
#include "hopper/ptx_hopper.cuh"

extern "C" __global__ void __launch_bounds__(128)
    planted_pixels(const __grid_constant__ ptx::TensorMap map, float* out, const int bug) {
  u8* const data = shared_memory + (-ptx::shared_address(shared_memory) & 1023);
  ptx::Barrier* const full = reinterpret_cast<ptx::Barrier*>(data + 4096);
  if (threadIdx.x == 0) {
    ptx::init_barrier(full, 1);
    ptx::publish_barriers();
    ptx::arrive_expecting(full, 4096);
    const int at[] = {0, bug == window_outside_the_box ? 8 : 0, 0, 0};
    const unsigned short tap[] = {u16(bug == tap_too_far ? 256 : 0), 0};
    ptx::tma_load_im2col(data, &map, full, at, tap);
  }
  __syncthreads();
  ptx::wait_for_phase(full, 0);

  constexpr unsigned TWO = 0x40000000;
  unsigned a[4] = {TWO, TWO, TWO, TWO};
  float d[16] = {};
  UNROLL for (unsigned& word : a) ptx::pin(word);
  UNROLL for (float& sum : d) ptx::pin(sum);
  // A guard within the statement keeps the compiler from giving the new value another register.
#define REWRITE_IF(CONDITION) \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mov.u32 %0, 0; }" : "+r"(a[0]) : "r"(int(CONDITION)))
  ptx::wgmma_fence();
  REWRITE_IF(bug == factor_written_after_the_fence);
  ptx::wgmma_tf32(d, a, ptx::shared_address(data) / 16 | 64ull << 32 | 1ull << 62, false);
  ptx::wgmma_commit();
  REWRITE_IF(bug == factor_written_early);
  ptx::wgmma_wait<0>();
  ptx::pin(d[0]);
  out[threadIdx.x] = d[0];
}
