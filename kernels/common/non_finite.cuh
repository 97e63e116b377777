// A quick test of a thread's sums.

// Whether any of these is NaN or infinite: only then is a product with zero not zero.
template <class Number, int N>
INLINE bool any_non_finite(const Number (&values)[N]) {
  Number probe = {};
  UNROLL for (int i = 0; i < N; i++) probe = multiply_add(values[i], Number{}, probe);
  if constexpr (is_complex<Number>) return !is_finite(probe.real);
  else return !greater(Number(1), probe);
}
