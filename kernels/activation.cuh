// The fused activations. All of them keep NaN.

INLINE float exponential(float x) { return expf(x); }
INLINE double exponential(double x) { return exp(x); }
INLINE float error_complement(float x) { return erfcf(x); }
INLINE double error_complement(double x) { return erfc(x); }

template <Activation KIND, class T>
INLINE T activate(T x) {
  if constexpr (KIND == Activation::none) return x;
  else if constexpr (KIND == Activation::relu) return greater(T(0), x) ? T(0) : x;
  else if constexpr (KIND == Activation::relu6) return greater(T(0), x) ? T(0) : greater(x, T(6)) ? T(6) : x;
  else if constexpr (KIND == Activation::gelu)
    return multiply(x, T(0.5) * error_complement(x * T(-0.7071067811865476)));
  else return multiply(x, T(1) / (T(1) + exponential(-x)));
}
