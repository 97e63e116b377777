// A box of a dense array, moved between global and shared memory 16 bytes at a time however odd its rows are.
//
// The box is one run of consecutive elements, or several. Each run lies in shared memory at the same distance from
// a 16-byte boundary as in the array, so only its two ends can need narrower accesses.
#include "common/async_copy.cuh"
#include "pool/plane_view.cuh"

// Axis 0 is the plane, and the others are the spatial axes.
struct StagedLayout {
  index_t scale[4], lead[4], trail[4];  // steps a to b need the cells from a * scale + lead to b * scale + trail
  index_t pitches[4];                   // in shared memory
  index_t along[4];                     // what each further cell adds to a run's length
  FastDivmod frames, rows;              // of runs, in a plane
  FastDivmod team;                      // the threads that copy one run together
  index_t teams, runs;
  index_t margin;  // elements that are read on either side of a run
  index_t start;   // in shared memory
};

struct Operand {
  index_t offset, channel_step, steps[4], sizes[4];
  StagedLayout tile;
};

template <class Element>
INLINE PlaneView<Element> global_view(Element* array, const Operand& operand, index_t plane, index_t channel) {
  PlaneView<Element> view{array + (operand.offset + plane * operand.steps[0] + channel * operand.channel_step)};
  UNROLL for (int a = 0; a < 3; a++) view.sizes[a] = operand.sizes[a + 1], view.steps[a] = operand.steps[a + 1];
  return view;
}

struct StagedTile {
  static constexpr int VECTOR = 16 / sizeof(T);
  const Operand& operand;
  index_t low[4], high[4], first = 0, length = 1;

  INLINE StagedTile(const Operand& operand, const index_t (&begin)[4], const index_t (&end)[4]) : operand(operand) {
    const StagedLayout& layout = operand.tile;
    UNROLL for (int a = 0; a < 4; a++) {
      low[a] = least(greatest<index_t>(begin[a] * layout.scale[a] + layout.lead[a], 0), operand.sizes[a] - 1);
      high[a] = greatest(least(end[a] * layout.scale[a] + layout.trail[a], operand.sizes[a]), low[a] + 1);
      first += low[a] * operand.steps[a];
      length += (high[a] - low[a] - 1) * layout.along[a];
    }
  }

  INLINE static index_t round_down(index_t element) { return element & -VECTOR; }
  INLINE T* held() const { return reinterpret_cast<T*>(shared_memory) + int(operand.tile.start + (first & VECTOR - 1)); }

  template <class Element>
  INLINE PlaneView<Element> view(index_t plane) const {
    const index_t* pitches = operand.tile.pitches;
    PlaneView<Element> view{held(), uindex_t(plane - low[0]) * pitches[0]};
    UNROLL for (int a = 0; a < 3; a++) {
      view.sizes[a] = operand.sizes[a + 1], view.steps[a] = pitches[a + 1];
      view.origin -= view.offset(a, low[a + 1]);
    }
    return view;
  }

  // Calls `copy` with a run's start in the array and in shared memory, and this thread's number in the run's team.
  template <class Copy>
  INLINE void each_run(Copy copy) const {
    const StagedLayout& layout = operand.tile;
    index_t run = threadIdx.x;
    const int member = pop_coordinate(run, layout.team);
    ROLLED for (; run < layout.runs; run += layout.teams) {
      index_t plane = run;
      const index_t row = pop_coordinate(plane, layout.rows), frame = pop_coordinate(plane, layout.frames);
      const auto offset = [&](const index_t* steps) { return plane * steps[0] + frame * steps[1] + row * steps[2]; };
      if (plane < high[0] - low[0] && frame < high[1] - low[1] && row < high[2] - low[2])
        copy(first + offset(operand.steps), held() + int(offset(layout.pitches)), member);
    }
  }

  // Whole vectors as far as the array has them, and zeros past its ends.
  INLINE void read(const T* array) const {
    const index_t size = operand.sizes[0] * operand.steps[0];
    const int margin = operand.tile.margin, team = operand.tile.team.value;
    each_run([&](index_t start, T* shared, int member) {
      const int head = greatest<index_t>(round_down(start - margin), 0) - start;
      const int tail = least(round_down(start + length + margin + VECTOR - 1), round_down(size)) - start;
      _Pragma("unroll 2") for (int i = head + member * VECTOR; i < tail; i += team * VECTOR)
        start_copy<VECTOR>(shared + i, array + start + i, true);
      ROLLED for (int i = head - 1 - member; i >= -margin; i -= team) shared[i] = T{};
      ROLLED for (int i = tail + member; i < length + margin; i += team)
        shared[i] = start + i < size ? T(array[start + i]) : T{};
    });
  }

  template <class Element>
  INLINE void write(Element* array) const {
    each_run([&](index_t start, const T* shared, int member) {
      const int head = least<int>(-start & VECTOR - 1, length), tail = head + round_down(length - head);
      _Pragma("unroll 2") for (int i = head + member * VECTOR; i < tail; i += int(operand.tile.team.value) * VECTOR)
        store(array + start + i, load<VECTOR>(shared + i));
      const int i = member < VECTOR ? member : tail + member - VECTOR;
      if (member < VECTOR ? i < head : i < length) array[start + i] = shared[i];
    });
  }
};
