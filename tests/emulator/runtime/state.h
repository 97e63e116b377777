// The launch in progress, its threads, and how a fault ends it.

#define EXPORTED extern "C" __attribute__((visibility("default")))
#define CALLER ((const char*)__builtin_return_address(0))
#define FOR_EACH_LANE(lane, mask) \
  for (unsigned rest_ = (mask), lane; rest_ && (lane = __builtin_ctz(rest_), true); rest_ &= rest_ - 1)

struct dim3 { unsigned x, y, z; };
EXPORTED dim3 threadIdx, blockIdx, blockDim, gridDim;
EXPORTED unsigned char shared_memory[];
dim3 threadIdx, blockIdx, blockDim, gridDim;
alignas(1024) unsigned char shared_memory[256 << 10];

namespace emulator {

constexpr int MAX_THREADS = 1024, POISON = 0xff;
constexpr size_t STACK_BYTES = (256 << 10) + 1088;  // not a power of two, or all stacks would share cache sets
constexpr unsigned ALL_LANES = ~0u;

enum Access { READ, WRITE, ATOMIC };
constexpr const char* ACCESS_NAMES[] = {"read", "write", "atomic"};

// launch.py mirrors these three.
struct Region {
  uintptr_t begin, size;
  const bool* is_element;  // for each byte, if the array has gaps
  int argument, is_writable;
};

struct Fault {
  char message[512];
  const char* sites[2];  // the faulty instruction, and perhaps the one that it clashes with
};

struct Launch {
  const Module* module;
  void* const* arguments;
  const Region* regions;
  int region_count, blocks, threads, shared_bytes, counting;
  Fault fault;
};

struct Thread;

// An instruction that lanes execute together. `run` reads and writes their `operands`.
struct Collective {
  const char* name;
  bool needs_whole_warp;
  void (*run)(Thread* warp, unsigned lanes);
};

struct Copy { unsigned char* to; const void* from; int size, group; };

struct Thread {
  Fiber fiber;
  int index;
  // Where it waits:
  const Collective* collective;
  unsigned mask;
  int line;
  const char* site;
  void* operands;

  std::vector<Copy> copies;  // in flight
  int committed_groups;

  int lane() const { return index % 32; }
  int warp() const { return index / 32; }
  template <class T> T& get() { return *(T*)operands; }
};

Launch* launch;
Thread threads[MAX_THREADS], *current;
Fiber scheduler, caller;
alignas(64) char stacks[MAX_THREADS + 1][STACK_BYTES];  // the last is the scheduler's
uintptr_t current_stack;

// Hopper's checks, in barriers.h and warpgroups.h. Accesses pay for them only once the block has made an mbarrier.
bool has_barriers;
void check_beside_copies(size_t offset, size_t size, Access, const char* site);
void check_registers(const void* at, size_t size, Access, const char* site);
void begin_hopper_block(), end_hopper_block();

[[noreturn]] __attribute__((cold, format(printf, 3, 4)))
void fail(const char* site, const char* other_site, const char* format, ...) {
  Fault& fault = launch->fault;
  va_list values;
  va_start(values, format);
  const int length = vsnprintf(fault.message, sizeof fault.message, format, values);
  va_end(values);
  snprintf(fault.message + length, sizeof fault.message - length, " (block %u, thread %d)", blockIdx.x, current->index);
  fault.sites[0] = site, fault.sites[1] = other_site;
  Fiber abandoned;
  abandoned.switch_to(caller);
  __builtin_unreachable();
}

}  // namespace emulator
