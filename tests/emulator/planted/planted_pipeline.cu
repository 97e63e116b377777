// A one-stage pipeline that is correct unless `p.bug` names a fault.
// The map covers three 64 x 64 matrices, and each thread of the second warpgroup gives 16 sums.
#include "ptx_hopper.cuh"

struct Params { int bug; };

constexpr int BYTES = 64 * 128, STEPS = 3;

extern "C" __global__ void __launch_bounds__(384, 1)
planted_pipeline(const __grid_constant__ ptx::TensorMap map, const f16*, float* out, const Params p) {
  const int t = threadIdx.x, bug = p.bug;
  u8* const data = shared_memory + (bug == misaligned_stage ? 0 : -ptx::shared_address(shared_memory) & 1023);
  ptx::Barrier *const full = reinterpret_cast<ptx::Barrier*>(data + BYTES), *const empty = full + 1;
  if (t == 0) {
    ptx::init_barrier(full, 1), ptx::init_barrier(empty, 4 + (bug == arrival_missing));
    if (bug != unpublished_barrier) ptx::publish_barriers();
  }
  if (bug != barrier_used_early) __syncthreads();

  if (t < 128) {
    ptx::shrink_registers<96>();
    for (int step = 0; t == 0 && step < STEPS + (bug == copy_left_behind); step++) {
      if (bug != stage_not_awaited_empty) ptx::wait_for_phase(empty, ~step & 1);
      ptx::arrive_expecting(full, BYTES + 16 * (bug == too_many_bytes_expected) - 16 * (bug == too_few_bytes_expected));
      const int at[] = {0, 0, 64 * step};
      ptx::load_box(data, &map, full, at);
    }
    return;
  }

  if (bug == too_many_registers) ptx::grow_registers<248>();
  else ptx::grow_registers<240>();
  const u64 tile = ptx::shared_address(data) / 16 | 64ull << 32 | 1ull << 62;
  const auto release = [&] { if (t % 32 == 0) ptx::arrive(empty); };
  float d[16] = {}, seen = 0;
  for (int step = 0; step < STEPS; step++) {
    if (bug != stage_not_awaited_full) ptx::wait_for_phase(full, (step + (bug == wrong_parity)) & 1);
    if (bug != no_fence || step == 0) ptx::fence_products();
    const u64 b = tile + (bug == descriptor_past_the_tile ? 320 : 0);
    const bool skips = bug == warp_skips_a_product && t >= 224;
    if (!skips) ptx::wgmma_f16<true, true>(d, tile, b, true);
    ptx::commit_products();
    if (bug == sums_read_early) seen += d[3];
    if (bug == sums_written_early) d[3] = 0;
    if (bug == released_before_the_wait) release();
    if (bug == wait_leaves_a_product) ptx::wait_for_products<1>();
    else ptx::wait_for_products<0>();
    if (bug == released_before_a_read) release();
    __syncwarp();
    seen += data[t];
    __syncwarp();
    if (bug != released_before_the_wait && bug != released_before_a_read) release();
    if (bug != wait_leaves_a_product) seen += d[0];
  }
  UNROLL for (int i = 0; i < 16; i++) out[(t - 128) * 16 + i] = seen < 0 ? seen : d[i];
}
