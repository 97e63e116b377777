// Arithmetic on integers, bits and predicates.
#include "lanewise.h"

namespace {

using u128 = unsigned __int128;

constexpr int CARRY = ABSENT;  // the sink also holds the carry flag

u64 low_bits(u32 count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }

Operation with_carry(Instruction& ins, Type type, bool carry_in, bool carry_out) {
  const Integer n(type);
  const bool subtracts = ins.is({"sub", "subc"}), multiplies = ins.is({"mad", "madc"});
  const int shift = multiplies && ins.choose({"lo", "hi"}) == 1 ? type.bits : 0;
  return [=, slots = LanewiseSlots(ins)](Warp& warp, Mask active) {
    for (int lane : Lanes{active}) {
      u128 x = warp.r[slots.a][lane] & n.ones, y = warp.r[slots.b][lane] & n.ones;
      if (multiplies) {
        x = (u128(n.value(x)) * n.value(y) >> shift) & n.ones;
        y = warp.r[slots.c][lane] & n.ones;
      }
      if (carry_in) y += warp.r[CARRY][lane] & 1;
      x = subtracts ? x - y : x + y;
      warp.r[slots.to][lane] = x;
      if (carry_out) warp.r[CARRY][lane] = x >> type.bits & 1;
    }
  };
}

Operation integer_product(Instruction& ins, Type type) {
  const Integer n(ins.is({"mul24", "mad24"}) ? Type{type.kind, 24} : type);
  const u64 addend = ins.is({"mad", "mad24"}) ? ~0ull : 0;
  const int part = ins.choose_one({"lo", "wide", "hi"}), shift = part == 2 ? type.bits : 0;
  if (ins.is({"mul24", "mad24"}) && part) unsupported();
  if (shift == 64)
    return lane_by_lane(ins,
                        [=](u64 a, u64 b, u64 c) { return u64(u128(n.value(a)) * n.value(b) >> 64) + (c & addend); });
  return vectorised(ins, [=](u64 a, u64 b, u64 c) { return (n.extend(a) * n.extend(b) >> shift) + (c & addend); });
}

Operation integer_division(Instruction& ins, Type type) {
  return lane_by_lane(ins, [n = Integer(type), remainder = ins.name == "rem"](u64 a, u64 b) -> u64 {
    const u64 x = n.extend(a), y = n.extend(b);
    if (!y) fail("integer division by zero");
    if (!n.sign) return remainder ? x % y : x / y;
    if (s64(y) == -1) return remainder ? 0 : -x;  // the host would trap on the least value
    return remainder ? s64(x) % s64(y) : s64(x) / s64(y);
  });
}

Operation extract_field(Instruction& ins, Type type) {
  return lane_by_lane(ins, [is_signed = type.is_signed(), bits = u32(type.bits)](u64 a, u64 b, u64 c) {
    const u32 start = u8(b), length = u8(c);
    const u64 kept = low_bits(start >= bits ? 0 : std::min(length, bits - start));
    const bool negative = is_signed && length && a >> std::min(start + length - 1, bits - 1) & 1;
    return (a >> (start & 63) & kept) | (negative ? ~kept : 0);
  });
}

u64 permute_bytes(u64 a, u64 b, u64 selectors) {
  const u64 both = b << 32 | u32(a);
  u64 result = 0;
#pragma GCC unroll 4
  for (int i = 0; i < 4; i++) {
    const u64 selector = selectors >> 4 * i, byte = both >> 8 * (selector & 7) & 255;
    result |= (selector & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
  }
  return result;
}

u64 look_up_logic(u64 a, u64 b, u64 c, u64 table) {
  u64 result = 0;
  for (int i = 0; i < 8; i++)
    if (table >> i & 1) result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
  return result;
}

// Those whose counts are either clamped or wrapped to 32.
Operation with_bit_count(Instruction& ins, Type type) {
  const bool clamps = ins.choose_one({"clamp", "wrap"}) == 0;
  const auto count = [=](u32 x) -> int { return clamps ? std::min(x, 32u) : x & 31; };
  if (ins.name == "bmsk") return lane_by_lane(ins, [=](u64 a, u64 b) { return low_bits(count(b)) << count(a); });
  if (ins.name == "szext")
    return lane_by_lane(ins, [=](u64 a, u64 b) { return count(b) ? Integer({type.kind, count(b)}).extend(a) : 0; });
  return lane_by_lane(ins, [=, left = ins.choose_one({"l", "r"}) == 0](u64 a, u64 b, u64 c) {
    const u64 both = b << 32 | u32(a);
    return left ? both << count(c) >> 32 : both >> count(c);
  });
}

Operation bitwise(Instruction& ins, Type type) {
  const std::string_view name = ins.name;
  const Integer n(type);
  const u32 bits = type.bits;
  if (name == "and") return vectorised(ins, [](u64 a, u64 b) { return a & b; });
  if (name == "or") return vectorised(ins, [](u64 a, u64 b) { return a | b; });
  if (name == "xor") return vectorised(ins, [](u64 a, u64 b) { return a ^ b; });
  if (name == "not") return vectorised(ins, [](u64 a) { return ~a; });
  if (name == "shl") return vectorised(ins, [=](u64 a, u64 b) { return u32(b) >= bits ? 0 : a << (b & 63); });
  if (name == "shr" && n.sign)
    return vectorised(ins, [=](u64 a, u64 b) { return s64(n.extend(a)) >> std::min<u64>(u32(b), 63); });
  if (name == "shr")
    return vectorised(ins, [=](u64 a, u64 b) { return u32(b) >= bits ? 0 : (a & n.ones) >> (b & 63); });
  if (name == "prmt") return vectorised(ins, [](u64 a, u64 b, u64 c) { return permute_bytes(a, b, c); });
  if (name == "lop3") return lane_by_lane(ins, look_up_logic);
  if (name == "cnot") return lane_by_lane(ins, [=](u64 a) { return !(a & n.ones); });
  if (name == "popc") return lane_by_lane(ins, [=](u64 a) { return std::popcount(a & n.ones); });
  if (name == "clz") return lane_by_lane(ins, [=](u64 a) { return bits - std::bit_width(a & n.ones); });
  if (name == "bfe") return extract_field(ins, type);
  if (ins.is({"bmsk", "szext", "shf"})) return with_bit_count(ins, type);
  if (name == "bfi") {
    return lane_by_lane(ins, [=](u64 a, u64 b, u64 start, u64 length) {
      if (u8(start) >= bits) return b;
      const u64 field = low_bits(u8(length)) << u8(start);
      return (b & ~field) | (a << u8(start) & field);
    });
  }
  if (name == "brev") {
    return lane_by_lane(ins, [=](u64 a) {
      u64 reversed = 0;
      for (u32 i = 0; i < bits; i++) reversed |= (a >> i & 1) << (bits - 1 - i);
      return reversed;
    });
  }
  if (name != "bfind") unsupported();
  return lane_by_lane(ins, [=, from_top = ins.take("shiftamt")](u64 a) -> u32 {
    const int width = std::bit_width((a & n.sign ? ~a : a) & n.ones);
    return !width ? ~0u : from_top ? bits - width : width - 1;
  });
}

}  // namespace

Operation decode_integer(Instruction& ins, Type type) {
  const std::string_view name = ins.name;
  const Integer n(type);
  const bool carry_in = ins.is({"addc", "subc", "madc"}), carry_out = ins.take("cc");
  if (carry_in || carry_out) return with_carry(ins, type, carry_in, carry_out);
  if (ins.is({"add", "sub"}) && ins.take("sat")) {
    const int sign = name == "add" ? 1 : -1;
    return lane_by_lane(ins, [=](u64 a, u64 b) { return n.saturate(n.value(a) + sign * n.value(b)); });
  }
  if (ins.is({"min", "max"}) && ins.take("relu")) {
    const bool least = name == "min";
    return lane_by_lane(ins, [=](s32 a, s32 b) { return std::max(0, least ? std::min(a, b) : std::max(a, b)); });
  }
  if (name == "add") return vectorised(ins, [](u64 a, u64 b) { return a + b; });
  if (name == "sub") return vectorised(ins, [](u64 a, u64 b) { return a - b; });
  if (name == "neg") return vectorised(ins, [](u64 a) { return -a; });
  if (name == "abs") return vectorised(ins, [=](u64 a) { return a & n.sign ? -a : a; });
  if (name == "min") return vectorised(ins, [=](u64 a, u64 b) { return n.rank(a) < n.rank(b) ? a : b; });
  if (name == "max") return vectorised(ins, [=](u64 a, u64 b) { return n.rank(a) > n.rank(b) ? a : b; });
  if (name == "sad")
    return lane_by_lane(ins, [=](u64 a, u64 b, u64 c) { return c + (n.rank(a) < n.rank(b) ? b - a : a - b); });
  if (ins.is({"mul", "mad", "mul24", "mad24"})) return integer_product(ins, type);
  if (ins.is({"div", "rem"})) return integer_division(ins, type);
  return bitwise(ins, type);
}
