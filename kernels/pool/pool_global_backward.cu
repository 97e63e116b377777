// dx[n, c, i] = dy[n, c] / count, or dy[n, c] if i is winners[n, c]: the gradient of a whole plane's mean or maximum.
//
// A thread writes DEPTH aligned chunks of 16 bytes. All arrays are dense, and dx is a whole number of chunks.
// If dx is PLANAR, a chunk lies in at most two planes; if channels come last, in one cell.
#include "common/index.cuh"
#include "pool/mean.cuh"

struct Params {
  index_t chunks;
  FastDivmod cells, units;  // a unit is a chunk of channels
  Sum count, reciprocal;
};

constexpr int CHUNK = 16 / sizeof(T);

template <int N>
INLINE Vector<T, N> amounts(const Params& p, const Vector<T, N>& grads) {
  return IS_MAX ? grads : convert_each<T>(mean(convert_each<Sum>(grads), p.count, p.reciprocal));
}

INLINE Vector<T, CHUNK> shares(const Params& p, const T* dy, const i64* winners, index_t chunk) {
  Vector<T, CHUNK> values;
  if constexpr (PLANAR) {
    index_t plane = chunk * CHUNK;
    const index_t cell = pop_coordinate(plane, p.cells), left = p.cells.value - cell, next = plane + (left < CHUNK);
    const auto both = amounts<2>(p, {{dy[plane], dy[next]}});
    if constexpr (IS_MAX) {
      const index_t first = index_t(winners[plane]) - cell, second = index_t(winners[next]) + left;
      UNROLL for (int i = 0; i < CHUNK; i++) values[i] = i == first ? T(both[0]) : i == second ? T(both[1]) : T{};
    } else UNROLL for (int i = 0; i < CHUNK; i++) values[i] = i < left ? T(both[0]) : T(both[1]);
  } else {
    const index_t unit = pop_coordinate(chunk, p.units), cell = pop_coordinate(chunk, p.cells);
    const index_t plane = (chunk * p.units.value + unit) * CHUNK;
    values = amounts(p, load<CHUNK>(dy + plane));
    if constexpr (IS_MAX) {
      const auto cells = load<CHUNK>(winners + plane);
      UNROLL for (int i = 0; i < CHUNK; i++) values[i] = index_t(cells[i]) == cell ? T(values[i]) : T{};
    }
  }
  return values;
}

extern "C" __global__ void __launch_bounds__(THREADS)
pool_global_backward(const T* __restrict__ dy, const i64* __restrict__ winners, T* __restrict__ dx, const Params p) {
  const index_t first = index_t(blockIdx.x) * THREADS * DEPTH + threadIdx.x;
  Vector<T, CHUNK> values[DEPTH];
  UNROLL for (int i = 0; i < DEPTH; i++) values[i] = shares(p, dy, winners, least(first + i * THREADS, p.chunks - 1));
  UNROLL for (int i = 0; i < DEPTH; i++)
    if (first + i * THREADS < p.chunks) store(dx + (first + i * THREADS) * CHUNK, values[i]);
}
