// Stands in for kernels/ptx_hopper.cuh.
#pragma once
#define GPUCONV_PTX_HOPPER_CUH
#include "../include/cuda.h"
#include "abi.h"

static_assert(__CUDA_ARCH__ == 900, "only sm_90a has these instructions");

namespace ptx {

struct TensorMap { unsigned long long opaque[16]; };
struct Barrier { unsigned long long opaque; };

EMULATED unsigned shared_address(const void* shared) { return emulator::shared_address(shared); }
EMULATED void init_barrier(Barrier* barrier, unsigned arrivals) { emulator::init_barrier(barrier, arrivals); }
EMULATED void publish_barriers() { emulator::publish_barriers(); }
EMULATED void arrive(Barrier* barrier) { emulator::arrive(barrier, 0); }
EMULATED void arrive_expecting(Barrier* barrier, unsigned bytes) { emulator::arrive(barrier, bytes); }
EMULATED void wait_for_phase(Barrier* barrier, unsigned parity) { emulator::wait_for_phase(barrier, parity); }
EMULATED void prefetch_map(const TensorMap*) {}

template <int N>
EMULATED void load_box(void* shared, const TensorMap* map, Barrier* barrier, const int (&at)[N]) {
  static_assert(N >= 3 && N <= 5);
  emulator::load_tensor(shared, map, barrier, N, at, nullptr);
}

template <int N>
EMULATED void load_pixels(void* shared, const TensorMap* map, Barrier* barrier, const int (&at)[N],
                          const unsigned short (&tap)[N - 2]) {
  emulator::load_tensor(shared, map, barrier, N, at, tap);
}

template <int REGISTERS> EMULATED void shrink_registers(AT_LINE) { emulator::set_registers(REGISTERS, false, line); }
template <int REGISTERS> EMULATED void grow_registers(AT_LINE) { emulator::set_registers(REGISTERS, true, line); }

EMULATED void fence_products() { emulator::fence_products(); }
EMULATED void commit_products() { emulator::commit_products(); }
template <int PENDING> EMULATED void wait_for_products(AT_LINE) { emulator::wait_for_products(PENDING, line); }
EMULATED void pin(float&) {}
EMULATED void pin(unsigned&) {}

#define EMULATOR_WGMMA(FACTOR)                                                                                        \
  template <bool A_ALONG_K, bool B_ALONG_K, int COUNT>                                                                \
  EMULATED void wgmma_##FACTOR(float (&d)[COUNT], unsigned long long a, unsigned long long b, bool adding, AT_LINE) { \
    emulator::start_product({emulator::Factor::FACTOR, 2 * COUNT, A_ALONG_K, B_ALONG_K, adding, a, b, nullptr, d},    \
                            line);                                                                                    \
  }
EMULATOR_WGMMA(f16)
EMULATOR_WGMMA(bf16)

template <int COUNT>
EMULATED void wgmma_tf32(float (&d)[COUNT], unsigned long long a, unsigned long long b, bool adding, AT_LINE) {
  emulator::start_product({emulator::Factor::tf32, 2 * COUNT, true, true, adding, a, b, nullptr, d}, line);
}

template <int COUNT>
EMULATED void wgmma_tf32(float (&d)[COUNT], const unsigned (&a)[4], unsigned long long b, bool adding, AT_LINE) {
  emulator::start_product({emulator::Factor::tf32, 2 * COUNT, true, true, adding, 0, b, a, d}, line);
}

}  // namespace ptx
