// Finds and applies the power of two that keeps each plane of an array from overflowing in a transform.
//
// The arrays are CuPy's. Each plane has `team` threads, which are whole warps.

template <class T>
__device__ T finite_magnitude(T value) {
  return isfinite(value) ? fabs(value) : 0;
}
template <class T>
__device__ T finite_magnitude(complex<T> value) {
  return fmax(finite_magnitude(value.real()), finite_magnitude(value.imag()));
}

template <class T>
__device__ complex<T> ldexp(complex<T> value, int shift) {
  return {ldexp(value.real(), shift), ldexp(value.imag(), shift)};
}

// Raises each plane's shift to what brings the exponent of its largest finite value within +-safe.
template <class Sum, class Array, class Shifts>
__device__ void find_shifts(const Array& array, Shifts& shifts, int safe, long long thread, int team) {
  const long long plane = thread / team, cells = array.size() / shifts.size();
  auto peak = finite_magnitude(Sum(0));
#pragma unroll 8
  for (long long cell = thread % team; cell < cells; cell += team)
    peak = fmax(peak, finite_magnitude(Sum(array[plane * cells + cell])));
  for (int lanes = 16; lanes; lanes /= 2) peak = fmax(peak, __shfl_xor_sync(~0u, peak, lanes));
  int exponent;
  frexp(peak, &exponent);
  if (thread % 32 == 0 && peak > 0) atomicMax(&shifts[plane], exponent - max(-safe, min(exponent, safe)));
}

// Ordinary data has no shift, and is then not even read.
template <class Array, class Shifts>
__device__ void apply_shifts(Array& array, const Shifts& shifts, int sign, long long thread, int team) {
  const long long plane = thread / team, cells = array.size() / shifts.size();
  if (const int shift = sign * shifts[plane])
    for (long long at = plane * cells + thread % team; at < (plane + 1) * cells; at += team)
      array[at] = ldexp(array[at], shift);
}
