// PTX names a new register for nearly every value. At 256 bytes for each warp, they would not fit the host's caches.
#include "kernel.h"

namespace {

struct Lifetime {
  int run = -1, last_pc = -1;  // a run is a stretch of code that no branch enters
  bool is_short = false;       // it stays within one run, which starts by setting it
  int slot = -1;
};

// Calls visit(slot, whether every active lane overwrites it) for each register, with reads first.
template <class F>
void each_register(Instruction& ins, F visit) {
  if (ins.guard >= SPECIAL_REGISTERS) visit(ins.guard, false);
  for (int i = ins.operands.size() - 1; i >= 0; i--) {
    const bool overwritten = i == 0 && ins.guard == ABSENT && ins.writes_first_operand();
    for (int& slot : ins.operands[i])
      if (slot >= SPECIAL_REGISTERS) visit(slot, overwritten);
  }
}

std::vector<Lifetime> find_lifetimes(std::vector<Instruction>& program, const std::vector<bool>& reserved) {
  std::vector<bool> is_target(program.size());
  for (const Instruction& ins : program)
    if (ins.is({"bra", "brx"}))
      for (int slot : ins.operands.back()) is_target[ins.constants[~slot]] = true;
  std::vector<Lifetime> lifetimes(reserved.size());
  for (int pc = 0, run = 0; pc < int(program.size()); pc++) {
    run += is_target[pc];
    each_register(program[pc], [&](int slot, bool overwritten) {
      Lifetime& life = lifetimes[slot];
      life.is_short = life.run < 0 ? overwritten && !reserved[slot] : life.is_short && life.run == run;
      life.run = run;
      life.last_pc = pc;
    });
  }
  return lifetimes;
}

}  // namespace

int share_slots(std::vector<Instruction>& program, std::vector<bool>& reserved) {
  std::vector<Lifetime> lifetimes = find_lifetimes(program, reserved);
  std::vector<bool> renumbered(SPECIAL_REGISTERS);
  Slots spare, ending;
  for (int pc = 0; pc < int(program.size()); pc++) {
    each_register(program[pc], [&](int& slot, bool) {
      Lifetime& life = lifetimes[slot];
      if (life.slot < 0 && life.is_short && !spare.empty()) {
        life.slot = spare.back();
        spare.pop_back();
      } else if (life.slot < 0) {
        life.slot = renumbered.size();
        renumbered.push_back(reserved[slot]);
      }
      slot = life.slot;
      if (life.last_pc == pc && std::exchange(life.is_short, false)) ending.push_back(slot);
    });
    spare.insert(spare.end(), ending.begin(), ending.end());
    ending.clear();
  }
  reserved = std::move(renumbered);
  return reserved.size();
}
