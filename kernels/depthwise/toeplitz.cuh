// Correlation of many rows with one short sequence, as a product with that sequence's Toeplitz matrix:
//
//   acc[m][n] += sum over i < LENGTH of rows[m][n + i + LEAD] * sequence[i]
//
// One warp holds 16 * M rows and 8 * N columns of accumulators. The matrix is never stored: its 8 x 8 blocks are equal
// along each diagonal, so a lane needs one register for each diagonal that is not all zero.
#include "depthwise/halo.cuh"
#include "common/mma.cuh"

INLINE int lane() { return threadIdx.x % 32; }

template <int M, int N, int LENGTH>
struct Toeplitz {
  static constexpr int SKIP = LEAD[2], DIAGONALS = (LENGTH + 6 + SKIP) / 8 + 1, COUNT = M * N * 4;

  float acc[COUNT] = {};

  // Where a lane's accumulator i belongs. Numbers 2j and 2j + 1 are neighbours in a row.
  static INLINE int row(int i) { return i / (4 * N) * 16 + i / 2 % 2 * 8 + lane() / 4; }
  static INLINE int column(int i) { return i / 4 % N * 8 + lane() % 4 * 2 + i % 2; }

  // The row and the column whose address a lane gives to ldmatrix.
  static INLINE int pointed_row(int m) { return 16 * m + lane() % 16; }
  static INLINE int pointed_column() { return lane() / 16 * 8; }

  // `rows[m]` is that address, and is aligned to 16 bytes.
  INLINE void add(const T* const (&rows)[M], const T* sequence) {
    u32 diagonals[DIAGONALS + 2] = {};  // with a zero at each end
    const int shift = lane() % 4 * 2 - lane() / 4;
    const T* shifted = sequence + shift;
    UNROLL for (int d = 0; d < DIAGONALS; d++) {
      const bool full = 8 * d - 7 - SKIP >= 0 && 8 * d + 7 - SKIP < LENGTH;
      Vector<T, 2> pair = {};
      UNROLL for (int j = 0; j < 2; j++) {
        const int i = 8 * d - SKIP + j;
        if (full || u32(i + shift) < LENGTH) pair[j] = shifted[i];
      }
      diagonals[d + 1] = bit_cast<u32>(pair);
    }
    UNROLL for (int step = 0; step < (N + DIAGONALS) / 2; step++) {
      UNROLL for (int m = 0; m < M; m++) {
        u32 cells[4];
        ptx::ldmatrix<false>(cells, rows[m] + 16 * step);
        UNROLL for (int n = greatest(0, 2 * step + 1 - DIAGONALS); n < least(N, 2 * step + 2); n++) {
          const u32 band[2] = {diagonals[2 * step - n + 1], diagonals[2 * step - n + 2]};
          mma<T>(reinterpret_cast<float(&)[4]>(acc[(m * N + n) * 4]), cells, band);
        }
      }
    }
  }

  // The matrix's zeros spread a NaN or an infinity, so a lane that holds one takes `plain(row, column)` instead.
  template <class Plain>
  INLINE void redo_non_finite(Plain plain) {
    if (any_non_finite(acc)) {
      ROLLED for (int i = 0; i < COUNT; i++) {
        const float sum = plain(row(i), column(i));
        // An index that is not constant would move the accumulators out of registers.
        UNROLL for (int j = 0; j < COUNT; j++) acc[j] = i == j ? sum : acc[j];
      }
    }
    __syncwarp();
  }
};

// `sum` plus one row's products, without the matrix.
INLINE float add_plainly(float sum, const T* cells, const T* sequence, int length) {
  ROLLED for (int i = 0; i < length; i++)
    sum = multiply_add(convert<float>(cells[i + LEAD[2]]), convert<float>(sequence[i]), sum);
  return sum;
}
