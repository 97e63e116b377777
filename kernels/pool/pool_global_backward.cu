// dx[n, c, i] = dy[n, c] / count, or dy[n, c] if i is argmax[n, c]: the gradient of a whole plane's mean or maximum.
//
// A thread writes IN_FLIGHT aligned vectors of 16 bytes. All arrays are dense, and dx is a whole number of vectors.
// In NCHW a vector lies in at most two planes, and in NHWC in one cell.
//
// Given, beside the constants of cells.cuh:
//   NCHW       the layout; otherwise NHWC
//   THREADS    in a block
//   IN_FLIGHT  vectors that a thread accesses at once
#include "common/index.cuh"
#include "pool/cells.cuh"

struct Params {
  index_t vectors;
  FastDivmod cells, channel_vectors;
  Sum count, reciprocal;
};

constexpr int VECTOR = 16 / sizeof(T);

template <int N>
INLINE Vector<T, N> amounts(const Params& p, const Vector<T, N>& grads) {
  return IS_EXTREME ? grads : convert_each<T>(mean<T>(convert_each<Sum>(grads), p.count, p.reciprocal));
}

INLINE Vector<T, VECTOR> shares(const Params& p, const T* dy, const i64* argmax, index_t vector) {
  Vector<T, VECTOR> values;
  if constexpr (NCHW) {
    index_t plane = vector * VECTOR;
    const index_t cell = pop_coordinate(plane, p.cells), left = p.cells.value - cell, next = plane + (left < VECTOR);
    const auto both = amounts<2>(p, {{dy[plane], dy[next]}});
    if constexpr (IS_EXTREME) {
      const index_t first = index_t(argmax[plane]) - cell, second = index_t(argmax[next]) + left;
  UNROLL for (int i = 0; i < VECTOR; i++) values[i] = i == first ? T(both[0]) : i == second ? T(both[1]) : T{};
    } else UNROLL for (int i = 0; i < VECTOR; i++) values[i] = i < left ? T(both[0]) : T(both[1]);
  } else {
    const index_t channel_vector = pop_coordinate(vector, p.channel_vectors), cell = pop_coordinate(vector, p.cells);
    const index_t plane = (vector * p.channel_vectors.value + channel_vector) * VECTOR;
    values = amounts(p, load<VECTOR>(dy + plane));
    if constexpr (IS_EXTREME) {
      const auto cells = load<VECTOR>(argmax + plane);
      UNROLL for (int i = 0; i < VECTOR; i++) values[i] = index_t(cells[i]) == cell ? T(values[i]) : T{};
    }
  }
  return values;
}

extern "C" __global__ void __launch_bounds__(THREADS)
pool_global_backward(const T* __restrict__ dy, const i64* __restrict__ argmax, T* __restrict__ dx, const Params p) {
  const index_t first = index_t(blockIdx.x) * THREADS * IN_FLIGHT + threadIdx.x;
  Vector<T, VECTOR> values[IN_FLIGHT];
  UNROLL for (int i = 0; i < IN_FLIGHT; i++) values[i] = shares(p, dy, argmax, least(first + i * THREADS, p.vectors - 1));
  UNROLL for (int i = 0; i < IN_FLIGHT; i++)
    if (first + i * THREADS < p.vectors) store(dx + (first + i * THREADS) * VECTOR, values[i]);
}
