// Adds the terms that are not finite to a block of sums that were taken without them. See gpuconv/fft/kernels.py.
//
// The arrays are CuPy's: x (images, groups, channels, *cells), w (groups, filters, channels, *taps) and
// sums (images, groups, filters, *positions). Python declares RANK and index_t.
#include "fft/bit_tree.cuh"
#include "fft/load.cuh"

// What the tree lists, for the planes of x and then those of w. A plane stands for all its channels.
enum Kind { not_a_number, plus_infinity, minus_infinity, not_negative, not_positive, KINDS };
constexpr int HOLES = not_negative;  // the kinds that are not finite

INLINE float as_factor(float value) { return value; }
INLINE double as_factor(double value) { return value; }
template <class T>
INLINE T as_factor(complex<T> value) {
  return isfinite(value) ? 0 : __int_as_float(0x7fffffff);
}

// The cells of one plane of the tree that a window's taps fall on. A point is a tap.
struct Lattice {
  using Point = int[RANK];
  int plane, extent[RANK], origin[RANK], step[RANK], count[RANK];

  INLINE int flat(const Point& point) const {
    int at = 0;
    for (int d = 0; d < RANK; ++d) at = at * extent[d] + origin[d] + point[d] * step[d];
    return plane + at;
  }

  // The first point that is not before `at`. There must be one.
  INLINE void round_up(int at, Point& point) const {
    at -= plane;
    for (int d = RANK - 1; d > 0; at /= extent[d--]) point[d] = at % extent[d];
    point[0] = at;
    bool passed = false;
    for (int d = 0; d < RANK; ++d) {
      const int offset = point[d] - origin[d];
      point[d] = passed || offset <= 0 ? 0 : min(step[d] == 1 ? offset : (offset - 1) / step[d] + 1, count[d]);
      passed |= point[d] * step[d] != offset || point[d] == count[d];
    }
    for (int d = RANK - 1; d > 0; --d)
      if (point[d] == count[d]) point[d] = 0, ++point[d - 1];
  }

  // Moves `at` on to the first point that the tree has, or else past the last. Each skips to the other's next member.
  INLINE bool seek(const BitTree& tree, int& at, Point& point) const {
    for (int d = 0; d < RANK; ++d) point[d] = count[d] - 1;
    const int last = flat(point);
    at = max(at, flat({}));
    for (int found; (found = tree.next(at, last)) <= last;) {
      round_up(found, point);
      if ((at = flat(point)) == found) return true;
    }
    at = last + 1;
    return false;
  }

  // Visits the points from `at` on that the tree has for both lattices, until `visit` returns true.
  template <class Visit>
  INLINE void meet(const BitTree& tree, int at, const Lattice& other, Visit visit) const {
    for (Point point; seek(tree, at, point);) {
      int there = other.flat(point);
      if (!other.seek(tree, there, point)) return;
      if (flat(point) != at)
        at = flat(point);
      else if (++at, visit(point))
        return;
    }
  }
};

template <class Sum, class X, class W>
struct Block {
  using Real = decltype(as_factor(Sum()));
  using Index = i64[3 + RANK];
  const X& x;
  const W& w;
  Line lines[RANK];
  u32* words;

  INLINE int extent(bool of_w, int d) const { return of_w ? w.shape()[3 + d] : lines[d].length; }

  INLINE int members(bool of_w) const {
    int count = of_w ? w.shape()[0] * w.shape()[1] : x.shape()[0] * x.shape()[1];
    for (int d = 0; d < RANK; ++d) count *= extent(of_w, d);
    return count;
  }

  // Each kind of each operand starts a word.
  INLINE int room(bool of_w) const { return (members(of_w) + 31) / 32 * 32; }
  INLINE int start(bool of_w, int kind) const { return of_w * KINDS * room(false) + kind * room(of_w); }
  INLINE BitTree tree() const { return {words, start(true, KINDS)}; }

  // Turns the tile's cells into the input's, unless one is a padding zero.
  INLINE bool to_input(Index& index) const {
    for (int d = 0; d < RANK; ++d) {
      index[3 + d] = lines[d].source(index[3 + d], x.shape()[3 + d]);
      if (!inside(index[3 + d], x.shape()[3 + d])) return false;
    }
    return true;
  }

  // As bits.
  INLINE u32 kinds(bool of_w, u32 member) const {
    Index index;
    const u32 planes = of_w ? w.shape()[1] : x.shape()[1];
    for (int d = RANK - 1; d >= 0; member /= extent(of_w, d--)) index[3 + d] = member % extent(of_w, d);
    index[0] = member / planes, index[1] = member % planes;
    if (!of_w && !to_input(index)) return 0;
    u32 found = 0;
    for (index[2] = 0; index[2] < x.shape()[2]; ++index[2]) {
      const Real value = as_factor(of_w ? Sum(w[index]) : Sum(x[index]));
      found |= (value >= 0) << not_negative | (value <= 0) << not_positive;
      if (!isfinite(value)) found |= 1 << (value > 0 ? plus_infinity : value < 0 ? minus_infinity : not_a_number);
    }
    return found;
  }

  // The threads are whole warps, in which one lane lists each kind.
  INLINE void mark(int thread, int threads) const {
    const int lane = thread % 32;
#pragma unroll
    for (int of_w = 0; of_w < 2; ++of_w)
      for (int member = thread; member < room(of_w); member += threads) {
        const u32 found = member < members(of_w) ? kinds(of_w, member) : 0;
        u32 bits = 0;
        for (int kind = 0; kind < KINDS; ++kind)
          if (const u32 all = __ballot_sync(~0u, found >> kind & 1); kind == lane) bits = all;
        if (bits) tree().insert(start(of_w, lane) + member - lane, bits);
      }
  }

  // A result's window in x, or all the taps of its filter.
  INLINE Lattice window(bool of_w, int kind, const Index& result) const {
    Lattice lattice{int(of_w ? result[1] * w.shape()[1] + result[2] : result[0] * x.shape()[1] + result[1])};
    for (int d = 0; d < RANK; ++d) {
      lattice.plane *= lattice.extent[d] = extent(of_w, d), lattice.count[d] = extent(true, d);
      lattice.origin[d] = of_w ? 0 : int(result[3 + d]) * lines[d].stride;
      lattice.step[d] = of_w ? 1 : lines[d].dilation;
    }
    lattice.plane += start(of_w, kind);
    return lattice;
  }

  // Whether one of a result's taps that are not on padding zeros is NaN.
  INLINE bool has_nan_tap(const Index& result) const {
    Lattice taps = window(true, not_a_number, result);
    for (int d = 0; d < RANK; ++d) {
      const Line& line = lines[d];
      const auto taps_before = [&](i64 cell) {
        const i64 gap = cell - line.first - result[3 + d] * line.stride * line.step;
        return gap <= 0 ? 0 : int(min((gap - 1) / (line.step * line.dilation) + 1, i64(extent(true, d))));
      };
      if (Padding(line.mode) != Padding::zeros) continue;
      taps.origin[d] = taps_before(0), taps.count[d] = taps_before(x.shape()[3 + d]) - taps.origin[d];
      if (!taps.count[d]) return false;
    }
    int at = 0, tap[RANK];
    return taps.seek(tree(), at, tap);
  }

  // One tap's terms that have a factor which is not finite, summed over the channels.
  INLINE Real terms(const Index& result, const int (&tap)[RANK]) const {
    Index in_x = {result[0], result[1]}, in_w = {result[1], result[2]};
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

  // The sum of all such terms of one result: zero, an infinity or NaN. `present` has a bit for each kind of each
  // operand that the tree has, and the window has no hole of a kind before its `cursors`, which are moved on.
  INLINE Real total(const Index& result, u32 present, int (&cursors)[HOLES]) const {
    const auto has = [&](bool of_w, int kind) { return present >> (of_w * KINDS + kind) & 1; };
    int tap[RANK];
    u32 met = 0;
    Real total = 0;
#pragma unroll
    for (int kind = 0; kind < HOLES; ++kind) {
      if (!has(false, kind) || !window(false, kind, result).seek(tree(), cursors[kind], tap)) continue;
      if (kind == not_a_number) return __int_as_float(0x7fffffff);
      met |= 1 << kind, total += terms(result, tap);
    }
    if (has(true, not_a_number) && has_nan_tap(result)) return __int_as_float(0x7fffffff);

    // One term of each sign settles it, so only a factor that would give a new sign is looked for. A zero has both.
    for (int turn = 0; turn < 4 && !isnan(total); ++turn) {
      const bool of_w = turn / 2, is_minus = turn % 2;
      const int kind = plus_infinity + is_minus,
                from = of_w ? 0 : 1 + cursors[is_minus ? minus_infinity : plus_infinity];
      if (!(of_w ? has(true, kind) : met >> kind & 1)) continue;
      for (int sign = total > 0 ? -1 : 1, tries = total ? 1 : 2; tries-- && !isnan(total); sign = -sign) {
        const int factor = (sign < 0) == is_minus ? not_negative : not_positive;
        if (!has(!of_w, factor)) continue;
        window(of_w, kind, result).meet(tree(), from, window(!of_w, factor, result), [&](auto& tap) {
          return total += terms(result, tap), isnan(total) || total * sign > 0;
        });
      }
    }
    return total;
  }

  // A thread takes a run of results along the first axis, so that a window's search starts where the last one's ended.
  template <class Sums>
  INLINE void repair(Sums& sums, Sum nan, int thread, int threads) const {
    u32 present = 0;
    for (int i = 0; i < 2 * KINDS; ++i) {
      const int first = start(i / KINDS, i % KINDS), last = first + members(i / KINDS) - 1;
      present |= (tree().next(first, last) <= last) << i;
    }
    const int rows = sums.shape()[3], size = sums.size();
    const int run = RANK > 1 && lines[0].dilation == 1 ? min((size - 1) / threads + 1, rows) : 1;
    const int runs = (rows - 1) / run + 1;
    for (int i = thread; i < size / rows * runs; i += threads) {
      Index result;
      u32 rest = i;
      for (int d = 2 + RANK; d >= 0; --d) {
        const u32 extent = d == 3 ? runs : sums.shape()[d];
        result[d] = rest % extent, rest /= extent;
      }
      int cursors[HOLES] = {};
      for (const int end = min(int(result[3] *= run) + run, rows); result[3] < end; ++result[3])
        if (const Real extra = total(result, present, cursors))
          sums[result] = isnan(extra) ? nan : sums[result] + extra;
    }
  }
};
