// What native.py calls. Each function writes any fault to `message`, which is otherwise left empty.
#include <cstdio>

#include "scheduler.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

constexpr size_t MESSAGE_BYTES = 2048;

EXPORTED Kernel* decode_kernel(const char* opcodes, const s32* code, int count, const u64* constants,
                               int constant_count, int slots, char* message) {
  int pc = 0;
  try {
    return new Kernel(opcodes, code, count, {constants, constants + constant_count}, slots, pc);
  } catch (const Fault& fault) {
    snprintf(message, MESSAGE_BYTES, "%s at @%d", fault.text.c_str(), pc);
    return nullptr;
  }
}

EXPORTED void free_kernel(Kernel* kernel) { delete kernel; }

// For one thread at a time.
EXPORTED void run_kernel(const Kernel* kernel, const Launch* launch, char* message) {
  static Scheduler& scheduler = *new Scheduler();  // never destroyed, as a launch may outlive the main thread
  try {
    scheduler.run(*kernel, *launch);
  } catch (const Fault& fault) {
    snprintf(message, MESSAGE_BYTES, "%s%s", fault.text.c_str(), scheduler.place().c_str());
  }
}
