// A window that slides through registers. A thread takes a subtile and a band of filter rows, and reads each cell under
// them once. A band lies within one frame of the filter.
//
// Given, beside the constants of halo.cuh:
//   BAND  the filter rows in a band, whose taps must fit in registers
#include "depthwise/halo.cuh"

constexpr int BANDS = FILTER_ROWS / BAND;
constexpr int BAND_TAPS = BAND * TAP_COLUMNS;

// The widest aligned access for rows that start at any multiple of `step` elements.
template <class Element>
__device__ constexpr int vector_size(int step) {
  return CELL_CHANNELS > 1 ? 1 : least(step & -step, WIDEST<Element>);
}

// Integers convert at a quarter of the rate of an addition, or less. So a narrow one is put in the low bits of a power
// of two whose last place is worth 1, which is then subtracted.
template <int N, class Cell>
INLINE Vector<Acc, N> read_cells(const Cell* at) {
  if constexpr ((same<Cell, u8> || same<Cell, u16>) && N * sizeof(Cell) >= 4 && !is_complex<Acc>) {
    constexpr int PER_WORD = 4 / sizeof(Cell);
    const auto words = load<N / PER_WORD>(reinterpret_cast<const u32*>(at));
    Vector<Acc, N> cells;
  UNROLL for (int i = 0; i < N; i++) {
      const u32 word = words[i / PER_WORD], bytes = PER_WORD == 4 ? 0x7440 + i % 4 : 0x7410 + i % 2 * 0x22;
      if constexpr (same<Acc, float>) cells[i] = subtract(bit_cast<float>(__byte_perm(word, 0x4b000000, bytes)), 0x1p23f);
      else cells[i] = subtract(bit_cast<double>(0x433ull << 52 | __byte_perm(word, 0, bytes)), 0x1p52);
    }
    return cells;
  } else {
    return convert_each<Acc>(load<N>(at));
  }
}

// Cells FIRST to LAST of a row, at their own indices.
template <int FIRST, int LAST, int VECTOR>
INLINE Vector<Acc, LAST + VECTOR> read_row(const T* row) {
  Vector<Acc, LAST + VECTOR> cells;
  UNROLL for (int i = FIRST / VECTOR * VECTOR; i <= LAST; i += VECTOR) {
    const Vector<Acc, VECTOR> vector = read_cells<VECTOR>(row + i * CELL_CHANNELS);
    UNROLL for (int j = 0; j < VECTOR; j++) cells[i + j] = vector[j];
  }
  return cells;
}

// Which row of the band joins a row of cells to a row of the subtile, or -1.
__device__ constexpr int band_row(int cell_row, int subtile_row) {
  const int reach = cell_row * UPSAMPLE[1] - LEAD[1] - subtile_row * STRIDE[1];
  return reach >= 0 && reach % DILATION[1] == 0 && reach / DILATION[1] < BAND ? reach / DILATION[1] : -1;
}

__device__ constexpr bool is_read(int cell_row) {
  for (int row = 0; row < SUBTILE_ROWS; row++)
    if (band_row(cell_row, row) >= 0) return true;
  return false;
}

// Calls `use` with N constants from FIRST. A loop would be unrolled with its dead branches, which compiles slowly.
// It halves N because NVRTC nests only about 200 templates.
template <int N, int FIRST = 0, class Use>
INLINE void for_each_below(Use use) {
  if constexpr (N == 1) use(Count<FIRST>());
  else for_each_below<N / 2, FIRST>(use), for_each_below<N - N / 2, FIRST + N / 2>(use);
}

// Calls `use(row, column, tap, cell)` for each position of the subtile and each tap of the band that meets a cell.
template <class Use>
INLINE void for_each_product(const Tiling& tiling, const Subtile& subtile, int band, Use use) {
  constexpr int LAST_ROW = ((SUBTILE_ROWS - 1) * STRIDE[1] + (BAND - 1) * DILATION[1] + LEAD[1]) / UPSAMPLE[1];
  constexpr int LAST = ((SUBTILE_COLUMNS - 1) * STRIDE[2] + (TAP_COLUMNS - 1) * DILATION[2] + LEAD[2]) / UPSAMPLE[2];
  constexpr int FIRST = (LEAD[2] + UPSAMPLE[2] - 1) / UPSAMPLE[2];
  constexpr int VECTOR = vector_size<T>(SUBTILE_COLUMNS * STRIDE[2] / UPSAMPLE[2]);
  const T* corner = subtile.corner(tiling, band * BAND);
  for_each_below<LAST_ROW + 1>([&](auto number) {
    constexpr int CELL_ROW = decltype(number)::value;
    if constexpr (is_read(CELL_ROW)) {
      const auto cells = read_row<FIRST, LAST, VECTOR>(corner + CELL_ROW * tiling.source.pitch[ROW]);
      for_each_below<SUBTILE_ROWS>([&](auto row) {
        constexpr int SUBTILE_ROW = decltype(row)::value, BAND_ROW = band_row(CELL_ROW, SUBTILE_ROW);
        if constexpr (BAND_ROW >= 0) {
          UNROLL for (int tap = 0; tap < TAP_COLUMNS; tap++) {
            UNROLL for (int column = 0; column < SUBTILE_COLUMNS; column++) {
              const int reach = column * STRIDE[2] + tap * DILATION[2] + LEAD[2];
              if (reach % UPSAMPLE[2] == 0)
                use(SUBTILE_ROW, column, BAND_ROW * TAP_COLUMNS + tap, cells[reach / UPSAMPLE[2]]);
            }
          }
        }
      });
    }
  });
}
