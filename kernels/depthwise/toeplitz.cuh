// Correlation of many rows with one short sequence, as a product with that sequence's Toeplitz matrix:
//
//   acc[m][n] += sum over i < LENGTH of rows[m][n + i + LEAD] * sequence[i]
//
// One warp holds 16 * M rows and 8 * N columns of accumulators. The matrix is never stored: its 8 x 8 blocks are equal
// along each diagonal, so a lane needs one register for each diagonal that is not all zero.
//
// Where one subtile covers the array's rows, the tile leaves out the zero padding on both sides, and LEAD is negative.
#include "depthwise/halo.cuh"
#include "common/structural_zeros.cuh"

constexpr int SKIP = LEAD[2];
constexpr bool WHOLE_ROWS = SKIP < 0;
constexpr int WHOLE_ROW_STEPS = (SUBTILE_COLUMNS + 15) / 16;

// The compiler keeps nothing that it works out from this in registers from one subtile to the next.
INLINE int lane_afresh() {
  unsigned thread = threadIdx.x;
  ptx::pin(thread);
  return thread % 32;
}

template <int M, int N, int LENGTH>
struct Toeplitz {
  static constexpr int FIRST = SKIP >> 3, LAST = (LENGTH + 6 + SKIP) >> 3;  // diagonals
  static constexpr int STEPS = WHOLE_ROWS ? WHOLE_ROW_STEPS : (N + LAST + 1) / 2, COUNT = M * N * 4;

  float acc[COUNT] = {};
  int lane = COUNT > 32 ? lane_afresh() : threadIdx.x % 32;  // many accumulators leave no registers to spare

  // Where a lane's accumulator i belongs. Numbers 2j and 2j + 1 are neighbours in a row.
  INLINE int row(int i) const { return i / (4 * N) * 16 + i / 2 % 2 * 8 + lane / 4; }
  INLINE int column(int i) const { return i / 4 % N * 8 + lane % 4 * 2 + i % 2; }

  // The row and the column whose address a lane gives to ldmatrix.
  INLINE int pointed_row(int m) const { return 16 * m + lane % 16; }
  INLINE int pointed_column() const { return lane / 16 * 8; }

  // The same for 16 rows from `first`, of a plane that has so many `rows`. Those past its end repeat the last.
  INLINE const T* pointed_cell(const T* corner, int pitch, int first, int rows) const {
    return corner + least(first + pointed_row(0), rows - 1) * pitch + pointed_column();
  }

  // `read(cells, m, step)` gives the fragment of 16 rows from 16 m and 16 columns from 16 step, for each m in the
  // range. `pair(i, first, second)` gives elements i and i + 1 of the sequence, or zero for one that is not wanted.
  template <class Read, class Pair>
  INLINE void add_fragments(int first_m, int stop_m, Read read, Pair pair) {
    u32 diagonals[LAST - FIRST + 3] = {};  // with a zero at each end
    UNROLL for (int d = FIRST; d <= LAST; d++) {
      const bool full = 8 * d - 7 - SKIP >= 0 && 8 * d + 7 - SKIP < LENGTH;
      const int i = 8 * d - SKIP + lane % 4 * 2 - lane / 4;
      diagonals[d - FIRST + 1] = pair(i, full || u32(i) < LENGTH, full || u32(i + 1) < LENGTH);
    }
    UNROLL for (int step = 0; step < STEPS; step++) {
      UNROLL for (int m = 0; m < M; m++) {
        if (m < first_m || m >= stop_m) continue;
        u32 cells[4];
        read(cells, m, step);
        UNROLL for (int n = greatest(0, 2 * step - LAST); n < least(N, 2 * step + 2 - FIRST); n++) {
          const int d = 2 * step - n;
          const u32 band[2] = {diagonals[d - FIRST + 1], diagonals[d - FIRST + 2]};
          auto& sums = reinterpret_cast<float (&)[4]>(acc[(m * N + n) * 4]);
          // At the edges of the band, half of the product would be with zeros.
          if (same<T, f16> && d == LAST)
            ptx::mma_f16_16x8x8(sums, cells[0], cells[1], band[0]);
          else if (same<T, f16> && d < FIRST)
            ptx::mma_f16_16x8x8(sums, cells[2], cells[3], band[1]);
          else
            mma<T>(sums, cells, band);
        }
      }
    }
  }

  // For any round but the counts. `rows[m]` is the lane's address for ldmatrix, and is aligned to 16 bytes.
  template <Round ROUND, class Pair>
  INLINE void add(const T* const (&rows)[M], Pair pair) {
    Recoder<T, ROUND> recoder;
    const auto read = [&](u32(&cells)[4], int m, int step) {
      ptx::ldmatrix<false>(cells, rows[m] + 16 * step);
      recoder.cells(cells);
    };
    add_fragments(0, M, read, [&](int i, bool first, bool second) { return recoder.weight(pair(i, first, second)); });
  }

  // The round of counts, for a plane that has `rows` rows from `corner`. The windows of the accumulators' row r are
  // `width` wide, and `height` high from row `top(r)`. A box is separable, so a product with a band of ones first
  // counts down the columns, and this round is much shorter than the others.
  template <class Top>
  INLINE bool add_counts(const T* corner, int pitch, int rows, Top top, int height, int width) {
    Recoder<T, Round::counts> recoder;
    const auto ones = [](int i, int count) {
      constexpr u32 ONE = ElementBits<T>::ONE;
      return (u32(i) < count ? ONE & 0xffff : 0) | (u32(i + 1) < count ? ONE << 16 : 0);
    };
    UNROLL for (int m = 0; m < M; m++)
      ROLLED for (int first = 0; first < rows; first += 16) {
        u32 band[4];
        UNROLL for (int i = 0; i < 4; i++)
          band[i] = ones(first + i / 2 * 8 + lane % 4 * 2 - top(16 * m + i % 2 * 8 + lane / 4), height);
        if (!any_in_warp(band[0] | band[1] | band[2] | band[3])) continue;
        const T* own = pointed_cell(corner, pitch, first, rows);
        const auto count_down = [&](u32(&counts)[4], int, int step) {
          u32 flags[4];
          __syncwarp();  // or the compiler would start many reads at once, and run out of registers
          ptx::ldmatrix<true>(flags, own + 16 * step);
          recoder.cells(flags);
          UNROLL for (int side = 0; side < 4; side += 2) {
            Vector<float, 4> sums = {};
            mma<T>(sums.values, band, {flags[side], flags[side + 1]});
            const auto halves = bit_cast<Vector<u32, 2>>(convert_each<T>(sums));
            counts[side] = halves[0], counts[side + 1] = halves[1];
          }
        };
        add_fragments(m, m + 1, count_down, [&](int i, bool, bool) { return ones(i, width); });
      }
    return recoder.infinities;
  }

  // Whether a lane finds NaN or infinity in its share of such a plane.
  INLINE bool finds_non_finite(const T* corner, int pitch, int rows) const {
    u32 found = 0;
    UNROLL for (int first = 0; first < rows; first += 16) {
      const T* own = pointed_cell(corner, pitch, first, rows);
      UNROLL for (int step = 0; step < STEPS; step++) {
        u32 cells[4];
        ptx::ldmatrix<false>(cells, own + 16 * step);
        UNROLL for (u32 pair : cells) found |= ElementBits<T>::non_finite(pair);
      }
    }
    return found;
  }
};
