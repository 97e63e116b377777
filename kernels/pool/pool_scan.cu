// A pool along one axis, or an average's gradient, at a cost for each cell that does not depend on the window.
//
//   forward:   y[o] = max, min or mean of x[o * stride + t * dilation - before], over the taps t
//   backward:  dx[i] = sum of dy[o] / divisor(o), over the windows o on cell i
//
// Both reduce a window at every place of a line (lines.cuh). Going forward only each stride-th is written, and going
// backward the source has zeros between its elements. As van Herk, Gil and Werman do, a thread shares the work of its
// chunk's windows: each is a suffix of the chunk, a middle that they all have, and a prefix of the cells after that.
// Nothing is ever subtracted, so no value reaches a window that it is not in, and cells are joined in their order.
//
// Where a window is longer than a tile, the tile leaves out a gap that is in all of its windows. Earlier launches of
// this kernel have reduced the gaps.
//
// Given, beside the constants of lines.cuh:
//   REDUCTION, BACKWARD  which formula
//   SHORT_TAPS           the window, if it is no longer than a chunk, or else 0
//   MODE                 of the padding that is left once cells are clamped
//   SPREAD, STRIDED      whether the source, and the result, has an element only at each stride-th place
//   DIVIDES, COUNTED     whether sums are divided, and if so whether by their own count and not by a constant
//   INDEXED, Index       whether a maximum carries its flat index along, and the type that it is written in
//   SourceIndex          the type of the indices that an earlier pass has left
//   Source, Result       the arrays' element types
//   Sum, Real            the accumulators' type, and that of its real part
//   Value                the type of partial results in memory: Sum, or for an extreme Source
//   Filler               the type of the fill, or of a complex one's two parts
#include "pool/lines.cuh"
#include "pool/mean.cuh"

// A place's `coordinate` is a cell of the axis, or for a strided array its position times the stride.
struct Side {
  FastDivmod interleaved, stride;
  Map coordinate, array;  // the array's `along` is for one cell or position
  index_t low, high;      // the first and last coordinate that is read, or position that is written
};

struct Params {
  Tiling tiling;
  Side from, to;
  Map plane, indices, gaps;  // `plane` gives what a cell adds to its flat index
  index_t size;
  FastDivmod lattice;  // clamping moves a cell by multiples of this
  Windows windows;
  Windows owned_starts;  // as long as a tile, so that those on its last place are the ones that start in it
  index_t counted_low, counted_high;
  index_t gap;  // places that are left out after the owned ones
  int taps;     // of a window, without the gap
  int group;    // chunks whose totals are joined beforehand, where a middle has many
  int pitch;
  Real count, reciprocal;
  Filler fill[2];
};

// A 16-bit float in a whole word, so that it moves through shared memory with its index in one access.
struct Word {
  u32 bits;

  Word() = default;
  template <class T>
  INLINE explicit Word(T value) : bits(value.bits) {}
  template <class T>
  INLINE explicit operator T() const {
    return {u16(bits)};
  }
};

using Held = Select<INDEXED && is_half<Value>, Word, Comparable<Value>>;

struct Plain {
  Held value;
};

using Item = Select<INDEXED, Indexed<Held>, Plain>;

template <class I>
INLINE I joined(const I& earlier, const I& later) {
  if constexpr (IS_EXTREME) {
    const bool wins = beats(Comparable<Value>(later.value), Comparable<Value>(earlier.value));
    if constexpr (INDEXED)
      return {wins ? later.value : earlier.value, wins ? later.index : earlier.index};
    else
      return {wins ? later.value : earlier.value};
  } else
    return {add(earlier.value, later.value)};
}

template <class I = Item>
INLINE I item_of(Value value, index_t index) {
  if constexpr (INDEXED)
    return {Held(value), index};
  else
    return {Held(value)};
}

template <class T>
INLINE T averaged(const Params& p, T sum, index_t position) {
  if constexpr (!COUNTED) return mean<Result>(sum, p.count, p.reciprocal);
  const Real count = Real(greatest<index_t>(count_cells(p.windows, position, p.counted_low, p.counted_high), 1));
  return mean<Result>(sum, count, divide(Real(1), count));
}

template <class T>
INLINE T fill_value(const Params& p) {
  if constexpr (is_complex<T>)
    return {p.fill[0], p.fill[1]};
  else
    return p.fill[0];
}

// Copies this thread's share of its line's cells to `row`. Those that no result needs may be anything.
INLINE void stage(const Params& p, const Lane& lane, const Source* source, const SourceIndex* indices, Item* row) {
  const Side& from = p.from;
  const index_t dilation = from.coordinate.along, origin = lane.at(from.coordinate, 0);
  const index_t first = origin + (lane.tile * p.tiling.advance + lane.chunk) * dilation, step = lane.chunks * dilation;
  const index_t last = first + (CHUNK - 1) * step + p.gap * dilation, start = lane.at(from.array, 0);

  index_t cells[CHUNK];
  UNROLL for (int i = 0; i < CHUNK; i++) cells[i] = first + i * step;
  if (!SHORT_TAPS && p.gap)
    UNROLL for (int i = 0; i < CHUNK; i++) cells[i] += lane.moved(i) < p.tiling.owned ? 0 : p.gap * dilation;

  if constexpr (BACKWARD) {
    UNROLL for (int i = 0; i < CHUNK; i++) {
      index_t position = cells[i];
      const bool real = inside(position - from.low, from.high + 1 - from.low);
      cells[i] = real & !(SPREAD && pop_coordinate(position, from.stride)) ? position : -1;
    }
  } else if (first < 0 || last > least(from.high, p.size - 1)) {
    // An extreme may ignore its padding. The line's nearest cell then serves instead, since the window has that too.
    const index_t lattice = p.lattice.value, low = origin + divide_up(from.low - origin, p.lattice) * lattice;
    const index_t reached = origin + divide(greatest<index_t>(from.high - origin, 0), p.lattice) * lattice;
    const index_t high = least(greatest(reached, from.low), from.high);  // a line may have no cell at all
    UNROLL for (int i = 0; i < CHUNK; i++) {
      cells[i] = least(greatest(cells[i], low), high);
      if (MODE != Padding::replicate) cells[i] = source_cell(MODE, cells[i], p.size);
    }
  }

  // All loads are issued before the first is used.
  const auto is_real = [&](int i) { return MODE != Padding::zeros || inside(cells[i], p.size); };
  Source values[CHUNK] = {};
  index_t inner[CHUNK];
  UNROLL for (int i = 0; i < CHUNK; i++) {
    const index_t offset = stepped(start, cells[i], from.array.along);
    if (is_real(i)) values[i] = source[offset];
    inner[i] = INDEXED && indices && is_real(i) ? indices[offset] : 0;
  }
  UNROLL for (int i = 0; i < CHUNK; i++) {
    Value value = convert<Value>(values[i]);
    if constexpr (BACKWARD && DIVIDES) value = averaged(p, value, cells[i]);
    if constexpr (!BACKWARD) value = is_real(i) ? value : fill_value<Value>(p);
    row[lane.moved(i)] = item_of(value, stepped(inner[i] + lane.at(p.plane, 0), cells[i], p.plane.along));
  }
}

// Reduces COUNT windows that start at `cells`. `middle` is all that they share, which ends before `tail`.
template <int COUNT>
INLINE void scan(Item* windows, const Item* cells, Item middle, const Item* tail) {
  windows[COUNT - 1] = middle;
  UNROLL for (int i = COUNT - 2; i >= 0; i--) windows[i] = joined(cells[i], windows[i + 1]);
  Item prefix;
  UNROLL for (int i = 1; i < COUNT; i++) {
    prefix = i == 1 ? tail[0] : joined(prefix, tail[i - 1]);
    windows[i] = joined(windows[i], prefix);
  }
}

// SHORT_TAPS adjacent windows share only one cell.
template <int FIRST = 0>
INLINE void short_windows(Item (&windows)[CHUNK], const Item* cells) {
  constexpr int COUNT = least(greatest(SHORT_TAPS, 1), CHUNK - FIRST);
  Item middle = cells[FIRST + COUNT - 1];
  UNROLL for (int i = COUNT; i < SHORT_TAPS; i++) middle = joined(middle, cells[FIRST + i]);
  scan<COUNT>(windows + FIRST, cells + FIRST, middle, cells + FIRST + SHORT_TAPS);
  if constexpr (FIRST + COUNT < CHUNK) short_windows<FIRST + COUNT>(windows, cells);
}

// A middle is its chunk's last cell, some whole chunks, and the start of one more. Each thread reduces its own chunk
// for the others, and leaves that in `totals` and `starts`.
INLINE void long_windows(Item (&windows)[CHUNK], const Params& p, const Lane& lane, const Item* own, const Value* gaps,
                         const index_t* gap_indices) {
  Item* totals = reinterpret_cast<Item*>(shared_memory) + threadIdx.x;
  Item *starts = totals + blockDim.x, *groups = starts + blockDim.x;
  const int apart = p.from.interleaved.value, further = u32(p.taps - 1) / CHUNK, rest = u32(p.taps - 1) % CHUNK;

  Item cells[CHUNK];
  UNROLL for (int i = 0; i < CHUNK; i++) cells[i] = own[i];
  Item total = cells[0];
  if (p.gap && lane.chunk * CHUNK == p.tiling.owned) {
    const index_t offset = lane.at(p.gaps, lane.tile);
    total = joined(item_of(gaps[offset], INDEXED ? gap_indices[offset] : 0), total);
  }
  UNROLL for (int i = 0; i < CHUNK; i++) {
    if (i) total = joined(total, cells[i]);
    if (i == rest) *starts = total;
  }
  *totals = total;
  __syncthreads();
  if (p.group) {
    if (lane.chunk + p.group <= lane.chunks)
      _Pragma("unroll 4") for (int i = 1; i < p.group; i++) total = joined(total, totals[i * apart]);
    *groups = total;
    __syncthreads();
  }
  if (lane.chunk * CHUNK >= p.tiling.owned) return;

  Item middle = IS_EXTREME ? cells[CHUNK - 1] : Item{};
  int next = 1;
  ROLLED for (; p.group && next + p.group <= further; next += p.group) middle = joined(middle, groups[next * apart]);
  ROLLED for (; next < further; next++) middle = joined(middle, totals[next * apart]);
  middle = joined(middle, starts[further * apart]);
  // A sum takes its middle last, so that the few cells at its ends are not each rounded at the scale of the whole.
  scan<CHUNK>(windows, cells, IS_EXTREME ? middle : cells[CHUNK - 1], own + p.taps);
  if constexpr (!IS_EXTREME) UNROLL for (int i = 0; i < CHUNK; i++) windows[i] = joined(windows[i], middle);
}

template <class I>
INLINE void write(const Params& p, const Lane& lane, const I* row, Result* result, Index* indices) {
  const Side& to = p.to;
  const index_t dilation = to.coordinate.along, tile_start = lane.at(to.coordinate, lane.tile * p.tiling.advance);
  const index_t start = lane.at(to.array, 0), index_start = lane.at(p.indices, 0);
  const auto put = [&](I window, index_t position, bool wanted) {
    Result value;
    if constexpr (IS_EXTREME) value = Result(window.value);
    else value = convert<Result>(DIVIDES && !BACKWARD ? averaged(p, window.value, position) : window.value);
    if (wanted & (!INDEXED || result)) result[stepped(start, position, to.array.along)] = value;
    if constexpr (INDEXED)
      if (wanted) indices[stepped(index_start, position, p.indices.along)] = window.index;
  };

  const index_t end = lane.exists ? to.high + 1 : 0, last = tile_start + (p.tiling.owned - 1) * dilation;
  if constexpr (STRIDED) {
    const Range all = positions_over(p.owned_starts, last, 0, end);
    _Pragma("unroll 2") for (index_t at = all.first + lane.chunk * all.step; at < all.end; at += lane.chunks * all.step)
      put(row[divide(at * to.stride.value - tile_start, p.owned_starts.dilation)], at, true);
  } else {
    UNROLL for (int i = 0; i < CHUNK; i++) {
      const index_t position = tile_start + lane.moved(i) * dilation;
      put(row[lane.moved(i)], position, position < least(last + 1, end));
    }
  }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
pool_scan(const Source* __restrict__ source, const SourceIndex* __restrict__ source_indices, const Value* __restrict__ gaps,
          const index_t* __restrict__ gap_indices, Result* __restrict__ result, Index* __restrict__ indices, const Params p) {
  Item* tile = reinterpret_cast<Item*>(shared_memory) + (SHORT_TAPS ? 0 : 3 * blockDim.x);
  const Lane reader(p.tiling, p.from.interleaved);
  stage(p, reader, source, source_indices, tile + reader.row * p.pitch);
  __syncthreads();

  Item *own = tile + reader.row * p.pitch + reader.chunk * CHUNK, windows[CHUNK];
  const bool has_windows = reader.chunk * CHUNK < p.tiling.owned;
  if constexpr (!SHORT_TAPS) long_windows(windows, p, reader, own, gaps, gap_indices);
  else if (has_windows) short_windows(windows, own);
  __syncthreads();
  if (has_windows) UNROLL for (int i = 0; i < CHUNK; i++) own[i] = windows[i];
  __syncthreads();

  const Lane writer(p.tiling, p.to.interleaved);
  write(p, writer, tile + writer.row * p.pitch, result, indices);
}
