// A box of a dense array, moved between global and shared memory 16 bytes at a time however odd its rows are.
//
// The box is one run of consecutive elements, or several evenly spaced ones. Each run lies in shared memory at the
// same distance from a 16-byte boundary as in the array, so only its two ends can need narrower accesses.
#include "async_copy.cuh"
#include "pool_view.cuh"

// Axis 0 is the plane, and the others are the spatial axes.
struct TileLayout {
  index_t scale[4], lead[4], trail[4];  // steps a to b need the cells from a * scale + lead to b * scale + trail
  index_t pitches[4];                   // in shared memory
  index_t along[4], across[4];          // what each further cell adds to a run's length, and to the number of runs
  index_t run_step, run_pitch;
  index_t start;  // in shared memory
};

struct Operand {
  index_t offset, channel_step, steps[4], sizes[4];
  TileLayout tile;
};

// The threads that copy one run together.
struct Teams { Divisor size; index_t count; };

template <class Element>
INLINE View<Element> global_view(Element* array, const Operand& operand, index_t plane, index_t channel) {
  View<Element> view{array + (operand.offset + plane * operand.steps[0] + channel * operand.channel_step)};
  UNROLL for (int a = 0; a < 3; a++) view.high[a] = operand.sizes[a + 1], view.steps[a] = operand.steps[a + 1];
  return view;
}

struct Tile {
  static constexpr int CHUNK = 16 / sizeof(T);
  const Operand& operand;
  index_t low[4], high[4], first = 0, length = 1, runs = 1;

  INLINE Tile(const Operand& operand, const index_t (&begin)[4], const index_t (&end)[4]) : operand(operand) {
    const TileLayout& layout = operand.tile;
    UNROLL for (int a = 0; a < 4; a++) {
      low[a] = least(greatest<index_t>(begin[a] * layout.scale[a] + layout.lead[a], 0), operand.sizes[a] - 1);
      high[a] = greatest(least(end[a] * layout.scale[a] + layout.trail[a], operand.sizes[a]), low[a] + 1);
      first += low[a] * operand.steps[a];
      length += (high[a] - low[a] - 1) * layout.along[a];
      runs += (high[a] - low[a] - 1) * layout.across[a];
    }
  }

  INLINE static index_t round_down(index_t element) { return element & -CHUNK; }
  INLINE T* held() const { return reinterpret_cast<T*>(shared_memory) + int(operand.tile.start + (first & CHUNK - 1)); }

  template <class Element>
  INLINE View<Element> view(index_t plane) const {
    View<Element> view{held() + int((plane - low[0]) * operand.tile.pitches[0])};
    UNROLL for (int a = 0; a < 3; a++)
      view.low[a] = low[a + 1], view.high[a] = high[a + 1], view.steps[a] = operand.tile.pitches[a + 1];
    return view;
  }

  // A read takes whole chunks even past the ends of a run, but not past the array's.
  template <bool READ>
  INLINE void copy(Select<READ, const T, T>* array, const Teams& teams) const {
    index_t run = threadIdx.x;
    const int member = take_digit(run, teams.size), stride = teams.size.value * CHUNK;
    _Pragma("unroll 1") for (; run < runs; run += teams.count) {
      const index_t start = first + run * operand.tile.run_step, end = start + length;
      const index_t from = READ ? round_down(start) : least(round_down(start + CHUNK - 1), end);
      const index_t to = READ ? least(round_down(end + CHUNK - 1), round_down(operand.sizes[0] * operand.steps[0]))
                              : greatest(round_down(end), from);
      auto* global = array + start;
      T* shared = held() + int(run * operand.tile.run_pitch);
      const int head = from - start, tail = to - start;
      _Pragma("unroll 2") for (int i = head + member * CHUNK; i < tail; i += stride) {
        if constexpr (READ) start_copy<CHUNK>(shared + i, global + i, true);
        else store(global + i, load<CHUNK>(shared + i));
      }
      const int i = member < CHUNK ? member : tail + member - CHUNK;
      if (member < CHUNK ? i < head : i < length) {
        if constexpr (READ) shared[i] = global[i];
        else global[i] = shared[i];
      }
    }
  }
};
