// y[n, c] = the mean of the whole plane x[n, c], read in aligned chunks of 16 bytes.
//
// An output is one plane if x is PLANAR, and a chunk of channels if they come last. `lanes` threads of a warp share
// it, and add their sums in a fixed tree. A thread takes OUTPUTS small planes at once, to have enough reads under way.
// Both arrays are dense, and x is a whole number of chunks.
#include "index.cuh"
#include "pool_mean.cuh"

struct Params {
  index_t outputs, cells;
  Divisor units;         // chunks of channels
  Divisor lanes, slots;  // their product is a warp
  Sum count, reciprocal;
};

constexpr int CHUNK = 16 / sizeof(T), CHANNELS = PLANAR ? 1 : CHUNK, TERMS = DEPTH / OUTPUTS;

// A thread's chunks are those at first, first + step, ... below end. A plane's own elements start at `start`.
struct Chunks { index_t start, first, end; };

INLINE Chunks chunks_of(const Params& p, index_t output, index_t lane) {
  if (output >= p.outputs) return {};
  if (PLANAR) return {output * p.cells, (output * p.cells & -CHUNK) + lane * CHUNK, (output + 1) * p.cells};
  const index_t unit = take_digit(output, p.units), cell_step = p.units.value * CHUNK;
  const index_t start = output * p.cells * cell_step + unit * CHUNK;
  return {start, lane < p.cells ? start + lane * cell_step : start + p.cells * cell_step, start + p.cells * cell_step};
}

// The chunk's first element is the plane's `cell`-th. Its neighbours' elements may be NaN, so they are not added.
INLINE Vector<Sum, CHANNELS> sum_of(const Vector<T, CHUNK>& chunk, index_t cell, index_t cells) {
  Vector<Sum, CHANNELS> sums{};
  UNROLL for (int i = 0; i < CHUNK; i++) {
    if (!PLANAR) sums[i % CHANNELS] = convert<Sum>(chunk[i]);
    else if (inside(cell + i, cells)) sums[0] = add(sums[0], convert<Sum>(chunk[i]));
  }
  return sums;
}

extern "C" __global__ void __launch_bounds__(THREADS)
pool_whole(const T* __restrict__ x, T* __restrict__ y, const Params p) {
  // Adjacent threads read adjacent chunks.
  index_t warp = index_t(blockIdx.x) * THREADS + threadIdx.x;
  const index_t low = take_digit(warp, PLANAR ? p.lanes : p.slots), high = take_digit(warp, PLANAR ? p.slots : p.lanes);
  const index_t lane = PLANAR ? low : high, first_output = warp * OUTPUTS * p.slots.value + (PLANAR ? high : low);
  const index_t step = p.lanes.value * CHUNK * (PLANAR ? 1 : p.units.value);

  Chunks chunks[OUTPUTS];
  UNROLL for (int o = 0; o < OUTPUTS; o++) chunks[o] = chunks_of(p, first_output + o * p.slots.value, lane);
  Vector<Sum, CHANNELS> sums[OUTPUTS] = {};
  index_t done = 0;
  _Pragma("unroll 1") do {
    Vector<T, CHUNK> read[OUTPUTS][TERMS];
    UNROLL for (int o = 0; o < OUTPUTS; o++)
      UNROLL for (int t = 0; t < TERMS; t++) {
        const index_t at = chunks[o].first + done + t * step;
        read[o][t] = load_or_zeros<CHUNK>(x, at, at < chunks[o].end);
      }
    UNROLL for (int o = 0; o < OUTPUTS; o++)
      UNROLL for (int t = 0; t < TERMS; t++)
        sums[o] = add(sums[o], sum_of(read[o][t], chunks[o].first + done + t * step - chunks[o].start, p.cells));
    done += TERMS * step;
  } while (OUTPUTS == 1 && chunks[0].first + done < chunks[0].end);

  _Pragma("unroll 1") for (int apart = 1; apart < p.lanes.value; apart *= 2)
    UNROLL for (int o = 0; o < OUTPUTS; o++)
      UNROLL for (int c = 0; c < CHANNELS; c++)
        sums[o][c] = add(sums[o][c], shuffle_xor(sums[o][c], PLANAR ? apart : apart * p.slots.value));

  UNROLL for (int o = 0; o < OUTPUTS; o++) {
    const index_t output = first_output + o * p.slots.value;
    if (lane == 0 && output < p.outputs)
      store(y + output * CHANNELS, convert_each<T>(mean(sums[o], p.count, p.reciprocal)));
  }
}
