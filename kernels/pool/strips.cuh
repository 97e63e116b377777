// What the streaming kernels share: which strip a thread owns, and what its windows divide by.
//
// A step is one window going forward, and one stride of cells going backward. A strip is a few rows of steps, WIDE
// steps across, in CHANNELS channels of one slice. If STAGED, a block owns a box of steps and works in shared memory.
// A warp then has adjacent strips of a few planes, which the plan lays out so that its lanes meet different banks.
#include "pool/tile.cuh"
#include "pool/windows.cuh"

struct Strips {
  index_t first[4], end[4];  // of all steps, by plane, slice, row and column
  index_t tile[4];
  FastDivmod tiles[4];
  FastDivmod inner_channels, columns, rows, slices, outer_channels;  // lowest first: a thread's digits, or a STAGED warp's
  FastDivmod warp_columns, planes_apart;
  index_t warp_planes, height;
};

struct Averaging {
  index_t low[3], high[3];  // the cells that count, if COUNTED
  Sum count, reciprocal;    // if not
};

struct Params {
  Strips strips;
  Operand source, other, result;
  index_t before[3];
  Averaging averaging;
};

struct Strip {
  index_t begin[4], end[4];  // the block's steps
  index_t plane, channel, slice, row, end_row, column;

  INLINE explicit Strip(const Strips& p) {
    index_t block = blockIdx.x, lane = threadIdx.x % 32;
    index_t digits = STAGED ? threadIdx.x / 32 : block * blockDim.x + threadIdx.x;
    UNROLL for (int a = 3; a >= 0; a--) {
      begin[a] = p.first[a] + (STAGED ? pop_coordinate(block, p.tiles[a]) * p.tile[a] : 0);
      end[a] = STAGED ? least(begin[a] + p.tile[a], p.end[a]) : p.end[a];
    }
    const index_t inner = STAGED || ROW_VECTORS ? 0 : pop_coordinate(digits, p.inner_channels);
    const index_t across = pop_coordinate(digits, p.columns);
    column = begin[3] + (STAGED ? across * p.warp_columns.value + pop_coordinate(lane, p.warp_columns) : across) * WIDE;
    row = begin[2] + pop_coordinate(digits, p.rows) * p.height;
    end_row = least(row + p.height, end[2]);
    slice = begin[1] + pop_coordinate(digits, p.slices);
    channel = STAGED ? 0 : (pop_coordinate(digits, p.outer_channels) * p.inner_channels.value + inner) * CHANNELS;
    const index_t between = STAGED ? pop_coordinate(digits, p.planes_apart) : 0;
    plane = STAGED ? begin[0] + (digits * p.warp_planes + lane) * p.planes_apart.value + between : digits;
    if (STAGED && lane >= p.warp_planes) plane = end[0];
  }

  INLINE bool exists() const { return plane < end[0] && slice < end[1] && row < end[2] && column < end[3]; }

  INLINE Tile tile(const Operand& operand) const { return {operand, begin, end}; }

  template <class Element>
  INLINE View<Element> view(Element* array, const Operand& operand) const {
    if constexpr (STAGED) return tile(operand).view<Element>(plane);
    else return global_view(array, operand, plane, channel);
  }
};

// At least 1: a window with nothing to count has a sum of 0.
INLINE Sum counted_taps(const Params& p, int axis, index_t position) {
  const index_t start = position * STRIDE[axis] - p.before[axis];
  const index_t count = least(start + TAPS[axis], p.averaging.high[axis]) - greatest(start, p.averaging.low[axis]);
  return Sum(int(greatest<index_t>(count, 1)));
}

INLINE Sums window_mean(const Params& p, const Sums& sums, index_t slice, index_t row, index_t column) {
  if constexpr (!COUNTED) return mean(sums, p.averaging.count, p.averaging.reciprocal);
  // In two factors, since only one of them changes down a strip, and only the other across it.
  const Sum down = counted_taps(p, ROW, row);
  const Sum across = multiply(counted_taps(p, SLICE, slice), counted_taps(p, COLUMN, column));
  return mean(sums, multiply(down, across), multiply(divide(Sum(1), down), divide(Sum(1), across)));
}
