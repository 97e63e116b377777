// What a kernel that includes ptx_hopper.cuh and the runtime know of each other.
#pragma once
#include "../include/abi.h"

namespace emulator {

struct Product {
  Factor factor;
  int n;
  bool a_along_k, b_along_k, adding;
  unsigned long long a, b;
  const unsigned* a_registers;  // or null
  float* sums;
};

#pragma GCC visibility push(default)
unsigned shared_address(const void* shared) noexcept;
void init_barrier(void* barrier, unsigned arrivals) noexcept;
void publish_barriers() noexcept;
void arrive(void* barrier, unsigned bytes) noexcept;
void wait_for_phase(void* barrier, unsigned parity) noexcept;
void load_tensor(void* shared, const void* map, void* barrier, int rank, const int* at,
                 const unsigned short* tap) noexcept;  // `tap` is null but for the im2col mode
void set_registers(int count, bool growing, int line) noexcept;
void fence_products() noexcept;
void start_product(const Product&, int line) noexcept;
void commit_products() noexcept;
void wait_for_products(int pending, int line) noexcept;
#pragma GCC visibility pop

}  // namespace emulator
