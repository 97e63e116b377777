// An instruction as decoders see it, and the operation that they turn it into.
#pragma once
#include <string_view>
#include <utility>

#include "block.h"
#include "numbers.h"

// Owns a function of (warp, active lanes). It returns the lanes that must try again later, if it can stall at all.
// Hundreds of std::function would take far longer to compile.
class Operation {
 public:
  Operation() = default;
  Operation(Operation&& other) noexcept { *this = std::move(other); }
  ~Operation() {
    if (state_) destroy_(state_);
  }

  template <class F>
  Operation(F function) : state_(new F(std::move(function))), destroy_([](void* state) { delete (F*)state; }) {
    run_ = [](const void* state, Warp& warp, Mask active) -> Mask {
      const F& run = *(const F*)state;
      if constexpr (std::is_void_v<decltype(run(warp, active))>) {
        run(warp, active);
        return 0;
      } else {
        return run(warp, active);
      }
    };
  }

  Operation& operator=(Operation&& other) noexcept {
    std::swap(run_, other.run_);
    std::swap(state_, other.state_);
    std::swap(destroy_, other.destroy_);
    return *this;
  }

  Mask operator()(Warp& warp, Mask active) const { return run_(state_, warp, active); }

 private:
  Mask (*run_)(const void*, Warp&, Mask) = nullptr;
  void* state_ = nullptr;
  void (*destroy_)(void*) = nullptr;
};

// An operand: one register slot, or those of a vector or an address.
using Slots = std::vector<int>;

// Slot 0 is the sink `_`, and stands for an operand that is absent.
constexpr int ABSENT = 0;

struct Address {
  int base, offset;

  u64 of(Warp& warp, int lane) const { return warp.r[base][lane] + warp.r[offset][0]; }
};

// What the counters need to know of an access.
struct Traffic {
  Space space;
  Address address;
  u32 size;
  Access access;
  Mask lanes = ALL;
  int only_if = ABSENT;  // lanes in which this register is zero make no access
};

struct Cost {
  std::vector<Traffic> traffic;
  int mmas = 0;
  bool needs_whole_warp = false;
};

// Decoders take the qualifiers that they understand. Any that is left makes the instruction unsupported.
struct Instruction {
  using Words = std::initializer_list<std::string_view>;

  std::string_view name;
  std::vector<std::string_view> qualifiers;
  std::vector<Slots> operands;
  int guard;
  bool negated;
  const u64* constants;
  Cost cost;

  bool is(Words names) const;
  bool take(std::string_view qualifier);
  int choose(Words options);  // the index of the one taken, or -1
  int choose_one(Words options);
  void ignore(Words options);
  Type take_type();
  Space take_space();

  const Slots& operand(size_t index) const;
  int slot(size_t index) const { return operand(index)[0]; }
  int slot_if_any(size_t index) const { return index < operands.size() ? slot(index) : ABSENT; }
  Address address(size_t index) const;
  s64 immediate(size_t index) const;

  bool is_plain_move() const { return name == "mov" && operand(0).size() == 1 && operand(1).size() == 1; }
  bool writes_first_operand() const;
};

[[noreturn]] void unsupported();

// Runs function(warp) once the whole warp is at the instruction.
template <class F>
Operation converged(F function) {
  return [function](Warp& warp, Mask active) -> Mask {
    if (warp.live != ALL) fail("divergence: the instruction needs all 32 lanes, but %#x are gone", ~warp.live);
    if (active != ALL) return active;
    function(warp);
    return 0;
  };
}

// Each file of instructions has a decoder or a few.
Operation decode_integer(Instruction&, Type);
Operation decode_floating(Instruction&, Type);
Operation decode_comparison(Instruction&);
Operation decode_conversion(Instruction&);
Operation decode_move(Instruction&);
Operation decode_load_or_store(Instruction&);
Operation decode_atomic(Instruction&);
Operation decode_async_copy(Instruction&);
Operation decode_tensor_copy(Instruction&);
Operation decode_barrier(Instruction&);
Operation decode_fence(Instruction&);
Operation decode_mbarrier(Instruction&);
Operation decode_collective(Instruction&);
Operation decode_matrix_move(Instruction&);
Operation decode_mma(Instruction&);
Operation decode_wgmma(Instruction&);
Operation decode_setmaxnreg(Instruction&);
