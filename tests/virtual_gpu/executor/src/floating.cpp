// Floating-point arithmetic. An `.approx` instruction gives the correctly rounded result.
#include <cfenv>

#include "lanewise.h"

namespace {

struct FloatOptions {
  bool ftz, saturates, relu, keeps_nan, approximate;
};

// `mode` is the index of rn, rz, rm or rp.
Operation with_host_rounding(Operation operation, int mode) {
  if (mode <= 0) return operation;
  const int host_mode = std::array{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD}[mode];
  return [operation = std::move(operation), host_mode](Warp& warp, Mask active) {
    std::fesetround(host_mode);
    operation(warp, active);
    std::fesetround(FE_TONEAREST);
  };
}

// The common case: the host has the type and the operation.
template <class F>
Operation on_host_floats(const Instruction& ins, Type type, bool ftz, F function) {
  if (type == F64)
    return vectorised(ins,
                      [=](u64 a, u64 b, u64 c) { return bits_of(function(as_double(a), as_double(b), as_double(c))); });
  return vectorised(ins, [=](u64 a, u64 b, u64 c) {
    const float x = flushed_if(ftz, as_float(a)), y = flushed_if(ftz, as_float(b)), z = flushed_if(ftz, as_float(c));
    return bits_of(flushed_if(ftz, function(x, y, z)));
  });
}

using FloatFunction = double (*)(double, double, double);

FloatFunction float_function(const Instruction& ins) {
  using D = double;
  static constexpr std::pair<std::string_view, FloatFunction> FUNCTIONS[] = {
      {"add", [](D x, D y, D) { return x + y; }},
      {"sub", [](D x, D y, D) { return x - y; }},
      {"mul", [](D x, D y, D) { return x * y; }},
      {"fma", [](D x, D y, D z) { return std::fma(x, y, z); }},
      {"div", [](D x, D y, D) { return x / y; }},
      {"neg", [](D x, D, D) { return -x; }},
      {"abs", [](D x, D, D) { return std::abs(x); }},
      {"rcp", [](D x, D, D) { return 1 / x; }},
      {"sqrt", [](D x, D, D) { return std::sqrt(x); }},
      {"rsqrt", [](D x, D, D) { return 1 / std::sqrt(x); }},
      {"sin", [](D x, D, D) { return std::sin(x); }},
      {"cos", [](D x, D, D) { return std::cos(x); }},
      {"lg2", [](D x, D, D) { return std::log2(x); }},
      {"ex2", [](D x, D, D) { return std::exp2(x); }},
      {"tanh", [](D x, D, D) { return std::tanh(x); }},
      {"min", [](D x, D y, D) { return x == y ? (std::signbit(x) ? x : y) : std::fmin(x, y); }},
      {"max", [](D x, D y, D) { return x == y ? (std::signbit(x) ? y : x) : std::fmax(x, y); }},
  };
  if (ins.is({"min", "max"}) && ins.operands.size() > 3) unsupported();
  for (const auto& [name, function] : FUNCTIONS)
    if (name == ins.name) return function;
  unsupported();
}

// Any function, type and options.
Operation by_way_of_double(const Instruction& ins, Type type, FloatOptions options) {
  const FloatFunction function = float_function(ins);
  const bool quick_divide = ins.name == "div" && options.approximate;
  const u64 kept = type == F64 && options.approximate && options.ftz ? ~0ull << 32 : ~0ull;  // rcp and rsqrt
  const auto read = [=](u64 bits) { return options.ftz ? flushed(type, value_of(type, bits)) : value_of(type, bits); };
  const auto one = [=](u64 a, u64 b, u64 c) {
    const double x = read(a & kept), y = read(b);
    double result = quick_divide && std::abs(y) > 0x1p126 ? x * (0 / y) : function(x, y, read(c));
    if (options.keeps_nan && (x != x || y != y)) result = NAN;
    if (options.saturates) result = result > 0 ? std::min(result, 1.0) : 0;
    if (options.relu && result < 0) result = 0;
    const u64 bits = encode(type, result) & kept;  // which follows the host's rounding mode for float32
    return options.ftz && is_tiny(type, value_of(type, bits)) ? bits & 1ull << (type.bits - 1) : bits;
  };
  return lane_by_lane(
      ins, [=](u64 a, u64 b, u64 c) { return one(a, b, c) | (type.pair ? one(a >> 16, b >> 16, c >> 16) << 16 : 0); });
}

Operation float_arithmetic(const Instruction& ins, Type type, FloatOptions options) {
  const std::string_view name = ins.name;
  const bool ftz = options.ftz;
  if (type.bits >= 32 && !options.saturates && !options.approximate) {
    if (name == "add") return on_host_floats(ins, type, ftz, [](auto x, auto y, auto) { return x + y; });
    if (name == "sub") return on_host_floats(ins, type, ftz, [](auto x, auto y, auto) { return x - y; });
    if (name == "mul") return on_host_floats(ins, type, ftz, [](auto x, auto y, auto) { return x * y; });
    if (name == "div") return on_host_floats(ins, type, ftz, [](auto x, auto y, auto) { return x / y; });
    if (name == "fma") return on_host_floats(ins, type, ftz, [](auto x, auto y, auto z) { return std::fma(x, y, z); });
  }
  const u64 sign = (type.pair ? 0x10001ull : 1) << (type.bits - 1);
  if (name == "copysign") return vectorised(ins, [=](u64 a, u64 b) { return (a & sign) | (b & ~sign); });
  if (name == "neg" && !ftz) return vectorised(ins, [=](u64 a) { return a ^ sign; });
  if (name == "abs" && !ftz) return vectorised(ins, [=](u64 a) { return a & ~sign; });
  return by_way_of_double(ins, type, options);
}

Operation test_property(Instruction& ins, Type type) {
  const int property = ins.choose_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  return lane_by_lane(ins, [=](u64 a) -> bool {
    const double x = value_of(type, a);
    const bool finite = std::isfinite(x), subnormal = x != 0 && is_tiny(type, x);
    return std::array{finite, std::isinf(x), x == x, x != x, finite && !subnormal, subnormal}[property];
  });
}

}  // namespace

Operation decode_floating(Instruction& ins, Type type) {
  if (ins.name == "testp") return test_property(ins, type);
  if (ins.name == "mad") ins.name = "fma";
  const FloatOptions options{ins.take("ftz"), ins.take("sat"), ins.take("relu"), ins.take("NaN"),
                             ins.choose({"approx", "full"}) == 0};
  const int mode = ins.choose({"rn", "rz", "rm", "rp"});
  return with_host_rounding(float_arithmetic(ins, type, options), mode);
}
