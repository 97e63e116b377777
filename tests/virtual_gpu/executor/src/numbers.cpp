#include "numbers.h"

double round_to_integer(double x, Rounding mode) {
  switch (mode) {
    case Rounding::nearest:
      return std::nearbyint(x);
    case Rounding::zero:
      return std::trunc(x);
    case Rounding::down:
      return std::floor(x);
    case Rounding::up:
      return std::ceil(x);
    default:
      return std::round(x);
  }
}

u64 encode(Type type, double x, Rounding mode) {
  if (type.bits == 64) return bits_of(x);
  if (type == F32 && mode == Rounding::nearest) return bits_of(float(x));
  const int unused = type == TF32 ? 13 : 0, fraction = type.bits - 1 - exponent_bits(type) - unused;
  const int bias = 1 - least_exponent(type);
  const u64 infinity = u64(2 * bias + 1) << fraction, sign = u64(std::signbit(x)) << (type.bits - 1);
  if (x != x) return (infinity | ((1ull << fraction) - 1)) << unused;
  if (std::isinf(x)) return sign | infinity << unused;

  // The leading one of `digits` adds itself to the exponent field, and so does a carry from rounding.
  const int exponent = std::max(exponent_of(x), least_exponent(type));
  const u64 digits = std::abs(round_to_integer(x * power_of_two(fraction - std::min(exponent, 1000)), mode));
  u64 magnitude = (u64(exponent + bias - 1) << fraction) + digits;
  const bool shrinks = mode == Rounding::zero || mode == (sign ? Rounding::up : Rounding::down);
  if (magnitude >= infinity) magnitude = infinity - shrinks;
  return sign | magnitude << unused;
}
