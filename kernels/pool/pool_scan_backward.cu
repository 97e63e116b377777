// dx[i] = sum of dy[o], over the windows o along one axis with argmax[o] == i.
//
// A window's argmax never lies before that of an earlier window on its line (lines.cuh), so the windows of one cell
// are a run of consecutive ones. A thread adds up the runs in its chunk of windows, and a scan across threads joins
// the runs that go on. Only the thread in which a run ends writes its sum.
//
// A block owns a tile of cells, and reads all the windows on them. Where those would be too many, it owns a tile of
// windows instead, and scatters its runs to a dx of zeros. Its first and last runs may go on in other tiles, so they
// become the windows of a further launch. Where the windows come in slabs, each line's last run is carried to the next.
//
// Given, beside the constants of lines.cuh:
//   SCATTERS        whether a block owns windows
//   MOVES           windows that a thread reads: CHUNK, or fewer if a stride leaves the last chunks without any
//   DILATED         whether the dilation is above 1
//   Source, Result  the element types of dy and dx
//   Index           that of argmax, which holds cells of this axis
//   Sum             the accumulators' type
#include "pool/lines.cuh"

struct Params {
  Tiling tiling;
  FastDivmod from_interleaved, to_interleaved;
  FastDivmod owned_step;
  Map owned;                  // the cell or the position at each place
  Map dy, argmax, dx, edges;  // their `along` is for one element
  Map carry;
  Windows windows;
  index_t low, high, first_cell, end_cell;  // the positions and the cells of this launch
  int longest_run;                          // in chunks
  int continues;                            // whether there is a carry to read
  int pitch, sums_pitch;
};

// A window's amount, and its target: a place in the tile, or if SCATTERS a cell, or -1 if there is nothing to write.
using Share = Indexed<Sum>;

// Copies this thread's share of the windows to `row`. Targets are the `span` cells from `first` on.
INLINE void stage(const Params& p, const Lane& lane, const Source* dy, const Index* argmax, const Range& windows,
                  index_t first, index_t span, Share* row) {
  const index_t dy_start = lane.at(p.dy, 0), argmax_start = lane.at(p.argmax, 0);
  Source amounts[MOVES] = {};
  index_t cells[MOVES];
  UNROLL for (int i = 0; i < MOVES; i++) {
    const index_t position = windows.first + lane.moved(i) * windows.step;
    cells[i] = -1;
    if (position < windows.end) {
      amounts[i] = dy[stepped(dy_start, position, p.dy.along)];
      cells[i] = argmax[stepped(argmax_start, position, p.argmax.along)];
    }
  }
  UNROLL for (int i = 0; i < MOVES; i++) {
    const index_t into = uindex_t(cells[i]) - first;
    const index_t target = SCATTERS ? cells[i] : DILATED ? divide(into, p.windows.dilation) : into;
    row[lane.moved(i)] = {convert<Sum>(amounts[i]), inside(into, span) ? target : -1};
  }
  __syncthreads();
}

// Calls `write` once with the total of each run in `row` that has a target, and with whether none follows.
// Only chunks with some of the first `count` shares are read.
template <class Write>
INLINE void each_run(const Params& p, const Lane& lane, const Share* row, index_t count, Write write) {
  const Share* own = row + lane.chunk * CHUNK;
  Share shares[CHUNK];
  const bool has_windows = lane.chunk * CHUNK < count;
  Share last = shares[0] = has_windows ? own[0] : Share(Sum{}, -1);
  if (has_windows) UNROLL for (int i = 1; i < CHUNK; i++) {
    shares[i] = own[i];
    last = shares[i] = {shares[i].index == last.index ? add(last.value, shares[i].value) : shares[i].value, shares[i].index};
  }

  // Afterwards `carried` is the whole of the run that the chunk before ends with.
  Share *lasts = reinterpret_cast<Share*>(shared_memory) + threadIdx.x;
  const int thread_step = p.from_interleaved.value;
  *lasts = last;
  __syncthreads();
  ROLLED for (int apart = 1; apart < p.longest_run; apart *= 2) {
    const Share earlier = lasts[lane.chunk >= apart ? -apart * thread_step : 0];
    if (lane.chunk >= apart && earlier.index == last.index) last.value = add(earlier.value, last.value);
    __syncthreads();
    *lasts = last;
    __syncthreads();
  }
  if (!has_windows) return;
  const Share carried = lane.chunk ? lasts[-thread_step] : Share(Sum{}, -1);
  const index_t following = (lane.chunk + 1) * CHUNK < count ? own[CHUNK].index : -1;
  UNROLL for (int i = 0; i < CHUNK; i++) {
    const auto [amount, target] = shares[i];
    const index_t next = i + 1 < CHUNK ? shares[i + 1].index : following;
    if (target >= 0 & target != next) write(target, target == carried.index ? add(carried.value, amount) : amount, next < 0);
  }
}

INLINE void scatter(const Params& p, const Lane& lane, const Source* dy, const Index* argmax, Share* row, Result* dx,
                    Sum* edges, index_t* edge_cells, Sum* carry, index_t* carry_cells) {
  const Range windows = {lane.at(p.owned, lane.tile * p.tiling.advance), p.high, p.owned.along};
  const index_t slot = lane.at(p.carry, 0);
  const Share carried = carry && p.continues && lane.exists ? Share(carry[slot], carry_cells[slot]) : Share(Sum{}, -1);
  stage(p, lane, dy, argmax, windows, p.first_cell, lane.exists ? p.end_cell - p.first_cell : 0, row);
  const index_t start = lane.at(p.dx, 0), front = lane.at(p.edges, 2 * lane.tile), back = front + p.edges.along;
  const index_t count = least(divide_up(windows.end - windows.first, p.owned_step), p.tiling.owned);
  const index_t first = row[0].index, last = row[greatest<index_t>(count, 1) - 1].index;
  if (edges && lane.exists && !lane.chunk) {
    edge_cells[front] = first, edge_cells[back] = last;
    if (first == last) edges[back] = {};
  }
  each_run(p, lane, row, p.tiling.owned, [&](index_t cell, Sum sum, bool ends) {
    if (cell == carried.index) sum = add(carried.value, sum);
    if (carry && ends) carry[slot] = sum, carry_cells[slot] = cell;
    if (edges && (cell == first | cell == last)) edges[cell == first ? front : back] = sum;
    else dx[stepped(start, cell, p.dx.along)] = convert<Result>(sum);
  });
}

INLINE void gather(const Params& p, const Lane& lane, const Source* dy, const Index* argmax, Share* row, Sum* sums, Result* dx) {
  const index_t dilation = p.owned.along, span = p.tiling.owned * dilation;
  const index_t first = lane.at(p.owned, lane.tile * p.tiling.advance);
  Sum* own_sums = sums + lane.row * p.sums_pitch;
  UNROLL for (int i = 0; i < CHUNK; i++) own_sums[lane.chunk * CHUNK + i] = {};
  Range windows = positions_over(p.windows, first, p.low, p.high);
  windows.end = positions_over(p.windows, first + span - dilation, p.low, p.high).end;
  stage(p, lane, dy, argmax, windows, first, span, row);
  const index_t count = divide_up(windows.end - windows.first, p.windows.period);
  each_run(p, lane, row, count, [&](int place, Sum sum, bool) { own_sums[place] = sum; });
  __syncthreads();

  const Lane writer(p.tiling, p.to_interleaved);
  const index_t tile_start = writer.at(p.owned, writer.tile * p.tiling.advance), start = writer.at(p.dx, 0);
  const index_t end = writer.exists ? least(tile_start + span, p.end_cell) : 0;
  UNROLL for (int i = 0; i < CHUNK; i++) {
    const index_t cell = tile_start + writer.moved(i) * dilation;
    const Result sum = convert<Result>(sums[writer.row * p.sums_pitch + writer.moved(i)]);
    if (cell < end) dx[stepped(start, cell, p.dx.along)] = sum;
  }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
pool_scan_backward(const Source* __restrict__ dy, const Index* __restrict__ argmax, Result* __restrict__ dx,
                   Sum* __restrict__ edges, index_t* __restrict__ edge_cells, Sum* carry, index_t* carry_cells, const Params p) {
  Share* tile = reinterpret_cast<Share*>(shared_memory) + blockDim.x;
  const Lane lane(p.tiling, p.from_interleaved);
  Share* row = tile + lane.row * p.pitch;
  if constexpr (SCATTERS) scatter(p, lane, dy, argmax, row, dx, edges, edge_cells, carry, carry_cells);
  else gather(p, lane, dy, argmax, row, reinterpret_cast<Sum*>(tile + int(p.tiling.tile_lines) * p.pitch), dx);
}
