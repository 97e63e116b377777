// A convolution as a tiled GEMM. Reading windows in place makes it the implicit GEMM; reading a matrix that copy.cu
// laid out makes it the GEMM of im2col.
//
// A block owns one split-K slice of one tile of the result, and each warp a part of that tile. Operand tiles pass
// through a multistage ring in shared memory, and fragments are double-buffered in registers. The main loop has one
// barrier, at a tile's last MMA: by then the tile is in registers, so the next fetch may overwrite it.
//
// Given, beside the constants of common/contraction.cuh:
//   MATH_OP                 FMAs, mma.sync, or mma.sync with 3xTF32
//   TILE_M, TILE_N, TILE_K  a block's rows and columns, and the K of one stage
//   WARPS_M                 the warps that share out the rows
//   WARPS_K                 the warps that share out K, so that a small result fills the device in one launch.
//                           The rest share out the columns.
//   STAGES                  of the ring
//   WRITE_N                 the columns that pass through shared memory at a time on their way out: TILE_N, or fewer
//                           if that lets more blocks share an SM
//   A_ALONG_K, B_ALONG_K    whether the operand is K-major, in global and in shared memory
//   A_VECTOR, B_VECTOR      the elements in one load
//   A_GATHERED              whether tile_gatherer.cuh loads a. It is then K-major in shared memory only.
//   BANDED                  whether the zeros outside b are structural (see common/structural_zeros.cuh)
#include "gemm/warp_fma.cuh"
#include "gemm/warp_complex.cuh"
#include "gemm/shared_tile.cuh"
#include "gemm/tile_gatherer.cuh"
#include "gemm/tile_loader.cuh"
#include "common/structural_zeros.cuh"
#include "common/tile_writer.cuh"

// `stage_bytes` is a parameter because, knowing its bits, the compiler stops folding offsets into instructions.
struct Params {
  Contraction c;
  FastDivmod tiles_m, tiles_n, groups;
  int stage_bytes, whole_vectors;
};

constexpr bool ON_TENSOR_CORES = MATH_OP != MathOp::fma, TF32X3 = MATH_OP == MathOp::tf32x3;
constexpr int WARP_M = TILE_M / WARPS_M, WARP_N = TILE_N / (THREADS / 32 / WARPS_M / WARPS_K);
// Small tiles often have short sums, and skip the fetches past the end. Large ones gain more from a loop without
// branches.
constexpr bool SKIPS = TILE_M * TILE_N <= 4096;
// With a stage to spare, gathered elements wait in registers until the next fetch, which hides their latency.
constexpr bool STORES_LATE = A_GATHERED && STAGES > 2;

using Stored = Select<ON_TENSOR_CORES, OperandType, Acc>;
// Where ldmatrix cannot be used, a warp reads two 16-byte chunks from each of four lines, which needs another swizzle.
template <int ROWS, bool ALONG_K>
using Tile = SharedTile<Stored, ROWS, TILE_K, ALONG_K, ON_TENSOR_CORES && sizeof(Stored) >= (ALONG_K ? 8 : 4)>;
using TileA = Tile<TILE_M, A_ALONG_K>;
using TileB = Tile<TILE_N, B_ALONG_K>;
using Warp = Select<ON_TENSOR_CORES, WarpMma<Stored, WARP_M, WARP_N, TF32X3>, WarpFma<TileA, TileB, WARP_M, WARP_N>>;
using Accumulators = AccumulatorTile<TILE_M, WRITE_N, THREADS>;

// Takes the WRITE_N columns from `first` of what a warp stores. A warp that is no wider is checked as a whole instead.
struct SomeColumns {
  Accumulators tile;
  unsigned first;

  INLINE void put(unsigned m, unsigned n, Acc value) const {
    if (WARP_N <= WRITE_N || n - first < WRITE_N) tile.put(m, n % WRITE_N, value);
  }

  INLINE void put_pair(unsigned m, unsigned n, Acc left, Acc right) const {
    if (WARP_N <= WRITE_N || n - first < WRITE_N) tile.put_pair(m, n % WRITE_N, left, right);
  }
};

// A stage goes by its offset in shared memory.
INLINE TileA tile_a(int stage) { return {stage}; }
INLINE TileB tile_b(int stage) { return {stage + TileA::BYTES}; }

// Calls body(0) to body(COUNT - 1). The compiler may ignore a pragma, and an array indexed by the loop then leaves
// the registers.
template <int COUNT, class Body>
INLINE void unrolled(Body body) {
  if constexpr (COUNT > 1) unrolled<COUNT - 1>(body);
  body(COUNT - 1);
}

struct Job : TileJob<TILE_M, TILE_N> {
  index_t first, end;

  INLINE Job(index_t block, const Params& p) : TileJob(block, p.tiles_m, p.tiles_n, p.groups) {
    first = slice * p.c.slice_k, end = least(p.c.k.size, first + p.c.slice_k);
  }
};

template <class Source = A>
INLINE auto loader_of_a(const A::Element* a, const Params& p, const Job& job) {
  const Contraction& c = p.c;
  if constexpr (A_GATHERED)
    return TileGatherer<Source, TileA, M_ORDER>(a, c.a, c.to.m, c.k, job.group, job.m0, STAGES * p.stage_bytes);
  else
    return TileLoader<Source, TileA, A_VECTOR, M_ORDER>(a, c.a, c.to.m, job.group, job.m0);
}

// A cell of a that is not finite shows in every column, so the first few will do.
template <class Sums>
INLINE bool has_tainted_row(const Sums& warp) {
  Acc firsts[WARP_M / 8];
  UNROLL for (int i = 0; i < WARP_M / 8; i++) firsts[i] = warp.acc[i / 2][0][i % 2 * 2];
  return any_non_finite(firsts);
}

using LoaderOfB = TileLoader<B, TileB, B_VECTOR, N_ORDER>;

// Runs through K once more, and calls `use(fragments)` at each step. Only NaN and infinity lead here, so nothing waits
// in registers: needing more of them than the main loop would cost all data occupancy. ONES is for b's loader.
template <bool ONES, class Use>
INLINE void run_again(const A::Element* a, const B::Element* b, const Warp& warp, const Params& p, const Job& job,
                      Use use) {
  auto load_a = loader_of_a(a, p, job);
  LoaderOfB load_b(b, p.c.b, p.c.to.n, job.group, job.n0);
  int writing = 0;
  ROLLED for (index_t k0 = job.first; k0 < job.end + (STAGES - 1) * TILE_K; k0 += TILE_K) {
    const int reading = writing == (STAGES - 1) * p.stage_bytes ? 0 : writing + p.stage_bytes;
    if (k0 < job.end) {
      load_b.fetch<ONES>(tile_b(writing), p.c.k, k0, job.end);
      load_a.fetch(tile_a(writing), p.c.k, k0, job.end);
      if (!ONES) load_b.store_shared(tile_b(writing));
      load_a.store_shared(tile_a(writing));
    }
    if (k0 >= job.first + (STAGES - 1) * TILE_K) {
      UNROLL for (int k = 0; k < TILE_K / WARPS_K; k += Warp::STEP) {
        Warp::Fragments fragments;
        warp.read(fragments, tile_a(reading), tile_b(reading), k);
        use(fragments);
        __syncwarp();  // or the compiler would read all the steps' fragments at once
      }
    }
    end_copy_group();
    await_copies<STAGES - 2>();
    writing = reading;
  }
}

// 3xTF32 and a band's zeros make NaNs that the true sums do not have. This mends them, but for sums of finite numbers
// that have overflowed in 3xTF32, and returns whether there are any of those.
template <class Sums>
INLINE bool mend(Sums& warp, const A::Element* a, const B::Element* b, const Params& p, const Job& job) {
  if constexpr (TF32X3) {
    warp.finish();
    if (!any_in_block(warp.has_non_finite())) return false;
    run_again<false>(a, b, warp, p, job, [&](const auto& fragments) { warp.add_stand_ins(fragments); });
    return any_in_block(warp.settle());
  } else if constexpr (BANDED) {
    if (any_in_block(has_tainted_row(warp)))
      sum_in_rounds(flat(warp.acc), any_in_block, [&](auto round) {
        Recoder<Stored, round.value> recoder;
        run_again<round.value == Round::counts>(a, b, warp, p, job, [&](auto& fragments) {
          recoder.cells(flat(fragments.a));
          if (round.value != Round::counts) recoder.weights(flat(fragments.b));
          warp.accumulate(fragments);
        });
        return recoder.infinities;
      });
  }
  return false;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm(const A::Element* __restrict__ a, const B::Element* __restrict__ b, Acc* __restrict__ partials,
         Out* __restrict__ out, const Bias* __restrict__ bias, const Residual* __restrict__ residual, const Params p) {
  const Contraction& c = p.c;
  const Job job(blockIdx.x, p);
  const index_t first = job.first, end = job.end;

  auto load_a = loader_of_a(a, p, job);
  LoaderOfB load_b(b, c.b, c.to.n, job.group, job.n0);
  int last_fetched = 0;
  const auto fetch = [&](int stage, index_t k0) {
    const bool wanted = !SKIPS || k0 < end;
    if (wanted) load_b.fetch(tile_b(stage), c.k, k0, end);
    if (STORES_LATE && k0 > first && (!SKIPS || k0 - TILE_K < end)) load_a.store_shared(tile_a(last_fetched));
    if (wanted) load_a.fetch(tile_a(stage), c.k, k0, end);
    last_fetched = stage;
  };
  const auto store_shared = [&](int stage, index_t k0) {
    if (!SKIPS || k0 < end) {
      if (!STORES_LATE) load_a.store_shared(tile_a(stage));
      load_b.store_shared(tile_b(stage));
    }
    end_copy_group();
  };

  ROLLED for (int stage = 0; stage < STAGES - 1; stage++) {
    fetch(stage * p.stage_bytes, first + stage * TILE_K);
    store_shared(stage * p.stage_bytes, first + stage * TILE_K);
  }
  await_copies<STAGES - 2>();

  constexpr int STEPS = TILE_K / WARPS_K / Warp::STEP;
  static_assert(STEPS % 2 == 0, "each tile must start in the first set of registers");
  const unsigned share = threadIdx.x / 32 % WARPS_K, part = threadIdx.x / 32 / WARPS_K;
  Warp warp{part % WARPS_M * WARP_M, part / WARPS_M * WARP_N, share * (TILE_K / WARPS_K)};
  // FMAs and 3xTF32 have no registers to read ahead into, and take long enough for another warp to hide a read.
  constexpr bool READS_AHEAD = MATH_OP == MathOp::mma;
  Warp::Fragments fragments[2];
  warp.read(fragments[0], tile_a(0), tile_b(0), 0);
  const int last_stage = (STAGES - 1) * p.stage_bytes;
  int reading = 0, writing = last_stage;
  const auto multiply = [&](int step, index_t k0) {
    if (step == 0) fetch(writing, k0 + (STAGES - 1) * TILE_K);
    warp.accumulate(fragments[step % 2]);
  };
  const auto multiply_tiles = [&](index_t k0, index_t stop) {
    ROLLED for (; k0 < stop; k0 += TILE_K) {
      unrolled<STEPS>([&](int step) {
        if (!READS_AHEAD) multiply(step, k0);
        if (step == STEPS - 1) {
          store_shared(writing, k0 + (STAGES - 1) * TILE_K);
          await_copies<STAGES - 2>();
          writing = reading;
          reading = reading == last_stage ? 0 : reading + p.stage_bytes;
        }
        if (!SKIPS || step < STEPS - 1 || k0 + TILE_K < end)
          warp.read(fragments[(step + 1) % 2], tile_a(reading), tile_b(reading), (step + 1) % STEPS * Warp::STEP);
        if (READS_AHEAD) multiply(step, k0);
      });
    }
  };
  if constexpr (BANDED) {
    // Once tainted, a band's sums are worthless, so there is a look at them after each of a few ever longer runs.
    ROLLED for (index_t k0 = first, run = 4 * TILE_K; k0 < end; k0 += run, run = least(2 * run, end - k0)) {
      multiply_tiles(k0, least(k0 + run, end));
      if (any_in_block(has_tainted_row(warp))) break;
    }
  } else {
    multiply_tiles(first, end);
  }
  await_copies<0>();

  // NCHW kernels have no registers to keep the job through the main loop, so they work it out again. `reading` is never
  // negative, but the compiler does not know that, and so cannot reuse the first result.
  const Job done = OUT_ALONG_N ? job : Job(blockIdx.x + (reading < 0), p);
  const bool overflowed = mend(warp, a, b, p, done);
  const Accumulators acc{reinterpret_cast<Acc*>(shared_memory), threadIdx.x};
  ROLLED for (unsigned column = 0; column < TILE_N; column += WRITE_N) {
    const index_t m0 = done.m0, n0 = done.n0 + column;
    if (column > 0 && n0 >= c.to.n.size) break;
    if (column > 0) __syncthreads();
    if constexpr (WRITE_N == TILE_N)
      warp.store_accumulators(acc.later(share));
    else if (WARP_N > WRITE_N || warp.n0 - column < WRITE_N)
      warp.store_accumulators(SomeColumns{acc, column});
    if constexpr (WARPS_K > 1) acc.absorb<WARPS_K>();
    __syncthreads();
    if (overflowed) {
      acc.redo_non_finite(SuccessiveRows{c.to.m, m0}, c.to.n, n0, [&](const Index& row, const Index& column) {
        return direct_sum(a, b, c, done.group, row, column, done.first, done.end);
      });
      __syncthreads();
    }
    const TileWriter writer(acc, Writer{out, bias, residual, c.to, done.group});
    writer.write(partials, c, p.whole_vectors, done.slice, m0, n0);
  }
}
