// Inline PTX as small wrappers. Those that need sm_90a are in hopper/ptx_hopper.cuh.
#ifndef GPUCONV_PTX_CUH
#define GPUCONV_PTX_CUH

namespace ptx {

// CuPy compiles with -ftz=true, which flushes float subnormals in C++ operators but not in inline PTX.

__device__ inline float add(float a, float b) {
  float sum;
  asm("add.rn.f32 %0, %1, %2;" : "=f"(sum) : "f"(a), "f"(b));
  return sum;
}

__device__ inline float subtract(float a, float b) {
  float difference;
  asm("sub.rn.f32 %0, %1, %2;" : "=f"(difference) : "f"(a), "f"(b));
  return difference;
}

__device__ inline float multiply(float a, float b) {
  float product;
  asm("mul.rn.f32 %0, %1, %2;" : "=f"(product) : "f"(a), "f"(b));
  return product;
}

// A finite product never overflows to infinity.
__device__ inline float multiply_toward_zero(float a, float b) {
  float product;
  asm("mul.rz.f32 %0, %1, %2;" : "=f"(product) : "f"(a), "f"(b));
  return product;
}

__device__ inline float divide(float a, float b) {
  float quotient;
  asm("div.rn.f32 %0, %1, %2;" : "=f"(quotient) : "f"(a), "f"(b));
  return quotient;
}

__device__ inline float multiply_add(float a, float b, float c) {
  float result;
  asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(a), "f"(b), "f"(c));
  return result;
}

// False if either is NaN.
__device__ inline bool greater(float a, float b) {
  unsigned result;
  asm("{ .reg .pred p; setp.gt.f32 p, %1, %2; selp.u32 %0, 1, 0, p; }" : "=r"(result) : "f"(a), "f"(b));
  return result;
}

__device__ inline bool is_nan(float x) {
  unsigned result;
  asm("{ .reg .pred p; setp.nan.f32 p, %1, %1; selp.u32 %0, 1, 0, p; }" : "=r"(result) : "f"(x));
  return result;
}

// Whether a takes b's place as a maximum: it is greater, or it is NaN and b is not.
__device__ inline bool displaces(float a, float b) {
  unsigned result;
  asm("{ .reg .pred p; setp.num.f32 p, %2, %2; setp.gtu.and.f32 p, %1, %2, p; selp.u32 %0, 1, 0, p; }"
      : "=r"(result)
      : "f"(a), "f"(b));
  return result;
}

__device__ inline bool displaces_f16(unsigned short a, unsigned short b) {
  unsigned result;
  asm("{ .reg .pred p; setp.num.f16 p, %2, %2; setp.gtu.and.f16 p, %1, %2, p; selp.u32 %0, 1, 0, p; }"
      : "=r"(result)
      : "h"(a), "h"(b));
  return result;
}

// 0xffff in each half where it does.
__device__ inline unsigned displaces_f16x2(unsigned a, unsigned b) {
  unsigned mask;
  asm("{ .reg .b32 g, n; set.gtu.u32.f16x2 g, %1, %2; set.num.u32.f16x2 n, %2, %2; and.b32 %0, g, n; }"
      : "=r"(mask)
      : "r"(a), "r"(b));
  return mask;
}

// 1 in each half where the magnitude of a compares so with b, and 0 in the others. "gtu" holds for NaN.
#define GPUCONV_COMPARE_HALVES(NAME, COMPARISON, TYPE)                                             \
  __device__ inline unsigned NAME(unsigned a, unsigned b) {                                        \
    unsigned ones;                                                                                 \
    asm("{ .reg .b32 m; abs." #TYPE " m, %1; set." #COMPARISON "." #TYPE "." #TYPE " %0, m, %2; }" \
        : "=r"(ones)                                                                               \
        : "r"(a), "r"(b));                                                                         \
    return ones;                                                                                   \
  }

GPUCONV_COMPARE_HALVES(magnitude_gtu_f16x2, gtu, f16x2)
GPUCONV_COMPARE_HALVES(magnitude_eq_f16x2, eq, f16x2)

#if __CUDA_ARCH__ >= 900
GPUCONV_COMPARE_HALVES(magnitude_gtu_bf16x2, gtu, bf16x2)
GPUCONV_COMPARE_HALVES(magnitude_eq_bf16x2, eq, bf16x2)

__device__ inline unsigned displaces_bf16x2(unsigned a, unsigned b) {
  unsigned mask;
  asm("{ .reg .b32 g, n; set.gtu.u32.bf16x2 g, %1, %2; set.num.u32.bf16x2 n, %2, %2; and.b32 %0, g, n; }"
      : "=r"(mask)
      : "r"(a), "r"(b));
  return mask;
}
#endif

__device__ inline double float_to_double(float x) {
  double result;
  asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(x));
  return result;
}

__device__ inline float double_to_float(double x) {
  float result;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(x));
  return result;
}

__device__ inline float f16_to_float(unsigned short bits) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
  return result;
}

__device__ inline unsigned short float_to_f16(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

// No instruction. The compiler keeps the uses of x on their own side of this, and of fences and waits around it.
__device__ inline void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
__device__ inline void pin(unsigned& x) { asm volatile("" : "+r"(x)::"memory"); }

// at + count * step in one instruction, if `count` is a constant. The compiler would take up to four.
template <class T, class Step>
__device__ inline T* stepped(T* at, int count, Step step) {
  if constexpr (sizeof(Step) > 4) return at + count * step;
  long long bytes;
  asm("mul.wide.s32 %0, %1, %2;" : "=l"(bytes) : "r"(int(step)), "r"(count * int(sizeof(T))));
  return (T*)((const char*)at + bytes);
}

#if __CUDA_ARCH__ >= 750

// Lane 8i + r names the 16-byte row r of matrix i. Lane 4r + c receives word c of each matrix's row r or,
// TRANSPOSED, the 16-bit elements [2c][r] and [2c + 1][r].
template <bool TRANSPOSED>
__device__ inline void ldmatrix(unsigned (&m)[4], const void* shared) {
  const unsigned address = __cvta_generic_to_shared(shared);
  if constexpr (TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(address)
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(address)
                 : "memory");
}

// Two matrices; only lanes 0 to 15 name rows.
template <bool TRANSPOSED>
__device__ inline void ldmatrix(unsigned (&m)[2], const void* shared) {
  const unsigned address = __cvta_generic_to_shared(shared);
  if constexpr (TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(m[0]), "=r"(m[1])
                 : "r"(address)
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(m[0]), "=r"(m[1])
                 : "r"(address)
                 : "memory");
}

// Turing's largest shape: half the K of mma_f16 below, with that one's a[0], a[1] and b[0].
__device__ inline void mma_f16_16x8x8(float (&c)[4], unsigned a0, unsigned a1, unsigned b) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a0), "r"(a1), "r"(b));
}

#endif

#if __CUDA_ARCH__ >= 800

// `low` goes to bits 0 to 15.
__device__ inline unsigned floats_to_f16x2(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ inline unsigned floats_to_bf16x2(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Rounds to nearest, ties away from zero. The tensor cores themselves would truncate.
__device__ inline unsigned float_to_tf32(float x) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

// Copies BYTES (4, 8 or 16) to shared memory, or fills them with zeros and reads nothing if not `valid`.
template <int BYTES>
__device__ inline void cp_async(void* shared, const void* global, bool valid) {
  const unsigned address = __cvta_generic_to_shared(shared), bytes = valid ? BYTES : 0;
  if constexpr (BYTES == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(global), "r"(bytes) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(global), "n"(BYTES), "r"(bytes)
                 : "memory");
}

__device__ inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Returns when at most PENDING of this thread's latest groups are incomplete.
template <int PENDING>
__device__ inline void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// c (16 x 8) += a (16 x K) b (K x 8). With lane = 4r + t, c[i] is [r + 8 (i / 2)][2t + i % 2].
// 16-bit, K = 16: a[i] is [r + 8 (i % 2)][2t + 8 (i / 2)] and the next k; b[i] is [2t + 8i][r] and the next k.
// TF32 and float64, K = 8: a[i] is [r + 8 (i % 2)][t + 4 (i / 2)]; b[i] is [t + 4i][r].

#define GPUCONV_MMA(NAME, INSTRUCTION, Sum, SUM, Part, PART)                                    \
  __device__ inline void NAME(Sum(&c)[4], const Part(&a)[4], const Part(&b)[2]) {               \
    asm volatile(INSTRUCTION " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : SUM(c[0]), SUM(c[1]), SUM(c[2]), SUM(c[3])                                   \
                 : PART(a[0]), PART(a[1]), PART(a[2]), PART(a[3]), PART(b[0]), PART(b[1]));     \
  }

GPUCONV_MMA(mma_f16, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", float, "+f", unsigned, "r")
GPUCONV_MMA(mma_bf16, "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", float, "+f", unsigned, "r")
GPUCONV_MMA(mma_tf32, "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", float, "+f", unsigned, "r")
#if __CUDA_ARCH__ >= 900
GPUCONV_MMA(mma_f64, "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64", double, "+d", double, "d")
#endif

// Ampere's only float64 shape, 8 x 8 x 4: a is [r][t], b is [t][r], and c0, c1 are [r][2t], [r][2t + 1].
__device__ inline void mma_f64_8x8x4(double& c0, double& c1, double a, double b) {
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+d"(c0), "+d"(c1)
               : "d"(a), "d"(b));
}

#endif

}  // namespace ptx

#endif
