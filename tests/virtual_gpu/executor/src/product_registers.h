// The rules for the registers of a wgmma: no other use until its wait, and a wgmma.fence after any other use.
// ptxas gives both sides of a move one register where it can, so a move is no use, and passes a value's state on.
#pragma once
#include "instruction.h"

// For each slot, whether a wgmma names it or moves connect it with one that does.
std::vector<bool> find_product_registers(const std::vector<Instruction>& program, int slots);

// Adds the checks to an instruction that uses any of those.
Operation watch_product_registers(Operation operation, const Instruction& ins, const std::vector<bool>& watched);

// The product that starts at this time takes these, as its sums or as factors.
void hold_registers(Warp& warp, const Slots& slots, u32 time, bool as_sums);
