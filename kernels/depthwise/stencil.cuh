// A window that slides through registers. One thread takes a patch and a band of BAND filter rows, and reads each
// cell under them once. A band is a part of one plane of the filter, or whole planes. If CARRIED > 1, the filter
// has one source channel, and the one band stands for each of its planes.
#include "depthwise/halo.cuh"

constexpr int BANDS = FILTER_ROWS / (BAND * CARRIED);
constexpr int BAND_TAPS = BAND * TAP_COLUMNS;
constexpr int BAND_ROWS = least(BAND, TAP_ROWS), BAND_PLANES = BAND / BAND_ROWS;

// The widest aligned access for rows that start at any multiple of `step` elements.
template <class Element>
__device__ constexpr int chunk_for(int step) { return LANES > 1 ? 1 : least(step & -step, WIDEST<Element>); }

// Cells FIRST to LAST of a row, at their own indices.
template <int FIRST, int LAST, int CHUNK>
INLINE Vector<Acc, LAST + CHUNK> read_row(const T* row) {
  Vector<Acc, LAST + CHUNK> cells;
  UNROLL for (int i = FIRST / CHUNK * CHUNK; i <= LAST; i += CHUNK) {
    const Vector<T, CHUNK> chunk = load<CHUNK>(row + i * LANES);
    UNROLL for (int j = 0; j < CHUNK; j++) cells[i + j] = convert<Acc>(chunk[j]);
  }
  return cells;
}

// Which row of the band joins a row of cells to a row of the patch, or -1.
__device__ constexpr int band_row(int cell_row, int patch_row) {
  const int reach = cell_row * SPREAD[1] - LEAD[1] - patch_row * STRIDE[1];
  return reach >= 0 && reach % DILATION[1] == 0 && reach / DILATION[1] < BAND_ROWS ? reach / DILATION[1] : -1;
}

__device__ constexpr bool is_read(int cell_row) {
  for (int row = 0; row < PATCH_ROWS; row++)
    if (band_row(cell_row, row) >= 0) return true;
  return false;
}

// Makes room for the next plane of positions, at index 0.
template <class Plane>
INLINE void carry(Plane (&planes)[CARRIED]) {
  UNROLL for (int back = CARRIED - 1; back > 0; back--) planes[back] = planes[back - 1];
  planes[0] = {};
}

// Calls `use` with N constants from FIRST. A loop would be unrolled with its dead branches, which compiles slowly.
// It halves N because NVRTC nests only about 200 templates.
template <int N, int FIRST = 0, class Use>
INLINE void for_each_below(Use use) {
  if constexpr (N == 1) use(Count<FIRST>());
  else for_each_below<N / 2, FIRST>(use), for_each_below<N - N / 2, FIRST + N / 2>(use);
}

// Calls `use(row, column, tap, cell)` for each position of the patch and each tap of the band that meets a cell.
template <class Use>
INLINE void for_each_product(const Tiling& tiling, const Patch& patch, int band, int buffer, Use use) {
  constexpr int LAST_ROW = ((PATCH_ROWS - 1) * STRIDE[1] + (BAND_ROWS - 1) * DILATION[1] + LEAD[1]) / SPREAD[1];
  constexpr int LAST = ((PATCH_COLUMNS - 1) * STRIDE[2] + (TAP_COLUMNS - 1) * DILATION[2] + LEAD[2]) / SPREAD[2];
  constexpr int FIRST = (LEAD[2] + SPREAD[2] - 1) / SPREAD[2];
  constexpr int CHUNK = chunk_for<T>(PATCH_COLUMNS * STRIDE[2] / SPREAD[2]);
  const T* corners[BAND_PLANES];
  UNROLL for (int plane = 0; plane < BAND_PLANES; plane++)
    corners[plane] = patch.corner(tiling, band * BAND + plane * BAND_ROWS, buffer);
  for_each_below<(LAST_ROW + 1) * BAND_PLANES>([&](auto number) {
    constexpr int CELL_ROW = decltype(number)::value / BAND_PLANES, PLANE = decltype(number)::value % BAND_PLANES;
    if constexpr (is_read(CELL_ROW)) {
      const auto cells = read_row<FIRST, LAST, CHUNK>(corners[PLANE] + CELL_ROW * tiling.source.pitch[ROW]);
      for_each_below<PATCH_ROWS>([&](auto row) {
        constexpr int PATCH_ROW = decltype(row)::value, BAND_ROW = band_row(CELL_ROW, PATCH_ROW);
        if constexpr (BAND_ROW >= 0) {
          UNROLL for (int tap = 0; tap < TAP_COLUMNS; tap++) {
            UNROLL for (int column = 0; column < PATCH_COLUMNS; column++) {
              const int reach = column * STRIDE[2] + tap * DILATION[2] + LEAD[2];
              if (reach % SPREAD[2] == 0)
                use(PATCH_ROW, column, (PLANE * BAND_ROWS + BAND_ROW) * TAP_COLUMNS + tap, cells[reach / SPREAD[2]]);
            }
          }
        }
      });
    }
  });
}
