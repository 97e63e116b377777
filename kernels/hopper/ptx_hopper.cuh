// The inline PTX that needs sm_90a: mbarriers, TMA and wgmma.
#ifndef GPUCONV_PTX_HOPPER_CUH
#define GPUCONV_PTX_HOPPER_CUH

namespace ptx {

// Made by the driver, and passed as a `const __grid_constant__` parameter.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

// A phase ends once all its arrivals have been made and all the bytes that they announced have landed.
struct Barrier {
  unsigned long long opaque;
};

__device__ inline unsigned shared_address(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ inline void init_barrier(Barrier* barrier, unsigned arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

// Lets TMA copies use the barriers that this thread has made. Other threads still need a __syncthreads.
__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void arrive(Barrier* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

__device__ inline void arrive_expecting(Barrier* barrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

// Returns once the barrier's current phase, counted from 0, does not have this parity. A phase that never ends would
// hang the GPU, so after about twenty seconds the launch fails instead. A kernel that is `on_trial` must leave the
// context usable: after about a second the thread exits, and its results stay unwritten.
__device__ inline void wait_for_phase(Barrier* barrier, unsigned parity, bool on_trial = false) {
  asm volatile(
      "{ .reg .pred over, patient, on_trial; .reg .u64 deadline, now;\n"
      "  mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
      "  @over bra OVER;\n"
      "  setp.ne.u32 on_trial, %2, 0;\n"
      "  selp.u64 deadline, 0x80000000, 0x800000000, on_trial;\n"
      "  mov.u64 now, %%clock64;\n"
      "  add.u64 deadline, deadline, now;\n"
      "AGAIN:\n"
      "  mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
      "  @over bra OVER;\n"
      "  mov.u64 now, %%clock64;\n"
      "  setp.lt.u64 patient, now, deadline;\n"
      "  @patient bra AGAIN;\n"
      "  @on_trial exit;\n"
      "  trap;\n"
      "OVER: }" ::"r"(shared_address(barrier)),
      "r"(parity), "r"(unsigned(on_trial))
      : "memory");
}

__device__ inline void prefetch_map(const TensorMap* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

#define GPUCONV_TENSOR_COPY(RANK, MODE, AT, OFFSETS, ...)                                                \
  asm volatile("cp.async.bulk.tensor." RANK ".shared::cluster.global." MODE                              \
               ".mbarrier::complete_tx::bytes "                                                          \
               "[%0], [%1, {" AT "}], [%2]" OFFSETS ";" ::"r"(shared_address(shared)),                   \
               "l"(map), "r"(shared_address(barrier)), "r"(at[0]), "r"(at[1]), "r"(at[2]), ##__VA_ARGS__ \
               : "memory")

// Copies the map's box that starts at `at`, innermost coordinate first. What lies outside the array reads as zero,
// and counts toward the barrier's bytes all the same.
template <int N>
__device__ inline void tma_load_tile(void* shared, const TensorMap* map, Barrier* barrier, const int (&at)[N]) {
  if constexpr (N == 3)
    GPUCONV_TENSOR_COPY("3d", "tile", "%3, %4, %5", "");
  else if constexpr (N == 4)
    GPUCONV_TENSOR_COPY("4d", "tile", "%3, %4, %5, %6", "", "r"(at[3]));
  else
    GPUCONV_TENSOR_COPY("5d", "tile", "%3, %4, %5, %6, %7", "", "r"(at[3]), "r"(at[4]));
}

// The im2col mode: walks the map's window positions from `at`, and copies the pixel `tap` cells on from each.
template <int N>
__device__ inline void tma_load_im2col(void* shared, const TensorMap* map, Barrier* barrier, const int (&at)[N],
                                       const unsigned short (&tap)[N - 2]) {
  if constexpr (N == 3)
    GPUCONV_TENSOR_COPY("3d", "im2col", "%3, %4, %5", ", {%6}", "h"(tap[0]));
  else if constexpr (N == 4)
    GPUCONV_TENSOR_COPY("4d", "im2col", "%3, %4, %5, %6", ", {%7, %8}", "r"(at[3]), "h"(tap[0]), "h"(tap[1]));
  else
    GPUCONV_TENSOR_COPY("5d", "im2col", "%3, %4, %5, %6, %7", ", {%8, %9, %10}", "r"(at[3]), "r"(at[4]), "h"(tap[0]),
                        "h"(tap[1]), "h"(tap[2]));
}

// A warpgroup is four warps, from a multiple of four. All its threads must call each of the wrappers below.

template <int REGISTERS>
__device__ inline void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// Waits until other warpgroups have given up enough.
template <int REGISTERS>
__device__ inline void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// Lets wgmmas read what this thread has stored or copied to shared memory. Other threads' still need a barrier.
__device__ inline void fence_for_wgmma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Must come between any other use of a wgmma's registers and the wgmma.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Returns when at most PENDING of this warp's latest groups are incomplete.
template <int PENDING>
__device__ inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// wgmma's descriptor of a matrix in shared memory. The leading and stride offsets are in units of 16 bytes. A swizzle
// is 128 or 64 bytes wide, or 0 for none.
template <int SWIZZLE_BYTES = 0>
__device__ inline unsigned long long matrix_descriptor(const void* start, unsigned long long leading,
                                                       unsigned long long stride) {
  constexpr unsigned long long MODE = SWIZZLE_BYTES ? 128 / SWIZZLE_BYTES : 0;
  return (shared_address(start) & 0x3ffff) / 16 | leading << 16 | stride << 32 | MODE << 62;
}

// d (64 x N) = a (64 x K) b (N x K)' + (adding ? d : 0), where K is 32 bytes and a and b are descriptors.
// In lane 4r + t of warp w, d[i] is [16w + r + 8 (i / 2 % 2)][8 (i / 4) + 2t + i % 2].
// TF32 operands must run along k. `a` may be in registers, where each warp holds it as for mma.sync.

#define GPUCONV_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define GPUCONV_TEN(T) \
  ", %" #T "0, %" #T "1, %" #T "2, %" #T "3, %" #T "4, %" #T "5, %" #T "6, %" #T "7, %" #T "8, %" #T "9"
#define GPUCONV_NAMES_24 GPUCONV_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define GPUCONV_NAMES_32 GPUCONV_NAMES_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define GPUCONV_NAMES_48 \
  GPUCONV_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define GPUCONV_NAMES_64 GPUCONV_NAMES_48 ", %48, %49" GPUCONV_TEN(5) ", %60, %61, %62, %63"
#define GPUCONV_NAMES_96 \
  GPUCONV_NAMES_64 ", %64, %65, %66, %67, %68, %69" GPUCONV_TEN(7) GPUCONV_TEN(8) ", %90, %91, %92, %93, %94, %95"
#define GPUCONV_NAMES_128                                 \
  GPUCONV_NAMES_96 ", %96, %97, %98, %99" GPUCONV_TEN(10) \
      GPUCONV_TEN(11) ", %120, %121, %122, %123, %124, %125, %126, %127"

#define GPUCONV_SUMS_4(I) "+f"(d[I]), "+f"(d[I + 1]), "+f"(d[I + 2]), "+f"(d[I + 3])
#define GPUCONV_SUMS_16(I) GPUCONV_SUMS_4(I), GPUCONV_SUMS_4(I + 4), GPUCONV_SUMS_4(I + 8), GPUCONV_SUMS_4(I + 12)
#define GPUCONV_SUMS_24(I) GPUCONV_SUMS_16(I), GPUCONV_SUMS_4(I + 16), GPUCONV_SUMS_4(I + 20)
#define GPUCONV_SUMS_32(I) GPUCONV_SUMS_16(I), GPUCONV_SUMS_16(I + 16)
#define GPUCONV_SUMS_48(I) GPUCONV_SUMS_32(I), GPUCONV_SUMS_16(I + 32)
#define GPUCONV_SUMS_64(I) GPUCONV_SUMS_32(I), GPUCONV_SUMS_32(I + 32)
#define GPUCONV_SUMS_96(I) GPUCONV_SUMS_64(I), GPUCONV_SUMS_32(I + 64)
#define GPUCONV_SUMS_128(I) GPUCONV_SUMS_64(I), GPUCONV_SUMS_64(I + 64)

// The inputs are numbered from COUNT: `adding`, b, and then the rest.
#define GPUCONV_WGMMA(N, COUNT, KIND, A, B, TAIL, ...)                                                            \
  asm volatile("{ .reg .pred adding; setp.ne.u32 adding, %" #COUNT                                                \
               ", 0; "                                                                                            \
               "wgmma.mma_async.sync.aligned.m64n" #N KIND " {" GPUCONV_NAMES_##COUNT "}, " A ", " B              \
                                                                                      ", adding, 1, 1" TAIL "; }" \
               : GPUCONV_SUMS_##COUNT(0)                                                                          \
               : "r"(unsigned(adding)), "l"(b), __VA_ARGS__)

#define GPUCONV_WGMMA_FROM_REGISTERS(TYPE, KIND, TAIL, N, COUNT, B, I, J, K, L)                                       \
  template <bool B_ALONG_K = true>                                                                                    \
  __device__ inline void wgmma_##TYPE(float (&d)[COUNT], const unsigned (&a)[4], unsigned long long b, bool adding) { \
    GPUCONV_WGMMA(N, COUNT, KIND ".f32." #TYPE "." #TYPE, "{" I ", " J ", " K ", " L "}", B, TAIL, "r"(a[0]),         \
                  "r"(a[1]), "r"(a[2]), "r"(a[3]), "n"(int(!B_ALONG_K)));                                             \
  }

#define GPUCONV_WGMMA_16_BITS(TYPE, N, COUNT, B, I, J, K)                                                           \
  template <bool A_ALONG_K, bool B_ALONG_K>                                                                         \
  __device__ inline void wgmma_##TYPE(float (&d)[COUNT], unsigned long long a, unsigned long long b, bool adding) { \
    GPUCONV_WGMMA(N, COUNT, "k16.f32." #TYPE "." #TYPE, I, B, ", " J ", " K, "l"(a), "n"(int(!A_ALONG_K)),          \
                  "n"(int(!B_ALONG_K)));                                                                            \
  }

#define GPUCONV_WGMMAS(N, COUNT, B, I, J, K, L, M)                                                                \
  GPUCONV_WGMMA_16_BITS(f16, N, COUNT, B, I, J, K)                                                                \
  GPUCONV_WGMMA_16_BITS(bf16, N, COUNT, B, I, J, K)                                                               \
  __device__ inline void wgmma_tf32(float (&d)[COUNT], unsigned long long a, unsigned long long b, bool adding) { \
    GPUCONV_WGMMA(N, COUNT, "k8.f32.tf32.tf32", I, B, "", "l"(a));                                                \
  }                                                                                                               \
  GPUCONV_WGMMA_FROM_REGISTERS(f16, "k16", ", " M, N, COUNT, B, I, J, K, L)                                       \
  GPUCONV_WGMMA_FROM_REGISTERS(bf16, "k16", ", " M, N, COUNT, B, I, J, K, L)                                      \
  GPUCONV_WGMMA_FROM_REGISTERS(tf32, "k8", "", N, COUNT, B, I, J, K, L)

GPUCONV_WGMMAS(32, 16, "%17", "%18", "%19", "%20", "%21", "%22")
GPUCONV_WGMMAS(48, 24, "%25", "%26", "%27", "%28", "%29", "%30")
GPUCONV_WGMMAS(64, 32, "%33", "%34", "%35", "%36", "%37", "%38")
GPUCONV_WGMMAS(96, 48, "%49", "%50", "%51", "%52", "%53", "%54")
GPUCONV_WGMMAS(128, 64, "%65", "%66", "%67", "%68", "%69", "%70")
GPUCONV_WGMMAS(192, 96, "%97", "%98", "%99", "%100", "%101", "%102")
GPUCONV_WGMMAS(256, 128, "%129", "%130", "%131", "%132", "%133", "%134")

}  // namespace ptx

#endif
