// ptx::pin for every register of an array, or of an array of arrays.
#include "hopper/ptx_hopper.cuh"

template <class T, int N>
INLINE void pin_each(T (&registers)[N]) {
  UNROLL for (int i = 0; i < N; i++) {
    if constexpr (sizeof(T) == 4) ptx::pin(registers[i]);
    else pin_each(registers[i]);
  }
}
