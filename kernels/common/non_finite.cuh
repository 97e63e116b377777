// Tests of sums, for kernels that redo those that are NaN or infinite.

template <class T>
struct Innermost {
  using Type = T;
};
template <class T, int N>
struct Innermost<T[N]> : Innermost<T> {};

// An array of arrays, as one array.
template <class Array, class Number = typename Innermost<Array>::Type>
INLINE auto& flat(Array& values) {
  using Flat = Number[sizeof(Array) / sizeof(Number)];
  return *(Flat*)&values;
}

// Whether any of these is NaN or infinite: only then is a product with zero not zero.
template <class Number, int N>
INLINE bool any_non_finite(const Number (&values)[N]) {
  constexpr int CHAINS = N < 32 ? 1 : 4;  // whose steps do not wait for each other
  Number probes[CHAINS] = {};
  UNROLL for (int i = 0; i < N; i++) probes[i % CHAINS] = multiply_add(values[i], Number{}, probes[i % CHAINS]);
  UNROLL for (int i = 1; i < CHAINS; i++) probes[0] = add(probes[0], probes[i]);
  if constexpr (is_complex<Number>)
    return !is_finite(probes[0].real);
  else
    return !greater(Number(1), probes[0]);
}

INLINE bool any_in_warp(bool holds) { return __any_sync(0xffffffff, holds); }
INLINE bool any_in_block(bool holds) { return __syncthreads_or(holds); }

using ptx::is_nan;
INLINE bool is_nan(double x) { return x != x; }

// In both parts, so that no further term can change it.
template <class T>
INLINE bool is_nan(Complex<T> x) {
  return is_nan(x.real) && is_nan(x.imag);
}
