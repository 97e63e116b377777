// Fills tiles in one pass: it pads, converts and scales an operand's cells, and leaves out those that are not finite.
//
// The arrays are CuPy's: the operand (plane, plane, channels, *cells), its peaks (plane, plane), and the tiles, which
// are in C order and end in (channels, repeats, *lengths). Python declares RANK and CELLS, the most for one thread.
#include "fft/line.cuh"
#include "fft/scaling.cuh"

// Bits of the flag that tells `repair` what the tiles have left for it.
constexpr int NOT_FINITE = 1, SCALED = 2;

template <class T>
INLINE T conjugate(T value) {
  return value;
}
template <class T>
INLINE complex<T> conjugate(complex<T> value) {
  return conj(value);
}

template <class Sum, class Array, class Tiles>
struct Loader {
  const Array& array;
  Tiles& tiles;
  Line lines[RANK];
  bool is_kernel;

  // The operand's cell for one of a tile, or a number outside it. A kernel runs backwards, so that it correlates.
  INLINE i64 source(int d, int cell) const {
    const Line& line = lines[d];
    if (!is_kernel) return cell < line.length ? line.source(cell, array.shape()[3 + d]) : -1;
    const u32 back = cell ? tiles.shape()[5 + d] - cell : 0;
    return line.dilation == 1 ? i64(back) : back % line.dilation ? -1 : i64(back / line.dilation);
  }

  // A row has `team` threads. Each tile of a run starts `hop` cells after the last.
  template <class Peaks>
  INLINE void load(const Peaks& peaks, int* found, u32 thread, int team, int hop, bool conjugated, Sum gain) const {
    const auto pop = [](u32& rest, u32 extent) {
      const u32 coordinate = extent == 1 ? 0 : rest % extent;
      return rest = extent == 1 ? rest : rest / extent, coordinate;
    };
    const int lane = pop(thread, team), length = tiles.shape()[4 + RANK];
    Sum* row = &tiles[0] + thread * length;
    i64 index[3 + RANK];
    bool has_cells = true;
    for (int d = RANK - 2; d >= 0; --d) {
      index[3 + d] = source(d, pop(thread, tiles.shape()[5 + d]));
      has_cells &= inside(index[3 + d], array.shape()[3 + d]);
    }
    const int start = pop(thread, tiles.shape()[4]) * hop;
    index[2] = pop(thread, array.shape()[2]), index[1] = pop(thread, array.shape()[1]), index[0] = thread;
    const i64 plane[] = {index[0], index[1]};
    const int shift = shift_of(peaks[plane]);

    Sum values[CELLS] = {};
    int flags = shift ? SCALED : 0;
    if (has_cells) {
#pragma unroll
      for (int i = 0; i < CELLS; ++i) {
        index[2 + RANK] = lane + i * team < length ? source(RANK - 1, start + lane + i * team) : -1;
        if (inside(index[2 + RANK], array.shape()[2 + RANK])) values[i] = Sum(array[index]);
      }
#pragma unroll
      for (Sum& value : values) {
        if (!isfinite(value)) value = 0, flags |= NOT_FINITE;
        if (shift) value = shifted(value, -shift);
        value = (conjugated ? conjugate(value) : value) * gain;
      }
    }
#pragma unroll
    for (int i = 0; i < CELLS; ++i)
      if (lane + i * team < length) row[lane + i * team] = values[i];
    if (flags && flags & ~*found) atomicOr(found, flags);
  }
};

// Undoes the tiles' scaling, in sums (images, groups, filters, *positions).
template <class Sums, class OfX, class OfW>
INLINE void unscale(Sums& sums, const OfX& of_x, const OfW& of_w, int thread, int threads) {
  const int groups = sums.shape()[1], filters = sums.shape()[2];
  const int cells = sums.size() / (sums.shape()[0] * groups * filters);
  for (int i = thread; i < sums.size(); i += threads) {
    const int plane = i / cells;
    if (const int shift = shift_of(of_x[plane / filters]) + shift_of(of_w[plane % (groups * filters)]))
      sums[i] = shifted(sums[i], shift);
  }
}
