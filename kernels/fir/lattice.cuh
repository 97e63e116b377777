// A lattice is a box of coordinates within an array. Each coordinate steps along one axis of the array, and several may
// share an axis: a strided filter's taps, say, are numbered by their phase and by their place in that phase.
//
// A thread works out one point and then makes a run of accesses along one coordinate, which the plan picks.
//
// Given:
//   COORDINATES, AXES  how many there are
//   AXIS_OF[]          the axis of each coordinate
//   ORDERS[]           for the source, the weights and the result, the coordinates from the fastest in memory to the
//   slowest
#include "common/async_copy.cuh"
#include "common/index.cuh"

constexpr int SOURCE = 0, WEIGHTS = 1, OUT = 2;

using Point = Vector<index_t, COORDINATES>;
using Indices = Vector<index_t, AXES>;

struct Strides {
  index_t offset, step[AXES];
};

struct Lattice {
  Strides strides;
  index_t start[AXES], size[AXES], step[COORDINATES];
  int byte, extent[COORDINATES], pitch[COORDINATES];  // of the tile in shared memory
  FastDivmod starts[COORDINATES];                     // how many runs start along each coordinate
  int runs, run_axis, is_run_coordinate[COORDINATES], is_run_axis[AXES];
  FastDivmod leap;  // from one access of a run to the next
  int shared_leap;
  index_t index_leap, run_size, run_stride;
};

INLINE Indices indices_of(const Lattice& lattice, const Point& point) {
  Indices indices;
  UNROLL for (int axis = 0; axis < AXES; axis++) indices[axis] = lattice.start[axis];
  UNROLL for (int i = 0; i < COORDINATES; i++) indices[AXIS_OF[i]] += point[i] * lattice.step[i];
  return indices;
}

INLINE index_t locate(const Strides& strides, const Indices& indices) {
  index_t offset = strides.offset;
  UNROLL for (int axis = 0; axis < AXES; axis++) offset += indices[axis] * strides.step[axis];
  return offset;
}

struct Run {
  Indices across;       // with 0 for the run's own axis
  index_t offset;       // of `across`
  index_t along, size;  // on the run's axis; `size` is 0 if another axis has left the array
  int shared_offset, count;

  INLINE void next(const Lattice& lattice) { along += lattice.index_leap, shared_offset += lattice.shared_leap; }
  INLINE index_t at(const Lattice& lattice, index_t cell) const { return offset + cell * lattice.run_stride; }

  INLINE Indices indices(const Lattice& lattice) const {
    Indices all;
    UNROLL for (int axis = 0; axis < AXES; axis++) all[axis] = across[axis] + lattice.is_run_axis[axis] * along;
    return all;
  }
};

// `modes` has three bits for each axis.
__device__ constexpr Padding mode_of(int modes, int axis) { return Padding(modes >> 3 * axis & 7); }

// Visits the tile from `origin`, up to `extent(i)` along each coordinate.
template <int LATTICE, int MODES, class Extent, class Visit>
INLINE void for_each_run(const Lattice& lattice, const Point& origin, Extent extent, Visit visit) {
  ROLLED for (int number = threadIdx.x; number < lattice.runs; number += blockDim.x) {
    Run run = {};
    Point point;
    index_t rest = number;
    int left = 0;
    bool wanted = true, real = true;
    UNROLL for (int place = 0; place < COORDINATES; place++) {
      const int i = ORDERS[LATTICE * COORDINATES + place];
      const int local = place + 1 < COORDINATES ? pop_coordinate(rest, lattice.starts[i]) : rest;
      point[i] = origin[i] + local;
      run.shared_offset += local * lattice.pitch[i];
      left += lattice.is_run_coordinate[i] * (extent(i) - local);
      wanted &= LATTICE != OUT || local < extent(i);
    }
    if (!wanted) continue;
    run.count = divide(left - 1, lattice.leap) + 1;
    const Indices indices = indices_of(lattice, point);
    UNROLL for (int axis = 0; axis < AXES; axis++) {
      const index_t along = lattice.is_run_axis[axis] * indices[axis];
      run.along += along;
      run.across[axis] = source_cell(mode_of(MODES, axis), indices[axis] - along, lattice.size[axis]);
      real &= inside(run.across[axis], lattice.size[axis]);
    }
    run.size = real ? lattice.run_size : 0;
    run.offset = locate(lattice.strides, run.across);
    visit(run);
  }
}

template <class T>
INLINE T* tile_of(const Lattice& lattice) {
  return reinterpret_cast<T*>(shared_memory + lattice.byte);
}

// Fills a tile with `prepare(element)`, and with `padding` outside the array. PLAIN says that `prepare` changes nothing
// and that `padding` is zero. Follow with `await_copies`.
template <int LATTICE, int MODES, bool PLAIN, class T, class From, class Prepare>
INLINE void load_tile(const From* array, const Lattice& lattice, const Point& origin, T padding, Prepare prepare) {
  T* tile = tile_of<T>(lattice);
  const auto load_run = [&](Run run, Padding mode) {
    const auto cell_of = [&](index_t along) { return source_cell(mode, along, lattice.run_size); };
    if constexpr (PLAIN && HAS_ASYNC_COPY) {
      _Pragma("unroll 4") for (int i = 0; i < run.count; i++, run.next(lattice)) {
        const index_t cell = cell_of(run.along);
        start_copy<1>(tile + run.shared_offset, array + run.at(lattice, cell), inside(cell, run.size));
      }
    } else {
      constexpr int BATCH = sizeof(From) <= 4 ? 8 : 4;  // loads that are in flight together
      ROLLED for (int left = run.count; left > 0; left -= BATCH) {
        From batch[BATCH] = {};
        bool real[BATCH];
        UNROLL for (int i = 0; i < BATCH; i++, run.along += lattice.index_leap) {
          const index_t cell = cell_of(run.along);
          real[i] = (i < left) & inside(cell, run.size);
          if (real[i]) batch[i] = array[run.at(lattice, cell)];
        }
        UNROLL for (int i = 0; i < BATCH; i++, run.shared_offset += lattice.shared_leap) {
          const T value = prepare(batch[i]);
          if (i < left) tile[run.shared_offset] = real[i] ? value : padding;
        }
      }
    }
  };
  const auto extent = [&](int i) { return lattice.extent[i]; };
  for_each_run<LATTICE, MODES>(lattice, origin, extent, [&](const Run& run) {
    const bool leaves = run.along < 0 || run.along + (run.count - 1) * lattice.index_leap >= lattice.run_size;
    if (MODES && leaves) load_run(run, mode_of(MODES, lattice.run_axis));
    else load_run(run, Padding::zeros);
  });
}
