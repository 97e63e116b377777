// A few adjacent windows that slide down a plane. Each row of the input is reduced once, and kept while in reach.
#include "pool/cells.cuh"
#include "pool/plane_view.cuh"

using Cell = Vector<T, CHANNELS>;
using Sums = Vector<Sum, CHANNELS>;

// Those that one window shares with the next.
constexpr int KEPT_ROWS = DILATION[ROW] > 1 ? 0 : greatest(TAPS[ROW] - STRIDE[ROW], 0);

#if __CUDA_ARCH__ >= 900
constexpr bool PAIRED = is_half<T> && CHANNELS > 1;
#else
constexpr bool PAIRED = same<T, f16> && CHANNELS > 1;
#endif

INLINE u32 beats_pair(u32 challenger, u32 holder) {
  if (REDUCTION == Reduction::min) challenger ^= 0x80008000, holder ^= 0x80008000;
#if __CUDA_ARCH__ >= 900
  if constexpr (same<T, bf16>) return ptx::displaces_bf16x2(challenger, holder);
#endif
  return ptx::displaces_f16x2(challenger, holder);
}

// The extreme so far in each channel, and its tap in C order. If PAIRED, two 16-bit channels share a
// register of values and a register of taps.
struct Argmax {
  static constexpr int WORDS = PAIRED ? CHANNELS / 2 : CHANNELS;
  Vector<Select<PAIRED, u32, Comparable<T>>, WORDS> values;
  u32 taps[WORDS];

  template <class C>
  INLINE static Argmax of(const C& cell) {
    if constexpr (PAIRED)
      return {bit_cast<decltype(values)>(cell)};
    else
      return {convert_each<Comparable<T>>(cell)};
  }
  template <class C = Cell>
  INLINE C cell() const {
    if constexpr (PAIRED)
      return bit_cast<C>(values);
    else
      return convert_each<T>(values);
  }
  INLINE u32 tap(int channel) const { return PAIRED ? taps[channel / 2] >> channel % 2 * 16 & 0xffff : taps[channel]; }

  INLINE Argmax later_by(u32 count) const {
    Argmax moved = *this;
    UNROLL for (int i = 0; i < WORDS; i++) moved.taps[i] += count * (PAIRED ? 0x10001 : 1);
    return moved;
  }

  template <class Word>
  INLINE static void challenge(Word& value, u32& tap, Word other, u32 other_tap) {
    if constexpr (PAIRED) {
      const u32 wins = beats_pair(other, value);
      value = other & wins | value & ~wins, tap = other_tap & wins | tap & ~wins;
    } else {
      const bool wins = beats(other, value);
      value = wins ? other : value, tap = wins ? other_tap : tap;
    }
  }

  INLINE void join(const Argmax& later) {
    UNROLL for (int i = 0; i < WORDS; i++) challenge(values[i], taps[i], later.values[i], later.taps[i]);
  }
};

struct Totals {
  Sums sums;

  INLINE static Totals of(const Cell& cell) { return {convert_each<Sum>(cell)}; }
  INLINE Totals later_by(u32) const { return *this; }
  INLINE void join(const Totals& later) { sums = add(sums, later.sums); }
};

using Reduced = Select<IS_EXTREME, Argmax, Totals>;

// Padding reads as minus infinity or as the edge cell, and ties go to the first tap. So tap 0 can be the argmax though
// it lies in the padding, and then the window's first real tap is meant.
INLINE int real_tap(int axis, int tap, index_t start) {
  return tap || !PADDED ? tap : (greatest<index_t>(-start, 0) + DILATION[axis] - 1) / DILATION[axis];
}

// An average adds up its frames as it reads them. An extreme must compare its taps in C order, and keeps them apart.
constexpr int LAYERS = IS_EXTREME ? TAPS[DEPTH] : 1;

// Windows column + FROM to column + FROM + COUNT - 1. `frame` and `row` are the cells under their first taps.
template <int FROM, int COUNT>
struct SlidingWindows {
  Reduced rows[LAYERS][TAPS[ROW]][COUNT] = {};

  INLINE void start(const PlaneView<const T>& x, index_t frame, index_t row, index_t column) {
    if constexpr (LAYERS == 1 && KEPT_ROWS > (TAPS[DEPTH] > 1 ? 2 : 9)) {
      // One row at a time, since the loads of all would take twice the registers that the walk needs.
      ROLLED for (int h = 0; h < KEPT_ROWS; h++) {
        UNROLL for (int i = 0; i < (KEPT_ROWS - 1) * COUNT; i++) rows[0][i / COUNT][i % COUNT] = rows[0][i / COUNT + 1][i % COUNT];
        reduce_row(rows[0][KEPT_ROWS - 1], x, frame, row + h, column);
      }
    } else {
    UNROLL for (int d = 0; d < LAYERS; d++)
      UNROLL for (int h = 0; h < KEPT_ROWS; h++) reduce_row(rows[d][h], x, frame + d * DILATION[DEPTH], row + h * DILATION[ROW], column);
    }
  }

  // `row` is that of `start` at first, and then one stride further each time.
  INLINE Vector<Reduced, COUNT> next(const PlaneView<const T>& x, index_t frame, index_t row, index_t column) {
    Vector<Reduced, COUNT> windows;
    UNROLL for (int d = 0; d < LAYERS; d++) {
      UNROLL for (int h = 0; h < TAPS[ROW]; h++) {
        if (h >= KEPT_ROWS) reduce_row(rows[d][h], x, frame + d * DILATION[DEPTH], row + h * DILATION[ROW], column);
        const int first_tap = (real_tap(DEPTH, d, frame) * TAPS[ROW] + real_tap(ROW, h, row)) * TAPS[COLUMN];
        UNROLL for (int i = 0; i < COUNT; i++) {
          const Reduced part = rows[d][h][i].later_by(first_tap);
          if (d || h) windows[i].join(part);
          else windows[i] = part;
          if (h >= STRIDE[ROW]) rows[d][h - STRIDE[ROW]][i] = rows[d][h][i];
        }
      }
    }
    return windows;
  }

  INLINE static void reduce_row(Reduced (&parts)[COUNT], const PlaneView<const T>& x, index_t frame, index_t row,
                                index_t column) {
    constexpr int STEP = STRIDE[COLUMN], FIRST = FROM * STEP - LEFT_PADDING;
    constexpr int CELLS = (COUNT - 1) * STEP + (TAPS[COLUMN] - 1) * DILATION[COLUMN] + 1;  // the compiler drops unused ones
    Reduced cells[CELLS];
    UNROLL for (int d = 0; d < TAPS[DEPTH] / LAYERS; d++, frame += DILATION[DEPTH]) {
      const auto line = x.read<STRIP_WIDTH * STEP, FIRST, CELLS, Outside::padding, PADDED>(frame, row, column * STEP);
      UNROLL for (int i = 0; i < CELLS; i++) {
        if (d) cells[i].join(Reduced::of(line[i]));
        else cells[i] = Reduced::of(line[i]);
      }
    }
    UNROLL for (int i = 0; i < COUNT; i++) {
      const int start = FIRST + i * STEP;
      parts[i] = cells[i * STEP].later_by(start < 0 ? real_tap(COLUMN, 0, column * STEP + start) : 0);
      UNROLL for (int w = 1; w < TAPS[COLUMN]; w++)
        parts[i].join(cells[i * STEP + w * DILATION[COLUMN]].later_by(w));
    }
  }
};
