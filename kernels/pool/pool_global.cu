// y[n, c] = the maximum or mean of the whole plane x[n, c], read in aligned vectors of 16 bytes.
//
// An output is one plane in NCHW, and a vector of channels in NHWC. `lanes` threads of a warp share
// it, and join their results in a fixed tree. A thread takes OUTPUTS small planes at once, to have enough reads in
// flight. A large plane is cut into parts, each an output of its own, which pool_gather.cu then merges.
// All arrays are dense.
//
// Given, beside the constants of cells.cuh:
//   NCHW       the layout; otherwise NHWC
//   RAGGED     whether x ends inside a vector, which it may in NCHW
//   THREADS    in a block
//   IN_FLIGHT  vectors that a thread accesses at once
//   OUTPUTS    that a thread shares those among
#include "common/index.cuh"
#include "pool/cells.cuh"

struct Params {
  index_t outputs, cells, part_cells, size;
  FastDivmod part_outputs;
  FastDivmod channel_vectors;      // in an NHWC cell
  FastDivmod lanes, warp_outputs;  // their product is a warp
  Sum count, reciprocal;
};

constexpr int VECTOR = 16 / sizeof(T), CHANNELS = NCHW ? 1 : VECTOR, TERMS = IN_FLIGHT / OUTPUTS;
constexpr bool SPLIT = OUTPUTS == 1;  // whether a plane may have several parts

using Partial = Select<IS_EXTREME, Maximum<T>, Total>;

// An output's cells start at element `start` of x, and at cell `skipped` of their plane. Counted from there, a
// thread's first vector starts at cell `first`.
struct Part {
  index_t start, skipped, cells, first;
};

INLINE Part part_of(const Params& p, index_t output, index_t lane) {
  if (output >= p.outputs) return {};
  index_t plane = SPLIT ? pop_coordinate(output, p.part_outputs) : output;
  const index_t skipped = SPLIT ? output * p.part_cells : 0;
  const index_t cells = SPLIT ? least(p.part_cells, p.cells - skipped) : p.cells;
  const index_t channel_vector = NCHW ? 0 : pop_coordinate(plane, p.channel_vectors), cell = plane * p.cells + skipped;
  if (NCHW) return {cell, skipped, cells, lane * VECTOR - (cell & VECTOR - 1)};
  return {(cell * p.channel_vectors.value + channel_vector) * VECTOR, skipped, cells, lane};
}

// Joins a cell that comes after all those joined so far.
INLINE void append(Total& total, T value, index_t) { total.join({convert<Sum>(value)}); }
INLINE void append(Maximum<T>& held, T value, index_t cell) {
  if (beats(value, held.value)) held = {value, cell};
}

INLINE Total shuffled(const Total& total, int mask) { return {shuffle_xor(total.value, mask)}; }
template <class E>
INLINE Maximum<E> shuffled(const Maximum<E>& held, int mask) {
  if constexpr (is_half<E>)
    return {{u16(shuffle_xor(u32(held.value.bits), mask))}, shuffle_xor(held.cell, mask)};
  else
    return {shuffle_xor(held.value, mask), shuffle_xor(held.cell, mask)};
}

template <class P>
INLINE void finish(const Params& p, T* y, i64* indices, P* partials, index_t at, index_t skipped,
                   P (&results)[CHANNELS]) {
  Vector<T, CHANNELS> values;
  Vector<i64, CHANNELS> cells;
  UNROLL for (int c = 0; c < CHANNELS; c++) {
    if constexpr (IS_EXTREME) values[c] = results[c].value, cells[c] = results[c].cell += skipped;
    else values[c] = convert<T>(mean<T>(results[c].value, p.count, p.reciprocal));
  }
  if (SPLIT && partials) UNROLL for (int c = 0; c < CHANNELS; c++) partials[at + c] = results[c];
  if (y) store(y + at, values);
  if (IS_EXTREME && indices) store(indices + at, cells);
}

template <class P>
INLINE P nothing() {
  if constexpr (IS_EXTREME) return {neutral(), 0};  // right as it is, if no cell displaces it
  else return {};
}

extern "C" __global__ void __launch_bounds__(THREADS)
pool_global(const T* __restrict__ x, T* __restrict__ y, i64* indices, Partial* partials, const Params p) {
  // Adjacent threads read adjacent vectors.
  index_t warp = index_t(blockIdx.x) * THREADS + threadIdx.x;
  const index_t low = pop_coordinate(warp, NCHW ? p.lanes : p.warp_outputs), high = pop_coordinate(warp, NCHW ? p.warp_outputs : p.lanes);
  const index_t lane = NCHW ? low : high, first_output = warp * OUTPUTS * p.warp_outputs.value + (NCHW ? high : low);
  const index_t step = p.lanes.value * (VECTOR / CHANNELS);
  const uindex_t pitch = NCHW ? 1 : p.channel_vectors.value * VECTOR;

  Part parts[OUTPUTS];
  Partial results[OUTPUTS][CHANNELS];
  UNROLL for (int o = 0; o < OUTPUTS; o++) {
    parts[o] = part_of(p, first_output + o * p.warp_outputs.value, lane);
    UNROLL for (int c = 0; c < CHANNELS; c++) results[o][c] = nothing<Partial>();
  }
  index_t done = 0;
  ROLLED do {
    Vector<T, VECTOR> read[OUTPUTS][TERMS];
    UNROLL for (int o = 0; o < OUTPUTS; o++)
      UNROLL for (int t = 0; t < TERMS; t++) {
        const index_t cell = parts[o].first + done + t * step;
        const index_t offset = parts[o].start + cell * pitch;
        const bool is_whole = !RAGGED || offset <= p.size - VECTOR;
        read[o][t] = load_or<VECTOR>(neutral(), x, offset, cell < parts[o].cells && is_whole);
      }
    UNROLL for (int o = 0; o < OUTPUTS; o++)
      UNROLL for (int t = 0; t < TERMS; t++)
        UNROLL for (int i = 0; i < VECTOR; i++) {
          // A vector at either end of a plane also holds cells of its neighbour.
          const index_t cell = parts[o].first + done + t * step + i / CHANNELS;
          if (!NCHW || inside(cell, parts[o].cells)) append(results[o][i % CHANNELS], read[o][t][i], cell);
        }
    done += TERMS * step;
  } while (OUTPUTS == 1 && parts[0].first + done < parts[0].cells);

  if constexpr (RAGGED)
    UNROLL for (int o = 0; o < OUTPUTS; o++)  // the cells of x's last vector, which were read as neutral
      ROLLED for (index_t cell = greatest((p.size & -VECTOR) - parts[o].start, index_t(0)); lane == 0 && cell < parts[o].cells; cell++)
        append(results[o][0], x[parts[o].start + cell], cell);

  ROLLED for (int apart = 1; apart < p.lanes.value; apart *= 2)
    UNROLL for (int o = 0; o < OUTPUTS; o++)
      UNROLL for (int c = 0; c < CHANNELS; c++)
        results[o][c].join(shuffled(results[o][c], NCHW ? apart : apart * p.warp_outputs.value));

  UNROLL for (int o = 0; o < OUTPUTS; o++) {
    const index_t output = first_output + o * p.warp_outputs.value;
    if (lane == 0 && output < p.outputs)
      finish(p, y, indices, partials, output * CHANNELS, parts[o].skipped, results[o]);
  }
}
