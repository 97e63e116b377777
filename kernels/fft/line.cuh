// One axis of a tile, in which position p has tap t at p * stride + t * dilation. Python declares index_t.
#include "common/index.cuh"

struct Line {
  i64 first, step;  // the tile's cell j is the padded input's first + j * step
  int mode, length, stride, dilation;

  // The input's cell, which is not inside it for a padding zero.
  INLINE i64 source(i64 cell, i64 size) const { return source_cell(Padding(mode), first + cell * step, size); }
};
