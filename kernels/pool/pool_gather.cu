// Any pool, its gradient or col2im: each output reduces a box of its source.
//
//   forward:        y[o] = max, min or mean of x[i], over the cells i of window o
//   backward, max:  dx[i] = sum of dy[o], over the windows o on cell i with indices[o] == i
//   backward, avg:  dx[i] = sum of dy[tap of i in o, o] / divisor(o), over the windows o on cell i
//
// Only col2im's source depends on the tap. An output's terms are dealt out to `lanes` threads in each of `parts`
// blocks. With several parts, each block leaves a partial result, and a second launch of this kernel merges them.
// The order of every sum depends on the plan alone. Padding that is read counts as cells of its axis; other padding
// gives no terms.
//
// Finding the terms costs far more than adding them, so a thread may serve one place in several channels.
//
// Given:
//   index_t              the integer type of offsets
//   REDUCTION, BACKWARD  which formula
//   READS_PADDING        whether any axis has a padding mode or a fill
//   RANK, THREADS        spatial axes, and threads in a block
//   SETS, VECTOR         a thread has so many sets of channels, each of so many that one access takes
//   Source, Result       the arrays' element types
//   Sum, Real            the accumulators' type, and that of its real part
//   Fill                 the type of the fill, or of a complex one's two parts
#include "pool/mean.cuh"
#include "pool/ranges.cuh"

struct GatherAxis {
  Windows windows;
  FastDivmod outputs, workers;
  index_t first_output;
  index_t low, high;                  // of the source, in this launch
  index_t counted_low, counted_high;  // the cells that count toward an average's divisor
  index_t tap_step, plane_step;
  index_t before, size;  // where the source lies among the cells, if READS_PADDING
  int mode;
};

// The offset is that of coordinate 0 on each spatial axis, and of this launch's first batch and channel.
struct Strides {
  index_t offset, batch, channel, cell[RANK];
};

struct Params {
  GatherAxis axes[RANK];
  Strides source, result, indices;
  index_t outputs;                            // of threads that do not share theirs
  index_t channels, apart;                    // in this launch, and from one of a thread's sets to the next
  FastDivmod inner_channels, outer_channels;  // channels vary fastest or slowest, as they do in memory
  FastDivmod interleaved, lanes, parts;       // `interleaved` outputs take adjacent threads, to coalesce NHWC
  index_t first_part;                         // where partial results go, or -1 to write the result
  index_t merged_parts;                       // if not 0, reduce this many partial results and not the source
  i64 divisor;                                // 0 to count cells
  Fill fill[2];
};

constexpr bool SELECTS = IS_EXTREME && !BACKWARD;
constexpr int RUN = 64;  // terms that are summed before they join the total, which bounds rounding errors

struct Output {
  index_t batch, channel, at[RANK];  // the channel is the thread's first
};

using Partial = Select<SELECTS, Maximum<Source>, Total>;

struct Partials {
  Partial of[SETS][VECTOR];

  INLINE void join(const Partials& other) {
    UNROLL for (int s = 0; s < SETS; s++)
      UNROLL for (int v = 0; v < VECTOR; v++) of[s][v].join(other.of[s][v]);
  }

  // Terms that come after all of these cannot win a tie, which saves half the comparisons.
  template <class P = Partial>
  INLINE void append(const Partials& later) {
    if constexpr (SELECTS) {
      const bool is_first = static_cast<P&>(of[0][0]).cell < 0;
      UNROLL for (int s = 0; s < SETS; s++) {
        UNROLL for (int v = 0; v < VECTOR; v++) {
          P& held = of[s][v];
          if (is_first | beats(later.of[s][v].value, held.value)) held = later.of[s][v];
        }
      }
    } else join(later);
  }
};

INLINE bool has_set(const Params& p, const Output& output, int s) { return !s || output.channel + s * p.apart < p.channels; }

// Unsigned, since a launch's offset and a coordinate's share may each be out of range while their sum is not.
INLINE index_t offset(const Strides& steps, const Output& output, const index_t (&at)[RANK]) {
  uindex_t sum = steps.offset + uindex_t(output.batch) * steps.batch + uindex_t(output.channel) * steps.channel;
  UNROLL for (int a = 0; a < RANK; a++) sum += uindex_t(at[a]) * steps.cell[a];
  return sum;
}

INLINE index_t in_set(const Params& p, const Strides& steps, index_t first, int s, int v = 0) {
  return first + uindex_t(s * p.apart + v) * steps.channel;
}

INLINE index_t flat_cell(const Params& p, const index_t (&at)[RANK]) {
  index_t cell = 0;
  UNROLL for (int a = 0; a < RANK; a++) cell += at[a] * p.axes[a].plane_step;
  return cell;
}

INLINE Real divisor_of(const Params& p, const index_t (&position)[RANK]) {
  if (p.divisor) return Real(p.divisor);
  Real count = 1;
  UNROLL for (int a = 0; a < RANK; a++) {
    const GatherAxis& axis = p.axes[a];
    const index_t cells = count_cells(axis.windows, position[a], axis.counted_low, axis.counted_high);
    count = multiply(count, Real(greatest<index_t>(cells, 1)));
  }
  return count;
}

template <class T>
INLINE T fill_value(const Params& p) {
  if constexpr (is_complex<T>) return {p.fill[0], p.fill[1]};
  else return p.fill[0];
}

template <class T>
INLINE Vector<T, VECTOR> read(const T* at) {
  if constexpr (VECTOR > 1) return load<VECTOR>(at);
  else return {*at};
}

template <class P = Partial>
INLINE Partials terms(const Params& p, const Source* source, const i64* indices, const Output& output,
                      const index_t (&at)[RANK]) {
  index_t cell[RANK], tap = 0;
  bool real = true;
  UNROLL for (int a = 0; a < RANK; a++) {
    const GatherAxis& axis = p.axes[a];
    cell[a] = READS_PADDING ? source_cell(Padding(axis.mode), at[a] - axis.before, axis.size) : at[a];
    real &= !READS_PADDING || inside(cell[a], axis.size);
    if (BACKWARD && !IS_EXTREME) tap += tap_on(axis.windows, output.at[a], at[a]) * axis.tap_step;
  }
  const index_t from = offset(p.source, output, cell) + tap, picked = offset(p.indices, output, at);
  const Real divisor = BACKWARD && !IS_EXTREME ? divisor_of(p, at) : 1, reciprocal = divide(Real(1), divisor);

  // All loads are issued before the first is used.
  Vector<Source, VECTOR> values[SETS] = {};
  index_t argmax[SETS][VECTOR] = {};
  UNROLL for (int s = 0; s < SETS; s++) {
    // A set past the last channel reads the first again, which needs no branch.
    const int set = has_set(p, output, s) ? s : 0;
    if (real) values[s] = read(source + in_set(p, p.source, from, set));
    if (BACKWARD && IS_EXTREME) UNROLL for (int v = 0; v < VECTOR; v++) argmax[s][v] = indices[in_set(p, p.indices, picked, set, v)];
  }

  Partials found;
  UNROLL for (int s = 0; s < SETS; s++) {
    UNROLL for (int v = 0; v < VECTOR; v++) {
      P& term = found.of[s][v];
      if constexpr (SELECTS) term = {real ? values[s][v] : fill_value<decltype(term.value)>(p), flat_cell(p, at)};
      else {
        term.value = real ? convert<Sum>(values[s][v]) : fill_value<Sum>(p);
        if constexpr (BACKWARD && !IS_EXTREME) term.value = mean<Result>(term.value, divisor, reciprocal);
        if constexpr (BACKWARD && IS_EXTREME)
          if (argmax[s][v] != flat_cell(p, output.at)) term = {};
      }
    }
  }
  return found;
}

// Moves to the next row of the box, if it has one.
INLINE bool next_row(index_t (&at)[RANK], const Range (&box)[RANK]) {
  UNROLL for (int a = RANK - 2; a >= 0; a--) {
    at[a] += box[a].step;
    if (at[a] < box[a].end) return true;
    at[a] = box[a].first;
  }
  return false;
}

INLINE Partials gather(const Params& p, const Source* source, const i64* indices, const Output& output, index_t worker) {
  Range box[RANK];
  index_t at[RANK];
  UNROLL for (int a = RANK - 1; a >= 0; a--) {
    const GatherAxis& axis = p.axes[a];
    box[a] = BACKWARD ? positions_over(axis.windows, output.at[a], axis.low, axis.high)
                      : cells_of(axis.windows, output.at[a], axis.low, axis.high);
    at[a] = box[a].first += pop_coordinate(worker, axis.workers) * box[a].step;
    box[a].step *= axis.workers.value;
    if (is_empty(box[a])) return {};
  }
  if (worker) return {};

  constexpr int LAST = RANK - 1;
  Partials total, run;
  int length = 0;
  do {
    ROLLED for (at[LAST] = box[LAST].first; at[LAST] < box[LAST].end; at[LAST] += box[LAST].step) {
      run.append(terms(p, source, indices, output, at));
      if (!SELECTS && ++length % RUN == 0) total.join(run), run = {}, length = 0;
    }
  } while (next_row(at, box));
  total.join(run);
  return total;
}

template <class P = Partial>
INLINE void finish(const Params& p, Result* result, i64* indices, const Output& output, const Partials& partials) {
  const index_t to = offset(p.result, output, output.at), picked = offset(p.indices, output, output.at);
  const Real divisor = BACKWARD || IS_EXTREME ? 1 : divisor_of(p, output.at), reciprocal = divide(Real(1), divisor);
  UNROLL for (int s = 0; s < SETS; s++) {
    if (!has_set(p, output, s)) return;
    Vector<Result, VECTOR> values;
    UNROLL for (int v = 0; v < VECTOR; v++) {
      const P& partial = partials.of[s][v];
      if constexpr (SELECTS) {
        values[v] = partial.value;
        if (indices) indices[in_set(p, p.indices, picked, s, v)] = partial.cell;
      } else values[v] = convert<Result>(BACKWARD ? partial.value : mean<Result>(partial.value, divisor, reciprocal));
    }
    if (SELECTS && !result) continue;
    if constexpr (VECTOR > 1) store(result + in_set(p, p.result, to, s), values);
    else result[in_set(p, p.result, to, s)] = values[0];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
pool_gather(const Source* __restrict__ source, Result* result, i64* indices, Partials* partials, const Params p) {
  index_t block = blockIdx.x, thread = threadIdx.x;
  const index_t part = pop_coordinate(block, p.parts), neighbour = pop_coordinate(thread, p.interleaved);
  const index_t lane = pop_coordinate(thread, p.lanes);
  const index_t number = block * divide(THREADS, p.lanes) + thread * p.interleaved.value + neighbour;

  Output output;
  index_t rest = number;
  output.channel = pop_coordinate(rest, p.inner_channels);
  UNROLL for (int a = RANK - 1; a >= 0; a--)
    output.at[a] = p.axes[a].first_output + pop_coordinate(rest, p.axes[a].outputs);
  output.channel += pop_coordinate(rest, p.outer_channels);
  output.channel *= VECTOR;
  output.batch = rest;

  Partials partial;
  if (number < p.outputs) {
    if (!p.merged_parts) partial = gather(p, source, indices, output, part * p.lanes.value + lane);
    ROLLED for (index_t i = lane; i < p.merged_parts; i += p.lanes.value)
      partial.join(partials[i * p.outputs + number]);
  }

  Partials* mine = reinterpret_cast<Partials*>(shared_memory) + threadIdx.x;
  for (int half = p.lanes.value / 2; half; half /= 2) {
    if (lane >= half && lane < 2 * half) *mine = partial;
    __syncthreads();
    if (lane < half) partial.join(mine[half * p.interleaved.value]);
  }

  if (lane || number >= p.outputs) return;
  if (p.first_part >= 0) partials[(p.first_part + part) * p.outputs + number] = partial;
  else finish(p, result, indices, output, partial);
}
