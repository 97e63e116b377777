// Reads and writes pieces of rows of one plane (one image's channel), in global memory or in a block's staged tile.
#include "common/index.cuh"
#include "pool/cells.cuh"

enum { DEPTH, ROW, COLUMN };

// What a read outside the plane gives: the padding of x, or a gradient's zeros.
enum class Outside { padding, zero };

// Whether the cells of a row are adjacent, so that constant offsets from one pointer reach them.
constexpr bool DENSE_ROWS = STAGED || ROW_VECTORS;

// How many cells one access takes, of a `halo` on one side of a strip's `core`.
INLINE constexpr int halo_vector(int core, int halo) {
  int length = 1;
  if (ROW_VECTORS && MODE == Padding::zeros && DILATION[COLUMN] == 1)
    while (length < halo && core % (2 * length) == 0 && length * sizeof(T) < 16) length *= 2;
  return length;
}

// A cell is CHANNELS adjacent elements. With ROW_VECTORS, the CORE cells from `column` on are inside and aligned.
template <class Element>
struct PlaneView {
  Element* array;
  uindex_t origin;  // of cell 0; unsigned, since a tile need not hold that cell, and offsets may be out of range
  index_t sizes[3], steps[3];
  T fill;

  INLINE bool has(int axis, index_t at) const { return inside(at, sizes[axis]); }
  INLINE index_t nearest(int axis, index_t at) const { return greatest<index_t>(least(at, sizes[axis] - 1), 0); }
  INLINE index_t tap_inside(int axis, index_t at) const {
    const uindex_t step = DILATION[axis], before = greatest<index_t>(-at, 0),
                   past = greatest<index_t>(at + 1 - sizes[axis], 0);
    return step == 1 ? at : at + ((before + step - 1) / step - (past + step - 1) / step) * step;
  }
  INLINE uindex_t offset(int axis, index_t at) const { return uindex_t(at) * steps[axis]; }

  // With DENSE_ROWS it points to `column`, and otherwise to the row's start.
  INLINE Element* line_at(index_t frame, index_t row, index_t column) const {
    return array + index_t(origin + offset(DEPTH, frame) + (DENSE_ROWS ? column : 0) + offset(ROW, row));
  }

  // Cells column + BEGIN to column + END - 1, from aligned vectors, each of which is all inside the row or all outside.
  template <int LENGTH, int BEGIN, int END, int FROM, class Cells>
  INLINE void read_halo(Cells& cells, T filler, const Element* line, index_t column, bool real) const {
    UNROLL for (int start = BEGIN & -LENGTH; start < END; start += LENGTH) {
      const auto piece = load_or<LENGTH>(filler, line, start, real & has(COLUMN, column + start));
      UNROLL for (int at = greatest(start, BEGIN); at < least(start + LENGTH, END); at++) cells[at - FROM][0] = piece[at - start];
    }
  }

  // Cells column + FROM to column + FROM + COUNT - 1. Those outside the row may be anything, unless they are USED.
  template <int CORE, int FROM, int COUNT, Outside OUTSIDE, bool USED = true>
  INLINE auto read(index_t frame, index_t row, index_t column) const {
    // An extreme that ignores its padding may as well read its window's nearest real tap, which needs no branch.
    constexpr bool IGNORES = OUTSIDE == Outside::padding && IS_EXTREME && MODE == Padding::zeros && !FILLED;
    constexpr bool MOVES = IGNORES || MODE != Padding::zeros;
    const auto moved = [&](int axis, index_t at) {
      if (IGNORES || STAGED || MODE == Padding::replicate) return nearest(axis, IGNORES ? tap_inside(axis, at) : at);
      return TAPS[axis] > 1 || axis == COLUMN ? source_cell(MODE, at, sizes[axis]) : at;
    };
    const T filler = IGNORES ? neutral() : FILLED ? fill : T{};
    const bool real = MOVES || (has(DEPTH, frame) & has(ROW, row));
    frame = moved(DEPTH, frame), row = moved(ROW, row);
    const Element* line = line_at(frame, row, column);
    Vector<Vector<T, CHANNELS>, COUNT> cells;
    [[maybe_unused]] Vector<T, CORE> core;
    if constexpr (ROW_VECTORS) core = load_or<CORE>(filler, line, 0, real);
    constexpr int LEFT = halo_vector(CORE, -FROM), RIGHT = halo_vector(CORE, FROM + COUNT - CORE);
    if constexpr (LEFT > 1) read_halo<LEFT, FROM, 0, FROM>(cells, filler, line, column, real);
    if constexpr (RIGHT > 1) read_halo<RIGHT, CORE, FROM + COUNT, FROM>(cells, filler, line, column, real);
    UNROLL for (int i = 0; i < COUNT; i++) {
      const index_t wanted = column + FROM + i, at = MOVES ? moved(COLUMN, wanted) : wanted;
      if constexpr (STAGED) {
        // Not clamped: the tile has margins, and lanes that all read at one offset stay in different banks.
        const T cell = line[FROM + i];
        cells[i][0] = real & (!USED || has(COLUMN, wanted)) ? cell : filler;
      } else if (ROW_VECTORS && FROM + i >= 0 && FROM + i < CORE) cells[i][0] = core[FROM + i];
      else if ((FROM + i < 0 ? LEFT : RIGHT) == 1) {
        const index_t from = ROW_VECTORS ? at - column : origin + offset(DEPTH, frame) + offset(ROW, row) + offset(COLUMN, at);
        cells[i] = load_or<CHANNELS>(filler, ROW_VECTORS ? line : array, from, MOVES || (real & has(COLUMN, at)));
      }
    }
    return cells;
  }

  // The row must be inside. Cells past its end are dropped.
  template <int CORE>
  INLINE void write(index_t frame, index_t row, index_t column,
                    const Vector<Vector<Element, CHANNELS>, CORE>& cells) const {
    Element* line = line_at(frame, row, column);
    if constexpr (ROW_VECTORS) store(line, bit_cast<Vector<Element, CORE>>(cells));
    else {
      UNROLL for (int i = 0; i < CORE; i++)
        if (i == 0 || has(COLUMN, column + i)) store(line + index_t(STAGED ? i : offset(COLUMN, column + i)), cells[i]);
    }
  }
};
