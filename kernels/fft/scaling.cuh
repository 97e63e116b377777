// Finds the power of two that keeps each plane of an array from overflowing in a transform. The arrays are CuPy's.
//
// A plane's peak is the exponent of its largest finite value plus BIAS, or 0 if it has none. Python declares
// SAFE_EXPONENT.

constexpr int BIAS = 2000;

template <class T>
INLINE T finite_magnitude(T value) {
  return isfinite(value) ? fabs(value) : 0;
}
template <class T>
INLINE T finite_magnitude(complex<T> value) {
  return fmax(finite_magnitude(value.real()), finite_magnitude(value.imag()));
}

template <class T>
INLINE T shifted(T value, int shift) {
  return ldexp(value, shift);
}
template <class T>
INLINE complex<T> shifted(complex<T> value, int shift) {
  return {ldexp(value.real(), shift), ldexp(value.imag(), shift)};
}

// What must be taken out of the exponent to bring it within +-SAFE_EXPONENT.
INLINE int shift_of(int peak) { return peak ? peak - BIAS - max(-SAFE_EXPONENT, min(peak - BIAS, SAFE_EXPONENT)) : 0; }

// Each plane has `team` threads, which are whole warps.
template <class Sum, class Array, class Peaks>
INLINE void find_peaks(const Array& array, Peaks& peaks, i64 thread, int team) {
  const i64 plane = thread / team, cells = array.size() / peaks.size();
  auto peak = finite_magnitude(Sum(0));
#pragma unroll 8
  for (i64 cell = thread % team; cell < cells; cell += team)
    peak = fmax(peak, finite_magnitude(Sum(array[plane * cells + cell])));
  for (int lanes = 16; lanes; lanes /= 2) peak = fmax(peak, __shfl_xor_sync(~0u, peak, lanes));
  int exponent;
  frexp(peak, &exponent);
  if (thread % 32 == 0 && peak > 0) atomicMax(&peaks[plane], exponent + BIAS);
}
