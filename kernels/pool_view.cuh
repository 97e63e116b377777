// A thread's way into one plane of an array, in global memory or in a block's shared tile, a piece of a row at a time.
#include "index.cuh"
#include "pool_mean.cuh"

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
  // Unsigned, since that of a cell outside may be out of range.
  INLINE uindex_t offset(int axis, index_t at) const {
    return uindex_t(at - low[axis]) * (axis == COLUMN && (STAGED || ROW_VECTORS) ? 1 : steps[axis]);
  }

  INLINE Element* row_at(index_t slice, index_t row) const {
    return first + index_t(offset(SLICE, slice) + offset(ROW, row));
  }

  // Cells column + FROM to column + FROM + COUNT - 1.
  template <int CORE, int FROM, int COUNT, Outside OUTSIDE>
  INLINE auto read(index_t slice, index_t row, index_t column) const {
    constexpr bool NEAREST = OUTSIDE == Outside::nearest;
    using Cell = Vector<T, CHANNELS>;
    if (NEAREST) slice = nearest(SLICE, slice), row = nearest(ROW, row);
    const bool real = NEAREST || (has(SLICE, slice) & has(ROW, row));
    const Element* line = row_at(slice, row);
    [[maybe_unused]] Vector<T, CORE> core;
    if constexpr (ROW_VECTORS) core = load_or_zeros<CORE>(line, column, real);
    Vector<Cell, COUNT> cells;
    UNROLL for (int i = 0; i < COUNT; i++) {
      const index_t at = NEAREST ? nearest(COLUMN, column + FROM + i) : column + FROM + i;
      if (ROW_VECTORS && FROM + i >= 0 && FROM + i < CORE) cells[i][0] = core[FROM + i];
      else cells[i] = load_or_zeros<CHANNELS>(line, offset(COLUMN, at), NEAREST || (real & has(COLUMN, at)));
    }
    return cells;
  }

  // The row must be inside. Cells past its end are dropped.
  template <int CORE>
  INLINE void write(index_t slice, index_t row, index_t column,
                    const Vector<Vector<Element, CHANNELS>, CORE>& cells) const {
    Element* line = row_at(slice, row);
    if constexpr (ROW_VECTORS) store(line + column, bit_cast<Vector<Element, CORE>>(cells));
    else
      UNROLL for (int i = 0; i < CORE; i++)
        if (i == 0 || column + i < high[COLUMN]) store(line + index_t(offset(COLUMN, column + i)), cells[i]);
  }
};
