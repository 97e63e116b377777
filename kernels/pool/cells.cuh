// What the sliding-window and global pools share: masked reads of vectors, and their sums.
//
// Given, to all of those kernels:
//   index_t    the integer type of offsets
//   T          the element type of every array but the indices
//   Sum        the accumulators' type
//   REDUCTION  max or avg
#include "pool/mean.cuh"

constexpr bool IS_MAX = REDUCTION == Reduction::max;

// The bits of minus infinity, which never replaces a maximum.
constexpr u64 LOWEST_BITS = same<T, f16>     ? 0xfc00
                            : same<T, bf16>  ? 0xff80
                            : same<T, float> ? 0xff800000
                                             : 0xfffull << 52;

template <bool LOWEST>
INLINE T filler() {
  return bit_cast<T>(Select<is_half<T>, u16, Select<same<T, float>, u32, u64>>(LOWEST ? LOWEST_BITS : 0));
}

// If not `real`, zeros or minus infinities. It selects whole words, as selecting elements would repack 16-bit ones.
template <int N, bool LOWEST = false>
INLINE Vector<T, N> load_or_filler(const T* array, index_t offset, bool real) {
  Vector<T, N> fillers;
  UNROLL for (int i = 0; i < N; i++) fillers[i] = filler<LOWEST>();
  auto raw = bit_cast<Raw<N * sizeof(T)>>(fillers);
  if (real) raw = *reinterpret_cast<const Raw<N * sizeof(T)>*>(array + offset);
  return bit_cast<Vector<T, N>>(raw);
}

template <int N>
INLINE Vector<Sum, N> add(Vector<Sum, N> a, const Vector<Sum, N>& b) {
  UNROLL for (int i = 0; i < N; i++) a[i] = add(a[i], b[i]);
  return a;
}
