// Correlation of many rows with one short sequence, as a product with that sequence's Toeplitz matrix:
//
//   acc[m][n] += sum over i < LENGTH of rows[m][n + i + LEAD] * sequence[i]
//
// One warp holds 16 * M rows and 8 * N columns of accumulators. The matrix is never stored: its 8 x 8 blocks are equal
// along each diagonal, so a lane needs one register for each diagonal that is not all zero.
//
// Where one subtile covers the array's rows, the tile leaves out the zero padding on both sides, and LEAD is negative.
#include "depthwise/halo.cuh"
#include "common/mma.cuh"

constexpr int SKIP = LEAD[2];
constexpr bool WHOLE_ROWS = SKIP < 0;
constexpr int WHOLE_ROW_STEPS = (SUBTILE_COLUMNS + 15) / 16;

INLINE int lane() { return threadIdx.x % 32; }

template <int M, int N, int LENGTH>
struct Toeplitz {
  static constexpr int FIRST = SKIP >> 3, LAST = (LENGTH + 6 + SKIP) >> 3;  // diagonals
  static constexpr int STEPS = WHOLE_ROWS ? WHOLE_ROW_STEPS : (N + LAST + 1) / 2, COUNT = M * N * 4;

  float acc[COUNT] = {};

  // Where a lane's accumulator i belongs. Numbers 2j and 2j + 1 are neighbours in a row.
  static INLINE int row(int i) { return i / (4 * N) * 16 + i / 2 % 2 * 8 + lane() / 4; }
  static INLINE int column(int i) { return i / 4 % N * 8 + lane() % 4 * 2 + i % 2; }

  // The row and the column whose address a lane gives to ldmatrix.
  static INLINE int pointed_row(int m) { return 16 * m + lane() % 16; }
  static INLINE int pointed_column() { return lane() / 16 * 8; }

  // `rows[m]` is that address, and is aligned to 16 bytes. `pair(i, first, second)` gives elements i and i + 1 of the
  // sequence, or zero for one that is not wanted.
  template <class Pair>
  INLINE void add(const T* const (&rows)[M], Pair pair) {
    u32 diagonals[LAST - FIRST + 3] = {};  // with a zero at each end
    UNROLL for (int d = FIRST; d <= LAST; d++) {
      const bool full = 8 * d - 7 - SKIP >= 0 && 8 * d + 7 - SKIP < LENGTH;
      const int i = 8 * d - SKIP + lane() % 4 * 2 - lane() / 4;
      diagonals[d - FIRST + 1] = pair(i, full || u32(i) < LENGTH, full || u32(i + 1) < LENGTH);
    }
    UNROLL for (int step = 0; step < STEPS; step++) {
      UNROLL for (int m = 0; m < M; m++) {
        u32 cells[4];
        ptx::ldmatrix<false>(cells, rows[m] + 16 * step);
        UNROLL for (int n = greatest(0, 2 * step - LAST); n < least(N, 2 * step + 2 - FIRST); n++) {
          const int d = 2 * step - n;
          const u32 band[2] = {diagonals[d - FIRST + 1], diagonals[d - FIRST + 2]};
          auto& sums = reinterpret_cast<float(&)[4]>(acc[(m * N + n) * 4]);
          // At the edges of the band, half of the product would be with zeros.
          if (same<T, f16> && d == LAST) ptx::mma_f16_16x8x8(sums, cells[0], cells[1], band[0]);
          else if (same<T, f16> && d < FIRST) ptx::mma_f16_16x8x8(sums, cells[2], cells[3], band[1]);
          else mma<T>(sums, cells, band);
        }
      }
    }
  }

  // The matrix's zeros spread a NaN or an infinity, so an accumulator that holds one takes `plain(row, column)` instead.
  template <class Plain>
  INLINE void redo_non_finite(Plain plain) {
    if (any_non_finite(acc)) {
      UNROLL for (int first = 0; first < COUNT; first += 32) {
      const int stop = least(COUNT, first + 32);
      u32 left = 0;
      UNROLL for (int i = first; i < stop; i++) left |= u32(!is_finite(acc[i])) << i % 32;
      ROLLED for (; left; left &= left - 1) {
        const int i = first + __ffs(left) - 1;
        const float sum = plain(row(i), column(i));
        // An index that is not constant would move the accumulators out of registers.
        UNROLL for (int j = first; j < stop; j++) acc[j] = i == j ? sum : acc[j];
      }
      }
    }
    __syncwarp();
  }
};

// `sum` plus the products for one column of a row, without the matrix. The sequence's elements lie `step` apart.
INLINE float add_plainly(float sum, const T* row, int column, const T* sequence, int step, int length) {
  const int first = column + SKIP, stop = WHOLE_ROWS ? least(length, 16 * WHOLE_ROW_STEPS - first) : length;
  ROLLED for (int i = greatest(0, -first); i < stop; i++)
    sum = multiply_add(convert<float>(row[first + i]), convert<float>(sequence[i * step]), sum);
  return sum;
}
