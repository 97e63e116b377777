// x[i] = y[the last o with indices[o] == i], or 0 if there is none.
//
// Three launches handle some cells of some planes. They clear each cell's owner, let each position claim its cell,
// and copy from the owners. A thread has one cell or position. An integer maximum settles the claims in any order.
// An index outside this launch's cells is skipped, so a bad one is never followed.
//
// Given:
//   index_t        the integer type of offsets
//   T, Index       the types of the elements and of the indices
//   RANK, THREADS  spatial axes, and threads in a block
#include "common/index.cuh"

// A tensor whose planes are numbered across batch and channels, and whose cells are numbered in C order.
struct Planes {
  index_t offset, batch, channel, steps[RANK];
  FastDivmod sizes[RANK];
};

struct Params {
  int stage;
  index_t threads, first_plane, first_cell, cells;
  FastDivmod per_plane, channels;
  Planes y, indices, x;
};

enum Stage { CLEAR, CLAIM, COPY };

INLINE index_t offset(const Params& p, const Planes& tensor, index_t plane, index_t cell) {
  index_t sum = tensor.offset + pop_coordinate(plane, p.channels) * tensor.channel;
  UNROLL for (int a = RANK - 1; a >= 0; a--) sum += pop_coordinate(cell, tensor.sizes[a]) * tensor.steps[a];
  return sum + plane * tensor.batch;
}

extern "C" __global__ void __launch_bounds__(THREADS)
unpool(const T* __restrict__ y, const Index* __restrict__ indices, T* x, index_t* owners, const Params p) {
  const index_t thread = index_t(blockIdx.x) * THREADS + threadIdx.x;
  if (thread >= p.threads) return;
  index_t nth_plane = thread;
  const index_t item = pop_coordinate(nth_plane, p.per_plane), plane = p.first_plane + nth_plane;
  if (p.stage == CLEAR) {
    owners[thread] = -1;
  } else if (p.stage == CLAIM) {
    const u64 cell = u64(indices[offset(p, p.indices, plane, item)]) - u64(p.first_cell);
    if (cell < u64(p.cells)) atomicMax(owners + nth_plane * p.cells + cell, item);
  } else {
    const index_t owner = owners[thread];
    x[offset(p, p.x, plane, p.first_cell + item)] = owner < 0 ? T{} : y[offset(p, p.y, plane, owner)];
  }
}
