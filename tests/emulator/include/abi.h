// What a compiled kernel and the runtime know of each other.
// No standard header appears in this folder: one would multiply every kernel's compile time.
#pragma once

using size_t = decltype(sizeof 0);

namespace emulator {

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

// Operands travel in these, so that a kernel's registers never have their address taken, and need no checks.
using Words = unsigned __attribute__((vector_size(16)));
using Floats = float __attribute__((vector_size(16)));
using Doubles = double __attribute__((vector_size(16)));

enum class Shuffle { index, up, down, butterfly };
enum class Factor { f16, bf16, tf32 };

struct Parameter { int size, is_pointer, is_writable; };

struct Module {
  void (*entry)(void* const* arguments);
  const char *begin, *end;
  const Parameter* parameters;
  int parameter_count, max_threads;
};

#pragma GCC visibility push(default)
int block_barrier(int predicate, int line) noexcept;  // gives the number of true predicates
void warp_barrier(unsigned mask, int line) noexcept;
unsigned ballot(unsigned mask, int predicate, int line) noexcept;
unsigned long long shuffle(Shuffle, unsigned mask, unsigned long long bits, int lane, int width, int line) noexcept;
void announce_atomic(void* at, size_t size) noexcept;
void start_copy(void* shared, const void* global, int size, bool valid) noexcept;
void commit_copies() noexcept;
void wait_for_copies(int pending) noexcept;
Words load_matrices(const void* row, int count, bool transposed, int line) noexcept;
Floats mma(Factor, Floats c, Words a, Words b, int line) noexcept;
Doubles mma_f64(Doubles c, double a, double b, int line) noexcept;
#pragma GCC visibility pop

}  // namespace emulator
