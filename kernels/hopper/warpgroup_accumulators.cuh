// A warpgroup's accumulators: MMAS_M times 64 rows by COLUMNS, of which each warp has MMAS_M times 16.
#include "common/accumulator_tile.cuh"
#include "hopper/pin_each.cuh"

// Each of four lanes holds LANE_COLUMNS adjacent columns in turn. That is 2, unless the columns of b were reordered.
template <int MMAS_M, int LANE_COLUMNS = 2, int COLUMNS = TILE_N>
struct WarpgroupAccumulators {
  float acc[MMAS_M][COLUMNS / 2] = {};

  static INLINE unsigned column_of(int i, unsigned lane) {
    const int in_lane = i / 4 * 2;
    return (in_lane / LANE_COLUMNS * 4 + lane % 4) * LANE_COLUMNS + in_lane % LANE_COLUMNS;
  }

  // Straight from the registers, where a lane's columns are adjacent channels that make an aligned vector. There must
  // be no residual.
  template <class Rows>
  INLINE void write_directly(const Writer& writer, const Rows& rows, index_t n0) const {
    const unsigned lane = threadIdx.x % 32;
    const index_t first = n0 + column_of(0, lane);
    Writer::Offsets offsets[2 * MMAS_M];
    UNROLL for (int r = 0; r < 2 * MMAS_M; r++) {
      Index row;
      const bool found = rows.find(8 * r + lane / 4, row);
      offsets[r] = writer.offsets_of(row, Index{first}), offsets[r].real &= found;
    }
    UNROLL for (int n = 0; n < COLUMNS; n += 4 * LANE_COLUMNS) {
      if (first + n >= writer.to.n.size) break;
      const index_t step = writer.to.bias.column.plain;
      const auto biases = gather_if<HAS_BIAS, LANE_COLUMNS>(writer.bias + offsets[0].bias + n * step, step);
      UNROLL for (int r = 0; r < 2 * MMAS_M; r++) {
        Vector<Acc, LANE_COLUMNS> sums;
        UNROLL for (int i = 0; i < LANE_COLUMNS; i++) sums[i] = acc[r / 2][n / 2 + i / 2 * 4 + r % 2 * 2 + i % 2];
        const auto finished = finish(sums, biases, {});
        if (offsets[r].real) store(writer.out + offsets[r].out + n, finished);
      }
    }
  }

  // Puts part `wanted` of this warp's accumulators in a tile. Parts are numbered row by row.
  template <int M, int N>
  INLINE void store_accumulators(AccumulatorTile<M, N, 32> tile, int wanted) const {
    constexpr int ACROSS = COLUMNS / N, DOWN = M / 16;
    // Short columns have no swizzle, so the lane's part can go into the pointer, and the rest into each instruction.
    static_assert(M < 64);
    if (!OUT_ALONG_N) tile.data = tile.at(tile.thread / 4, column_of(0, tile.thread));
    const unsigned lane = OUT_ALONG_N ? tile.thread : 0;
    UNROLL for (int part = 0; part < MMAS_M / DOWN * ACROSS; part++) {
      if (part != wanted) continue;  // registers cannot be indexed at run time
      UNROLL for (int m = 0; m < DOWN; m++) {
        const float* const from = acc[part / ACROSS * DOWN + m] + part % ACROSS * N / 2;
        UNROLL for (int i = 0; i < N / 2; i += 2)
          tile.put_pair(16 * m + i / 2 % 2 * 8 + lane / 4, column_of(i, lane), from[i], from[i + 1]);
      }
    }
  }
};
