// Element types, conversions and arithmetic. Float arithmetic must go through these, which keep subnormals.
#include "common/ptx.cuh"

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
enum Boolean : u8 {};  // not bool, since any byte but 0 is true, and Pillow uses 255

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T real, imag;
};

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;
template <class T>
constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T>
constexpr bool is_float = is_half<T> || same<T, float> || same<T, double>;
template <class T>
constexpr bool is_complex = same<T, Complex<float>> || same<T, Complex<double>>;

template <bool FIRST, class A, class B>
struct Selection {
  using Type = A;
};
template <class A, class B>
struct Selection<false, A, B> {
  using Type = B;
};
template <bool FIRST, class A, class B>
using Select = typename Selection<FIRST, A, B>::Type;

template <class T>
using Accumulator = Select<is_half<T>, float, T>;

template <class T>
__device__ constexpr T least(T a, T b) {
  return a < b ? a : b;
}
template <class T>
__device__ constexpr T greatest(T a, T b) {
  return a < b ? b : a;
}

template <class To, class From>
INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

INLINE u16 float_to_bf16(float x) {
#if __CUDA_ARCH__ >= 800
  return u16(ptx::floats_to_bf16x2(x, 0));
#else
  const u32 bits = bit_cast<u32>(x);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// A sum as an integer, as a C cast makes it on x86: it is cut towards zero to a signed type, and then wraps around.
// NaN, and a sum beyond that type's range, give its lowest value.
template <class To, class From>
INLINE To truncate(From x) {
  constexpr bool WIDE = sizeof(To) == 8 || same<To, u32>;
  using Signed = Select<WIDE, i64, i32>;
  constexpr From LIMIT = WIDE ? 0x1p63 : 0x1p31;
  if (same<To, u64> && x >= LIMIT) return To(x);
  return To(x < LIMIT ? Signed(x) : Signed(-LIMIT));  // the conversion itself saturates
}

template <class To, class From>
INLINE To convert(From x) {
  if constexpr (same<To, From>)
    return x;
  else if constexpr (same<From, Boolean>)
    return convert<To>(u8(x != 0));
  else if constexpr (is_complex<To> && is_complex<From>)
    return {convert<decltype(To::real)>(x.real), convert<decltype(To::real)>(x.imag)};
  else if constexpr (is_complex<To>)
    return {convert<decltype(To::real)>(x), 0};
  else if constexpr (same<From, f16>)
    return convert<To>(ptx::f16_to_float(x.bits));
  else if constexpr (same<From, bf16>)
    return convert<To>(bit_cast<float>(u32(x.bits) << 16));
  else if constexpr (same<To, f16>)
    return {ptx::float_to_f16(convert<float>(x))};
  else if constexpr (same<To, bf16>)
    return {float_to_bf16(convert<float>(x))};
  else if constexpr (same<From, float> && same<To, double>)
    return ptx::float_to_double(x);
  else if constexpr (same<From, double> && same<To, float>)
    return ptx::double_to_float(x);
  else if constexpr (is_float<From> && !is_float<To>)
    return truncate<To>(x);
  else
    return To(x);
}

using ptx::add;
using ptx::divide;
using ptx::greater;
using ptx::multiply;
using ptx::multiply_add;
using ptx::subtract;

INLINE double add(double a, double b) { return a + b; }
INLINE double subtract(double a, double b) { return a - b; }
INLINE double multiply(double a, double b) { return a * b; }
INLINE double divide(double a, double b) { return a / b; }
INLINE double multiply_add(double a, double b, double c) { return fma(a, b, c); }
INLINE bool greater(double a, double b) { return a > b; }

INLINE bool is_finite(float x) { return (bit_cast<u32>(x) & 0x7f800000) != 0x7f800000; }
INLINE bool is_finite(double x) { return (bit_cast<u64>(x) >> 52 & 0x7ff) != 0x7ff; }

// ptxas folds this into the next instruction's operand.
INLINE float negate(float x) { return subtract(-0.0f, x); }
INLINE double negate(double x) { return -x; }

template <class T>
INLINE Complex<T> add(Complex<T> a, Complex<T> b) {
  return {add(a.real, b.real), add(a.imag, b.imag)};
}

template <class T>
INLINE bool is_finite(Complex<T> x) {
  return is_finite(x.real) && is_finite(x.imag);
}

// Four real products: the three-product trick would lose a small part beside a large one.
template <class T>
INLINE Complex<T> multiply_add(Complex<T> a, Complex<T> b, Complex<T> c) {
  return {multiply_add(negate(a.imag), b.imag, multiply_add(a.real, b.real, c.real)),
          multiply_add(a.imag, b.real, multiply_add(a.real, b.imag, c.imag))};
}

template <bool CONJUGATE, class T>
INLINE T conjugate_if(T x) {
  if constexpr (CONJUGATE && is_complex<T>)
    return {x.real, negate(x.imag)};
  else
    return x;
}

// The value that lane `lane ^ mask` holds. The whole warp must call it.
template <class T>
INLINE T shuffle_xor(T x, int mask) {
  if constexpr (is_complex<T>)
    return {shuffle_xor(x.real, mask), shuffle_xor(x.imag, mask)};
  else
    return __shfl_xor_sync(0xffffffff, x, mask);
}
