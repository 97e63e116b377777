// Division by a count, without a division instruction.
#include "common/vector.cuh"
#include "pool/order.cuh"

// sum / count. One Newton step makes the product as exact as a division, so a constant image keeps its value. The step
// is dropped where it turns an infinity into NaN, and a 16-bit float Result does not need it.
template <class Result, class Real>
INLINE Real mean(Real sum, Real count, Real reciprocal) {
  const Real rough = multiply(sum, reciprocal);
  if constexpr (is_half<Result>) return rough;
  const Real corrected = multiply_add(multiply_add(negate(rough), count, sum), reciprocal, rough);
  return displaces(corrected, Real(bit_cast<float>(0x7f800000))) ? rough : corrected;
}

template <class Result, class Real>
INLINE Complex<Real> mean(Complex<Real> sum, Real count, Real reciprocal) {
  return {mean<Result>(sum.real, count, reciprocal), mean<Result>(sum.imag, count, reciprocal)};
}

template <class Result, class Real, int N>
INLINE Vector<Real, N> mean(Vector<Real, N> sums, Real count, Real reciprocal) {
  UNROLL for (int i = 0; i < N; i++) sums[i] = mean<Result>(sums[i], count, reciprocal);
  return sums;
}
