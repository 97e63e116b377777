// Arrays seen as matrices, which is how an implicit GEMM reads the im2col matrix without making it.
//
// A row or column number stands for one "plain" coordinate (batch or channel) and RANK spatial ones (output positions
// or filter taps). A "cell" is a position along one spatial axis of the array itself. An element's offset and its cells
// are linear in the coordinates, so they are a row's part plus a column's part.
//
// Given:
//   RANK  the number of spatial axes
#include "common/index.cuh"

// The rows or the columns: `size` is the plain coordinate's `count` times the spatial `extent`s.
struct Dimension {
  index_t size;
  FastDivmod count, extent[RANK];
};

// What one unit of each coordinate adds to the offset and to the cells.
struct Steps {
  index_t plain, stride[RANK], cell[RANK];
};

// Where a matrix lies in its array. `group` is the offset from one group's matrix to the next.
// `offset` and `start` are those of element (0, 0); `size` and `stride` describe the array's spatial axes.
struct MatrixMap {
  index_t offset, group;
  Steps row, column;
  index_t start[RANK], size[RANK], stride[RANK];
};

// The coordinates of a row or a column.
struct Index {
  index_t plain, spatial[RANK];
};

// An element's offset in the array, and its cells, which may lie in the padding.
struct Place {
  index_t offset, cell[RANK];
};

template <IndexOrder ORDER>
INLINE Index coordinates(index_t n, const Dimension& dimension) {
  Index index = {};
  if constexpr (ORDER == IndexOrder::plain) {
    index.plain = n;
  } else {
    if (ORDER == IndexOrder::plain_last) index.plain = pop_coordinate(n, dimension.count);
  UNROLL for (int axis = RANK - 1; axis >= 0; axis--)
      index.spatial[axis] = ORDER == IndexOrder::plain_last && axis == 0 ? n : pop_coordinate(n, dimension.extent[axis]);
    if (ORDER == IndexOrder::plain_first) index.plain = n;
  }
  return index;
}

INLINE Place origin(const MatrixMap& view, index_t group) {
  Place place;
  place.offset = view.offset + group * view.group;
  UNROLL for (int axis = 0; axis < RANK; axis++) place.cell[axis] = view.start[axis];
  return place;
}

INLINE Place advance(Place place, const Index& index, const Steps& steps) {
  place.offset += index.plain * steps.plain;
  UNROLL for (int axis = 0; axis < RANK; axis++) {
    place.offset += index.spatial[axis] * steps.stride[axis];
    place.cell[axis] += index.spatial[axis] * steps.cell[axis];
  }
  return place;
}

INLINE Place operator+(Place a, const Place& b) {
  a.offset += b.offset;
  UNROLL for (int axis = 0; axis < RANK; axis++) a.cell[axis] += b.cell[axis];
  return a;
}

INLINE Place place_of(const MatrixMap& view, index_t group, const Index& row, const Index& column) {
  return advance(advance(origin(view, group), row, view.row), column, view.column);
}

template <class T, Padding... MODES>
struct Matrix {
  using Element = T;
  static constexpr bool GUARDED = sizeof...(MODES) > 0;

  // Whether `place` is an element rather than zero padding. Other padding moves it onto the element it repeats.
  static INLINE bool resolve(Place& place, const MatrixMap& view) {
    bool real = true;
    if constexpr (GUARDED) {
      int axis = 0;
      ((real &= resolve_axis<MODES>(place, view, axis++)), ...);
    }
    return real;
  }

  template <Padding MODE>
  static INLINE bool resolve_axis(Place& place, const MatrixMap& view, int axis) {
    const index_t cell = place.cell[axis];
    if constexpr (MODE == Padding::zeros) {
      return inside(cell, view.size[axis]);
    } else {
      place.offset += (source_cell(MODE, cell, view.size[axis]) - cell) * view.stride[axis];
      return true;
    }
  }
};
