// Several elements in one access of up to 16 bytes.

template <class T, int N>
struct Vector {
  T values[N];
  INLINE T& operator[](int i) { return values[i]; }
  INLINE const T& operator[](int i) const { return values[i]; }
};

// The compiler keeps an access whole only when its type is aligned and made of words.
template <int BYTES>
struct alignas(BYTES < 16 ? BYTES : 16) Raw {
  u32 words[BYTES / 4];
};
template <>
struct Raw<2> {
  u16 bits;
};
template <>
struct Raw<1> {
  u8 bits;
};

// `at` must be aligned to the vector's size, or to 16 bytes if that is less.
template <int N, class T>
INLINE Vector<T, N> load(const T* at) {
  const auto raw = *reinterpret_cast<const Raw<sizeof(T) * N>*>(at);
  if constexpr (is_half<T> && N > 1) {
    // A cast would let the compiler retype the access as 16-bit pairs, and split it.
    Vector<T, N> halves;
  UNROLL for (int i = 0; i < N; i++) halves[i] = {u16(raw.words[i / 2] >> i % 2 * 16)};
    return halves;
  } else {
    return bit_cast<Vector<T, N>>(raw);
  }
}

template <int N, class T>
INLINE void store(T* at, const Vector<T, N>& vector) {
  *reinterpret_cast<Raw<sizeof(T) * N>*>(at) = bit_cast<Raw<sizeof(T) * N>>(vector);
}

template <class To, class From, int N>
INLINE Vector<To, N> convert_each(const Vector<From, N>& from) {
#if __CUDA_ARCH__ >= 800
  if constexpr (is_half<To> && same<From, float> && N % 2 == 0) {
    Vector<u32, N / 2> pairs;
    UNROLL for (int i = 0; i < N / 2; i++)
      pairs[i] = same<To, f16> ? ptx::floats_to_f16x2(from[2 * i], from[2 * i + 1])
                               : ptx::floats_to_bf16x2(from[2 * i], from[2 * i + 1]);
    return bit_cast<Vector<To, N>>(pairs);
  } else
#endif
  {
    Vector<To, N> to;
    UNROLL for (int i = 0; i < N; i++) to[i] = convert<To>(from[i]);
    return to;
  }
}
