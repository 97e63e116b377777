// Applies the wrappers of ptx_hopper.cuh. One thread of the first warpgroup makes a tensor copy, twice, so that both
// barriers change phase. The second warpgroup then gives what arrived or, if N is not 0, the sums of two products.
#include "hopper/ptx_hopper.cuh"

// `a` and `b` are descriptors that count from the copy's start; the `next` ones serve the second product.
struct Params {
  i64 a, b, next_a, next_b;
  int at[RANK], tap[RANK], bytes;
};

template <int COUNT>
INLINE void product(float (&d)[COUNT], u64 a, const u32 (&held)[4], u64 b, bool adding) {
  if constexpr (A_HELD && same<OperandType, f16>)
    ptx::wgmma_f16<B_ALONG_K>(d, held, b, adding);
  else if constexpr (A_HELD && same<OperandType, bf16>)
    ptx::wgmma_bf16<B_ALONG_K>(d, held, b, adding);
  else if constexpr (same<OperandType, f16>)
    ptx::wgmma_f16<A_ALONG_K, B_ALONG_K>(d, a, b, adding);
  else if constexpr (same<OperandType, bf16>)
    ptx::wgmma_bf16<A_ALONG_K, B_ALONG_K>(d, a, b, adding);
  else if constexpr (A_HELD)
    ptx::wgmma_tf32(d, held, b, adding);
  else
    ptx::wgmma_tf32(d, a, b, adding);
}

template <int COUNT>
INLINE void give_sums(float* out, const u32* registers, u64 start, const Params& p) {
  float d[COUNT];
  u32 held[2][4];
  UNROLL for (int i = 0; i < COUNT; i++) d[i] = 1000, ptx::pin(d[i]);
  UNROLL for (int i = 0; i < 8; i++) held[i / 4][i % 4] = registers[i], ptx::pin(held[i / 4][i % 4]);
  ptx::wgmma_fence();
  product(d, start + p.a, held[0], start + p.b, false);
  product(d, start + p.next_a, held[1], start + p.next_b, true);
  ptx::wgmma_commit();
  ptx::wgmma_wait<0>();
  UNROLL for (int i = 0; i < COUNT; i++) ptx::pin(d[i]), out[i] = d[i];
}

extern "C" __global__ void __launch_bounds__(384, 1)
hopper_probe(const __grid_constant__ ptx::TensorMap map, const u8*, const u32* registers, u32* out, const Params p) {
  u8* const data = shared_memory + (-ptx::shared_address(shared_memory) & 1023);
  ptx::Barrier *const full = reinterpret_cast<ptx::Barrier*>(data + p.bytes), *const empty = full + 1;
  const unsigned thread = threadIdx.x % 128;
  if (threadIdx.x == 0) {
    ptx::prefetch_map(&map);
    ptx::init_barrier(full, 1), ptx::init_barrier(empty, 128);
    ptx::publish_barriers();
  }
  __syncthreads();
  if (threadIdx.x < 128) {
    ptx::shrink_registers<40>();
    for (int lap = 0; thread == 0 && lap < 2; lap++) {
      int at[RANK];
      u16 tap[RANK - 2];
      UNROLL for (int i = 0; i < RANK; i++) at[i] = p.at[i] + (i == 0 && lap == 0 ? 8 : 0);
      UNROLL for (int i = 0; i < RANK - 2; i++) tap[i] = p.tap[i];
      ptx::wait_for_phase(empty, lap ^ 1);
      ptx::arrive_expecting(full, p.bytes);
      if constexpr (IM2COL) ptx::tma_load_im2col(data, &map, full, at, tap);
      else ptx::tma_load_tile(data, &map, full, at);
    }
  } else {
    ptx::grow_registers<232>();
    ptx::wait_for_phase(full, 0);
    ptx::arrive(empty);
    ptx::wait_for_phase(full, 1);
    ptx::fence_for_wgmma();
    if constexpr (N > 0)
      give_sums<greatest(N, 32) / 2>(reinterpret_cast<float*>(out) + thread * (N / 2), registers + thread * 8,
                                     ptx::shared_address(data) / 16 & 0x3fff, p);
    else
      for (int i = thread; i < p.bytes / 4; i += 128) out[i] = reinterpret_cast<const u32*>(data)[i];
  }
}
