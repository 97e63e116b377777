// A warpgroup's accumulators: MMAS_M times 64 rows by TILE_N, of which each warp has MMAS_M times 16.
#include "common/accumulator_tile.cuh"
#include "hopper/pin_each.cuh"

template <int MMAS_M>
struct WarpgroupAccumulators {
  float acc[MMAS_M][TILE_N / 2] = {};

  // In this warp.
  INLINE bool all_finite() const {
    float zeros[4] = {};  // until they meet infinity or NaN
    UNROLL for (int m = 0; m < MMAS_M; m++)
      UNROLL for (int i = 0; i < TILE_N / 2; i++) zeros[i % 4] = multiply_add(acc[m][i], 0.f, zeros[i % 4]);
    return __all_sync(0xffffffff, is_finite(add(add(zeros[0], zeros[1]), add(zeros[2], zeros[3]))));
  }

  // Puts part `wanted` of this warp's accumulators in a tile. Parts are numbered row by row.
  template <int M, int N>
  INLINE void store_accumulators(AccumulatorTile<M, N, 32> tile, int wanted) const {
    constexpr int ACROSS = TILE_N / N, DOWN = M / 16;
    const unsigned lane = tile.thread;
    UNROLL for (int part = 0; part < MMAS_M / DOWN * ACROSS; part++) {
      if (part != wanted) continue;  // registers cannot be indexed at run time
      UNROLL for (int m = 0; m < DOWN; m++) {
        const float* const from = acc[part / ACROSS * DOWN + m] + part % ACROSS * N / 2;
        UNROLL for (int i = 0; i < N / 2; i += 2)
          tile.put_pair(16 * m + i / 2 % 2 * 8 + lane / 4, i / 4 * 8 + lane % 4 * 2, from[i], from[i + 1]);
      }
    }
  }
};
