// dx[n, c, i] = dy[n, c] / count, or dy[n, c] if i is argmax[n, c]: the gradient of a whole plane's mean or maximum.
//
// All arrays are dense, and dx is written in aligned vectors of 16 bytes. In NCHW a thread writes IN_FLIGHT vectors,
// each of which lies in at most two planes. In NHWC it reads one vector of dy, and writes every `parts`-th cell.
//
// Given, beside the constants of cells.cuh:
//   NCHW       the layout; otherwise NHWC
//   RAGGED     whether dx ends inside a vector, which it may in NCHW
//   THREADS    in a block
//   IN_FLIGHT  vectors that a thread accesses at once
#include "common/index.cuh"
#include "pool/cells.cuh"

struct Params {
  index_t vectors;  // of dx in NCHW, and in NHWC of dy for each part
  index_t size;
  FastDivmod cells, channel_vectors, parts;
  Sum count, reciprocal;
};

constexpr int VECTOR = 16 / sizeof(T);

template <int N>
INLINE Vector<T, N> amounts(const Params& p, const Vector<T, N>& grads) {
  return IS_EXTREME ? grads : convert_each<T>(mean<T>(convert_each<Sum>(grads), p.count, p.reciprocal));
}

INLINE Vector<T, VECTOR> shares(const Params& p, const T* dy, const i64* argmax, index_t vector) {
  Vector<T, VECTOR> values;
  index_t plane = vector * VECTOR;
  const index_t cell = pop_coordinate(plane, p.cells), left = p.cells.value - cell;
  const index_t next = plane + (left < VECTOR && (!RAGGED || vector < p.vectors - 1));
  const auto both = amounts<2>(p, {{dy[plane], dy[next]}});
  if constexpr (IS_EXTREME) {
    const index_t first = index_t(argmax[plane]) - cell, second = index_t(argmax[next]) + left;
  UNROLL for (int i = 0; i < VECTOR; i++) values[i] = i == first ? T(both[0]) : i == second ? T(both[1]) : T{};
  } else UNROLL for (int i = 0; i < VECTOR; i++) values[i] = i < left ? T(both[0]) : T(both[1]);
  return values;
}

INLINE void write_planes(const Params& p, const T* dy, const i64* argmax, T* dx) {
  const index_t first = index_t(blockIdx.x) * THREADS * IN_FLIGHT + threadIdx.x;
  Vector<T, VECTOR> values[IN_FLIGHT];
  UNROLL for (int i = 0; i < IN_FLIGHT; i++) values[i] = shares(p, dy, argmax, least(first + i * THREADS, p.vectors - 1));
  UNROLL for (int i = 0; i < IN_FLIGHT; i++)
    if (const index_t vector = first + i * THREADS; vector < p.vectors - RAGGED)
      store(dx + vector * VECTOR, values[i]);
    else if (RAGGED && vector < p.vectors)
      UNROLL for (int j = 0; j < VECTOR - 1; j++)
        if (vector * VECTOR + j < p.size) dx[vector * VECTOR + j] = values[i][j];
}

INLINE void write_channels(const Params& p, const T* dy, const i64* argmax, T* dx) {
  index_t batch = index_t(blockIdx.x) * THREADS + threadIdx.x;
  if (batch >= p.vectors) return;
  const index_t channel = pop_coordinate(batch, p.channel_vectors) * VECTOR, part = pop_coordinate(batch, p.parts);
  const index_t channels = p.channel_vectors.value * VECTOR, plane = batch * channels + channel;
  const Vector<T, VECTOR> amount = amounts(p, load<VECTOR>(dy + plane));
  [[maybe_unused]] Vector<i64, VECTOR> picked;
  if constexpr (IS_EXTREME) picked = load<VECTOR>(argmax + plane);
  _Pragma("unroll 4") for (index_t cell = part; cell < p.cells.value; cell += p.parts.value) {
    Vector<T, VECTOR> values = amount;
    if constexpr (IS_EXTREME) UNROLL for (int i = 0; i < VECTOR; i++) values[i] = index_t(picked[i]) == cell ? T(amount[i]) : T{};
    store(dx + ((batch * p.cells.value + cell) * channels + channel), values);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
pool_global_backward(const T* __restrict__ dy, const i64* __restrict__ argmax, T* __restrict__ dx, const Params p) {
  if constexpr (NCHW) write_planes(p, dy, argmax, dx);
  else write_channels(p, dy, argmax, dx);
}
