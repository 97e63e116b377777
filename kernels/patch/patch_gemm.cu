// A forward convolution or an input gradient in 16 bits or TF32, with each input cell loaded once for all taps.
// It suits narrow groups, few channels, and NCHW arrays, which the patch transposes as it loads.
//
// A block owns a tile of positions by a range of columns of one merged group. For each chunk of channels it loads a
// patch, and its warps run through the taps with no barrier: ldmatrix takes windows from the patch, and the fragments
// that patch_weights.cu packed stream from global memory into a ring of registers. If they all fit, they stay there.
// With one chunk the block is persistent. Other blocks on the SM cover the wait for a patch.
//
// Given, beside the constants of patch.cuh and common/contraction.cuh:
//   Source, LOADING  the input as a matrix of merged groups, and how its patches are loaded
//   TILE_M, TILE_N   a block's most positions, and its columns
//   WARPS_M          the warps that share out the positions; the rest share out the columns
//   CHUNKS           of channels
//   K_VECTORS        in a chunk, padding included. One MMA step takes two.
//   RING             the steps whose weights are in registers
//   PADDED           whether the packed weights hold structural zeros (see common/structural_zeros.cuh)
//   BLOCKS_PER_SM    for the launch bounds
#include "common/structural_zeros.cuh"
#include "common/warp_mma.cuh"
#include "patch/patch.cuh"
#include "common/tile_writer.cuh"

// `source` and `to` have their groups merged.
struct Params {
  MatrixMap source;
  Destination to;
  Tiling tiling;
  Patch patch;
  FastDivmod tiles_n, merged_groups;
  index_t tiles, tile_step;
  int patch_start;  // 0 if the accumulators overwrite the patch; else the next is copied while they are written
  int whole_vectors, k_offset[K_VECTORS];
};

constexpr int WARPS_N = THREADS / 32 / WARPS_M, WARP_M = TILE_M / WARPS_M, WARP_N = TILE_N / WARPS_N;
constexpr int STEPS = K_VECTORS / 2, STEP_ELEMENTS = WARP_N * 2 * VECTOR;
constexpr bool STREAMS = CHUNKS * STEPS > RING;
static_assert(STEPS % RING == 0, "each chunk must start at the ring's first entry");

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    patch_gemm(const A::Element* __restrict__ a, const OperandType* fragments, Out* __restrict__ out,
               const Bias* __restrict__ bias, const Residual* __restrict__ residual, const __grid_constant__ Params p) {
  const unsigned lane = threadIdx.x % 32, warp_m = threadIdx.x / 32 % WARPS_M, warp_n = threadIdx.x / 32 / WARPS_M;
  index_t first_tile = blockIdx.x;
  const index_t tile_n = pop_coordinate(first_tile, p.tiles_n),
                merged_group = pop_coordinate(first_tile, p.merged_groups);

  const index_t strip = (merged_group * p.tiles_n.value + tile_n) * WARPS_N + warp_n;
  const OperandType* const first_weights = fragments + strip * (CHUNKS * STEPS * STEP_ELEMENTS) + lane * VECTOR;
  u32 ring[RING][WARP_N / 16][4];
  const auto fetch_weights = [](u32 (&into)[WARP_N / 16][4], const OperandType* weights) {
  UNROLL for (int j = 0; j < WARP_N / 16; j++) {
      const auto parts = load<4>(reinterpret_cast<const u32*>(weights + j * 32 * VECTOR));
      UNROLL for (int i = 0; i < 4; i++) into[j][i] = parts[i];
    }
  };
  UNROLL for (int entry = 0; entry < RING - STREAMS; entry++)
    fetch_weights(ring[entry], first_weights + entry * STEP_ELEMENTS);

  // Rows past the tile repeat the first ones; their accumulators are never written.
  int windows[WARP_M / 16];
  UNROLL for (int i = 0; i < WARP_M / 16; i++) {
    const int m = warp_m * WARP_M + i * 16 + lane % 16, rows = p.tiling.positions;
    Index unused;
    TileRows(p.tiling, 0).find(m < rows ? m : m % 8 * (rows >= 8), unused, windows[i]);
    windows[i] += p.patch_start;
  }

  const auto read_windows = [&](u32(&parts)[WARP_M / 16][4], int step) {
    const int* k_vectors = p.k_offset + 2 * step;
    const unsigned char* k_vector = shared_memory + (lane < 16 ? k_vectors[0] : k_vectors[1]);
    UNROLL for (int i = 0; i < WARP_M / 16; i++) ptx::ldmatrix<false>(parts[i], k_vector + windows[i]);
  };

  const PatchLoader<Source, CHANNEL_VECTORS, PIXELS, LOADING> loader{a, p.source, p.patch, p.patch_start};
  const bool prefetches = LOADING == Loading::copy && CHUNKS == 1 && p.patch_start;
  bool tainted = false;  // NaNs come in crowds, so after a tile that had some, the plain round is not tried
  ROLLED for (index_t tile = first_tile; tile < p.tiles; tile += p.tile_step) {
    const TileRows rows(p.tiling, tile);
    const auto load_chunk = [&](index_t chunk) {
      loader.load(merged_group, rows.corner, chunk * CHANNEL_VECTORS * VECTOR);
    };
    const OperandType* weights = first_weights;
    WarpMma<OperandType, WARP_M, WARP_N, false, LOADING == Loading::copy, false> warp{warp_m * WARP_M, warp_n * WARP_N};
    ROLLED for (int chunk = 0; chunk < CHUNKS; chunk++) {
      if (!prefetches || tile == first_tile) load_chunk(chunk);
      await_copies<0>();
      if (tainted) break;
      ROLLED for (int step = 0; step < STEPS; step += RING) {
        const bool wraps = chunk == CHUNKS - 1 && step == STEPS - RING;
        const OperandType* const next_weights = wraps ? first_weights : weights + RING * STEP_ELEMENTS;
        UNROLL for (int entry = 0; entry < RING; entry++) {
          u32 parts[WARP_M / 16][4];
          read_windows(parts, step + entry);
          if (STREAMS) {
            // Refills the entry that the previous step used. The compiler would move all fetches to the loop's end,
            // where nothing hides their latency, if __syncwarp were missing or `fragments` were __restrict__.
            const int used = (entry + RING - 1) % RING;
            fetch_weights(ring[used], (entry ? next_weights : weights) + used * STEP_ELEMENTS);
            __syncwarp();
          }
          warp.accumulate(parts, ring[entry]);
        }
        weights = next_weights;
      }
      if (CHUNKS > 1) __syncthreads();
    }

    // A patch of the only chunk is still there, so each warp decides for itself whether to multiply again.
    const auto any = [](bool holds) { return CHUNKS > 1 ? any_in_block(holds) : any_in_warp(holds); };
    if (PADDED && (tainted || any(warp.has_non_finite()))) {
      sum_in_rounds(flat(warp.acc), any, [&](auto round) {
        Recoder<OperandType, round.value> recoder;
        ROLLED for (int chunk = 0; chunk < CHUNKS; chunk++) {
          if (CHUNKS > 1) load_chunk(chunk), await_copies<0>();
          _Pragma("unroll 3") for (int step = 0; step < STEPS; step++) {
            u32 cells[WARP_M / 16][4], parts[WARP_N / 16][4];
            fetch_weights(parts, first_weights + (chunk * STEPS + step) * STEP_ELEMENTS);
            read_windows(cells, step);
            recoder.cells(flat(cells)), recoder.weights(flat(parts));
            warp.accumulate(cells, parts);
            __syncwarp();  // or the compiler would load several steps at once, and spill
          }
          if (CHUNKS > 1) __syncthreads();
        }
        return recoder.infinities;
      });
      if (CHUNKS == 1) tainted = any(warp.has_non_finite());
    }
    if (CHUNKS == 1) __syncthreads();

    if (prefetches && tile + p.tile_step < p.tiles)
      loader.load(merged_group, TileRows(p.tiling, tile + p.tile_step).corner, 0);
    const AccumulatorTile<TILE_M, TILE_N, THREADS> acc{reinterpret_cast<Acc*>(shared_memory), threadIdx.x};
    warp.store_accumulators(acc);
    __syncthreads();
    const TileWriter writer(acc, Writer{out, bias, residual, p.to, merged_group});
    writer.write_result(rows, tile_n * TILE_N, p.whole_vectors);
    if (CHUNKS > 1) break;
    __syncthreads();
  }
}
