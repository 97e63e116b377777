#include "shadow.h"

// Fresh pages are slow, so small shadows keep theirs from launch to launch.
constexpr u64 MOST_PIECES_KEPT = 1 << 16;

void Shadow::reset(u64 bytes) {
  const u64 pieces = bytes / 16 + 1;
  if (pieces > capacity_ || capacity_ > MOST_PIECES_KEPT) {
    free_cells();
    capacity_ = std::bit_ceil(pieces);
  }
  shifts_.assign(pieces, UNTOUCHED);
}

void Shadow::free_cells() {
  for (Cell*& cells : cells_) {
    free(cells);
    cells = nullptr;
  }
}

Cell* Shadow::cells_of(u64 piece, int shift) {
  if (!cells_[shift]) cells_[shift] = (Cell*)malloc(capacity_ * (16 >> shift) * sizeof(Cell));
  if (!cells_[shift]) fail("no memory left for the race checks");
  return cells_[shift] + piece * (16 >> shift);
}

void Shadow::split(u64 piece, int shift) {
  const int old_shift = shifts_[piece];
  Cell* const cells = cells_of(piece, shift);
  const Cell* const old_cells = old_shift == UNTOUCHED ? nullptr : cells_of(piece, old_shift);
  for (int i = 0; i < 16 >> shift; i++) cells[i] = old_cells ? old_cells[i >> (old_shift - shift)] : Cell{};
  shifts_[piece] = shift;
}

void Shadow::overwrite(u64 offset, const Touch& write) {
  *cells_of(offset / 16, WHOLE) = {write};
  shifts_[offset / 16] = WHOLE;
}
