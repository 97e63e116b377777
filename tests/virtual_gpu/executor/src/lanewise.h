// Operations that set each lane of operand 0 to a function of the raw bits of up to four other operands.
#pragma once
#include "instruction.h"

template <class F>
u64 call_with_operands(const F& function, u64 a, u64 b, u64 c, u64 d) {
  if constexpr (std::is_invocable_v<F, u64>)
    return function(a);
  else if constexpr (std::is_invocable_v<F, u64, u64>)
    return function(a, b);
  else if constexpr (std::is_invocable_v<F, u64, u64, u64>)
    return function(a, b, c);
  else
    return function(a, b, c, d);
}

struct LanewiseSlots {
  int to, a, b, c, d;

  explicit LanewiseSlots(const Instruction& ins)
      : to(ins.slot(0)), a(ins.slot(1)), b(ins.slot_if_any(2)), c(ins.slot_if_any(3)), d(ins.slot_if_any(4)) {}
};

// Inactive lanes are computed and dropped, so that the loop vectorises. `function` must not fail.
template <class F>
Operation vectorised(const Instruction& ins, F function) {
  return [function, slots = LanewiseSlots(ins)](Warp& warp, Mask active) {
    Register *const r = warp.r, results;
    for (int i = 0; i < 32; i++)
      results[i] = call_with_operands(function, r[slots.a][i], r[slots.b][i], r[slots.c][i], r[slots.d][i]);
    if (active == ALL)
      r[slots.to] = results;
    else
      for (int lane : Lanes{active}) r[slots.to][lane] = results[lane];
  };
}

// For rare or costly instructions.
template <class F>
Operation lane_by_lane(const Instruction& ins, F function) {
  return [function, slots = LanewiseSlots(ins)](Warp& warp, Mask active) {
    Register* const r = warp.r;
    for (int i : Lanes{active})
      r[slots.to][i] = call_with_operands(function, r[slots.a][i], r[slots.b][i], r[slots.c][i], r[slots.d][i]);
  };
}
