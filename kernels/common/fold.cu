// The adjoint of padding: x[cell] = the sum of padded[p] over the cells p of the padded axes that read `cell`.
// `padded` holds one box of those cells; later boxes of an image add to what x holds. A thread owns one cell of x.
// x may lie within `padded`, where each of its cells reads itself.
//
// Given:
//   AXES      of x, batch and channel included
//   MODES     each axis's Padding, as a number
//   SPARSE    for each axis, whether the box leaves cells out; if not, it has one row with a step of 1
//   Acc, Out  the element types of `padded` and x
#include "common/index.cuh"

// Along one axis the box has the cells first + row * row_step + i * step, for row < rows and i < count.
struct Folding {
  FastDivmod extent;  // threads cover so many cells of x,
  index_t corner;     // from this one
  index_t size, x_stride;
  index_t gap;     // more cells that lie in memory between the two halves of the axis
  index_t margin;  // the padding reads only cells this near an end
  index_t first, count, stride, rows, row_step, row_stride;
  FastDivmod step, period;
  index_t shift, row_shift;  // -first and -row_step, modulo the period
  FastDivmod common, cycle;  // gcd(step, period), and the period over that
  index_t inverse;           // of step / common, modulo the cycle
};

struct Params {
  Folding axes[AXES];  // as x has them in memory
  index_t padded_offset, x_offset, cells, accumulate;
};

// The values of i in one row that read one cell of the input: up to two progressions with the same step.
template <int AXIS>
struct Readers {
  index_t first[2], count[2], step;

  INLINE void set(int which, index_t residue, index_t row, const Folding& p) {
    index_t shifted = residue + p.shift + row * p.row_shift, i = pop_coordinate(shifted, p.period);
    if constexpr (SPARSE[AXIS]) {
      if (pop_coordinate(i, p.common)) return;
      index_t product = i * p.inverse;
      i = pop_coordinate(product, p.cycle);
    }
    first[which] = i;
    count[which] = i < p.count ? divide(p.count - 1 - i, p.cycle) + 1 : 0;
  }

  // How many lie less than `distance` from the row's first cell.
  INLINE static index_t within(index_t distance, const Folding& p) {
    return distance <= 0 ? 0 : least(SPARSE[AXIS] ? divide(distance - 1, p.step) + 1 : distance, p.count);
  }

  INLINE Readers(index_t cell, index_t row, const Folding& p) : first{}, count{}, step(1) {
    constexpr Padding mode = Padding(MODES[AXIS]);
    constexpr bool replicates = mode == Padding::replicate;
    const index_t last = p.size - 1, distance = cell - p.first - row * p.row_step;
    if (replicates || mode == Padding::zeros || least(cell, last - cell) >= p.margin) {
      first[0] = replicates && cell == 0 ? 0 : within(distance, p);
      count[0] = (replicates && cell == last ? p.count : within(distance + 1, p)) - first[0];
      return;
    }
    step = p.cycle.value;
    set(0, cell, row, p);
    if (mode == Padding::symmetric) set(1, p.period.value - 1 - cell, row, p);
    if (mode == Padding::reflect && cell != 0 && cell != last) set(1, p.period.value - cell, row, p);
  }
};

template <int AXIS>
INLINE Acc gather(const Acc* padded, const index_t (&cell)[AXES], const Params& p) {
  if constexpr (AXIS == AXES) {
    return *padded;
  } else if constexpr (Padding(MODES[AXIS]) == Padding::zeros && !SPARSE[AXIS]) {
    const index_t i = cell[AXIS] - p.axes[AXIS].first;
    return inside(i, p.axes[AXIS].count) ? gather<AXIS + 1>(padded + i * p.axes[AXIS].stride, cell, p) : Acc{};
  } else {
    const Folding& axis = p.axes[AXIS];
    // In blocks, since a wide padding repeats one cell any number of times.
    Acc sum = {}, block = {};
    index_t terms = 0;
  ROLLED for (index_t row = 0; row < (SPARSE[AXIS] ? axis.rows : 1); row++) {
      const Readers<AXIS> readers(cell[AXIS], row, axis);
      ROLLED for (index_t n = 0; n < readers.count[0] + readers.count[1]; n++) {
        const index_t i = n < readers.count[0] ? readers.first[0] + n * readers.step
                                               : readers.first[1] + (n - readers.count[0]) * readers.step;
        block = add(block, gather<AXIS + 1>(padded + row * axis.row_stride + i * axis.stride, cell, p));
        if ((++terms & 255) == 0) sum = add(sum, block), block = {};
      }
    }
    return add(sum, block);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) fold(const Acc* padded, Out* x, const Params p) {
  index_t number = index_t(blockIdx.x) * THREADS + threadIdx.x;
  if (number >= p.cells) return;
  index_t cell[AXES], offset = p.x_offset;
  UNROLL for (int a = AXES - 1; a >= 0; a--) {
    const Folding& axis = p.axes[a];
    cell[a] = axis.corner + pop_coordinate(number, axis.extent);
    offset += (cell[a] + (2 * cell[a] >= axis.size) * axis.gap) * axis.x_stride;
  }
  Acc sum = gather<0>(padded + p.padded_offset, cell, p);
  if (p.accumulate) sum = add(sum, convert<Acc>(x[offset]));
  x[offset] = convert<Out>(sum);
}
