// cvt.
#include "lanewise.h"

namespace {

// A double that rounds to the type `to` just as the integer would.
double integer_as_double(__int128 exact, Type to, Rounding mode) {
  const double nearest = exact;
  if (__int128(nearest) == exact) return nearest;
  const double other = std::nextafter(nearest, __int128(nearest) < exact ? INFINITY : -INFINITY);
  if (to.bits < 64) return bits_of(nearest) & 1 ? nearest : other;  // rounding to odd makes a second rounding safe
  if (mode == Rounding::nearest) return nearest;
  const bool rises = mode == Rounding::up || (mode == Rounding::zero && nearest < 0);
  return rises ? std::max(nearest, other) : std::min(nearest, other);
}

u64 double_as_integer(double x, Type to, Type from) {
  const Integer n(to);
  if (x != x) return to.bits == 64 || from.bits == 64 ? n.extend(1ull << (to.bits - 1)) : 0;
  return n.saturate(__int128(std::clamp(x, -0x1p65, 0x1p65)));
}

}  // namespace

Operation decode_conversion(Instruction& ins) {
  const int to_whole = ins.choose({"rni", "rzi", "rmi", "rpi"});
  const Rounding mode = Rounding(std::max(0, ins.choose({"rn", "rz", "rm", "rp", "rna"})));
  const bool ftz = ins.take("ftz"), saturates = ins.take("sat"), relu = ins.take("relu");
  const bool stays_finite = ins.take("satfinite");
  const Type to = ins.take_type(), from = ins.take_type();
  const Integer out(to), in(from);
  if (from.pair) unsupported();
  if (!to.is_float() && !from.is_float()) {
    if (saturates) return lane_by_lane(ins, [=](u64 a) { return out.saturate(in.value(a)); });
    return vectorised(ins, [=](u64 a) { return out.extend(in.extend(a)); });
  }
  if (from == F16 && to == F32 && !saturates) return vectorised(ins, [](u64 a) { return bits_of(half_value(a)); });

  const auto one = [=](u64 a) -> u64 {
    double x = from.is_float() ? value_of(from, a) : integer_as_double(in.value(a), to, mode);
    if (ftz && from == F32) x = flushed(from, x);
    if (to_whole >= 0) x = round_to_integer(x, Rounding(to_whole));
    if (!to.is_float()) return double_as_integer(x, to, from);
    if (saturates) x = x > 0 ? std::min(x, 1.0) : 0;
    if (relu && x < 0) x = 0;
    u64 bits = encode(to, x, mode);
    if (stays_finite && std::isinf(value_of(to, bits))) bits -= to == TF32 ? 1 << 13 : 1;
    return ftz && to.bits == 32 && is_tiny(to, value_of(to, bits)) ? bits & 1u << 31 : bits;
  };
  return lane_by_lane(ins, [=](u64 a, u64 b) { return to.pair ? one(a) << 16 | one(b) : one(a); });
}
