// g++ calls these where a sanitizer's library would be called: before every access that is not plainly local.

namespace emulator {

__attribute__((noinline)) void check_memory(const void* at, size_t size, size_t alignment, Access access,
                                            const char* site) {
  if (shared_offset(at) >= sizeof shared_memory) check_global(at, size, alignment, access, site);
  else check_shared(at, size, alignment, access, site, access == READ ? SHARED_READ : SHARED_WRITE);
}

inline void check(const void* at, size_t size, size_t alignment, Access access, const char* site) {
  if (uintptr_t(at) - current_stack >= STACK_BYTES) check_memory(at, size, alignment, access, site);
  else if (has_barriers) check_registers(at, size, access, site);
}

#define HOOKS(SIZE)                                                                    \
  EXPORTED void __tsan_read##SIZE(void* at) { check(at, SIZE, SIZE, READ, CALLER); }   \
  EXPORTED void __tsan_write##SIZE(void* at) { check(at, SIZE, SIZE, WRITE, CALLER); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

// The hooks are not told a type's alignment. Several times 16 bytes is taken for vector.cuh's Raw.
inline size_t assumed_alignment(size_t size) { return size > 16 && size % 16 == 0 ? 16 : 1; }
EXPORTED void __tsan_read_range(void* at, size_t size) { check(at, size, assumed_alignment(size), READ, CALLER); }
EXPORTED void __tsan_write_range(void* at, size_t size) { check(at, size, assumed_alignment(size), WRITE, CALLER); }
EXPORTED void __tsan_init() {}

// A GPU would go on with a wrong value, and the host might crash.
EXPORTED void __ubsan_handle_divrem_overflow_abort() { fail(CALLER, nullptr, "integer division by zero"); }
EXPORTED void __ubsan_handle_out_of_bounds_abort() { fail(CALLER, nullptr, "out of bounds: index into a C++ array"); }

void announce_atomic(void* at, size_t size) noexcept { check_memory(at, size, size, ATOMIC, CALLER); }

}  // namespace emulator
