// What the sliding-window kernels share: which strip a thread owns, and what its averages divide by.
//
// Arrays are (plane, frame, row, column), where a plane is one image's channel. A step is one window going forward, and
// one stride of cells going backward. A strip is a few rows of steps in one frame, which a thread walks down.
//
// Given, beside the constants of cells.cuh:
//   TAPS[3], STRIDE[3]  the window, along depth, row and column
//   DILATION[3]         likewise; always 1 going backward
//   LEFT_PADDING        before the first column
//   Result              the element type of y or dx, which is T if STAGED
//   MODE, FILLED        the padding mode of every axis, and whether "zeros" reads a fill; forward and not STAGED only
//   PADDED              whether a tap may lie outside the input
//   COUNTED             whether an average counts its real taps, and does not divide by a constant
//   INDICES, Index      whether a forward maximum also writes its argmax, and in which type
//   STRIP_WIDTH         in steps
//   CHANNELS            adjacent NHWC channels in a strip, which one access takes
//   ROW_VECTORS         whether NCHW rows are aligned, and accessed as vectors
//   STAGED              whether, for unaligned NCHW rows, a block works on a copy of its box of steps in shared memory.
//                       A warp then has adjacent strips of a few planes, which the plan lays out in different banks.
//   MOST_THREADS        in a block
#include "pool/tile.cuh"
#include "pool/windows.cuh"

struct Strips {
  index_t first[4], end[4];  // of all steps, by plane, frame, row and column
  index_t tile[4];
  FastDivmod tiles[4];
  FastDivmod inner_channels, columns, rows, frames,
      outer_channels;                   // a thread's coordinates, or a STAGED warp's, fastest first
  FastDivmod warp_columns, plane_step;  // a STAGED warp has `warp_columns` strips in each of `warp_planes` planes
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
  T fill;
};

struct Strip {
  index_t begin[4], end[4];  // the block's steps
  index_t plane, channel, frame, row, end_row, column;

  INLINE explicit Strip(const Strips& p) {
    index_t block = blockIdx.x, lane = threadIdx.x % 32;
    index_t rest = STAGED ? threadIdx.x / 32 : block * blockDim.x + threadIdx.x;
    UNROLL for (int a = 3; a >= 0; a--) {
      begin[a] = p.first[a] + (STAGED ? pop_coordinate(block, p.tiles[a]) * p.tile[a] : 0);
      end[a] = STAGED ? least(begin[a] + p.tile[a], p.end[a]) : p.end[a];
    }
    const index_t inner = STAGED || ROW_VECTORS ? 0 : pop_coordinate(rest, p.inner_channels);
    const index_t across = pop_coordinate(rest, p.columns);
    column = begin[3] + (STAGED ? across * p.warp_columns.value + pop_coordinate(lane, p.warp_columns) : across) * STRIP_WIDTH;
    row = begin[2] + pop_coordinate(rest, p.rows) * p.height;
    end_row = least(row + p.height, end[2]);
    frame = begin[1] + pop_coordinate(rest, p.frames);
    channel = STAGED ? 0 : (pop_coordinate(rest, p.outer_channels) * p.inner_channels.value + inner) * CHANNELS;
    const index_t between = STAGED ? pop_coordinate(rest, p.plane_step) : 0;
    plane = STAGED ? begin[0] + (rest * p.warp_planes + lane) * p.plane_step.value + between : rest;
    if (STAGED && lane >= p.warp_planes) plane = end[0];
  }

  INLINE bool exists() const { return plane < end[0] && frame < end[1] && row < end[2] && column < end[3]; }

  INLINE StagedTile tile(const Operand& operand) const { return {operand, begin, end}; }

  template <class Element>
  INLINE PlaneView<Element> view(Element* array, const Operand& operand) const {
    if constexpr (STAGED) return tile(operand).view<Element>(plane);
    else return global_view(array, operand, plane, channel);
  }
};

// At least 1: a window with nothing to count has a sum of 0.
INLINE Sum counted_taps(const Params& p, int axis, index_t position) {
  const index_t start = position * STRIDE[axis] - p.before[axis];
  const auto taps_before = [&](index_t cell) { return (cell - start + DILATION[axis] - 1) / DILATION[axis]; };
  const index_t end = least(start + (TAPS[axis] - 1) * DILATION[axis] + 1, p.averaging.high[axis]);
  const index_t count = taps_before(end) - taps_before(greatest(start, p.averaging.low[axis]));
  return Sum(int(greatest<index_t>(count, 1)));
}

INLINE Sums window_mean(const Params& p, const Sums& sums, index_t frame, index_t row, index_t column) {
  if constexpr (!COUNTED) return mean<Result>(sums, p.averaging.count, p.averaging.reciprocal);
  // In two factors, since only one of them changes down a strip, and only the other across it.
  const Sum down = counted_taps(p, ROW, row);
  const Sum across = multiply(counted_taps(p, DEPTH, frame), counted_taps(p, COLUMN, column));
  return mean<Result>(sums, multiply(down, across), multiply(divide(Sum(1), down), divide(Sum(1), across)));
}
