#include "product_registers.h"

namespace {

void check_not_held(Warp& warp, u32 product, const char* what) {
  if (warp.is_complete(product)) return;
  const auto& products = warp.group.products;
  const auto holder = std::find_if(products.begin(), products.end(), [&](auto& held) { return held.time == product; });
  fail("%s of a register that the wgmma at @%d may still use", what, holder->pc);
}

void note_register_read(Warp& warp, int slot) {
  RegisterUse& use = warp.group.uses[slot];
  check_not_held(warp, use.result_of, "read");
  use.fences = warp.group.fences;
}

void note_register_write(Warp& warp, int slot) {
  RegisterUse& use = warp.group.uses[slot];
  check_not_held(warp, use.operand_of, "write");
  use = {0, 0, warp.group.fences};
}

void note_register_move(Warp& warp, int to, int from) {
  const RegisterUse source = warp.group.uses[from];
  RegisterUse& target = warp.group.uses[to];
  // A loop carries sums that are in flight back to their own registers.
  if (warp.is_complete(source.result_of)) check_not_held(warp, target.operand_of, "write");
  target.result_of = source.result_of;
  target.fences = source.fences;
}

}  // namespace

std::vector<bool> find_product_registers(const std::vector<Instruction>& program, int slots) {
  std::vector<bool> found(slots);
  bool grew = false;
  for (const Instruction& ins : program) {
    if (ins.name != "wgmma" || ins.operands.size() < 2) continue;
    for (const Slots& vector : {ins.operands[0], ins.operands[1]})
      for (int slot : vector)
        if (vector.size() > 1 && slot > 0) grew = found[slot] = true;
  }
  while (std::exchange(grew, false)) {
    for (const Instruction& ins : program) {
      if (!ins.is_plain_move() || ins.slot(1) < 0 || found[ins.slot(0)] == found[ins.slot(1)]) continue;
      grew = found[ins.slot(0)] = found[ins.slot(1)] = true;
    }
  }
  return found;
}

Operation watch_product_registers(Operation operation, const Instruction& ins, const std::vector<bool>& watched) {
  if (ins.name == "wgmma") return operation;
  Slots reads, writes;
  for (size_t i = 0; i < ins.operands.size(); i++)
    for (int slot : ins.operands[i])
      if (slot > 0 && watched[slot]) (i == 0 && ins.writes_first_operand() ? writes : reads).push_back(slot);
  if (reads.empty() && writes.empty()) return operation;
  const bool moves = ins.is_plain_move() && !reads.empty();
  return [=, operation = std::move(operation)](Warp& warp, Mask active) {
    if (moves) {
      note_register_move(warp, writes[0], reads[0]);
    } else {
      for (int slot : reads) note_register_read(warp, slot);
      for (int slot : writes) note_register_write(warp, slot);
    }
    return operation(warp, active);
  };
}

void hold_registers(Warp& warp, const Slots& slots, u32 time, bool as_sums) {
  for (int slot : slots) {
    if (slot < 0) continue;
    RegisterUse& use = warp.group.uses[slot];
    if (use.fences == warp.group.fences) fail("no wgmma.fence since the product's registers were last used");
    if (as_sums)
      use.result_of = time;
    else
      check_not_held(warp, use.result_of, "read");
    use.operand_of = time;
  }
}
