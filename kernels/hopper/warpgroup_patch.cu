// A forward convolution or an input gradient on wgmma, with each input cell loaded once for all taps.
// Where warpgroup_gemm.cu waits for the L2 cache, this moves a fraction of the bytes, and it reads any layout in place.
//
// A job is a tile of positions by a range of columns of one group. Blocks are persistent, and have three roles:
//   - the first warps load the patch of each chunk of channels (patch/patch.cuh) into one ring;
//   - the next warp streams the weights that warpgroup_weights.cu packed into another, with TMA;
//   - two consumer warpgroups take windows from the patch with ldmatrix, and multiply them from registers.
// All count the same jobs, and meet only at the rings' mbarriers. If the last round would leave half the SMs idle, its
// jobs come in pairs, each for one of the two warpgroups, which then has the tensor cores to itself.
//
// Given, beside the constants of patch/patch.cuh and common/contraction.cuh:
//   THREADS          that load patches
//   Source, LOADING  the input as a matrix that is always guarded, and how its patches are loaded
//   TILE_M, TILE_N   a job's most positions, and its columns
//   STAGES, STEPS    of the weights' ring, and the wgmmas along K in each. One step takes two K vectors.
//   DEPTH            the steps that a consumer has under way
//   LANE_COLUMNS     see warpgroup_accumulators.cuh. Above 2, they fill 16 bytes of an NHWC result.
//   K_VECTORS        the most in a chunk
//   MASKED           whether K's padding lies over real cells, which are then cleared in case they are not finite
//   PHASED           whether some stride phases of the columns lack taps, which leaves structural zeros
#include "common/tile_writer.cuh"
#include "hopper/stage_ring.cuh"
#include "hopper/warpgroup_accumulators.cuh"
#include "hopper/warp_redo.cuh"

// For one pixel of each K vector: all ones, or 0 if it is padding.
struct KMasks {
  int of[K_VECTORS];
};

struct Params {
  Contraction c;
  Tiling tiling;
  Patch patch;
  KOrder k_order;
  FastDivmod tiles_n, groups;
  index_t jobs, whole_jobs;
  int chunks, chunk_stages, patch_bytes, whole_vectors, on_trial, k_offset[K_VECTORS];
  KMasks k_masks[PIXELS];
};

constexpr int LOADER_WARPS = THREADS / 32, CONSUMER_WARPS = 8, BLOCK_THREADS = THREADS + 32 + 32 * CONSUMER_WARPS;
constexpr int WARP_M = TILE_M / CONSUMER_WARPS, MMAS_M = WARP_M / 16, PATCHES = 2;
constexpr int PRODUCER_REGISTERS = LOADING == Loading::copy ? 48 : MMAS_M * TILE_N <= 192 ? 80 : 64;
constexpr int CONSUMER_REGISTERS = 256 - PRODUCER_REGISTERS;                   // on average, what a block starts with
constexpr int LINE_BYTES = TILE_N * 16, STAGE_BYTES = 2 * STEPS * LINE_BYTES;  // a line is one K vector of the weights
static_assert(BLOCK_THREADS == 512 && STEPS % DEPTH == 0);

using WeightRing = StageRing<STAGES>;
using PatchRing = StageRing<PATCHES>;
// A warp writes this much at a time. Wide parts suit NHWC, and give each stride phase of NCHW more channels.
constexpr int PART_N = TILE_N % 64 == 0 && (OUT_ALONG_N || N_ORDER == IndexOrder::plain_first) ? 64 : 32,
              PART_M = 1024 / PART_N;
using Accumulators = AccumulatorTile<PART_M, PART_N, 32>;

struct Job {
  index_t tile, tile_n, group;

  INLINE Job(const Params& p, index_t number) : tile(number < p.whole_jobs ? number : (number + p.whole_jobs) / 2) {
    tile_n = pop_coordinate(tile, p.tiles_n), group = pop_coordinate(tile, p.groups);
  }
};

INLINE void load_patches(PatchRing ring, const A::Element* a, const Params& p) {
  ROLLED for (index_t number = blockIdx.x; number < p.jobs; number += gridDim.x) {
    const Job job(p, number);
    const TileRows rows(p.tiling, job.tile);
    ROLLED for (int chunk = 0; chunk < p.chunks; chunk++) {
      const PatchLoader<Source, CHANNEL_VECTORS, PIXELS, LOADING> loader{a, p.c.a, p.patch,
                                                                         int(ring.data() - shared_memory)};
      ring.claim();
      loader.load(job.group, rows.corner, index_t(chunk) * CHANNEL_VECTORS * VECTOR);
      ptx::cp_async_wait<0>();
      ring.publish();
      ring.next();
    }
  }
}

// The map's rows have 512 bytes.
INLINE void load_weights(WeightRing ring, const ptx::TensorMap& map, const Params& p) {
  const int stages = p.chunks * p.chunk_stages;
  ROLLED for (index_t number = blockIdx.x; number < p.jobs; number += gridDim.x) {
    const Job job(p, number);
    const int first = (job.group * p.tiles_n.value + job.tile_n) * stages;
    ROLLED for (int stage = first; stage < first + stages; stage++) {
      ring.claim_for_tma();
      if (threadIdx.x % 32 == 0)
        ptx::tma_load_tile(ring.data(), &map, ring.full(), {0, 0, stage * (STAGE_BYTES / 512)});
      ring.next();
    }
  }
}

struct Consumer : WarpgroupAccumulators<MMAS_M, LANE_COLUMNS> {
  int windows[MMAS_M];  // this lane's rows, as offsets in a patch

  // Rows past the tile repeat the first ones; their accumulators are never written.
  INLINE void find_windows(const Tiling& tiling, unsigned m0) {
    ptx::pin(m0);  // or the compiler would keep the offsets from job to job, and lack registers for writing
    UNROLL for (int i = 0; i < MMAS_M; i++) {
      const int m = m0 + 16 * i + threadIdx.x % 16, rows = tiling.positions;
      Index unused;
      TileRows(tiling, 0).find(m < rows ? m : m % 8 * (rows >= 8), unused, windows[i]);
    }
  }

  // Starts one step's wgmmas. `parts` are in use until those are complete.
  INLINE void start(u32 (&parts)[MMAS_M][4], const u8* k_vector, const int* masks, u64 weights, bool adding) {
    UNROLL for (int m = 0; m < MMAS_M; m++) {
      ptx::ldmatrix<false>(parts[m], k_vector + windows[m]);
      if constexpr (!is_half<OperandType> && LOADING == Loading::copy) {
        UNROLL for (u32& part : parts[m]) part = ptx::float_to_tf32(bit_cast<float>(part));
      }
      if constexpr (MASKED) {
        UNROLL for (int i = 0; i < 4; i++) parts[m][i] &= masks[i / 2];
      }
    }
    pin_each(parts);
    ptx::wgmma_fence();
    UNROLL for (int m = 0; m < MMAS_M; m++) {
      if constexpr (same<OperandType, f16>)
        ptx::wgmma_f16(acc[m], parts[m], weights, adding);
      else if constexpr (is_half<OperandType>)
        ptx::wgmma_bf16(acc[m], parts[m], weights, adding);
      else
        ptx::wgmma_tf32(acc[m], parts[m], weights, adding);
    }
    ptx::wgmma_commit();
  }

  // Replaces the accumulators by those of the next job. One step's windows are read while the earlier ones' wgmmas run.
  INLINE void multiply(PatchRing& patches, WeightRing& ring, const Params& p) {
    WeightRing previous = ring;
    u32 parts[DEPTH][MMAS_M][4];
    pin_each(acc);
    const int half = threadIdx.x / 16 % 2;  // of a warp, each of which names the rows of one K vector
    int in_chunk = 0;
    const auto run_stage = [&](bool is_first) {
      const int* const k_offsets = p.k_offset + in_chunk * 2 * STEPS + half;
      const int* const masks = p.k_masks[threadIdx.x % 4 * PIXELS / 4].of + in_chunk * 2 * STEPS;
      // The leading offset is between two lines, and the stride between sets of eight columns.
      const u64 weights = ptx::matrix_descriptor(ring.data(), LINE_BYTES / 16, 8);
      if (in_chunk == 0) patches.await();
      ring.await();
      UNROLL for (int step = 0; step < STEPS; step++) {
        const u8* const k_vector = patches.data() + k_offsets[2 * step];
        if (!is_first || step >= DEPTH) ptx::wgmma_wait<DEPTH - 1>();
        start(parts[step % DEPTH], k_vector, masks + 2 * step, weights + step * 2 * LINE_BYTES / 16,
              !is_first || step > 0);
        if (step == DEPTH - 1 && !is_first) previous.release();
      }
      if (++in_chunk == p.chunk_stages) __syncwarp(), patches.release(), patches.next(), in_chunk = 0;
      previous = ring;
      ring.next();
    };
    // Without a first stage apart, ptxas keeps the registers of `parts` from job to job, and the writing spills.
    run_stage(true);
    ROLLED for (int stage = 1; stage < p.chunks * p.chunk_stages; stage++) run_stage(false);
    ptx::wgmma_wait<0>();
    pin_each(acc);
    previous.release();
  }
};

// Writes a warp's sums through its tile, a part at a time.
template <int COLUMNS>
INLINE void write_parts(const WarpgroupAccumulators<MMAS_M, LANE_COLUMNS, COLUMNS>& sums, Accumulators acc,
                        const Writer& writer, const LaterRows& own_rows, index_t first_column, const Params& p) {
  constexpr int ACROSS = COLUMNS / PART_N;
  ROLLED for (int part = 0; part < WARP_M / PART_M * ACROSS; part++) {
    const LaterRows rows{own_rows.rows, own_rows.first + part / ACROSS * PART_M};
    const index_t n0 = first_column + part % ACROSS * PART_N;
    if (rows.count() <= 0 || n0 >= p.c.to.n.size) continue;
    sums.store_accumulators(acc, part);
    __syncwarp();
    TileWriter(acc, writer).write_result(rows, n0, p.whole_vectors);
    __syncwarp();
  }
}

// Sums and writes a warp's share of a job as plain arithmetic would.
INLINE void redo(const Job& job, unsigned share, const A::Element* a, const OperandType* packed, Accumulators acc,
                 Writer writer, const Params& p) {
  constexpr int COLUMNS = TILE_N == 128 ? 64 : TILE_N;  // which leaves registers for loads
  const TileRows tile(p.tiling, job.tile);
  const LaterRows rows{tile, index_t(share * WARP_M)};
  const int k_vectors = p.chunk_stages * 2 * STEPS;
  packed += (job.group * p.tiles_n.value + job.tile_n) * p.chunks * k_vectors * TILE_N * VECTOR;
  writer.group = job.group;
  ROLLED for (int n = 0; n < TILE_N; n += COLUMNS) {
    const bool whole = p.patch.piece == VECTOR;
    const WarpRedo again{a, p.c.a, job.group, rows, packed + n * VECTOR, p.k_order, p.chunks, k_vectors, whole};
    WarpgroupAccumulators<MMAS_M, LANE_COLUMNS, COLUMNS> sums;
    sum_in_rounds(flat(sums.acc), any_in_warp, [&](auto round) { return again.add_round<round.value>(sums.acc); });
    write_parts(sums, acc, writer, rows, job.tile_n * TILE_N + n, p);
  }
}

// For the warpgroup that has no part in a job.
INLINE void pass_over(PatchRing& patches, WeightRing& ring, const Params& p) {
  ROLLED for (int chunk = 0; chunk < p.chunks; chunk++) {
    patches.await(), patches.release(), patches.next();
    ROLLED for (int stage = 0; stage < p.chunk_stages; stage++) ring.await(), ring.release(), ring.next();
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    warpgroup_patch(const __grid_constant__ ptx::TensorMap weights_map, const A::Element* __restrict__ a,
                    const OperandType* packed, Out* __restrict__ out, const Bias* __restrict__ bias,
                    const Residual* __restrict__ residual, const __grid_constant__ Params p) {
  // The shuffle tells the compiler that a warp takes one branch as a whole.
  const unsigned warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);
  u8* const memory = shared_memory;
  const Accumulators first_tile{reinterpret_cast<Acc*>(memory + STAGES * STAGE_BYTES), threadIdx.x % 32};
  auto* const barriers = reinterpret_cast<ptx::Barrier*>(first_tile.later(CONSUMER_WARPS).data);
  WeightRing weights{memory, STAGE_BYTES, barriers, p.on_trial != 0};
  PatchRing patches{reinterpret_cast<u8*>(barriers) + 384, p.patch_bytes, barriers + 2 * STAGES, p.on_trial != 0};
  if (threadIdx.x == 0)
    ptx::prefetch_map(&weights_map), weights.init(1, CONSUMER_WARPS), patches.init(LOADER_WARPS, CONSUMER_WARPS);
  __syncthreads();

  if (warp <= LOADER_WARPS) {
    ptx::shrink_registers<PRODUCER_REGISTERS>();
    if (warp < LOADER_WARPS)
      load_patches(patches, a, p);
    else
      load_weights(weights, weights_map, p);
  } else {
    ptx::grow_registers<CONSUMER_REGISTERS>();
    const unsigned share = warp - LOADER_WARPS - 1;
    const Accumulators acc = first_tile.later(share);
    // A pair's job is a block's last, and its blocks are neighbours.
    const bool idles = blockIdx.x < p.jobs - p.whole_jobs && blockIdx.x % 2 != share / 4;
    const index_t stop = idles ? p.whole_jobs : p.jobs;
    Consumer consumer;
    TurnSet spoilt;
    ROLLED for (index_t number = blockIdx.x; number < stop; number += gridDim.x) {
      consumer.find_windows(p.tiling, share * WARP_M);
      consumer.multiply(patches, weights, p);
      if (PHASED && any_in_warp(any_non_finite(flat(consumer.acc)))) {
        spoilt.add(number / gridDim.x);
        continue;
      }
      const Job job(p, number);
      const TileRows tile(p.tiling, job.tile);
      const LaterRows rows{tile, index_t(share * WARP_M)};
      const Writer writer{out, bias, residual, p.c.to, job.group};
      if (LANE_COLUMNS > 2 && p.whole_vectors)
        consumer.write_directly(writer, rows, job.tile_n * TILE_N);
      else
        write_parts(consumer, acc, writer, rows, job.tile_n * TILE_N, p);
    }
    if (idles) pass_over(patches, weights, p);

    // Spoilt jobs wait until now, because ptxas lets no two wgmmas overlap if one may follow an mma.sync.
    if constexpr (PHASED) {
      if (spoilt.is_empty()) return;
      ROLLED for (index_t number = blockIdx.x, turn = 0; number < stop; number += gridDim.x, turn++)
        if (spoilt.may_hold(turn)) redo(Job(p, number), share, a, packed, acc, Writer{out, bias, residual, p.c.to}, p);
    }
  }
}
