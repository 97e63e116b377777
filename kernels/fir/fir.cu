// out[position] = epilogue(sum over taps of weights[tap] * source[position + tap]), on FMA units: any pass of any
// convolution, as many short FIR filters. Positions and taps are points of the lattices in lattice.cuh, in which no
// stride or dilation is left. gpuconv/gpu/fir/correlation.py says what the coordinates are.
//
// A block owns one split-K slice of one tile of positions, and takes the taps in stages. A stage's taps form lines of
// up to LINE_TAPS along coordinate 0. A thread owns RUN successive positions along that coordinate, and slides each
// line over them in registers. Where a tile has few positions, a team of threads shares out the lines.
// Only real taps are multiplied, so a NaN stays in its windows.
//
// Given, beside the constants of lattice.cuh, common/epilogue.cuh and common/fill.cuh:
//   Source, Weight   the element types of the two operands
//   OperandType      what both are converted to before they are multiplied
//   CONJUGATE_SOURCE, CONJUGATE_WEIGHTS  for complex gradients
//   SOURCE_MODES     the source's Padding along each axis, as the digits of an octal number
//   PICKS_WEIGHTS[]  whether each position along a coordinate has weights of its own, as a filter or a group does
//   RUN, LINE_TAPS   as above
//   SKIPS_PADDING    whether the weights are really the input, whose NaNs must not meet the source's padding
//   MOST_THREADS, BLOCKS_PER_SM  the launch bounds
#include "common/epilogue.cuh"
#include "common/fill.cuh"
#include "common/non_finite.cuh"
#include "fir/lattice.cuh"

struct Params {
  Fill fill;
  Lattice source, weights, out;
  Strides bias, residual;
  index_t positions[COORDINATES], taps[COORDINATES];
  FastDivmod tiles[COORDINATES], stages[COORDINATES];
  FastDivmod subtiles[COORDINATES], lines[COORDINATES];  // in a tile, and in a stage
  FastDivmod tap_step;                                   // of the weights' coordinate 0
  index_t source_reach[AXES];                            // from a tile's first cell to its last
  index_t stage_count, slice_stages, slice_step;
  int line_count, table_count, table_byte, team, member_pitch;
};

constexpr int VECTOR = 16 / sizeof(Acc);
using Sums = Vector<Acc, RUN>;

// Where a line begins in the two tiles. A table in shared memory has one for each line of each set of weights.
struct alignas(16) Line {
  int source, weights, taps;
};

template <class T>
INLINE T& real_part(T& x) {
  return x;
}
template <class T>
INLINE T& real_part(Complex<T>& x) {
  return x.real;
}
INLINE bool is_negative_zero(float x) { return bit_cast<u32>(x) == 1u << 31; }
INLINE bool is_negative_zero(double x) { return bit_cast<u64>(x) == 1ull << 63; }

// If it MARKS the padding, that is -0, and real cells that were -0 become +0.
template <bool MARKS = false>
INLINE void load_source(const Source* source, const Params& p, const Point& origin) {
  constexpr bool PLAIN = same<Source, Acc> && same<OperandType, Acc> && !CONJUGATE_SOURCE && !HAS_FILL && !MARKS;
  const Acc padding = MARKS ? convert<Acc>(-0.0f) : padding_value<Acc>(p.fill);
  load_tile<SOURCE, SOURCE_MODES, PLAIN>(source, p.source, origin, padding, [](Source x) {
    const Acc cell = conjugate_if<CONJUGATE_SOURCE>(convert<Acc>(convert<OperandType>(x)));
    return MARKS ? add(cell, Acc{}) : cell;
  });
}

INLINE void load_weights(const Weight* weights, const Params& p, const Point& origin) {
  constexpr bool PLAIN = same<Weight, Acc> && same<OperandType, Acc> && !CONJUGATE_WEIGHTS;
  load_tile<WEIGHTS, 0, PLAIN>(weights, p.weights, origin, Acc{}, [](Weight x) {
    return conjugate_if<CONJUGATE_WEIGHTS>(convert<Acc>(convert<OperandType>(x)));
  });
}

INLINE void list_lines(Line* table, const Params& p, const Point& origin) {
  ROLLED for (int number = threadIdx.x; number < p.table_count; number += blockDim.x) {
    index_t rest = number;
    Point point = origin;
    Line line = {};
    bool real = true;
    UNROLL for (int picking = 0; picking < 2; picking++) {
      UNROLL for (int i = 0; i < COORDINATES; i++) {
        if (PICKS_WEIGHTS[i] != picking) continue;
        const int local = pop_coordinate(rest, picking ? p.subtiles[i] : p.lines[i]) * (i ? 1 : LINE_TAPS);
        point[i] += local;
        line.weights += local * p.weights.pitch[i];
        if (!picking) line.source += local * p.source.pitch[i], real &= point[i] < p.taps[i];
      }
    }
    const Indices indices = indices_of(p.weights, point);
    UNROLL for (int axis = 0; axis < AXES; axis++) real &= inside(indices[axis], p.weights.size[axis]);
    const index_t last = p.weights.size[AXIS_OF[0]] - 1 - indices[AXIS_OF[0]];
    if (real) line.taps = least<index_t>(divide(last, p.tap_step) + 1, LINE_TAPS);
    table[number] = line;
  }
}

// Whether a tile of the source would hold nothing but zero padding.
INLINE bool is_padding(const Params& p, const Point& origin) {
  const Indices first = indices_of(p.source, origin);
  bool outside = false;
  UNROLL for (int axis = 0; axis < AXES; axis++)
    if (!HAS_FILL && mode_of(SOURCE_MODES, axis) == Padding::zeros)
      outside |= first[axis] + p.source_reach[axis] < 0 || first[axis] >= p.source.size[axis];
  return outside;
}

// A WHOLE line has LINE_TAPS, and needs no branches.
template <bool WHOLE>
INLINE void slide(Sums& sums, const Acc* cells, const Acc* weights, int count) {
  Vector<Acc, VECTOR> window[(RUN + LINE_TAPS) / VECTOR + 1], taps;
  UNROLL for (int i = 0; i * VECTOR < RUN - 1; i++) window[i] = load<VECTOR>(cells + i * VECTOR);
  UNROLL for (int tap = 0; tap < LINE_TAPS; tap++) {
    if (!WHOLE && tap >= count) break;
    const int newest = tap + RUN - 1;
    if (newest % VECTOR == 0) window[newest / VECTOR] = load<VECTOR>(cells + newest);
    if (tap % VECTOR == 0) taps = load<VECTOR>(weights + tap);
    UNROLL for (int i = 0; i < RUN; i++)
      sums[i] = multiply_add(taps[tap % VECTOR], window[(tap + i) / VECTOR][(tap + i) % VECTOR], sums[i]);
  }
}

INLINE void slide_past_padding(Sums& sums, const Acc* cells, const Acc* weights, int count) {
  ROLLED for (int tap = 0; tap < count; tap++) {
    UNROLL for (int i = 0; i < RUN; i++) {
      Acc cell = cells[tap + i];
      if (!is_negative_zero(real_part(cell))) sums[i] = multiply_add(weights[tap], cell, sums[i]);
    }
  }
}

// A thread's share of a tile.
struct Subtile {
  int source = 0, sums = 0, first_line = 0, member;

  INLINE Subtile(const Params& p) {
    index_t rest = threadIdx.x;
    int lines = p.line_count;
    UNROLL for (int i = 0; i < COORDINATES; i++) {
      const int local = pop_coordinate(rest, p.subtiles[i]) * (i ? 1 : RUN);
      if (p.source.step[i]) source += local * p.source.pitch[i];
      sums += local * p.out.pitch[i];
      if (PICKS_WEIGHTS[i]) first_line += local * lines, lines *= p.subtiles[i].value;
    }
    member = rest;
  }

  // Adding up each stage by itself keeps rounding errors small.
  template <class Slide>
  INLINE Sums stage_sums(const Line* table, const Params& p, Slide slide_line) const {
    Sums found = {};
    if (member >= p.team) return found;
    ROLLED for (int i = first_line + member; i < first_line + p.line_count; i += p.team) {
      const Line line = table[i];
      slide_line(found, tile_of<Acc>(p.source) + source + line.source, tile_of<Acc>(p.weights) + line.weights, line.taps);
    }
    return found;
  }
};

INLINE void slide_any(Sums& sums, const Acc* cells, const Acc* weights, int count) {
  if (count == LINE_TAPS) slide<true>(sums, cells, weights, count);
  else if (count) slide<false>(sums, cells, weights, count);
}

INLINE void store_sums(Out* out, const Bias* bias, const Residual* residual, const Params& p, const Point& corner, index_t slice_offset) {
  const auto extent = [&](int i) { return int(least<index_t>(p.out.extent[i], p.positions[i] - corner[i])); };
  const auto store_run = [&](Run run, auto sum_at) {
    run.offset += slice_offset;
    _Pragma("unroll 4") for (int i = 0; i < run.count; i++, run.next(p.out)) {
      const Vector<Acc, 1> sum = {sum_at(tile_of<Acc>(p.out) + run.shared_offset)};
      const Indices indices = run.indices(p.out);
      if (inside(run.along, run.size))
        out[run.at(p.out, run.along)] = finish(sum, load_if<HAS_BIAS, 1>(bias + locate(p.bias, indices)),
                                  load_if<HAS_RESIDUAL, 1>(residual + locate(p.residual, indices)))[0];
    }
  };
  for_each_run<OUT, 0>(p.out, corner, extent, [&](const Run& run) {
    if (p.team == 1) return store_run(run, [](const Acc* terms) { return *terms; });
    store_run(run, [&](const Acc* terms) {
      Acc sum = {};
      _Pragma("unroll 4") for (int member = 0; member < p.team; member++) sum = add(sum, terms[member * p.member_pitch]);
      return sum;
    });
  });
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, BLOCKS_PER_SM)
    fir(const Source* source, const Weight* weights, Out* out, const Bias* bias, const Residual* residual,
        const Params p) {
  index_t slice = blockIdx.x;
  Point corner;
  UNROLL for (int i = 0; i < COORDINATES; i++) corner[i] = pop_coordinate(slice, p.tiles[i]) * p.out.extent[i];
  const Subtile subtile(p);
  Line* table = reinterpret_cast<Line*>(shared_memory + p.table_byte);

  Sums totals = {};
  const index_t end = least(p.stage_count, (slice + 1) * p.slice_stages);
  ROLLED for (index_t stage = slice * p.slice_stages; stage < end; stage++) {
    index_t rest = stage;
    Point in_source = corner, in_weights = corner;
    UNROLL for (int i = 0; i < COORDINATES; i++) {
      if (PICKS_WEIGHTS[i]) continue;
      in_weights[i] = pop_coordinate(rest, p.stages[i]) * p.lines[i].value * (i ? 1 : LINE_TAPS);
      in_source[i] += in_weights[i];
    }
    if (is_padding(p, in_source)) continue;
    load_source(source, p, in_source);
    load_weights(weights, p, in_weights);
    list_lines(table, p, in_weights);
    end_copy_group();
    await_copies<0>();
    Sums sums = subtile.stage_sums(table, p, slide_any);
    if constexpr (SKIPS_PADDING) {
      if (__syncthreads_or(any_non_finite(sums.values))) {
        load_source<true>(source, p, in_source);
        __syncthreads();
        sums = subtile.stage_sums(table, p, slide_past_padding);
      }
    }
    UNROLL for (int i = 0; i < RUN; i++) totals[i] = add(totals[i], sums[i]);
    __syncthreads();
  }

  if (subtile.member < p.team) store(tile_of<Acc>(p.out) + subtile.sums + subtile.member * p.member_pitch, totals);
  __syncthreads();
  store_sums(out, bias, residual, p, corner, slice * p.slice_step);
}
