// A 16-bit weight gradient on wgmma, with each input cell loaded once for all taps. It reads any layout in place.
//
// The first warps load tiles into a ring. Two consumer warpgroups share out the part's K vectors, eight to a wgmma:
// they take those rows from x's patch with ldmatrix, and wgmma reads the filters, its columns, from y's.
//
// Given, beside the constants of patch/gradient.cuh:
//   THREADS             that load tiles
//   CONSUMER_REGISTERS  of a thread; the loaders keep the rest
#include "hopper/pin_each.cuh"
#include "hopper/stage_ring.cuh"
#include "patch/gradient.cuh"

constexpr int STAGES = 2, CONSUMER_WARPS = 8, MMAS = K_VECTORS / 8, FIRST_MMAS = (MMAS + 1) / 2;
static_assert(THREADS == 32 * CONSUMER_WARPS && MMAS > 1);

using Ring = StageRing<STAGES>;

INLINE void load_tiles(Ring ring, const X::Element* x, const Y::Element* y, const WeightPart& part) {
  const Params& p = part.p;
  write_zeros();
  // wgmma reads whole steps of y, so zeros follow the tile's last position.
  for (int i = threadIdx.x; i < STAGES * FILTERS / 8 * 16; i += THREADS) {
    const int m = p.tiling.positions + i % 16, vector = i / 16 / STAGES, stage = i / 16 % STAGES;
    u8* const cell = ring.memory + stage * p.tile_bytes + p.y_start + vector * p.y_patch.vector_pitch + m * 16;
    if (m < p.padded_positions) store<4>(reinterpret_cast<u32*>(cell), {});
  }
  // One counter stands for the tile and the ring's position, as the loads leave few registers.
  ROLLED for (unsigned turn = 0; part.slice + index_t(turn) * p.tile_step < p.tiles; turn++) {
    ring.stage = turn % STAGES, ring.lap = turn / STAGES % 2;
    ring.claim();
    part.load(x, y, part.slice + index_t(turn) * p.tile_step, ring.data() - shared_memory);
    ptx::cp_async_wait<0>();
    ptx::fence_for_wgmma();
    ring.publish();
  }
}

// Starts wgmma I of a step, and those after it. Each waits for the last one that used its registers.
template <int I, int COUNT, int RING>
INLINE void start_step(float (&acc)[COUNT][FILTERS / 2], u32 (&rows)[RING][4], Window window, const int (&k_offsets)[COUNT], u64 filters) {
  constexpr int SINCE = I >= RING ? RING : 1 + (COUNT - 1 - I) % RING + I;
  ptx::wgmma_wait<SINCE - 1>();
  ptx::ldmatrix<true>(rows[I % RING], window.under(k_offsets[I]));
  pin_each(rows[I % RING]);
  ptx::wgmma_fence();
  if constexpr (same<OperandType, f16>) ptx::wgmma_f16<false>(acc[I], rows[I % RING], filters, true);
  else ptx::wgmma_bf16<false>(acc[I], rows[I % RING], filters, true);
  ptx::wgmma_commit();
  if constexpr (I + 1 < COUNT) start_step<I + 1>(acc, rows, window, k_offsets, filters);
}

template <int COUNT>
INLINE void write_partials(const float (&acc)[COUNT][FILTERS / 2], float* partials, bool adding, const WeightPart& part, int k_vector0) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int i = 0; i < COUNT; i++)
    UNROLL for (int half = 0; half < 2; half++) {
      const Column column = part.column(partials, k_vector0 + 8 * i + half, lane / 4, lane % 4 * 2);
      UNROLL for (int j = 0; j < FILTERS / 4; j++)
        column.put(j / 2 * 8 + j % 2, acc[i][j / 2 * 4 + 2 * half + j % 2], adding);
    }
}

// For a warpgroup that has COUNT of the part's wgmmas, from `first` on.
template <int COUNT>
INLINE void consume(Ring ring, float* partials, const Params& p, int first) {
  const int lane = threadIdx.x % 32, k_vector0 = 8 * first + threadIdx.x / 32 % 4 * 2, m = lane / 16 * 8 + lane % 8;
  // ptxas keeps 28 registers from wgmmas. If it then runs short, it waits for each before it starts the next.
  u32 rows[least(COUNT, (CONSUMER_REGISTERS - 28 - COUNT * FILTERS / 2) / 4)][4];
  int k_offsets[COUNT];
  const WeightPart part{p};
  UNROLL for (int i = 0; i < COUNT; i++) k_offsets[i] = p.k_offset[part.k_vector0 + k_vector0 + 8 * i + lane / 8 % 2];

  ROLLED for (index_t tile = part.slice; tile < p.tiles;) {
    const bool adding = FLUSHES && tile > part.slice;
    float acc[COUNT][FILTERS / 2] = {};
    pin_each(acc);
    ROLLED for (index_t left = p.chain; (!FLUSHES || left > 0) && tile < p.tiles; left--, tile += p.tile_step) {
      const int start = ring.data() - shared_memory;
      // The leading offset is between sets of eight positions, and the stride between vectors of filters.
      const u64 filters = ptx::matrix_descriptor(ring.data() + p.y_start, 8, p.y_patch.vector_pitch / 16);
      ring.await();
      Window next_window = Window::at(start, m);
      ROLLED for (int m0 = 0; m0 < p.padded_positions; m0 += 16) {
        const Window window = next_window;
        next_window = Window::at(start, m0 + 16 + m);
        start_step<0>(acc, rows, window, k_offsets, filters + m0);
      }
      ptx::wgmma_wait<0>();
      __syncwarp();
      ring.release();
      ring.next();
    }
    pin_each(acc);
    // Unless it is pinned here, the compiler works out all the addresses before the loop, and spills them.
    unsigned own_k_vector0 = k_vector0;
    ptx::pin(own_k_vector0);
    write_partials(acc, partials, adding, part, own_k_vector0);
    if (!FLUSHES) break;
  }
}

extern "C" __global__ void __launch_bounds__(2 * THREADS, 1)
warpgroup_gradient(const X::Element* __restrict__ x, const Y::Element* __restrict__ y, float* __restrict__ partials,
                   const __grid_constant__ Params p) {
  // The shuffle tells the compiler that a warpgroup takes one branch as a whole.
  const unsigned warpgroup = __shfl_sync(0xffffffff, threadIdx.x / 128, 0);
  u8* const tiles = shared_memory + ZEROS_BYTES;
  const Ring ring{tiles, p.tile_bytes, reinterpret_cast<ptx::Barrier*>(tiles + STAGES * p.tile_bytes), p.on_trial != 0};
  if (threadIdx.x == 0) ring.init(THREADS / 32, CONSUMER_WARPS);
  __syncthreads();

  if (warpgroup < 2) {
    ptx::shrink_registers<256 - CONSUMER_REGISTERS>();
    load_tiles(ring, x, y, WeightPart{p});
  } else {
    ptx::grow_registers<CONSUMER_REGISTERS>();
    if (MMAS % 2 && warpgroup == 3) consume<MMAS / 2>(ring, partials, p, FIRST_MMAS);
    else consume<FIRST_MMAS>(ring, partials, p, (warpgroup - 2) * FIRST_MMAS);
  }
}
