// dx[n, c, i] = dy[n, c] / count: the gradient of a whole plane's mean.
//
// A thread writes DEPTH aligned chunks of 16 bytes. Both arrays are dense, and dx is a whole number of chunks.
// If dx is PLANAR, a chunk lies in at most two planes; if channels come last, in one cell.
#include "index.cuh"
#include "pool_mean.cuh"

struct Params {
  index_t chunks;
  Divisor cells, units;  // a unit is a chunk of channels
  Sum count, reciprocal;
};

constexpr int CHUNK = 16 / sizeof(T);

INLINE Vector<T, CHUNK> shares(const Params& p, const T* dy, index_t chunk) {
  if constexpr (PLANAR) {
    index_t plane = chunk * CHUNK;
    const index_t left = p.cells.value - take_digit(plane, p.cells);
    const Vector<T, 2> grads = {{dy[plane], dy[plane + (left < CHUNK)]}};
    const auto both = convert_each<T>(mean(convert_each<Sum>(grads), p.count, p.reciprocal));
    Vector<T, CHUNK> values;
    UNROLL for (int i = 0; i < CHUNK; i++) values[i] = i < left ? T(both[0]) : T(both[1]);
    return values;
  } else {
    const index_t unit = take_digit(chunk, p.units), image = divide(chunk, p.cells);
    const auto grads = load<CHUNK>(dy + (image * p.units.value + unit) * CHUNK);
    return convert_each<T>(mean(convert_each<Sum>(grads), p.count, p.reciprocal));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
pool_spread(const T* __restrict__ dy, T* __restrict__ dx, const Params p) {
  const index_t first = index_t(blockIdx.x) * THREADS * DEPTH + threadIdx.x;
  Vector<T, CHUNK> values[DEPTH];
  UNROLL for (int i = 0; i < DEPTH; i++) values[i] = shares(p, dy, least(first + i * THREADS, p.chunks - 1));
  UNROLL for (int i = 0; i < DEPTH; i++)
    if (first + i * THREADS < p.chunks) store(dx + (first + i * THREADS) * CHUNK, values[i]);
}
