// Tests of sums, for kernels that redo those that are NaN or infinite.

// Whether any of these is NaN or infinite: only then is a product with zero not zero.
template <class Number, int N>
INLINE bool any_non_finite(const Number (&values)[N]) {
  Number probe = {};
  UNROLL for (int i = 0; i < N; i++) probe = multiply_add(values[i], Number{}, probe);
  if constexpr (is_complex<Number>) return !is_finite(probe.real);
  else return !greater(Number(1), probe);
}

// A sum that has become NaN stays so, and need not go on.
INLINE bool is_nan(float x) { return (bit_cast<u32>(x) & 0x7fffffff) > 0x7f800000; }
INLINE bool is_nan(double x) { return x != x; }
template <class T>
INLINE bool is_nan(Complex<T> x) { return is_nan(x.real) && is_nan(x.imag); }
