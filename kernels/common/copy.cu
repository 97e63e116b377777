// to[group, m, n] = from[group, m, n], converted, with padding filled in: im2col, and changes of layout or dtype.
// A block owns a tile, which passes through shared memory so that both reads and writes coalesce. `to` runs along n.
//
// Given:
//   Source, To              the Matrix type of `from`, and the element type of `to`
//   TILE_M, TILE_N          a block's rows and columns
//   M_ORDER, N_ORDER        the order of the coordinates in a row number and in a column number
//   FROM_ALONG_N            whether `from` runs along n too
//   FROM_VECTOR, TO_VECTOR  the elements in one access, where `from_vectors` and `to_vectors` allow more than one
#include "common/matrix.cuh"
#include "common/vector.cuh"

struct Params {
  Dimension m, n;
  MatrixMap from, to;
  FastDivmod tiles_m, tiles_n;
  index_t from_vectors, to_vectors;
};

using From = Source::Element;
constexpr int PITCH = TILE_N + greatest<int>(1, 4 / sizeof(To));

// Calls visit(step, m, n) for each of this thread's vectors of N elements.
template <bool ALONG_N, int N, class Visit>
INLINE void each_vector(Visit visit) {
  constexpr unsigned WIDTH = (ALONG_N ? TILE_N : TILE_M) / N, COUNT = TILE_M * TILE_N / N;
  UNROLL for (unsigned step = 0; step * THREADS < COUNT; step++) {
    const unsigned number = threadIdx.x + step * THREADS, minor = number % WIDTH * N, major = number / WIDTH;
    if (COUNT >= THREADS || number < COUNT) visit(step, ALONG_N ? major : minor, ALONG_N ? minor : major);
  }
}

template <int N>
INLINE void read_tile(To* tile, const From* from, const Params& p, index_t group, index_t m0, index_t n0) {
  // All loads are issued before the first is used.
  Vector<From, N> values[greatest(1, TILE_M * TILE_N / N / THREADS)] = {};
  each_vector<FROM_ALONG_N, N>([&](int step, int m, int n) {
    Place place = place_of(p.from, group, coordinates<M_ORDER>(m0 + m, p.m), coordinates<N_ORDER>(n0 + n, p.n));
    if (m0 + m < p.m.size && n0 + n < p.n.size && Source::resolve(place, p.from))
      values[step] = load<N>(from + place.offset);
  });
  each_vector<FROM_ALONG_N, N>([&](int step, int m, int n) {
    UNROLL for (int i = 0; i < N; i++)
      tile[m * PITCH + n + i * (FROM_ALONG_N ? 1 : PITCH)] = convert<To>(values[step][i]);
  });
}

template <int N>
INLINE void write_tile(const To* tile, To* to, const Params& p, index_t group, index_t m0, index_t n0) {
  each_vector<true, N>([&](int, int m, int n) {
    Vector<To, N> values;
    UNROLL for (int i = 0; i < N; i++) values[i] = tile[m * PITCH + n + i];
    if (m0 + m < p.m.size && n0 + n < p.n.size)
      store(to + place_of(p.to, group, coordinates<M_ORDER>(m0 + m, p.m), coordinates<N_ORDER>(n0 + n, p.n)).offset, values);
  });
}

extern "C" __global__ void __launch_bounds__(THREADS)
copy(const From* __restrict__ from, To* __restrict__ to, const Params p) {
  To* tile = reinterpret_cast<To*>(shared_memory);
  index_t group = blockIdx.x;
  const index_t n0 = pop_coordinate(group, p.tiles_n) * TILE_N, m0 = pop_coordinate(group, p.tiles_m) * TILE_M;
  if (p.from_vectors) read_tile<FROM_VECTOR>(tile, from, p, group, m0, n0);
  else read_tile<1>(tile, from, p, group, m0, n0);
  __syncthreads();
  if (p.to_vectors) write_tile<TO_VECTOR>(tile, to, p, group, m0, n0);
  else write_tile<1>(tile, to, p, group, m0, n0);
}
