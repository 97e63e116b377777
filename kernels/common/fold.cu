// The adjoint of padding: x[cell] = the sum of padded[p] over the cells p of the padded axes that read `cell`.
// `padded` holds one box of those cells; later boxes of an image add to what x holds. A thread owns one cell of x.
//
// Given:
//   AXES      of x, batch and channel included
//   MODES     each axis's Padding, as a number
//   Acc, Out  the element types of `padded` and x
#include "common/index.cuh"

// Axes are listed as x has them in memory. The box covers cells first <= p < end of each, and
// shift = -first mod period. Threads cover `extent` cells of x from `corner`. In memory, `gap` more cells lie between
// the two halves of an axis. The padding reads only cells within `margin` of an end.
struct Params {
  FastDivmod extent[AXES], period[AXES];
  index_t size[AXES], corner[AXES], first[AXES], end[AXES], shift[AXES], padded_stride[AXES], x_stride[AXES];
  index_t gap[AXES], margin[AXES];
  index_t x_offset, cells, accumulate;
};

// The cells of a box that read one cell of the input: up to two progressions with the same step.
struct Readers {
  index_t first[2], count[2], step;

  INLINE void set(int which, index_t residue, const Params& p, int axis) {
    index_t shifted = residue + p.shift[axis];
    first[which] = p.first[axis] + pop_coordinate(shifted, p.period[axis]);
    count[which] = first[which] < p.end[axis] ? divide(p.end[axis] - 1 - first[which], p.period[axis]) + 1 : 0;
  }

  INLINE Readers(index_t cell, const Params& p, int axis) : first{}, count{}, step(1) {
    const Padding mode = Padding(MODES[axis]);
    const index_t last = p.size[axis] - 1;
    if (mode == Padding::replicate || least(cell, last - cell) >= p.margin[axis]) {
      const bool replicates = mode == Padding::replicate;
      first[0] = replicates && cell == 0 ? p.first[axis] : greatest(cell, p.first[axis]);
      const index_t end = replicates && cell == last ? p.end[axis] : least(cell + 1, p.end[axis]);
      count[0] = greatest<index_t>(0, end - first[0]);
      return;
    }
    step = p.period[axis].value;
    set(0, cell, p, axis);
    if (mode == Padding::symmetric) set(1, step - 1 - cell, p, axis);
    if (mode == Padding::reflect && cell != 0 && cell != last) set(1, step - cell, p, axis);
  }
};

template <int AXIS>
INLINE Acc gather(const Acc* padded, const index_t (&cell)[AXES], const Params& p) {
  if constexpr (AXIS == AXES) {
    return *padded;
  } else if constexpr (Padding(MODES[AXIS]) == Padding::zeros) {
    const index_t at = cell[AXIS] - p.first[AXIS];
    return inside(at, p.end[AXIS] - p.first[AXIS]) ? gather<AXIS + 1>(padded + at * p.padded_stride[AXIS], cell, p)
                                                   : Acc{};
  } else {
    const Readers readers(cell[AXIS], p, AXIS);
    // In blocks, since a wide padding repeats one cell any number of times.
    Acc sum = {}, block = {};
  ROLLED for (index_t i = 0; i < readers.count[0] + readers.count[1]; i++) {
      const index_t at = i < readers.count[0] ? readers.first[0] + i * readers.step
                                              : readers.first[1] + (i - readers.count[0]) * readers.step;
      block = add(block, gather<AXIS + 1>(padded + (at - p.first[AXIS]) * p.padded_stride[AXIS], cell, p));
      if (i % 256 == 255) sum = add(sum, block), block = {};
    }
    return add(sum, block);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
fold(const Acc* __restrict__ padded, Out* __restrict__ x, const Params p) {
  index_t number = index_t(blockIdx.x) * THREADS + threadIdx.x;
  if (number >= p.cells) return;
  index_t cell[AXES], offset = p.x_offset;
  UNROLL for (int axis = AXES - 1; axis >= 0; axis--) {
    cell[axis] = p.corner[axis] + pop_coordinate(number, p.extent[axis]);
    offset += (cell[axis] + (2 * cell[axis] >= p.size[axis]) * p.gap[axis]) * p.x_stride[axis];
  }
  Acc sum = gather<0>(padded, cell, p);
  if (p.accumulate) sum = add(sum, convert<Acc>(x[offset]));
  x[offset] = convert<Out>(sum);
}
