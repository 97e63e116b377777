// Padding modes and fill values. A box is first loaded as if its padding were zeros, at full speed. Where it leaves the
// array, the block's threads then share out the cells of padding, and copy most of them from within the tile.
//
// Given, beside the constants of common/fill.cuh:
//   DEPTH_MODE, ROW_MODE, COLUMN_MODE  the source's padding modes
//   INTERLEAVED                        the successive columns that are one pixel's colours, which padding keeps in
//   order
#include "common/fill.cuh"
#include "depthwise/halo_box.cuh"

// Windows read the cells from `first` up to `stop`.
struct Margins {
  Fill fill;
  index_t first[4], stop[4];
  FastDivmod extent[4];  // of the box
};

__device__ constexpr Padding mode_of(int axis) {
  return axis == DEPTH ? DEPTH_MODE : axis == ROW ? ROW_MODE : axis == COLUMN ? COLUMN_MODE : Padding::zeros;
}

__device__ constexpr bool is_padded(int axis) {
  return axis != CHANNEL && (HAS_FILL || mode_of(axis) != Padding::zeros);
}

INLINE index_t repeated_cell(int axis, index_t cell, index_t size) {
  if (axis != COLUMN || INTERLEAVED == 1) return source_cell(mode_of(axis), cell, size);
  const index_t colour = (cell % INTERLEAVED + INTERLEAVED) % INTERLEAVED;
  return source_cell(COLUMN_MODE, (cell - colour) / INTERLEAVED, size / INTERLEAVED) * INTERLEAVED + colour;
}

// Writes the cells that are outside the array along SLAB, but along no earlier axis. Returns whether there are any.
template <int SLAB, int INNER, class Element, class Source>
INLINE bool pad_slab(Element* tile, const Source* array, const Box& box, const Margins& margins,
                     const TileIndex& tile_index) {
  if constexpr (!is_padded(SLAB)) return false;
  const index_t begin = tile_index.origin(box, SLAB), end = least(begin + box.extent[SLAB], margins.stop[SLAB]);
  const index_t low = greatest(begin, margins.first[SLAB]), high = greatest(begin, box.size[SLAB]);
  const int below = greatest<index_t>(0, least<index_t>(end, 0) - low),
            count = below + greatest<index_t>(0, end - high);
  if (!count) return false;
  // The count differs from tile to tile, so it is rounded up to a power of two, which needs no division.
  const int bits = 32 - __clz(count - 1);
  int cells = 1 << bits;
  UNROLL for (int axis = 0; axis < 4; axis++) cells *= axis == SLAB ? 1 : box.extent[axis];
  ROLLED for (int number = threadIdx.x; number < cells; number += blockDim.x) {
    index_t rest = number, from[4];
    int to_offset = box.shared_offset, from_offset = box.shared_offset;
    bool wanted = true, real = true, in_box = true;
    UNROLL for (int i = 0; i < 4; i++) {
      const int axis = (INNER + 4 - i) % 4;
      const index_t origin = tile_index.origin(box, axis);
      index_t cell;
      if (axis == SLAB) {
        const int place = rest & ((1 << bits) - 1);
        rest >>= bits;
        wanted &= place < count;
        cell = place < below ? low + place : high + (place - below);
      } else {
        cell = origin + (i < 3 ? pop_coordinate(rest, margins.extent[axis]) : rest);
      }
      from[axis] = axis < SLAB ? cell : repeated_cell(axis, cell, box.size[axis]);
      if (axis < SLAB) wanted &= inside(cell, box.size[axis]);
      else if (mode_of(axis) == Padding::zeros) real &= inside(cell, box.size[axis]);
      if (axis >= SLAB) in_box &= inside(from[axis] - origin, box.extent[axis]);
      to_offset += int(cell - origin) * box.pitch[axis];
      from_offset += u32(from[axis] - origin) * box.pitch[axis];
    }
    if (!wanted) continue;
    if (!real) tile[to_offset] = padding_value<Element>(margins.fill);
    else if (in_box) tile[to_offset] = tile[from_offset];
    else tile[to_offset] = as_cell<Element>(array[locate(box.strides, tile_index.image, from)]);
  }
  return true;
}

// Follows `await_tiles`.
template <int INNER, class Element, class Source>
INLINE void pad_box(Element* tile, const Source* array, const Box& box, const Margins& margins,
                    const TileIndex& tile_index) {
  bool any = pad_slab<DEPTH, INNER>(tile, array, box, margins, tile_index);
  any |= pad_slab<ROW, INNER>(tile, array, box, margins, tile_index);
  any |= pad_slab<COLUMN, INNER>(tile, array, box, margins, tile_index);
  if (any) __syncthreads();
}
