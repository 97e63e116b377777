// A 16-bit weight gradient on the tensor cores, with each input cell loaded once for all taps:
// partials[slice, filter, tap, channel] = sum over its positions of y[position, filter] x[position + tap, channel].
//
// A persistent block is one split-K slice. It owns FILTERS filters by one chunk of channels of one merged group, and
// takes many tiles of positions. Positions outside the result read zeros on both sides, and products across groups are
// dropped, so no NaN spreads. "K vector" keeps its meaning from k_order.cuh, though here those are the MMA's columns.
//
// Given, beside the constants of patch.cuh:
//   X, Y, X_LOADING, Y_LOADING  the two arrays as matrices, and how their patches are loaded
//   FILTERS        in a block
//   K_VECTORS      in a chunk, padding included
//   WARPS_N        the warps that share out the K vectors; the rest share out the positions
//   FLUSHES        whether accumulators are added to the slice and cleared after every `chain` tiles, since tensor
//                  cores round toward zero and a longer chain would drift
//   BLOCKS_PER_SM  for the launch bounds
#include "common/mma.cuh"
#include "patch/patch.cuh"

struct Params {
  MatrixMap x, y;
  Tiling tiling;
  Patch x_patch, y_patch;
  KOrder k_order;
  FastDivmod strips, chunks, merged_groups;
  index_t tiles, tile_step, chain, slice_stride, filter_stride, tap_stride[RANK];
  int x_start, y_start, k_offset[K_VECTORS];
};

constexpr int WARP_K_VECTORS = K_VECTORS / WARPS_N, WARPS_POSITIONS = THREADS / 32 / WARPS_N;
constexpr int ZEROS = 0x70;  // masks an offset down to the vector of zeros in the same banks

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

INLINE void write_partials(const Accumulators& acc, float* slice, bool adding, const Params& p, index_t merged_group, index_t chunk,
                       index_t filter0, int k_vector0) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int j = 0; j < WARP_K_VECTORS; j++)
    UNROLL for (int e = 0; e < 2; e++) {
      Index k;
      if (!find_k(p.k_order, chunk, k_vector0 + j, lane % 4 * 2 + e, k)) continue;
      const index_t group = unmerge(p.k_order, merged_group, k.plain, p.k_order.group_channels);
      const index_t filters = p.k_order.group_filters.value;
      index_t offset = group * filters * p.filter_stride + k.plain;
      UNROLL for (int axis = 0; axis < RANK; axis++) offset += k.spatial[axis] * p.tap_stride[axis];
      UNROLL for (int i = 0; i < FILTERS / 8; i++) {
        const index_t filter = filter0 + 8 * i + lane / 4 - (group - merged_group * p.k_order.groups) * filters;
        if (!inside(filter, filters)) continue;
        float& total = slice[offset + filter * p.filter_stride];
        const float sum = acc[i / 2][j][i % 2 * 2 + e];
        total = adding ? add(total, sum) : sum;
      }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
patch_gradient(const X::Element* __restrict__ x, const Y::Element* __restrict__ y, float* __restrict__ partials,
               const __grid_constant__ Params p) {
  const int lane = threadIdx.x % 32, k_vector0 = threadIdx.x / 32 % WARPS_N * WARP_K_VECTORS;
  const int warp_p = threadIdx.x / 32 / WARPS_N;
  index_t first_tile = blockIdx.x;
  const index_t filter0 = pop_coordinate(first_tile, p.strips) * FILTERS, chunk = pop_coordinate(first_tile, p.chunks);
  const index_t merged_group = pop_coordinate(first_tile, p.merged_groups);

  // Shared memory starts with 128 bytes of zeros, then each position's offset in the patch. A position outside the
  // result has a negative offset, and reads zeros from the banks that it would have used, which avoids conflicts.
  int* windows = reinterpret_cast<int*>(shared_memory + 128);
  const int padded_positions = (p.tiling.positions + 15) / 16 * 16;

  // One ldmatrix reads two K vectors. An odd one out is read twice and used once.
  constexpr int READS = (WARP_K_VECTORS + 1) / 2;
  int k_vectors[READS];
  UNROLL for (int j = 0; j < READS; j++) k_vectors[j] = p.k_offset[k_vector0 + least(2 * j + lane / 16, WARP_K_VECTORS - 1)];

  const PatchLoader<X, CHANNEL_VECTORS, PIXELS, X_LOADING> load_x{x, p.x, p.x_patch, p.x_start};
  const PatchLoader<Y, FILTERS / 8, 1, Y_LOADING> load_y{y, p.y, p.y_patch, p.y_start};
  ROLLED for (index_t tile = first_tile; tile < p.tiles;) {
    const bool adding = FLUSHES && tile > first_tile;
    if (threadIdx.x < 32) reinterpret_cast<u32*>(shared_memory)[threadIdx.x] = 0;
    Accumulators acc = {};
    ROLLED for (index_t left = p.chain; (!FLUSHES || left > 0) && tile < p.tiles; left--, tile += p.tile_step) {
      const TileRows rows(p.tiling, tile);
      load_x.load(merged_group, rows.corner, chunk * CHANNEL_VECTORS * VECTOR);
      load_y.load(merged_group, rows.corner, filter0);
      for (int m = threadIdx.x; m < padded_positions; m += THREADS) {
        Index unused;
        int offset;
        windows[m] = rows.find(m, unused, offset) ? p.x_start + offset : m * 16 - (1 << 30);
      }
      await_copies<0>();

      // Each step reads the next one's offset, so that it never waits for two reads in a row.
      const auto window_at = [&](int m0) { return windows[least(m0, padded_positions - 16) + lane % 16]; };
      int next_window = window_at(warp_p * 16);
      ROLLED for (int m0 = warp_p * 16; m0 < padded_positions; m0 += WARPS_POSITIONS * 16) {
        const int m = m0 + lane / 16 * 8 + lane % 8, window = next_window, mask = window < 0 ? ZEROS : -1;
        next_window = window_at(m0 + WARPS_POSITIONS * 16);
        u32 filters[FILTERS / 16][4];
        UNROLL for (int i = 0; i < FILTERS / 16; i++) {
          const int cell = p.y_start + (2 * i + lane / 8 % 2) * p.y_patch.vector_pitch + m * 16;
          ptx::ldmatrix<true>(filters[i], shared_memory + (m < p.tiling.positions ? cell : cell & ZEROS));
        }
        UNROLL for (int j = 0; j < READS; j++) {
          u32 cells[4];
          ptx::ldmatrix<true>(cells, shared_memory + ((window + k_vectors[j]) & mask));
          UNROLL for (int i = 0; i < FILTERS / 16; i++) {
            mma<OperandType>(acc[i][2 * j], filters[i], {cells[0], cells[1]});
            if (2 * j + 1 < WARP_K_VECTORS) mma<OperandType>(acc[i][2 * j + 1], filters[i], {cells[2], cells[3]});
          }
        }
      }
      __syncthreads();
    }
    sum_across_warps(acc, warp_p);
    if (warp_p == 0) write_partials(acc, partials + first_tile * p.slice_stride, adding, p, merged_group, chunk, filter0, k_vector0);
    if (!FLUSHES) break;
  }
}
