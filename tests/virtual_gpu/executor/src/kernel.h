// A kernel, decoded for running.
#pragma once
#include <string_view>

#include "instruction.h"

// As program.py's SPECIAL_REGISTERS. These slots come first.
constexpr int SPECIAL_REGISTERS = 21;

struct Step {
  enum Flow : u8 { next, branch, indexed_branch, exit };

  Operation operation;
  Flow flow;
  bool negated;
  int guard;   // the slot of its predicate
  int target;  // of a branch; an indexed one has the slot of its index here
};

struct Kernel {
  std::vector<Step> steps;
  std::vector<Cost> costs;                // by step
  std::vector<std::vector<int>> targets;  // of indexed branches, by step
  std::vector<u64> constants;
  int slots;
  bool has_wgmma = false, has_async_proxy = false;

  // program.py describes the arguments. `pc` follows the work, so that it says where a fault arose.
  Kernel(std::string_view opcodes, const s32* code, int count, std::vector<u64> constants, int slots, int& pc);
};

// Renumbers the registers so that short-lived ones share slots, and returns how many slots are needed.
// `reserved` marks those that must share with no other, and is renumbered too.
int share_slots(std::vector<Instruction>& program, std::vector<bool>& reserved);
