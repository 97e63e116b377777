// Stands in for kernels/ptx.cuh.
#pragma once
#define GPUCONV_PTX_CUH
#include "cuda.h"

namespace ptx {

EMULATED float add(float a, float b) { return a + b; }
EMULATED float subtract(float a, float b) { return a - b; }
EMULATED float multiply(float a, float b) { return a * b; }
EMULATED float divide(float a, float b) { return a / b; }
EMULATED float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
EMULATED bool greater(float a, float b) { return a > b; }
EMULATED double float_to_double(float x) { return x; }
EMULATED float double_to_float(double x) { return x; }
EMULATED float f16_to_float(unsigned short bits) { return __builtin_bit_cast(emulator::Half, bits); }
EMULATED unsigned short float_to_f16(float x) { return __builtin_bit_cast(unsigned short, emulator::Half(x)); }
EMULATED bool displaces(float a, float b) { return !(a <= b) & (b == b); }
EMULATED bool displaces_f16(unsigned short a, unsigned short b) { return displaces(f16_to_float(a), f16_to_float(b)); }

EMULATED unsigned displaces_f16x2(unsigned a, unsigned b) {
  return displaces_f16(a, b) * 0xffffu | displaces_f16(a >> 16, b >> 16) * 0xffff0000u;
}

#if __CUDA_ARCH__ >= 800

EMULATED unsigned floats_to_f16x2(float low, float high) { return float_to_f16(low) | float_to_f16(high) << 16; }

EMULATED unsigned floats_to_bf16x2(float low, float high) {
  const auto rounded = [](float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return rounded(low) | rounded(high) << 16;
}

EMULATED unsigned float_to_tf32(float x) { return (__float_as_uint(x) + (x == x ? 0x1000 : 0)) & ~0x1fffu; }

template <int BYTES>
EMULATED void copy_async(void* shared, const void* global, bool valid) {
  static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16);
  emulator::start_copy(shared, global, BYTES, valid);
}

EMULATED void commit_copies() { emulator::commit_copies(); }

template <int PENDING>
EMULATED void wait_for_copies() {
  static_assert(PENDING >= 0);
  emulator::wait_for_copies(PENDING);
}

template <bool TRANSPOSED>
EMULATED void load_matrices(unsigned (&m)[4], const void* shared, AT_LINE) {
  const auto words = emulator::load_matrices(shared, 4, TRANSPOSED, line);
  m[0] = words[0], m[1] = words[1], m[2] = words[2], m[3] = words[3];
}

template <bool TRANSPOSED>
EMULATED void load_matrices(unsigned (&m)[2], const void* shared, AT_LINE) {
  const auto words = emulator::load_matrices(shared, 2, TRANSPOSED, line);
  m[0] = words[0], m[1] = words[1];
}

#define EMULATOR_MMA(FACTOR)                                                                                  \
  EMULATED void mma_##FACTOR(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2], AT_LINE) {        \
    using namespace emulator;                                                                                 \
    const auto d = mma(Factor::FACTOR, Floats{c[0], c[1], c[2], c[3]}, Words{a[0], a[1], a[2], a[3]},         \
                       Words{b[0], b[1]}, line);                                                              \
    c[0] = d[0], c[1] = d[1], c[2] = d[2], c[3] = d[3];                                                       \
  }
EMULATOR_MMA(f16)
EMULATOR_MMA(bf16)
EMULATOR_MMA(tf32)

EMULATED void mma_f64_8x8x4(double& c0, double& c1, double a, double b, AT_LINE) {
  const auto d = emulator::mma_f64(emulator::Doubles{c0, c1}, a, b, line);
  c0 = d[0], c1 = d[1];
}

#endif
#if __CUDA_ARCH__ >= 900

EMULATED unsigned displaces_bf16x2(unsigned a, unsigned b) {
  return displaces(__uint_as_float(a << 16), __uint_as_float(b << 16)) * 0xffffu |
         displaces(__uint_as_float(a & 0xffff0000), __uint_as_float(b & 0xffff0000)) * 0xffff0000u;
}

EMULATED void mma_f64(double (&c)[4], const double (&a)[4], const double (&b)[2], AT_LINE) {
  for (int i = 0; i < 4; i++) mma_f64_8x8x4(c[i % 2 * 2], c[i % 2 * 2 + 1], a[i], b[i / 2], line);
}

#endif

}  // namespace ptx
