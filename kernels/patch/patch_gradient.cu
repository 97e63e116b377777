// A weight gradient on the tensor cores, with each input cell loaded once for all taps:
// partial[slot, filter, tap, channel] = the sum over some positions of y[position, filter] x[position + tap, channel].
//
// A block owns FILTERS filters by one chunk of channels of one bundle, and walks over tiles of positions. Its warps
// share out the units (taps and planes) and then the positions. A block is one slot. If it FLUSHES, it adds its sums
// to the slot after every `chain` tiles, since tensor cores round toward zero. Positions outside the result read
// zeros on both sides, and products across groups are dropped, so no NaN spreads.
#include "common/mma.cuh"
#include "patch/patch.cuh"

struct Params {
  MatrixMap x, y;
  Tiling tiling;
  Patch x_patch, y_patch;
  Terms terms;
  FastDivmod strips, chunks, bundles;
  index_t tiles, tile_step, chain, slice_stride, filter_stride, tap_stride[RANK];
  int x_start, y_start, unit_offset[UNITS];
};

constexpr int WARP_UNITS = UNITS / WARPS_U, WARPS_P = THREADS / 32 / WARPS_U;
constexpr int ZEROS = 0x70;  // masks an offset down to the cell of zeros in its bank

using Sums = float[FILTERS / 16][WARP_UNITS][4];

// The first share takes the others' sums, one after another, through the start of shared memory.
INLINE void join_shares(Sums& sums, int share) {
  float* const handed = reinterpret_cast<float*>(shared_memory) + threadIdx.x % (32 * WARPS_U) * 4;
  ROLLED for (int turn = 1; turn < WARPS_P; turn++) {
    const auto each_fragment = [&](auto visit) {
      UNROLL for (int i = 0; i < FILTERS / 16; i++)
        UNROLL for (int j = 0; j < WARP_UNITS; j++) visit(sums[i][j], handed + (i * WARP_UNITS + j) * 128 * WARPS_U);
    };
    if (share == turn)
      each_fragment([](float (&sum)[4], float* at) { store<4>(at, {sum[0], sum[1], sum[2], sum[3]}); });
    __syncthreads();
    if (share == 0)
      each_fragment([](float (&sum)[4], float* at) {
        const auto other = load<4>(at);
        UNROLL for (int e = 0; e < 4; e++) sum[e] = add(sum[e], other[e]);
      });
    __syncthreads();
  }
}

INLINE void write_sums(const Sums& sums, float* slot, bool adding, const Params& p, index_t bundle, index_t chunk,
                       index_t filter0, int unit0) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int j = 0; j < WARP_UNITS; j++)
    UNROLL for (int e = 0; e < 2; e++) {
      Index term;
      if (!find_term(p.terms, chunk, unit0 + j, lane % 4 * 2 + e, term)) continue;
      const index_t group = unbundle(p.terms, bundle, term.plain, p.terms.group_channels);
      const index_t filters = p.terms.group_filters.value;
      index_t offset = group * filters * p.filter_stride + term.plain;
      UNROLL for (int axis = 0; axis < RANK; axis++) offset += term.spatial[axis] * p.tap_stride[axis];
      UNROLL for (int i = 0; i < FILTERS / 8; i++) {
        const index_t filter = filter0 + 8 * i + lane / 4 - (group - bundle * p.terms.groups) * filters;
        if (!inside(filter, filters)) continue;
        float& total = slot[offset + filter * p.filter_stride];
        const float sum = sums[i / 2][j][i % 2 * 2 + e];
        total = adding ? add(total, sum) : sum;
      }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
patch_gradient(const X::Element* __restrict__ x, const Y::Element* __restrict__ y, float* __restrict__ partials,
               const __grid_constant__ Params p) {
  const int lane = threadIdx.x % 32, unit0 = threadIdx.x / 32 % WARPS_U * WARP_UNITS;
  const int share = threadIdx.x / 32 / WARPS_U;
  index_t first_tile = blockIdx.x;
  const index_t filter0 = pop_coordinate(first_tile, p.strips) * FILTERS, chunk = pop_coordinate(first_tile, p.chunks);
  const index_t bundle = pop_coordinate(first_tile, p.bundles);

  // Shared memory starts with a cell of zeros in each bank, then each position's offset in the patch. For one outside
  // the result that is negative, and only picks the bank.
  int* windows = reinterpret_cast<int*>(shared_memory + 128);
  const int padded_positions = (p.tiling.positions + 15) / 16 * 16;

  // Units are read two at a time. An odd one out is read twice and used once.
  constexpr int READS = (WARP_UNITS + 1) / 2;
  int units[READS];
  UNROLL for (int j = 0; j < READS; j++) units[j] = p.unit_offset[unit0 + least(2 * j + lane / 16, WARP_UNITS - 1)];

  const PatchLoader<X, PLANES, PIXELS, X_LOADING> load_x{x, p.x, p.x_patch, p.x_start};
  const PatchLoader<Y, FILTERS / 8, 1, Y_LOADING> load_y{y, p.y, p.y_patch, p.y_start};
  ROLLED for (index_t tile = first_tile; tile < p.tiles;) {
    const bool adding = FLUSHES && tile > first_tile;
    if (threadIdx.x < 32) reinterpret_cast<u32*>(shared_memory)[threadIdx.x] = 0;
    Sums sums = {};
    ROLLED for (index_t left = p.chain; (!FLUSHES || left > 0) && tile < p.tiles; left--, tile += p.tile_step) {
      const TileRows rows(p.tiling, tile);
      load_x.load(bundle, rows.corner, chunk * PLANES * CELL);
      load_y.load(bundle, rows.corner, filter0);
      for (int m = threadIdx.x; m < padded_positions; m += THREADS) {
        Index unused;
        int offset;
        windows[m] = rows.find(m, unused, offset) ? p.x_start + offset : m * 16 - (1 << 30);
      }
      await_copies<0>();

      // Each step reads the next one's offset, so that it never waits for two reads in a row.
      const auto window_at = [&](int m0) { return windows[least(m0, padded_positions - 16) + lane % 16]; };
      int next_window = window_at(share * 16);
      ROLLED for (int m0 = share * 16; m0 < padded_positions; m0 += WARPS_P * 16) {
        const int m = m0 + lane / 16 * 8 + lane % 8, window = next_window, mask = window < 0 ? ZEROS : -1;
        next_window = window_at(m0 + WARPS_P * 16);
        u32 filters[FILTERS / 16][4];
        UNROLL for (int i = 0; i < FILTERS / 16; i++) {
          const int cell = p.y_start + (2 * i + lane / 8 % 2) * p.y_patch.plane_pitch + m * 16;
          ptx::ldmatrix<true>(filters[i], shared_memory + (m < p.tiling.positions ? cell : cell & ZEROS));
        }
        UNROLL for (int j = 0; j < READS; j++) {
          u32 cells[4];
          ptx::ldmatrix<true>(cells, shared_memory + ((window + units[j]) & mask));
          UNROLL for (int i = 0; i < FILTERS / 16; i++) {
            mma<OperandType>(sums[i][2 * j], filters[i], {cells[0], cells[1]});
            if (2 * j + 1 < WARP_UNITS) mma<OperandType>(sums[i][2 * j + 1], filters[i], {cells[2], cells[3]});
          }
        }
      }
      __syncthreads();
    }
    join_shares(sums, share);
    if (share == 0) write_sums(sums, partials + first_tile * p.slice_stride, adding, p, bundle, chunk, filter0, unit0);
    if (!FLUSHES) break;
  }
}
