// Copies a box of cells between an array and shared memory. Cells outside the array read zero and are not written.
//
// A box has four axes. A thread works out one cell's coordinates and then makes a run of accesses along one axis, which
// the plan picks, so each further access costs a few additions. All sizes are run-time, the width of an access too.
//
// Given:
//   OperandType  what both factors are converted to before they are multiplied
#include "common/async_copy.cuh"
#include "common/index.cuh"

constexpr int CHANNEL = 0, DEPTH = 1, ROW = 2, COLUMN = 3;

struct Strides {
  index_t offset, image_step, step[4];
};

struct Box {
  Strides strides;
  index_t size[4];               // of the array
  index_t start[4], advance[4];  // tile t begins at cell start + t * advance
  int extent[4];
  int shared_offset, pitch[4];  // in shared memory
  int width;                    // elements in one access, which lies wholly inside the array or wholly outside
  int realigned;                // for unaligned 16-bit rows: access aligned 16 bytes anyway, and shift them into place
  int runs;                     // the product of `starts`
  FastDivmod starts[4];         // how many runs start along each axis
  int leap[4];                  // from one access of a run to the next; zero but for one axis
  int shared_leap;
  index_t global_leap;
};

// Which tile a block is working on.
struct TileIndex {
  index_t image, tile[4];

  INLINE index_t origin(const Box& box, int axis) const { return box.start[axis] + tile[axis] * box.advance[axis]; }
};

INLINE index_t locate(const Strides& strides, index_t image, const index_t (&cell)[4]) {
  index_t at = strides.offset + image * strides.image_step;
  UNROLL for (int axis = 0; axis < 4; axis++) at += cell[axis] * strides.step[axis];
  return at;
}

struct Run {
  index_t cell[4], at;
  int shared_offset;
  index_t along, stop, size;  // on the axis of the run; `size` is 0 if another axis has left the array

  INLINE bool in_box() const { return along < stop; }
  INLINE bool in_array() const { return inside(along, size); }

  INLINE void next(const Box& box) {
    UNROLL for (int axis = 0; axis < 4; axis++) cell[axis] += box.leap[axis];
    along += box.leap[0] + box.leap[1] + box.leap[2] + box.leap[3];
    at += box.global_leap;
    shared_offset += box.shared_leap;
  }
};

// INNER, which is CHANNEL or COLUMN, is the axis that neighbouring threads follow.
template <int INNER, class Visit>
INLINE void for_each_run(const Box& box, const TileIndex& tile_index, Visit visit) {
  ROLLED for (int number = threadIdx.x; number < box.runs; number += blockDim.x) {
    Run run = {};
    run.shared_offset = box.shared_offset;
    index_t rest = number;
    bool real = true;
    UNROLL for (int i = 0; i < 4; i++) {
      const int axis = (INNER + 4 - i) % 4;
      const int local = (i < 3 ? pop_coordinate(rest, box.starts[axis]) : rest) * (i ? 1 : box.width);
      const index_t origin = tile_index.origin(box, axis);
      run.cell[axis] = origin + local;
      run.shared_offset += local * box.pitch[axis];
      if (i && box.leap[axis]) {
        run.along = run.cell[axis];
        run.stop = origin + box.extent[axis];
        run.size = box.size[axis];
      } else {
        real &= inside(run.cell[axis], box.size[axis]) || (axis == COLUMN && box.realigned);
      }
    }
    if (!real) run.size = 0;
    run.at = locate(box.strides, tile_index.image, run.cell);
    visit(run);
  }
}

template <int N> struct Count { static constexpr int value = N; };

// Calls `use` with `width` as a constant.
template <int WIDEST, class Use>
INLINE void with_width(int width, Use use) {
  if constexpr (WIDEST == 1) use(Count<1>());
  else if (width == WIDEST) use(Count<WIDEST>());
  else with_width<WIDEST / 2>(width, use);
}

template <class T> constexpr int WIDEST = 16 / sizeof(T);
template <class T, int INNER> constexpr bool CAN_REALIGN = INNER == COLUMN && sizeof(T) == 2;

// Elements that are wider than an operand must be rounded as one is.
template <class Element>
using Rounded = Select<(sizeof(Element) > sizeof(OperandType)), OperandType, Element>;

template <class Element, class From>
INLINE Element as_cell(From x) {
  return convert<Element>(convert<Rounded<Element>>(x));
}

// Elements from the last 16-byte boundary to `at`.
template <class T>
INLINE int misalignment(const T* array, index_t at) {
  return (u32(reinterpret_cast<u64>(array)) / u32(sizeof(T)) + u32(at)) % WIDEST<T>;
}

// For what cp.async cannot copy or must convert. Loads come in batches, so that several are in flight before the first is needed.
// Each is stored as one vector if WHOLE, or else element by element, `pitch` apart.
template <int N, bool WHOLE, bool REALIGNED = false, class T, class From>
INLINE void load_through_registers(T* tile, int pitch, const From* array, const Box& box, Run run) {
  using Packed = Raw<N * sizeof(From)>;
  constexpr int BATCH = N == 1 || (!same<T, From> && sizeof(Packed) <= 8) ? 8 : 4;
  const auto shift = [&](const Run& at) { return REALIGNED ? misalignment(array, at.at) : 0; };
  run.size = greatest<index_t>(0, least(run.size, run.stop));
  ROLLED while (run.in_box()) {
    Packed batch[BATCH] = {};
    Run ahead = run;
    UNROLL for (int i = 0; i < BATCH; i++, ahead.next(box))
      if (ahead.in_array()) batch[i] = *reinterpret_cast<const Packed*>(array + (ahead.at - shift(ahead)));
    UNROLL for (int i = 0; i < BATCH && run.in_box(); i++, run.next(box)) {
      const auto values = bit_cast<Vector<From, N>>(batch[i]);
      T* first = tile + (run.shared_offset - shift(run));
      const Vector<T, N> cells = convert_each<T>(convert_each<Rounded<T>>(values));
      if constexpr (WHOLE) store(first, cells);
      else UNROLL for (int j = 0; j < N; j++) first[j * pitch] = cells[j];
    }
  }
}

// `origin` is the box's first column.
template <class T>
INLINE void load_realigned(T* tile, const T* array, const Box& box, index_t origin, Run run) {
  constexpr int N = WIDEST<T>;
  const index_t size = box.size[COLUMN], column = run.cell[COLUMN];
  const int local = column - origin, extent = box.extent[COLUMN];
  // Far enough from the ends of the box and of the row that no shift takes the access outside them.
  if (local >= N - 1 && local + N <= extent && column >= N - 1 && column + N <= size)
    return load_through_registers<N, false, true>(tile, 1, array, box, run);
  ROLLED for (; run.in_box(); run.next(box)) {
    const int shift = misalignment(array, run.at);
    Vector<T, N> values = {};
    UNROLL for (int j = 0; j < N; j++)
      if (run.in_array() && inside(column - shift + j, size)) values[j] = array[run.at - shift + j];
    UNROLL for (int j = 0; j < N; j++)
      if (inside(local - shift + j, extent)) tile[run.shared_offset - shift + j] = values[j];
  }
}

// ADJACENT says that neighbours along INNER are neighbours in the tile too. Follow with `await_tiles`.
template <int INNER, bool ADJACENT, class T, class From>
INLINE void load_box(T* tile, const From* array, const Box& box, const TileIndex& tile_index) {
  constexpr bool CONVERTS = !same<From, T> || !same<From, Rounded<T>>;
  for_each_run<INNER>(box, tile_index, [&](Run run) {
    if constexpr (CAN_REALIGN<T, INNER> && ADJACENT && !CONVERTS) {
      if (box.realigned) return load_realigned(tile, array, box, tile_index.origin(box, COLUMN), run);
    }
    with_width<least(WIDEST<T>, WIDEST<From>)>(box.width, [&](auto width) {
      constexpr int N = width.value;
      if constexpr (HAS_ASYNC_COPY && !CONVERTS && (ADJACENT || N == 1) && N * sizeof(T) >= 4) {
        ROLLED for (; run.in_box(); run.next(box)) start_copy<N>(tile + run.shared_offset, array + run.at, run.in_array());
      } else {
        load_through_registers<N, ADJACENT>(tile, box.pitch[INNER], array, box, run);
      }
    });
  });
}

INLINE void await_tiles() {
  end_copy_group();
  await_copies<0>();
}

// Stores `convert(values, cell)` for each access. A realigned box must not need `cell`'s column.
template <int INNER, bool ADJACENT, class To, class From, class Convert>
INLINE void store_box(To* array, const From* tile, const Box& box, const TileIndex& tile_index, Convert convert) {
  for_each_run<INNER>(box, tile_index, [&](Run run) {
    run.stop = least(run.stop, run.size);
    const auto gather = [&](auto width, int shared_offset) {
      Vector<From, width.value> values;
      UNROLL for (int j = 0; j < width.value; j++) values[j] = tile[shared_offset + j * (ADJACENT ? 1 : box.pitch[INNER])];
      return values;
    };
    if constexpr (CAN_REALIGN<To, INNER> && ADJACENT && same<To, From>) {
      if (box.realigned) {
        constexpr int N = WIDEST<To>;
        const index_t origin = tile_index.origin(box, COLUMN);
        const int extent = least<index_t>(box.extent[COLUMN], box.size[COLUMN] - origin);
        ROLLED for (; run.in_box(); run.next(box)) {
          const int shift = misalignment(array, run.at), first = run.cell[COLUMN] - origin - shift;
          if (first >= 0 && first + N <= extent) {
            store(array + (run.at - shift), convert(gather(Count<N>(), run.shared_offset - shift), run.cell));
          } else {
            UNROLL for (int j = 0; j < N; j++)
              if (inside(first + j, extent))
                store(array + (run.at - shift + j), convert(gather(Count<1>(), run.shared_offset - shift + j), run.cell));
          }
        }
        return;
      }
    }
    with_width<least(WIDEST<To>, WIDEST<From>)>(box.width, [&](auto width) {
      ROLLED for (; run.in_box(); run.next(box)) {
        if constexpr (ADJACENT) store(array + run.at, convert(load<width.value>(tile + run.shared_offset), run.cell));
        else store(array + run.at, convert(gather(width, run.shared_offset), run.cell));
      }
    });
  });
}
