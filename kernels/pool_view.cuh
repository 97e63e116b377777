// A thread's way into one plane of an array, in global memory or in a block's shared tile, a piece of a row at a time.
#include "index.cuh"
#include "vector.cuh"

enum { SLICE, ROW, COLUMN };

// What a read outside the view gives. A maximum does not mind seeing the nearest cell again.
enum class Outside { nearest, zero };

// A cell is CHANNELS adjacent elements. With ROW_VECTORS, the CORE cells from `column` on are inside and aligned.
template <class Element>
struct View {
  Element* first;  // the cell at `low`
  index_t low[3], high[3], steps[3];

  INLINE bool has(int axis, index_t at) const { return inside(at - low[axis], high[axis] - low[axis]); }
  INLINE index_t nearest(int axis, index_t at) const { return greatest(least(at, high[axis] - 1), low[axis]); }
  INLINE index_t offset(int axis, index_t at) const {
    return (at - low[axis]) * (axis == COLUMN && (STAGED || ROW_VECTORS) ? 1 : steps[axis]);
  }

  // Cells column + FROM to column + FROM + COUNT - 1.
  template <int CORE, int FROM, int COUNT, Outside OUTSIDE>
  INLINE auto read(index_t slice, index_t row, index_t column) const {
    constexpr bool NEAREST = OUTSIDE == Outside::nearest;
    using Cell = Vector<T, CHANNELS>;
    Vector<Cell, COUNT> cells{};
    if (NEAREST) slice = nearest(SLICE, slice), row = nearest(ROW, row);
    else if (!has(SLICE, slice) || !has(ROW, row)) return cells;
    const Element* line = first + (offset(SLICE, slice) + offset(ROW, row));
    [[maybe_unused]] Vector<T, CORE> core;
    if constexpr (ROW_VECTORS) core = load<CORE>(line + column);
    UNROLL for (int i = 0; i < COUNT; i++) {
      const index_t at = column + FROM + i;
      if (ROW_VECTORS && FROM + i >= 0 && FROM + i < CORE) cells[i][0] = core[FROM + i];
      else if (NEAREST) cells[i] = load<CHANNELS>(line + offset(COLUMN, nearest(COLUMN, at)));
      else if (has(COLUMN, at)) cells[i] = load<CHANNELS>(line + offset(COLUMN, at));
    }
    return cells;
  }

  // The row must be inside. Cells past its end are dropped.
  template <int CORE>
  INLINE void write(index_t slice, index_t row, index_t column,
                    const Vector<Vector<Element, CHANNELS>, CORE>& cells) const {
    Element* to = first + (offset(SLICE, slice) + offset(ROW, row) + offset(COLUMN, column));
    if constexpr (ROW_VECTORS) store(to, bit_cast<Vector<Element, CORE>>(cells));
    else
      UNROLL for (int i = 0; i < CORE; i++)
        if (i == 0 || column + i < high[COLUMN]) store(to + offset(COLUMN, low[COLUMN] + i), cells[i]);
  }
};
