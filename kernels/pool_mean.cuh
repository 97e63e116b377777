// Sums of several channels at once, and their division by a count without a division instruction.
#include "pool_order.cuh"
#include "vector.cuh"

// Chooses between whole words: a choice between elements would unpack and repack 16-bit ones.
template <int N>
INLINE Vector<T, N> load_or_zeros(const T* array, index_t offset, bool real) {
  Raw<N * sizeof(T)> raw{};
  if (real) raw = *reinterpret_cast<const Raw<N * sizeof(T)>*>(array + offset);
  return bit_cast<Vector<T, N>>(raw);
}

template <int N>
INLINE Vector<Sum, N> add(Vector<Sum, N> a, const Vector<Sum, N>& b) {
  UNROLL for (int i = 0; i < N; i++) a[i] = add(a[i], b[i]);
  return a;
}

// One correction makes the product as good as a division, so a constant image keeps its value. A 16-bit result
// has no use for it, and an infinity would turn into NaN.
INLINE Sum mean(Sum sum, Sum count, Sum reciprocal) {
  const Sum rough = multiply(sum, reciprocal);
  if constexpr (is_half<T>) return rough;
  const Sum corrected = multiply_add(multiply_add(negate(rough), count, sum), reciprocal, rough);
  return displaces(corrected, Sum(bit_cast<float>(0x7f800000))) ? rough : corrected;
}

template <int N>
INLINE Vector<Sum, N> mean(Vector<Sum, N> sums, Sum count, Sum reciprocal) {
  UNROLL for (int i = 0; i < N; i++) sums[i] = mean(sums[i], count, reciprocal);
  return sums;
}
