// What the sliding-window and global pools share: masked reads of vectors, and their sums.
//
// Given, to all of those kernels:
//   index_t    the integer type of offsets
//   T          the element type of the source
//   Sum        the accumulators' type
//   REDUCTION  max, min or avg
#include "pool/mean.cuh"

template <class E>
constexpr bool is_signed = same<E, i8> || same<E, i16> || same<E, i32> || same<E, i64>;

// What never displaces an extreme, or zero for an average.
INLINE T neutral() {
  constexpr bool MIN = REDUCTION == Reduction::min;
  constexpr u64 SIGN = 1ull << 8 * sizeof(T) - 1;
  constexpr u64 INFINITE = same<T, f16>     ? 0x7c00
                           : same<T, bf16>  ? 0x7f80
                           : same<T, float> ? 0x7f800000
                                            : 0x7ffull << 52;
  constexpr u64 LOWEST = is_float<T> ? SIGN | INFINITE : is_signed<T> ? SIGN : 0;
  using Bits = Select<sizeof(T) == 1, u8, Select<sizeof(T) == 2, u16, Select<sizeof(T) == 4, u32, u64>>>;
  return bit_cast<T>(Bits(!IS_EXTREME ? 0 : !MIN ? LOWEST : is_float<T> ? INFINITE : ~LOWEST));
}

// It selects whole words, as selecting elements would repack narrow ones.
template <int N>
INLINE Vector<T, N> load_or(T filler, const T* array, index_t offset, bool real) {
  Vector<T, N> fillers;
  UNROLL for (int i = 0; i < N; i++) fillers[i] = filler;
  auto raw = bit_cast<Raw<N * sizeof(T)>>(fillers);
  if (real) raw = *reinterpret_cast<const Raw<N * sizeof(T)>*>(array + offset);
  return bit_cast<Vector<T, N>>(raw);
}

template <int N>
INLINE Vector<Sum, N> add(Vector<Sum, N> a, const Vector<Sum, N>& b) {
  UNROLL for (int i = 0; i < N; i++) a[i] = add(a[i], b[i]);
  return a;
}
