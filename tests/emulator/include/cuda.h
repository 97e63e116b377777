// The CUDA keywords and built-in functions that NVRTC gives a kernel without any header.
#pragma once
#include "abi.h"

#define EMULATED __attribute__((always_inline)) inline
#define AT_LINE int line = __builtin_LINE()

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ EMULATED
#define __align__(BYTES) __attribute__((aligned(BYTES)))
// Only an extern array can be weak, so static shared memory, which is not emulated, fails to compile.
#define __shared__ __attribute__((weak))
// Ends the declaration that it interrupts, records the bounds, and begins the declaration again.
// Lambdas are inlined too, because a struct passed to a call is read without a check.
#define __launch_bounds__(...) \
  emulator_unused(); constexpr int emulator_bounds[] = {__VA_ARGS__}; extern "C" __attribute__((flatten)) void

struct dim3 { unsigned x, y, z; };
extern "C" const dim3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

extern "C" {
float expf(float), erff(float), erfcf(float), fabsf(float), fmaf(float, float, float);
double exp(double), erf(double), erfc(double), fabs(double), fma(double, double, double);
}

namespace emulator {

// The compiler instruments assignments but not memcpy. The pieces are too small to be taken for aligned vectors.
template <size_t N>
EMULATED void copy_bytes(void* to, const void* from) {
  if constexpr (N > 16) {
    copy_bytes<16>(to, from);
    copy_bytes<N - 16>((char*)to + 16, (const char*)from + 16);
  } else {
    struct Bytes { char bytes[N]; };
    *(Bytes*)to = *(const Bytes*)from;
  }
}

template <class T>
EMULATED T shuffled(Shuffle kind, unsigned mask, T x, int lane, int width, int line) {
  static_assert(sizeof(T(1) + T(1)) <= 8, "only numbers can be shuffled");
  union { unsigned long long bits; T value; } both = {};
  both.value = x;
  both.bits = shuffle(kind, mask, both.bits, lane, width, line);
  return both.value;
}

template <class T>
__attribute__((no_sanitize_thread, noinline)) T keep_extreme(T* at, T x, bool greatest) {
  static_assert(sizeof(T(1) % 1) == sizeof(T), "atomics take integers of 32 or 64 bits");
  const T old = *at;
  if (greatest ? x > old : x < old) *at = x;
  return old;
}

}  // namespace emulator

#define memcpy(to, from, size) emulator::copy_bytes<(size)>(to, from)

EMULATED void __syncthreads(AT_LINE) { emulator::block_barrier(0, line); }
EMULATED int __syncthreads_count(int x, AT_LINE) { return emulator::block_barrier(x, line); }
EMULATED int __syncthreads_or(int x, AT_LINE) { return emulator::block_barrier(x, line) != 0; }
EMULATED int __syncthreads_and(int x, AT_LINE) { return emulator::block_barrier(!x, line) == 0; }
EMULATED void __syncwarp(unsigned mask = ~0u, AT_LINE) { emulator::warp_barrier(mask, line); }

EMULATED unsigned __ballot_sync(unsigned mask, int x, AT_LINE) { return emulator::ballot(mask, x, line); }
EMULATED int __any_sync(unsigned mask, int x, AT_LINE) { return emulator::ballot(mask, x, line) != 0; }
EMULATED int __all_sync(unsigned mask, int x, AT_LINE) { return emulator::ballot(mask, !x, line) == 0; }

#define EMULATOR_SHUFFLE(NAME, KIND)                                           \
  template <class T>                                                           \
  EMULATED auto NAME(unsigned mask, T x, int lane, int width = 32, AT_LINE) {  \
    return emulator::shuffled(emulator::Shuffle::KIND, mask, +x, lane, width, line); \
  }
EMULATOR_SHUFFLE(__shfl_sync, index)
EMULATOR_SHUFFLE(__shfl_up_sync, up)
EMULATOR_SHUFFLE(__shfl_down_sync, down)
EMULATOR_SHUFFLE(__shfl_xor_sync, butterfly)

template <class T>
EMULATED T atomicMax(T* at, decltype(T()) x) {
  emulator::announce_atomic(at, sizeof(T));
  return emulator::keep_extreme(at, x, true);
}

template <class T>
EMULATED T atomicMin(T* at, decltype(T()) x) {
  emulator::announce_atomic(at, sizeof(T));
  return emulator::keep_extreme(at, x, false);
}

template <class T> EMULATED T __ldg(const T* at) { return *at; }
template <class A, class B> EMULATED auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> EMULATED auto max(A a, B b) { return a < b ? b : a; }
template <class T> EMULATED T abs(T x) { return x < 0 ? -x : x; }

EMULATED unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
EMULATED unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
EMULATED int __popc(unsigned x) { return __builtin_popcount(x); }
EMULATED int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
EMULATED int __ffs(int x) { return __builtin_ffs(x); }
EMULATED int __ffsll(long long x) { return __builtin_ffsll(x); }
EMULATED int __clz(int x) { return x ? __builtin_clz(x) : 32; }

EMULATED unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) << (shift & 31) >> 32;
}
EMULATED unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) >> (shift & 31);
}
EMULATED unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const auto all = (unsigned long long)high << 32 | low;
  return (all >> 8 * (selector & 7) & 255) | (all >> 8 * (selector >> 4 & 7) & 255) << 8 |
         (all >> 8 * (selector >> 8 & 7) & 255) << 16 | (all >> 8 * (selector >> 12 & 7) & 255) << 24;
}

EMULATED float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
EMULATED float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
EMULATED unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
EMULATED int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
