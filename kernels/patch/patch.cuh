// A patch is the input that a tile of positions needs, held in shared memory so that every tap reads it from there.
//
// Whatever the array's layout, the patch is [CHANNEL_VECTORS][image][spatial axes...] of 16-byte vectors (k_order.cuh).
// A window's cell lies at its position's offset plus its tap's. With a stride on the last axis, each row is stored as
// that many phases (even cells, then odd cells), so that successive positions still read successive banks.
//
// Given, beside the constants of k_order.cuh:
//   AXES  RANK + 1, as arrays of that length have the batch first
#include "common/async_copy.cuh"
#include "patch/k_order.cuh"

// The result's positions, cut into `tiles` of `extent` up to `limit`. Pitches count bytes of shared memory.
struct Tiling {
  FastDivmod tiles[AXES], extent[AXES];
  index_t limit[AXES];
  int pitch[AXES], positions;
};

struct Patch {
  FastDivmod extent[AXES], phases;
  FastDivmod leap;                       // in a copy, a thread takes a run of cells that are this many rows apart
  int runs, piece;                       // a copy takes `piece` elements at a time
  index_t batch, channels, first[RANK];  // `first` is the first cell, counted from the first window's first tap
  int pitch[AXES], phase_pitch, vector_pitch, cells;
  int pair_pitch;  // if not 0, one 32-bit load takes two cells of a 16-bit NCHW row, which go this far apart
};

// The positions of one tile, as rows of the matrix.
struct TileRows {
  const Tiling& tiling;
  Index corner;

  INLINE TileRows(const Tiling& tiling, index_t number) : tiling(tiling) {
    UNROLL for (int axis = RANK; axis > 0; axis--)
      corner.spatial[axis - 1] = pop_coordinate(number, tiling.tiles[axis]) * tiling.extent[axis].value;
    corner.plain = number * tiling.extent[0].value;
  }

  INLINE index_t count() const { return tiling.positions; }

  INLINE bool find(index_t m, Index& row, int& patch_offset) const {
    bool found = m < tiling.positions;
    patch_offset = 0;
    UNROLL for (int axis = RANK; axis > 0; axis--) {
      const index_t coordinate = pop_coordinate(m, tiling.extent[axis]);
      row.spatial[axis - 1] = corner.spatial[axis - 1] + coordinate;
      found &= row.spatial[axis - 1] < tiling.limit[axis];
      patch_offset += coordinate * tiling.pitch[axis];
    }
    row.plain = corner.plain + m;
    patch_offset += m * tiling.pitch[0];
    return found & (row.plain < tiling.limit[0]);
  }

  INLINE bool find(index_t m, Index& row) const {
    int unused;
    return find(m, row, unused);
  }
};

// The rows of a tile from `first` on.
struct LaterRows {
  const TileRows& rows;
  index_t first;

  INLINE index_t count() const { return rows.count() - first; }
  INLINE bool find(index_t m, Index& row) const { return rows.find(first + m, row); }
};

// Loading::copy takes each vector with cp.async, in pieces if the NHWC array is less aligned. A gather builds vectors channel by
// channel, with neighbouring threads on neighbouring cells, and so transposes NCHW as it loads. It also rounds floats
// to TF32, which after a copy is left to the patch's readers.
template <class Source, int CHANNEL_VECTORS, int PIXELS, Loading LOADING>
struct PatchLoader {
  using From = typename Source::Element;
  static constexpr int CHANNELS = VECTOR / PIXELS;

  const From* source;
  const MatrixMap& view;  // rows are positions and columns are channels
  const Patch& patch;
  int start;  // in shared memory

  static INLINE u32 bits_of(OperandType value) { return bit_cast<Select<is_half<OperandType>, u16, u32>>(value); }

  struct Cell { Place place; bool real; int offset; };

  // If RUNS, only the first cells of runs are numbered.
  template <bool RUNS = false>
  INLINE Cell find(index_t cell, const Place& corner, index_t sample) const {
    Cell found = {corner, cell < patch.cells, start};
    if (!RUNS) cell = least<index_t>(cell, patch.cells - 1);
    UNROLL for (int axis = RANK - 1; axis >= 0; axis--) {
      index_t coordinate = pop_coordinate(cell, RUNS && axis == RANK - 2 ? patch.leap : patch.extent[axis + 1]);
      const index_t step = patch.first[axis] + coordinate * (axis == RANK - 1 ? PIXELS : 1);
      found.place.cell[axis] += step;
      found.place.offset += step * view.stride[axis];
      if (axis == RANK - 1) found.offset += pop_coordinate(coordinate, patch.phases) * patch.phase_pitch;
      found.offset += coordinate * patch.pitch[axis + 1];
    }
    found.place.offset += cell * view.row.plain;
    found.offset += cell * patch.pitch[0];
    found.real &= sample + cell < patch.batch;
    return found;
  }

  INLINE OperandType* vector_at(int offset, int vector) const {
    return reinterpret_cast<OperandType*>(shared_memory + offset + vector * patch.vector_pitch);
  }

  template <int PIECE>
  INLINE void copy_cells(const Place& corner, index_t sample, index_t channel0) const {
    if constexpr (PIECE > 2)
      if (patch.piece < PIECE) return copy_cells<PIECE / 2>(corner, sample, channel0);
    constexpr int PIECES = CHANNEL_VECTORS * VECTOR / PIECE, TOGETHER = THREADS / PIECES;
    if (THREADS % PIECES && threadIdx.x >= PIECES * TOGETHER) return;
    const int element = threadIdx.x % PIECES * PIECE;
    const index_t channel = channel0 + element;
    ROLLED for (int run = threadIdx.x / PIECES; run < patch.runs; run += TOGETHER) {
      constexpr int ROW = greatest(RANK - 2, 0);
      Cell found = find<true>(run, corner, sample);
      const index_t leap = patch.leap.value, end = corner.cell[ROW] + patch.first[ROW] + patch.extent[ROW + 1].value;
      ROLLED do {
        Place place = found.place;
        const bool real = Source::resolve(place, view) & found.real & (channel < patch.channels);
        start_copy<PIECE>(vector_at(found.offset, element / VECTOR) + element % VECTOR, source + place.offset + channel, real);
        found.place.cell[ROW] += leap;
        found.place.offset += leap * view.stride[ROW];
        found.offset += leap * patch.pitch[ROW + 1];
      } while (RANK > 1 && found.place.cell[ROW] < end);
    }
  }

  template <bool PAIRS>
  INLINE void gather_cells(const Place& corner, index_t sample, index_t channel0) const {
    // A thread has 32 loads in flight: BATCH_VECTORS vectors of BATCH_CELLS cells, or of that many PAIRS of cells.
    constexpr int BATCH_VECTORS = CHANNEL_VECTORS % 4 == 0 ? 4 : CHANNEL_VECTORS % 3 == 0 ? 3 : 2 - CHANNEL_VECTORS % 2;
    constexpr int BATCH_CELLS = 32 / VECTOR / BATCH_VECTORS, SIDES = 1 + PAIRS, ROUND = SIDES * 32;
    constexpr unsigned DEEP = CHANNEL_VECTORS / BATCH_VECTORS;
    // Eight threads store at once. If each stored the first of two adjacent cells they would reach half the banks, so
    // threads 4 to 7 start with the second.
    const int turn = PAIRS && patch.pair_pitch == 16 ? threadIdx.x / 4 % 2 : 0;
    // Warps share out the vectors as well as the cells, so that a small patch keeps them all busy.
    ROLLED for (unsigned batch = threadIdx.x / 32;; batch += THREADS / 32) {
      const int first = batch / DEEP * BATCH_CELLS * ROUND + threadIdx.x % 32 * SIDES, vector0 = batch % DEEP * BATCH_VECTORS;
      if (first >= patch.cells) break;
      const index_t channel = channel0 + vector0 * VECTOR, channels_left = patch.channels - channel;
      u32 bits[BATCH_CELLS][BATCH_VECTORS][VECTOR] = {};
      int offsets[BATCH_CELLS];
      UNROLL for (int i = 0; i < BATCH_CELLS; i++) {
        const Cell found = find(first + i * ROUND, corner, sample);
        offsets[i] = found.offset;
        UNROLL for (int pixel = 0; pixel < PIXELS; pixel++) {
          Place place = found.place;
          place.cell[RANK - 1] += pixel;
          place.offset += pixel * view.stride[RANK - 1];
          const bool real = Source::resolve(place, view) & found.real;
          const From* at = source + (place.offset + channel * view.column.plain);
          UNROLL for (int c = 0; c < BATCH_VECTORS * CHANNELS; c++)
            if (real && (LOADING == Loading::full_gather || c < channels_left)) {
              const From* element = ptx::stepped(at, c, view.column.plain);
              bits[i][c / CHANNELS][pixel * CHANNELS + c % CHANNELS] =
                  PAIRS ? *reinterpret_cast<const u32*>(element) : bits_of(convert<OperandType>(*element));
            }
        }
      }
      UNROLL for (int i = 0; i < BATCH_CELLS; i++)
        if (first + i * ROUND < patch.cells) {
          UNROLL for (int side = 0; side < SIDES; side++)
            UNROLL for (int vector = 0; vector < BATCH_VECTORS; vector++) {
              const u32* channels = bits[i][vector];
              Vector<u32, 4> words;
              UNROLL for (int j = 0; j < 4; j++) {
                if constexpr (VECTOR == 4) words[j] = ptx::float_to_tf32(bit_cast<float>(channels[j]));
                else words[j] = __byte_perm(channels[2 * j], channels[2 * j + 1], side ^ turn ? 0x7632 : 0x5410);
              }
              const int offset = offsets[i] + (side ^ turn) * patch.pair_pitch;
              store(reinterpret_cast<u32*>(vector_at(offset, vector0 + vector)), words);
            }
        }
    }
  }

  // Cells outside the array or past the group's channels are zero. `await_copies` completes it.
  INLINE void load(index_t group, const Index& position, index_t channel0) const {
    const Place corner = advance(origin(view, group), position, view.row);
    constexpr bool MAY_PAIR = same<From, OperandType> && is_half<OperandType> && PIXELS == 1;
    if constexpr (LOADING == Loading::copy) copy_cells<VECTOR>(corner, position.plain, channel0);
    else if (MAY_PAIR && patch.pair_pitch) gather_cells<MAY_PAIR>(corner, position.plain, channel0);
    else gather_cells<false>(corner, position.plain, channel0);
    end_copy_group();
  }
};
