// A forward convolution or an input gradient in 16 bits or TF32, with each input cell loaded once for all taps.
// It suits narrow groups, few channels, and planar arrays, which the patch transposes as it loads.
//
// A block owns up to TILE_M positions by TILE_N columns of one bundle of groups. It loads a patch, and its warps
// run through the taps with no barrier: `ldmatrix` takes windows from the patch, and weights stream from global
// memory into a ring of registers. If they all fit the ring they stay there. With one chunk of channels the block
// takes several tiles. Other blocks on the multiprocessor cover the wait for a patch.
// With PADDED weights, zeros meet real inputs, so sums that come out non-finite are redone term by term.
#include "common/warp_mma.cuh"
#include "patch/patch.cuh"
#include "common/tile_writer.cuh"

// `c` is the problem as given; `source` and `to` see each bundle as one group.
struct Params {
  Contraction c;
  MatrixMap source;
  Destination to;
  Tiling tiling;
  Patch patch;
  Terms terms;
  FastDivmod tiles_n, bundles;
  index_t tiles, tile_step;
  int whole_vectors, unit_offset[UNITS];
};

constexpr int WARPS_N = THREADS / 32 / WARPS_M, WARP_M = TILE_M / WARPS_M, WARP_N = TILE_N / WARPS_N;
constexpr int STEPS = UNITS / 2, STEP_ELEMENTS = WARP_N * 2 * CELL;
constexpr bool STREAMS = CHUNKS * STEPS > RING;
static_assert(STEPS % RING == 0, "each chunk must start at the ring's first entry");

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
patch_gemm(const A::Element* __restrict__ a, const B::Element* __restrict__ b, const OperandType* fragments,
           Out* __restrict__ out, const Bias* __restrict__ bias, const Residual* __restrict__ residual,
           const __grid_constant__ Params p) {
  const unsigned lane = threadIdx.x % 32, warp_m = threadIdx.x / 32 % WARPS_M, warp_n = threadIdx.x / 32 / WARPS_M;
  index_t first_tile = blockIdx.x;
  const index_t tile_n = pop_coordinate(first_tile, p.tiles_n), bundle = pop_coordinate(first_tile, p.bundles);

  const index_t strip = (bundle * p.tiles_n.value + tile_n) * WARPS_N + warp_n;
  const OperandType* const first_weights = fragments + strip * (CHUNKS * STEPS * STEP_ELEMENTS) + lane * CELL;
  u32 ring[RING][WARP_N / 16][4];
  const auto fetch_weights = [&](const OperandType* weights, int entry) {
    UNROLL for (int j = 0; j < WARP_N / 16; j++) {
      const auto parts = load<4>(reinterpret_cast<const u32*>(weights + entry * STEP_ELEMENTS + j * 32 * CELL));
      UNROLL for (int i = 0; i < 4; i++) ring[entry][j][i] = parts[i];
    }
  };
  UNROLL for (int entry = 0; entry < RING - STREAMS; entry++) fetch_weights(first_weights, entry);

  // Rows past the tile repeat the first ones; their sums are never written.
  int windows[WARP_M / 16];
  UNROLL for (int i = 0; i < WARP_M / 16; i++) {
    const int m = warp_m * WARP_M + i * 16 + lane % 16, rows = p.tiling.positions;
    Index unused;
    TileRows(p.tiling, 0).find(m < rows ? m : m % 8 * (rows >= 8), unused, windows[i]);
  }

  const PatchLoader<Source, PLANES, PIXELS, LOADING> loader{a, p.source, p.patch, 0};
  ROLLED for (index_t tile = first_tile; tile < p.tiles; tile += p.tile_step) {
    const TileRows rows(p.tiling, tile);
    const OperandType* weights = first_weights;
    WarpMma<OperandType, WARP_M, WARP_N, false> warp{warp_m * WARP_M, warp_n * WARP_N};
    ROLLED for (int chunk = 0; chunk < CHUNKS; chunk++) {
      loader.load(bundle, rows.corner, index_t(chunk) * PLANES * CELL);
      await_copies<0>();
      ROLLED for (int step = 0; step < STEPS; step += RING) {
        const bool wraps = chunk == CHUNKS - 1 && step == STEPS - RING;
        const OperandType* const next_weights = wraps ? first_weights : weights + RING * STEP_ELEMENTS;
        UNROLL for (int entry = 0; entry < RING; entry++) {
          const int* units = p.unit_offset + 2 * (step + entry);
          const unsigned char* unit = shared_memory + (lane < 16 ? units[0] : units[1]);
          u32 parts[WARP_M / 16][4];
          UNROLL for (int i = 0; i < WARP_M / 16; i++) ptx::ldmatrix<false>(parts[i], unit + windows[i]);
          if (STREAMS) {
            // The compiler waits for every fetch at the loop's top, so the last starts a step before that. It would
            // sink them all to the loop's end but for this barrier, and past it if `fragments` were __restrict__.
            fetch_weights(entry ? next_weights : weights, (entry + RING - 1) % RING);
            __syncwarp();
          }
          warp.accumulate(parts, ring[entry]);
        }
        weights = next_weights;
      }
      __syncthreads();
    }

    const AccumulatorTile<TILE_M, TILE_N, THREADS> sums{reinterpret_cast<Acc*>(shared_memory), threadIdx.x};
    warp.store_accumulators(sums);
    if constexpr (PADDED)
      sums.redo_non_finite(warp, rows, p.to.n, tile_n * TILE_N, [&](const Index& row, Index column) {
        const index_t group = unbundle(p.terms, bundle, column.plain, p.terms.group_filters);
        return direct_sum(a, b, p.c, group, row, column, 0, p.c.k.size);
      });
    __syncthreads();
    const TileWriter writer(sums, Writer{out, bias, residual, p.to, bundle});
    writer.write_result(rows, tile_n * TILE_N, p.whole_vectors);
    if (CHUNKS > 1) break;
    __syncthreads();
  }
}
