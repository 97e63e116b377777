// A one-stage pipeline that is correct unless `bug` names a fault.
// The map covers three 64 x 64 matrices, and each thread of the second warpgroup gives 16 sums.
#include "hopper/ptx_hopper.cuh"

constexpr int BYTES = 64 * 128, STEPS = 3;

INLINE void fence_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Unlike gpuconv's own wait, this one has no deadline.
INLINE void wait_for_ever(ptx::Barrier* barrier, unsigned parity) {
  asm volatile(
      "{ .reg .pred over; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1; @!over bra AGAIN; }" ::"r"(
          ptx::shared_address(barrier)),
      "r"(parity)
      : "memory");
}

INLINE void produce(const ptx::TensorMap& map, u8* data, ptx::Barrier* full, ptx::Barrier* empty, int bug) {
  for (int step = 0; step < STEPS + (bug == copy_left_behind); step++) {
    if (bug != stage_not_awaited_empty) wait_for_ever(empty, ~step & 1);
    ptx::arrive_expecting(full, BYTES + 16 * (bug == too_many_bytes_expected) - 16 * (bug == too_few_bytes_expected));
    if (bug == too_many_bytes_to_count) ptx::arrive_expecting(empty, 1 << 20);
    if (bug == too_many_arrivals) ptx::arrive(full);
    const int at[] = {0, 0, 64 * step};
    if (bug == map_of_another_rank) ptx::tma_load_tile(data, &map, full, {0, 0, 0, 0});
    for (int i = 0; i <= (bug == copy_repeated); i++) ptx::tma_load_tile(data, &map, full, at);
  }
}

extern "C" __global__ void __launch_bounds__(384, 1)
    planted_pipeline(const __grid_constant__ ptx::TensorMap map, float* out, const int bug) {
  const int t = threadIdx.x;
  u8* const data = shared_memory + (bug == misaligned_stage ? 0 : -ptx::shared_address(shared_memory) & 1023);
  ptx::Barrier *const full = reinterpret_cast<ptx::Barrier*>(data + BYTES), *const empty = full + 1;
  if (t == 0) {
    ptx::init_barrier(full, bug != no_arrivals), ptx::init_barrier(empty, 4 + (bug == arrival_missing));
    if (bug != unpublished_barrier) ptx::publish_barriers();
    if (bug == barrier_overwritten) data[BYTES] = 0;
    if (bug == copy_over_an_unfenced_write) data[0] = 0;
  }
  if (bug != barrier_used_early) __syncthreads();

  if (t < 128) {
    ptx::shrink_registers<96>();
    if (t == 0) produce(map, data, full, empty, bug);
    return;
  }

  if (bug == too_many_registers)
    ptx::grow_registers<248>();
  else if (bug == registers_grow_downward)
    ptx::grow_registers<96>();
  else
    ptx::grow_registers<240>();
  const u64 tile = ptx::shared_address(data) / 16 | 64ull << 32 | 1ull << 62;
  const auto release = [&] {
    if (t % 32 == 0) ptx::arrive(empty);
  };
  float d[16] = {}, seen = 0;
  ROLLED for (int step = 0; step < STEPS; step++) {
    const bool hurries = bug == product_before_the_copy;
    const unsigned parity = bug == not_a_parity ? 2 : (step + (bug == wrong_parity)) & 1;
    if (bug != stage_not_awaited_full && !hurries) wait_for_ever(full, parity);

    // One thread rewrites a byte as it is, for the products to read.
    if (t == 128 && !hurries) *static_cast<volatile u8*>(data) = u8(*static_cast<volatile u8*>(data));
    if (bug != product_of_an_unfenced_write) fence_proxy();
    asm volatile("bar.sync 1, 128;" ::: "memory");

    UNROLL for (float& sum : d) ptx::pin(sum);
    if (bug != no_fence || step == 0) ptx::wgmma_fence();
    const u64 b = tile + (bug == descriptor_past_the_tile ? 320 : 0) + (bug == lanes_differ && t == 129);
    const bool skips = bug == warp_skips_a_product && t >= 224;
    if (!skips) ptx::wgmma_f16<true, true>(d, tile, b, true);
    ptx::wgmma_commit();
    if (bug == sums_read_early) asm volatile("add.f32 %0, %0, %1;" : "+f"(seen) : "f"(d[3]));
    if (bug == sums_written_early) asm volatile("mov.f32 %0, 0f00000000;" : "+f"(d[3]));
    if (bug == stage_written_early && t == 128) data[16] = 0;
    if (bug == released_before_the_wait) release();
    if (bug == product_left_behind && step == STEPS - 1) return;
    if (bug == wait_leaves_a_product) ptx::wgmma_wait<1>();
    else ptx::wgmma_wait<0>();
    UNROLL for (float& sum : d) ptx::pin(sum);

    if (bug == released_before_a_read) release();
    __syncwarp();
    seen += data[t];
    if (bug != copy_over_an_unfenced_read) fence_proxy();
    if (bug != released_for_unseen_lanes) __syncwarp();
    if (bug != released_before_the_wait && bug != released_before_a_read) release();
    if (bug != wait_leaves_a_product) asm volatile("add.f32 %0, %0, %1;" : "+f"(seen) : "f"(d[0]));
  }
  UNROLL for (int i = 0; i < 16; i++) out[(blockIdx.x * 128 + t - 128) * 16 + i] = seen < 0 ? seen : d[i];
}
