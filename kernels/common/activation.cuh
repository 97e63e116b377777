// The fused activations. All of them keep NaN.
//
// The math library flushes a subnormal float result to zero, while x times that result may still be in range. So the
// negative tails take half of the exponent, and multiply by it twice.

INLINE float exponential(float x) { return expf(x); }
INLINE double exponential(double x) { return exp(x); }
INLINE float reciprocal(float x) { return __fdividef(1, x); }
INLINE double reciprocal(double x) { return 1 / x; }

// P(normal > a) * exp(a * a / 2), for a >= 0.
INLINE double scaled_tail(double a) { return 0.5 * erfcx(a * 0.7071067811865476); }

// By the polynomial that gpuconv/cpu/conv/activations.py fits, since erfcxf takes several times as long.
INLINE float scaled_tail(float a) {
  constexpr float PIVOT = 5, FLAT = 40;
  constexpr float COEFFICIENTS[] = {3.873642e-4f,  -1.0061983e-3f, -2.9686515e-3f, 2.0895999e-2f,  -6.910832e-2f,
                                    1.6500318e-1f, -3.135353e-1f,  4.9530664e-1f,  -6.6538244e-1f, 7.6919305e-1f};
  a = fminf(a, FLAT);
  const float scale = reciprocal(a + PIVOT), t = (a - PIVOT) * scale;
  float sum = COEFFICIENTS[0];
  UNROLL for (int i = 1; i < 10; i++) sum = fmaf(sum, t, COEFFICIENTS[i]);
  return sum * scale;
}

template <class T>
INLINE T gelu(T x) {
  const T root = exponential(T(-0.25) * x * x), part = scaled_tail(fabs(x)) * root;
  return multiply(multiply(x, x < 0 ? part : 1 - part * root), x < 0 ? root : 1);
}

template <class T>
INLINE T silu(T x) {
  const T root = exponential(T(-0.5) * fabs(x)), share = reciprocal(1 + root * root), tail = x < 0 ? root : 1;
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
