// Adds the terms that are not finite to a block of sums that were taken without them. See gpuconv/fft/kernels.py.
//
// The arrays are CuPy's: x (images, groups, channels, *cells), w (groups, filters, channels, *taps) and
// sums (images, groups, filters, *positions). Python declares RANK and index_t.
#include "fft/bit_tree.cuh"
#include "fft/load.cuh"

// What the tree lists, for the planes of x and then those of w. A plane stands for all its channels.
enum Kind { not_a_number, plus_infinity, minus_infinity, KINDS };

// An operand's signs, as bits. A zero or a NaN sets both.
constexpr u32 NOT_POSITIVE = 1, NOT_NEGATIVE = 2, MIXED = 3;

INLINE float as_factor(float value) { return value; }
INLINE double as_factor(double value) { return value; }
template <class T>
INLINE T as_factor(complex<T> value) {
  return isfinite(value) ? 0 : __int_as_float(0x7fffffff);
}

// A lattice within one plane of the tree.
struct Lattice {
  int extent[RANK], origin[RANK], step[RANK], count[RANK];

  INLINE int flat(const int (&point)[RANK]) const {
    int at = 0;
    for (int d = 0; d < RANK; ++d) at = at * extent[d] + origin[d] + point[d] * step[d];
    return at;
  }

  // The first point that is not before `at`. There must be one.
  INLINE void round_up(int at, int (&point)[RANK]) const {
    for (int d = RANK - 1; d > 0; at /= extent[d--]) point[d] = at % extent[d];
    point[0] = at;
    bool passed = false;
    for (int d = 0; d < RANK; ++d) {
      const int offset = point[d] - origin[d];
      point[d] = passed || offset <= 0 ? 0 : min((offset - 1) / step[d] + 1, count[d]);
      passed |= point[d] * step[d] != offset || point[d] == count[d];
    }
    for (int d = RANK - 1; d > 0; --d)
      if (point[d] == count[d]) point[d] = 0, ++point[d - 1];
  }

  // Visits the points that the tree has, until `visit` returns true. Each skips ahead to the other's next member.
  template <class Visit>
  INLINE void search(const BitTree& tree, int plane, Visit visit) const {
    int point[RANK];
    for (int d = 0; d < RANK; ++d) point[d] = count[d] - 1;
    const int last = plane + flat(point);
    for (int at = plane + flat({}), found; (found = tree.next(at, last)) <= last;) {
      round_up(found - plane, point);
      at = plane + flat(point);
      if (at != found) continue;
      if (visit(point)) return;
      ++at;
    }
  }
};

template <class Sum, class X, class W>
struct Block {
  using Real = decltype(as_factor(Sum()));
  const X& x;
  const W& w;
  Line lines[RANK];
  u32* signs;  // of x and of w. The tree's words follow.

  INLINE int extent(bool of_w, int d) const { return of_w ? w.shape()[3 + d] : lines[d].length; }

  INLINE int members(bool of_w) const {
    int count = of_w ? w.shape()[0] * w.shape()[1] : x.shape()[0] * x.shape()[1];
    for (int d = 0; d < RANK; ++d) count *= extent(of_w, d);
    return count;
  }

  INLINE BitTree tree() const { return {signs + 2, KINDS * (members(false) + members(true))}; }
  INLINE int start(bool of_w, int kind) const { return of_w * KINDS * members(false) + kind * members(of_w); }

  // Turns the tile's cells into the input's, unless one is a padding zero.
  INLINE bool to_input(i64 (&index)[3 + RANK]) const {
    for (int d = 0; d < RANK; ++d) {
      index[3 + d] = lines[d].source(index[3 + d], x.shape()[3 + d]);
      if (!inside(index[3 + d], x.shape()[3 + d])) return false;
    }
    return true;
  }

  INLINE void mark(int thread, int threads) const {
#pragma unroll
    for (int of_w = 0; of_w < 2; ++of_w) {
      u32 seen = 0;
      for (int member = thread; member < members(of_w); member += threads) {
        i64 index[3 + RANK];
        int rest = member, planes = of_w ? w.shape()[1] : x.shape()[1];
        for (int d = RANK - 1; d >= 0; rest /= extent(of_w, d--)) index[3 + d] = rest % extent(of_w, d);
        index[0] = rest / planes, index[1] = rest % planes;
        if (!of_w && !to_input(index)) continue;
        for (index[2] = 0; index[2] < x.shape()[2]; ++index[2]) {
          const Real value = as_factor(of_w ? Sum(w[index]) : Sum(x[index]));
          seen |= value > 0 ? NOT_NEGATIVE : value < 0 ? NOT_POSITIVE : MIXED;
          if (isfinite(value)) continue;
          tree().insert(start(of_w, value > 0 ? plus_infinity : value < 0 ? minus_infinity : not_a_number) + member);
        }
      }
      if (seen) atomicOr(signs + of_w, seen);
    }
  }

  // For x, a position's window. For w, those of its taps that are not on padding zeros; false if there are none.
  INLINE bool window(bool of_w, const i64 (&result)[3 + RANK], Lattice& lattice) const {
    for (int d = 0; d < RANK; ++d) {
      const Line& line = lines[d];
      const int corner = result[3 + d] * line.stride, taps = extent(true, d);
      const auto taps_before = [&](i64 cell) {
        const i64 gap = cell - line.first - corner * line.step;
        return gap <= 0 ? 0 : int(min((gap - 1) / (line.step * line.dilation) + 1, i64(taps)));
      };
      const bool is_cut = of_w && Padding(line.mode) == Padding::zeros;
      const int low = is_cut ? taps_before(0) : 0, high = is_cut ? taps_before(x.shape()[3 + d]) : taps;
      if (low == high) return false;
      lattice.extent[d] = extent(of_w, d), lattice.count[d] = high - low;
      lattice.origin[d] = of_w ? low : corner, lattice.step[d] = of_w ? 1 : line.dilation;
    }
    return true;
  }

  // One tap's terms that have a factor which is not finite, summed over the channels.
  INLINE Real terms(const i64 (&result)[3 + RANK], const int (&tap)[RANK]) const {
    i64 in_x[3 + RANK] = {result[0], result[1]}, in_w[3 + RANK] = {result[1], result[2]};
    for (int d = 0; d < RANK; ++d)
      in_w[3 + d] = tap[d], in_x[3 + d] = result[3 + d] * lines[d].stride + tap[d] * lines[d].dilation;
    to_input(in_x);
    Real total = 0;
    for (; in_x[2] < x.shape()[2]; in_w[2] = ++in_x[2]) {
      const Real a = as_factor(Sum(x[in_x])), b = as_factor(Sum(w[in_w]));
      if (!isfinite(a) || !isfinite(b)) total += a * b;
    }
    return total;
  }

  // The sum of all such terms of one result: zero, an infinity or NaN.
  INLINE Real total(const i64 (&result)[3 + RANK]) const {
    Real total = 0;
    for (int turn = 0; turn < 2 * KINDS && !isnan(total); ++turn) {
      const int of_w = turn % 2, kind = turn / 2, first = start(of_w, kind), last = first + members(of_w) - 1;
      Lattice lattice;
      if (tree().next(first, last) > last || !window(of_w, result, lattice)) continue;
      int plane = of_w ? result[1] * w.shape()[1] + result[2] : result[0] * x.shape()[1] + result[1];
      for (int d = 0; d < RANK; ++d) plane *= lattice.extent[d];
      lattice.search(tree(), first + plane, [&](const int (&point)[RANK]) {
        if (kind == not_a_number) return total = __int_as_float(0x7fffffff), true;
        int tap[RANK];
        for (int d = 0; d < RANK; ++d) tap[d] = point[d] + of_w * lattice.origin[d];
        total += terms(result, tap);
        return isnan(total) || signs[!of_w] != MIXED;  // or else the next infinity may give the other sign
      });
    }
    return total;
  }

  template <class Sums>
  INLINE void repair(Sums& sums, Sum nan, int thread, int threads) const {
    for (int i = thread; i < sums.size(); i += threads) {
      i64 result[3 + RANK];
      for (int d = 2 + RANK, rest = i; d >= 0; rest /= int(sums.shape()[d--])) result[d] = rest % int(sums.shape()[d]);
      if (const Real extra = total(result)) sums[result] = isnan(extra) ? nan : sums[result] + extra;
    }
  }
};
