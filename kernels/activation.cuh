// The fused activations. All of them keep NaN.
//
// The math library flushes a subnormal float result to zero, while x times that result may still be in range. So the
// negative tails take half of the exponent, and multiply by it twice.

INLINE float exponential(float x) { return expf(x); }
INLINE double exponential(double x) { return exp(x); }
INLINE float scaled_error_complement(float x) { return erfcxf(x); }
INLINE double scaled_error_complement(double x) { return erfcx(x); }

template <class T>
INLINE T gelu(T x) {
  const T root = exponential(T(-0.25) * x * x);
  const T part = T(0.5) * scaled_error_complement(fabs(x) * T(0.7071067811865476)) * root;
  return x < 0 ? multiply(multiply(x, part), root) : multiply(x, 1 - part * root);
}

template <class T>
INLINE T silu(T x) {
  const T root = exponential(T(-0.5) * fabs(x)), share = 1 / (1 + root * root), tail = x < 0 ? root : 1;
  return multiply(multiply(x, share * tail), tail);
}

template <Activation KIND, class T>
INLINE T activate(T x) {
  if constexpr (KIND == Activation::none) return x;
  else if constexpr (KIND == Activation::relu) return greater(T(0), x) ? T(0) : x;
  else if constexpr (KIND == Activation::relu6) return greater(T(0), x) ? T(0) : greater(x, T(6)) ? T(6) : x;
  else if constexpr (KIND == Activation::gelu) return gelu(x);
  else return silu(x);
}
