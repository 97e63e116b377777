// ROWS x TILE_K elements of an operand in shared memory, as TMA copies write them and wgmmas read them.
//
// A tile is made of lines: LINE_BYTES of adjacent channels of one pixel, or of one tap of one filter. If the
// channels run along k, the tile is one box of ROWS lines; otherwise it is several boxes of TILE_K lines.
// Each 16-byte piece is swizzled: its address has bits from 7 on XORed into those from 4 on.
#include "common/matrix.cuh"
#include "hopper/ptx_hopper.cuh"

// What a group adds to a map's first and last coordinates, and the least that a tap adds to each cell.
struct Mapping {
  int group_channels, group_lines, lowest[RANK];
};

template <int ROWS, int LINE_BYTES, bool RUNS_ALONG_K, bool OF_PIXELS>
struct TmaTile {
  static constexpr bool ALONG_K = RUNS_ALONG_K;
  static constexpr int ROW_BYTES = TILE_K * sizeof(OperandType), BYTES = ROWS * ROW_BYTES;
  static constexpr int BOX_ROWS = ALONG_K ? ROWS : LINE_BYTES / sizeof(OperandType), BOXES = ROWS / BOX_ROWS;
  static_assert((LINE_BYTES == 64 || LINE_BYTES == 128) && (!ALONG_K || LINE_BYTES == ROW_BYTES));
  static_assert(BYTES % 1024 == 0, "swizzling needs every tile aligned");

  u8* data;

  // The first row of a box. One that lies past the matrix repeats the first box, since its results are dropped anyway.
  static INLINE index_t box_row(index_t row0, int box, index_t rows) {
    return row0 + box * BOX_ROWS < rows ? row0 + box * BOX_ROWS : row0;
  }

  // Starts the copy of the box whose first element is (row, term).
  INLINE void load(int box, const ptx::TensorMap& map, const Mapping& mapping, const MatrixMap& view, index_t group,
                   const Index& row, const Index& term, ptx::Barrier* barrier) const {
    const Index &line = ALONG_K ? row : term, &channel = ALONG_K ? term : row;
    const Steps &line_steps = ALONG_K ? view.row : view.column, &channel_steps = ALONG_K ? view.column : view.row;
    int at[RANK + 2];
    u16 taps[RANK];
    at[0] = group * mapping.group_channels + channel.plain;
    at[RANK + 1] = group * mapping.group_lines + line.plain;
    UNROLL for (int axis = 0; axis < RANK; axis++) {
      const int cell = view.start[axis] + line.spatial[axis] * line_steps.cell[axis];
      const int tap = channel.spatial[axis] * channel_steps.cell[axis];
      at[RANK - axis] = cell + (OF_PIXELS ? mapping.lowest[axis] : tap);
      taps[RANK - 1 - axis] = tap - mapping.lowest[axis];
    }
    u8* const to = data + box * BOX_ROWS * ROW_BYTES;
    if constexpr (OF_PIXELS) ptx::tma_load_im2col(to, &map, barrier, at, taps);
    else ptx::tma_load_tile(to, &map, barrier, at);
  }

  // For the tile from `row`, a multiple of 64. The leading offset is between boxes, and the stride between sets of
  // eight lines.
  INLINE u64 descriptor(unsigned row) const {
    constexpr u64 BOX = ALONG_K ? 1 : BOX_ROWS * ROW_BYTES / 16;
    return ptx::matrix_descriptor<LINE_BYTES>(data + row * ROW_BYTES, BOX, 8 * LINE_BYTES / 16);
  }

  // The descriptor `rows` further down and `mmas` wgmmas further along k. Nothing carries out of the start's field.
  static INLINE u64 moved(u64 descriptor, int rows, int mmas) {
    return descriptor + (rows * ROW_BYTES + mmas * (ALONG_K ? 32 : 16 * LINE_BYTES)) / 16;
  }

  static INLINE unsigned swizzled(unsigned line, unsigned byte) {
    const unsigned offset = line * LINE_BYTES + byte;
    return offset ^ (offset >> 3 & LINE_BYTES - 16);
  }

  // A warp's 16 rows of floats from `row`, a multiple of 16, as one wgmma takes them from registers.
  INLINE void read(u32 (&parts)[4], unsigned row, int mma) const {
    const unsigned lane = threadIdx.x % 32;
    if constexpr (ALONG_K) {
      ptx::ldmatrix<false>(parts, data + swizzled(row + lane % 16, 32 * mma + lane / 16 * 16));
    } else {
      // The upper lanes take their two values of k in the other order, or they would share banks with the lower.
      const bool upper = lane >= 16;
      const u8* const lines = data + row / BOX_ROWS * BOX_ROWS * ROW_BYTES + 8 * mma * LINE_BYTES;
      UNROLL for (int half = 0; half < 2; half++) {
        const unsigned byte = (row % BOX_ROWS + 8 * half + lane / 4) * 4, line = lane % 4 + 4 * upper;
        const u32 first = *reinterpret_cast<const u32*>(lines + swizzled(line, byte));
        const u32 second = *reinterpret_cast<const u32*>(lines + swizzled(line ^ 4, byte));
        parts[half] = upper ? second : first, parts[half + 2] = upper ? first : second;
      }
    }
  }
};
