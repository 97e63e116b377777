// A convolution as a warp-specialised GEMM with TMA and wgmma, for Hopper.
//
// A job is one split-K slice of one tile of the result. Blocks are persistent, and take every gridDim.x-th job.
// A block's first warp is the producer: it fills a ring of stages, each lane starting one TMA box. The consumer
// warpgroups multiply them, each its own rows. Both sides count the same jobs and steps, and meet only at the ring's
// mbarriers. So the next job's stages load while each consumer warp writes out through an AccumulatorTile of its own.
//
// Given, beside the constants of common/contraction.cuh:
//   CONSUMERS                   warpgroups that multiply
//   TILE_M, TILE_N, TILE_K      a job's rows and columns, and the K of one stage
//   STAGES                      of the ring
//   WRITE_N                     the columns that a warp writes at a time
//   TF32X3                      whether float32 is multiplied as 3xTF32; b's high and low parts then have a map each
//   A_ALONG_K, B_ALONG_K        whether the operand is K-major
//   A_LINE_BYTES, B_LINE_BYTES  the width of a TMA box, which is also its swizzle
//   B_OF_PIXELS                 whether b is an activation, which TMA reads in im2col mode as it always does a
//   B_NCHW                      whether b is an NCHW output gradient: wgmma needs TF32 operands K-major
#include "hopper/stage_ring.cuh"
#include "common/tile_writer.cuh"
#include "hopper/warpgroup_mma.cuh"

// `padded_k` is k with each tap's channels rounded up to whole steps; the copies fill the rest with zeros.
// A slice has `slice_steps` steps, and the first `long_slices` have one more.
// With B_NCHW, K is made of runs of `b_run` adjacent pixels, one run for each image. b's map numbers them as groups.
struct Params {
  Contraction c;
  Dimension padded_k;
  Mapping a, b;
  FastDivmod tiles_m, tiles_n, groups, b_run;
  index_t jobs, slice_steps, long_slices, whole_vectors, on_trial;
};

constexpr int THREADS = 128 * (1 + CONSUMERS), MMAS_M = TILE_M / CONSUMERS / 64;
// Between them the warpgroups may have no more registers than the block starts with.
constexpr int PRODUCER_REGISTERS = CONSUMERS == 2 ? 40 : 32, CONSUMER_REGISTERS = CONSUMERS == 2 ? 232 : 160;

using TileA = TmaTile<TILE_M, A_LINE_BYTES, A_ALONG_K, true>;
using TileB = TmaTile<TILE_N, B_LINE_BYTES, B_ALONG_K, B_OF_PIXELS>;
using Ring = StageRing<STAGES>;
constexpr int STAGE_BYTES = TileA::BYTES + (TF32X3 ? 2 : 1) * TileB::BYTES;
using Accumulators = AccumulatorTile<16, WRITE_N, 32>;

struct Job : TileJob<TILE_M, TILE_N> {
  index_t first, end;  // along `padded_k`

  INLINE Job(const Params& p, index_t number) : TileJob(number, p.tiles_m, p.tiles_n, p.groups) {
    first = (slice * p.slice_steps + least(slice, p.long_slices)) * TILE_K;
    end = first + (p.slice_steps + (slice < p.long_slices)) * TILE_K;
  }
};

INLINE void produce(Ring ring, const ptx::TensorMap& a, const ptx::TensorMap& b, const ptx::TensorMap& b_low,
                    const Params& p) {
  const Contraction& c = p.c;
  const int box = threadIdx.x;
  ROLLED for (index_t number = blockIdx.x; number < p.jobs; number += gridDim.x) {
    const Job job(p, number);
    const Index m = coordinates<M_ORDER>(TileA::box_row(job.m0, box % TileA::BOXES, c.to.m.size), c.to.m);
    const Index n = coordinates<N_ORDER>(TileB::box_row(job.n0, box % TileB::BOXES, c.to.n.size), c.to.n);
    ROLLED for (index_t k = job.first; k < job.end; k += TILE_K) {
      const Index term = coordinates<K_ORDER>(k, p.padded_k);
      u8* const b_data = ring.data() + TileA::BYTES;
      ring.claim_for_tma();
      if (box < TileA::BOXES) TileA{ring.data()}.load(box, a, p.a, c.a, job.group, m, term, ring.full());
      if (box < TileB::BOXES) {
        index_t run = k;
        const Index b_term = B_NCHW ? Index{pop_coordinate(run, p.b_run)} : term;
        const index_t group = job.group + (B_NCHW ? run * p.groups.value : 0);
        TileB{b_data}.load(box, b, p.b, c.b, group, n, b_term, ring.full());
        if (TF32X3) TileB{b_data + TileB::BYTES}.load(box, b_low, p.b, c.b, group, n, b_term, ring.full());
      }
      ring.next();
    }
  }
}

// The value of k at which a step starts, or the last one ends.
INLINE index_t unpadded(index_t k, const Params& p) {
  const index_t channel = pop_coordinate(k, p.padded_k.count);
  return least(k * p.c.k.count.value + channel, p.c.k.size);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    warpgroup_gemm(const __grid_constant__ ptx::TensorMap a_map, const __grid_constant__ ptx::TensorMap b_map,
                   const __grid_constant__ ptx::TensorMap b_low_map, const A::Element* __restrict__ a,
                   const B::Element* __restrict__ b, Acc* __restrict__ partials, Out* __restrict__ out,
                   const Bias* __restrict__ bias, const Residual* __restrict__ residual, const Params p) {
  const Contraction& c = p.c;
  // The shuffle tells the compiler that a warp takes one branch as a whole.
  const unsigned warp = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);
  // Swizzled tiles must start at a multiple of 1024 bytes.
  u8* const memory = shared_memory + (-ptx::shared_address(shared_memory) & 1023);
  Ring ring{memory, STAGE_BYTES, reinterpret_cast<ptx::Barrier*>(memory + STAGES * STAGE_BYTES), p.on_trial != 0};
  if (threadIdx.x == 0) ptx::prefetch_map(&a_map), ptx::prefetch_map(&b_map), ring.init(1, 4 * CONSUMERS);
  __syncthreads();

  if (warp < 4) {
    ptx::shrink_registers<PRODUCER_REGISTERS>();
    if (warp == 0) produce(ring, a_map, b_map, b_low_map, p);
  } else {
    ptx::grow_registers<CONSUMER_REGISTERS>();
    const unsigned first_row = (warp / 4 - 1) * MMAS_M * 64;
    const auto acc = Accumulators{reinterpret_cast<Acc*>(ring.barriers + 2 * STAGES), threadIdx.x % 32}.later(warp - 4);
    WarpgroupMma<TileA, TileB, MMAS_M> warpgroup;
    ROLLED for (index_t number = blockIdx.x; number < p.jobs; number += gridDim.x) {
      const Job job(p, number);
      warpgroup.multiply(ring, first_row, (job.end - job.first) / TILE_K);

      constexpr int ACROSS = TILE_N / WRITE_N;
      ROLLED for (int part = 0; part < MMAS_M * ACROSS; part++) {
        const index_t m0 = job.m0 + first_row + part / ACROSS * 64 + warp % 4 * 16;
        const index_t n0 = job.n0 + part % ACROSS * WRITE_N;
        if (m0 >= c.to.m.size || n0 >= c.to.n.size) continue;
        warpgroup.store_accumulators(acc, part);
        __syncwarp();
        if (TF32X3 && warpgroup.in_doubt) {
          acc.redo_non_finite(SuccessiveRows{c.to.m, m0}, c.to.n, n0, [&](const Index& row, const Index& column) {
            return direct_sum(a, b, c, job.group, row, column, unpadded(job.first, p), unpadded(job.end, p));
          });
          __syncwarp();
        }
        const TileWriter writer(acc, Writer{out, bias, residual, c.to, job.group});
        writer.write(partials, c, p.whole_vectors, job.slice, m0, n0);
        __syncwarp();
      }
    }
  }
}
