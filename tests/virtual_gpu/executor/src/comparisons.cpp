// set and setp.
#include "lanewise.h"

namespace {

// A comparison is the set of outcomes that satisfy it.
constexpr u64 LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8;

u64 take_outcomes(Instruction& ins) {
  // The first fourteen are in the order of their sets, from 1.
  const int found = ins.choose_one({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu",
                                    "geu", "lo", "ls", "hi", "hs"});
  return found < 14 ? found + 1 : std::array{LESS, LESS | EQUAL, GREATER, GREATER | EQUAL}[found - 14];
}

template <class T>
u64 outcome_of(T x, T y) {
  return x < y ? LESS : x == y ? EQUAL : x > y ? GREATER : UNORDERED;
}

// How the comparison is combined with a predicate, as a truth table.
struct Logic {
  u64 table;

  explicit Logic(Instruction& ins)
      : table(std::array{0b1010, 0b1000, 0b1110, 0b0110}[ins.choose({"and", "or", "xor"}) + 1]) {}

  u64 operator()(bool holds, u64 predicate) const { return table >> (u64(holds) | (predicate & 1) << 1) & 1; }
};

}  // namespace

Operation decode_comparison(Instruction& ins) {
  const u64 outcomes = take_outcomes(ins);
  const Logic logic(ins);
  const bool ftz = ins.take("ftz"), sets_value = ins.name == "set", sets_two = ins.operand(0).size() > 1;
  const Type result = sets_value ? ins.take_type() : Type{}, type = ins.take_type();
  const Integer n(type);
  if (!sets_value && !sets_two && !type.is_float())
    return vectorised(ins, [=](u64 a, u64 b, u64 c) { return logic(outcomes & outcome_of(n.rank(a), n.rank(b)), c); });
  if (!sets_value && !sets_two && type == F32) {
    return vectorised(ins, [=](u64 a, u64 b, u64 c) {
      return logic(outcomes & outcome_of(flushed_if(ftz, as_float(a)), flushed_if(ftz, as_float(b))), c);
    });
  }

  const auto holds = [=](u64 a, u64 b) -> bool {
    if (!type.is_float()) return outcomes & outcome_of(n.rank(a), n.rank(b));
    const double x = value_of(type, a), y = value_of(type, b);
    return outcomes & (ftz ? outcome_of(flushed(type, x), flushed(type, y)) : outcome_of(x, y));
  };
  if (sets_value) {
    const u64 yes = result.is_float() ? encode(result, 1) : type.pair ? 0xffff : ~0u;
    return lane_by_lane(ins, [=](u64 a, u64 b, u64 c) {
      return logic(holds(a, b), c) * yes | (type.pair ? logic(holds(a >> 16, b >> 16), c) * yes << 16 : 0);
    });
  }
  return [=, slots = LanewiseSlots(ins), second = ins.operand(0).back()](Warp& warp, Mask active) {
    for (int lane : Lanes{active}) {
      const u64 a = warp.r[slots.a][lane], b = warp.r[slots.b][lane], c = warp.r[slots.c][lane];
      const bool first = holds(a, b);
      if (sets_two) warp.r[second][lane] = logic(type.pair ? holds(a >> 16, b >> 16) : !first, c);
      warp.r[slots.to][lane] = logic(first, c);
    }
  };
}
