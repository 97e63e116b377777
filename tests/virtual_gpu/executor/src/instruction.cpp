#include "instruction.h"

void unsupported() { fail("unsupported instruction"); }

bool Instruction::is(Words names) const { return std::find(names.begin(), names.end(), name) != names.end(); }

bool Instruction::take(std::string_view qualifier) { return choose({qualifier}) == 0; }

int Instruction::choose(Words options) {
  for (auto qualifier = qualifiers.begin(); qualifier != qualifiers.end(); ++qualifier) {
    const auto found = std::find(options.begin(), options.end(), *qualifier);
    if (found == options.end()) continue;
    qualifiers.erase(qualifier);
    return found - options.begin();
  }
  return -1;
}

int Instruction::choose_one(Words options) {
  const int found = choose(options);
  if (found < 0) unsupported();
  return found;
}

void Instruction::ignore(Words options) {
  while (choose(options) >= 0) continue;
}

Type Instruction::take_type() {
  using enum Kind;
  const int found =
      choose_one({"b8",   "b16", "b32", "b64", "u8",   "u16",  "u32",   "u64",   "s8", "s16", "s32", "s64",  //
                  "pred", "f16", "f32", "f64", "bf16", "tf32", "f16x2", "bf16x2"});
  if (found < 12) return {std::array{bits, unsigned_integer, signed_integer}[found / 4], 8 << found % 4};
  constexpr Type OTHERS[] = {{predicate, 1}, F16, F32, F64, {bfloat, 16}, TF32, {ieee, 16, true}, {bfloat, 16, true}};
  return OTHERS[found - 12];
}

Space Instruction::take_space() {
  using enum Space;
  const int found =
      choose({"global", "const", "shared", "shared::cta", "shared::cluster", "local", "param", "param::entry"});
  return std::array{generic, global, global, shared, shared, shared, local, param, param}[found + 1];
}

const Slots& Instruction::operand(size_t index) const {
  if (index >= operands.size()) fail("unsupported instruction: operand %zu is missing", index);
  return operands[index];
}

Address Instruction::address(size_t index) const {
  if (operand(index).size() < 2) fail("operand %zu must be an address", index);
  return {operands[index][0], operands[index][1]};
}

s64 Instruction::immediate(size_t index) const {
  if (slot(index) >= 0) fail("operand %zu must be a constant", index);
  return constants[~slot(index)];
}

// Errs on the side of "no", for the few that only sometimes do.
bool Instruction::writes_first_operand() const {
  return !is({"st", "red", "stmatrix", "cp", "bar", "barrier", "mbarrier", "wgmma", "brx", "prefetch", "prefetchu",
              "nanosleep", "fence"});
}
