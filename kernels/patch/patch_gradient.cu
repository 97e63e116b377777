// A 16-bit weight gradient on mma.sync, with each input cell loaded once for all taps. Filters are the MMA's rows, and
// K vectors its columns. Other blocks on the SM cover the wait for a tile.
//
// Given, beside the constants of gradient.cuh:
//   WARPS_N        the warps that share out the K vectors; the rest share out the positions
//   BLOCKS_PER_SM  for the launch bounds
#include "common/mma.cuh"
#include "patch/gradient.cuh"

constexpr int WARP_K_VECTORS = K_VECTORS / WARPS_N, WARPS_POSITIONS = THREADS / 32 / WARPS_N;

using Accumulators = float[FILTERS / 16][WARP_K_VECTORS][4];

// The warps with the first share of the positions add the others' accumulators to theirs, through shared memory.
INLINE void sum_across_warps(Accumulators& acc, int warp_p) {
  float* const exchange = reinterpret_cast<float*>(shared_memory) + threadIdx.x % (32 * WARPS_N) * 4;
  ROLLED for (int turn = 1; turn < WARPS_POSITIONS; turn++) {
    const auto each_fragment = [&](auto visit) {
      UNROLL for (int i = 0; i < FILTERS / 16; i++)
        UNROLL for (int j = 0; j < WARP_K_VECTORS; j++) visit(acc[i][j], exchange + (i * WARP_K_VECTORS + j) * 128 * WARPS_N);
    };
    if (warp_p == turn)
      each_fragment([](float (&sum)[4], float* at) { store<4>(at, {sum[0], sum[1], sum[2], sum[3]}); });
    __syncthreads();
    if (warp_p == 0)
      each_fragment([](float (&sum)[4], float* at) {
        const auto other = load<4>(at);
        UNROLL for (int e = 0; e < 4; e++) sum[e] = add(sum[e], other[e]);
      });
    __syncthreads();
  }
}

INLINE void write_partials(const Accumulators& acc, float* partials, bool adding, const WeightPart& part, int k_vector0) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int j = 0; j < WARP_K_VECTORS; j++)
    UNROLL for (int e = 0; e < 2; e++) {
      const Column column = part.column(partials, k_vector0 + j, lane % 4 * 2 + e, lane / 4);
      UNROLL for (int i = 0; i < FILTERS / 8; i++) column.put(8 * i, acc[i / 2][j][i % 2 * 2 + e], adding);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
patch_gradient(const X::Element* __restrict__ x, const Y::Element* __restrict__ y, float* __restrict__ partials,
               const __grid_constant__ Params p) {
  const int lane = threadIdx.x % 32, k_vector0 = threadIdx.x / 32 % WARPS_N * WARP_K_VECTORS;
  const int warp_p = threadIdx.x / 32 / WARPS_N, positions = p.padded_positions;
  const WeightPart part{p};

  // One ldmatrix reads two K vectors. An odd one out is read twice and used once.
  constexpr int READS = (WARP_K_VECTORS + 1) / 2;
  int k_offsets[READS];
  UNROLL for (int j = 0; j < READS; j++)
    k_offsets[j] = p.k_offset[part.k_vector0 + k_vector0 + least(2 * j + lane / 16, WARP_K_VECTORS - 1)];

  ROLLED for (index_t tile = part.slice; tile < p.tiles;) {
    const bool adding = FLUSHES && tile > part.slice;
    write_zeros();
    Accumulators acc = {};
    ROLLED for (index_t left = p.chain; (!FLUSHES || left > 0) && tile < p.tiles; left--, tile += p.tile_step) {
      part.load(x, y, tile, ZEROS_BYTES);
      await_copies<0>();

      // Each step reads the next one's window, so that it never waits for two reads in a row.
      const auto window_at = [&](int m0) { return Window::at(ZEROS_BYTES, least(m0, positions) + lane % 16); };
      Window next_window = window_at(warp_p * 16);
      ROLLED for (int m0 = warp_p * 16; m0 < positions; m0 += WARPS_POSITIONS * 16) {
        const int m = m0 + lane / 16 * 8 + lane % 8;
        const Window window = next_window;
        next_window = window_at(m0 + WARPS_POSITIONS * 16);
        u32 filters[FILTERS / 16][4];
        UNROLL for (int i = 0; i < FILTERS / 16; i++) {
          const int cell = ZEROS_BYTES + p.y_start + (2 * i + lane / 8 % 2) * p.y_patch.vector_pitch + m * 16;
          ptx::ldmatrix<true>(filters[i], shared_memory + (m < p.tiling.positions ? cell : cell & ZEROS));
        }
        UNROLL for (int j = 0; j < READS; j++) {
          u32 cells[4];
          ptx::ldmatrix<true>(cells, window.under(k_offsets[j]));
          UNROLL for (int i = 0; i < FILTERS / 16; i++) {
            mma<OperandType>(acc[i][2 * j], filters[i], {cells[0], cells[1]});
            if (2 * j + 1 < WARP_K_VECTORS) mma<OperandType>(acc[i][2 * j + 1], filters[i], {cells[2], cells[3]});
          }
        }
      }
      __syncthreads();
    }
    sum_across_warps(acc, warp_p);
    if (warp_p == 0) write_partials(acc, partials, adding, part, k_vector0);
    if (!FLUSHES) break;
  }
}
