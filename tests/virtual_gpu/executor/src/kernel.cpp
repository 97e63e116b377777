#include "kernel.h"

#include "product_registers.h"

namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::vector<Instruction> read_program(std::string_view opcodes, const s32* code, int count, const u64* constants) {
  std::vector<std::vector<std::string_view>> forms;
  for (std::string_view opcode : split(opcodes, '\n')) forms.push_back(split(opcode, '.'));
  std::vector<Instruction> program(count);
  for (Instruction& ins : program) {
    const auto& form = forms[*code++];
    ins.name = form[0];
    ins.qualifiers.assign(form.begin() + 1, form.end());
    ins.guard = *code++;
    ins.negated = *code++;
    ins.constants = constants;
    ins.operands.resize(*code++);
    for (Slots& slots : ins.operands) {
      const int length = *code++;
      slots.assign(code, code + length);
      code += length;
    }
  }
  return program;
}

Operation decode(Instruction& ins) {
  if (ins.is({"mov", "selp", "slct", "cvta", "isspacep", "mapa", "clock"})) return decode_move(ins);
  if (ins.is({"ld", "ldu", "st"})) return decode_load_or_store(ins);
  if (ins.is({"set", "setp"})) return decode_comparison(ins);
  if (ins.name == "cvt") return decode_conversion(ins);
  if (ins.is({"atom", "red"})) return decode_atomic(ins);
  if (ins.name == "cp") return ins.take("bulk") ? decode_tensor_copy(ins) : decode_async_copy(ins);
  if (ins.is({"bar", "barrier"})) return decode_barrier(ins);
  if (ins.is({"fence", "membar"})) return decode_fence(ins);
  if (ins.name == "mbarrier") return decode_mbarrier(ins);
  if (ins.is({"shfl", "vote", "match", "redux", "elect", "activemask"})) return decode_collective(ins);
  if (ins.is({"ldmatrix", "stmatrix"})) return decode_matrix_move(ins);
  if (ins.name == "mma") return decode_mma(ins);
  if (ins.name == "wgmma") return decode_wgmma(ins);
  if (ins.name == "setmaxnreg") return decode_setmaxnreg(ins);
  if (ins.is({"trap", "brkpt"})) return [](Warp&, Mask) { fail("trap, or a call to an external function"); };
  if (ins.is({"prefetch", "prefetchu", "nanosleep", "griddepcontrol"})) {
    ins.qualifiers.clear();
    return [](Warp&, Mask) {};
  }
  const Type type = ins.take_type();
  return type.is_float() ? decode_floating(ins, type) : decode_integer(ins, type);
}

}  // namespace

Kernel::Kernel(std::string_view opcodes, const s32* code, int count, std::vector<u64> values, int registers, int& pc)
    : steps(count), costs(count), targets(count), constants(std::move(values)) {
  std::vector<Instruction> program = read_program(opcodes, code, count, constants.data());
  std::vector<bool> watched = find_product_registers(program, registers);
  slots = share_slots(program, watched);
  has_wgmma = std::count(watched.begin(), watched.end(), true);
  has_async_proxy = has_wgmma || opcodes.find("cp.async.bulk") != opcodes.npos;
  for (pc = 0; pc < count; pc++) {
    Instruction& ins = program[pc];
    Step& step = steps[pc];
    step.guard = ins.guard;
    step.negated = ins.negated;
    if (ins.name == "exit") {
      step.flow = Step::exit;
    } else if (ins.name == "bra") {
      step.flow = Step::branch;
      step.target = ins.immediate(0);
    } else if (ins.name == "brx") {
      step.flow = Step::indexed_branch;
      step.target = ins.slot(0);
      for (int slot : ins.operand(1)) targets[pc].push_back(constants[~slot]);
    } else {
      step.operation = has_wgmma ? watch_product_registers(decode(ins), ins, watched) : decode(ins);
    }
    if (!ins.qualifiers.empty()) fail("unsupported qualifier .%s", std::string(ins.qualifiers[0]).c_str());
    costs[pc] = std::move(ins.cost);
  }
}
