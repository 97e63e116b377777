// What Python says of a launch. native.py has the same fields.
#pragma once
#include "global_memory.h"

struct Counts;

struct Launch {
  u32 grid[3], block[3];
  u32 shared_start, shared_end, dynamic_shared_bytes, local_bytes;
  u32 registers, arch;
  u32 races, exact, reverse, init_fence;
  u64 step_limit;
  u8* params;
  u64 param_bytes;
  const Span* buffers;
  u64 buffer_count;
  Counts* counts;  // one for each instruction, or null
};
