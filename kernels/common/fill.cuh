// What "zeros" padding reads, where that is not zero.
//
// Given:
//   HAS_FILL  whether the call has a fill value

struct Fill {
  double real, imag;
};

template <class T>
INLINE T padding_value(const Fill& fill) {
  if constexpr (!HAS_FILL)
    return {};
  else if constexpr (is_complex<T>)
    return convert<T>(Complex<double>{fill.real, fill.imag});
  else
    return convert<T>(fill.real);
}
