// One mma.sync, c (16 x 8) += a (16 x K) b (K x 8), for each element type. See ptx.cuh for the lanes.

// The register type of a fragment, and K.
template <class T>
using Part = Select<(sizeof(T) > 4), T, u32>;
template <class T>
constexpr int MMA_DEPTH = is_half<T> ? 16 : 8;

// Tensor cores would cut a float to TF32, so it is rounded beforehand.
template <class T>
INLINE T rounded_for_mma(T x) {
#if __CUDA_ARCH__ >= 800
  if constexpr (same<T, float>) x = bit_cast<float>(ptx::float_to_tf32(x));
#endif
  return x;
}

template <class T>
INLINE void mma(Accumulator<T> (&c)[4], const Part<T> (&a)[4], const Part<T> (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  if constexpr (same<T, f16>)
    ptx::mma_f16(c, a, b);
  else if constexpr (same<T, bf16>)
    ptx::mma_bf16(c, a, b);
  else if constexpr (same<T, float>)
    ptx::mma_tf32(c, a, b);
  else {
#if __CUDA_ARCH__ >= 900
    ptx::mma_f64(c, a, b);
#else
  UNROLL for (int i = 0; i < 4; i++) ptx::mma_f64_8x8x4(c[i % 2 * 2], c[i % 2 * 2 + 1], a[i], b[i / 2]);
#endif
  }
#elif __CUDA_ARCH__ >= 750
  static_assert(same<T, f16>);
  ptx::mma_f16_16x8x8(c, a[0], a[1], b[0]), ptx::mma_f16_16x8x8(c, a[2], a[3], b[1]);
#endif
}
