// The input that a box of positions needs, held in shared memory so that every tap reads it from there.
//
// A patch is PLANES planes of 16-byte cells. A cell is CELL channels of one pixel or, where PIXELS is 2, half as many
// of two. A window's cell lies at its position's offset plus its tap's, whatever layout the array has in global
// memory. Along the last axis cells are dealt into `interleave` runs, so strided positions are adjacent too.
#include "common/async_copy.cuh"
#include "patch/k_order.cuh"

// Arrays of AXES have the batch first. Pitches count bytes of shared memory.
struct Tiling { FastDivmod tiles[AXES], extent[AXES]; index_t limit[AXES]; int pitch[AXES], positions; };

struct Patch {
  FastDivmod extent[AXES], interleave;
  index_t batch, channels, first[RANK];  // `first` is the first cell, counted from the first window's first tap
  int pitch[AXES], run_pitch, plane_pitch, cells;
  int pair_pitch;  // if not 0, each even cell shares the array's words with the next, which lies this far on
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
      const index_t digit = pop_coordinate(m, tiling.extent[axis]);
      row.spatial[axis - 1] = corner.spatial[axis - 1] + digit;
      found &= row.spatial[axis - 1] < tiling.limit[axis];
      patch_offset += digit * tiling.pitch[axis];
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

// A cell is copied where it is 16 adjacent bytes of the array too. Otherwise it is gathered channel by channel, by
// threads side by side on successive pixels or pairs of them, which is how a planar array is transposed.
template <class Source, int PLANES, int PIXELS, Loading LOADING>
struct PatchLoader {
  using From = typename Source::Element;
  static constexpr int CHANNELS = CELL / PIXELS;

  const From* source;
  const MatrixMap& view;  // rows are positions and columns are channels
  const Patch& patch;
  int start;  // in shared memory

  static INLINE u32 bits_of(OperandType value) { return bit_cast<Select<is_half<OperandType>, u16, u32>>(value); }

  struct Offsets { Place place; bool real; int offset; };

  INLINE Offsets find(index_t cell, const Place& corner, index_t sample) const {
    Offsets spot = {corner, cell < patch.cells, start};
    cell = least<index_t>(cell, patch.cells - 1);
    UNROLL for (int axis = RANK - 1; axis >= 0; axis--) {
      index_t digit = pop_coordinate(cell, patch.extent[axis + 1]);
      const index_t step = patch.first[axis] + digit * (axis == RANK - 1 ? PIXELS : 1);
      spot.place.cell[axis] += step;
      spot.place.offset += step * view.stride[axis];
      if (axis == RANK - 1) spot.offset += pop_coordinate(digit, patch.interleave) * patch.run_pitch;
      spot.offset += digit * patch.pitch[axis + 1];
    }
    spot.place.offset += cell * view.row.plain;
    spot.offset += cell * patch.pitch[0];
    spot.real &= sample + cell < patch.batch;
    return spot;
  }

  INLINE OperandType* cell_at(int offset, int plane) const {
    return reinterpret_cast<OperandType*>(shared_memory + offset + plane * patch.plane_pitch);
  }

  INLINE void copy_cells(const Place& corner, index_t sample, index_t channel0) const {
    const int plane = threadIdx.x % PLANES;
    const index_t channel = channel0 + plane * CELL;
    _Pragma("unroll 2") for (int cell = threadIdx.x / PLANES; cell < patch.cells; cell += THREADS / PLANES) {
      Offsets spot = find(cell, corner, sample);
      const bool real = Source::resolve(spot.place, view) & spot.real & (channel < patch.channels);
      start_copy<CELL>(cell_at(spot.offset, plane), source + spot.place.offset + channel, real);
    }
  }

  template <bool PAIRS>
  INLINE void gather_cells(const Place& corner, index_t sample, index_t channel0) const {
    // A thread has 32 loads under way: DEEP planes of WIDE cells or pairs.
    constexpr int DEEP = least(PLANES, 4), WIDE = 32 / CELL / DEEP, SIDE = 1 + PAIRS, ROUND = SIDE * THREADS;
    // Where a pair's cells are adjacent, every other four threads store the second first, to use all banks.
    const int turn = PAIRS && patch.pair_pitch == 16 ? threadIdx.x / 4 % 2 : 0;
    ROLLED for (int first = SIDE * threadIdx.x; first < patch.cells; first += WIDE * ROUND)
      ROLLED for (int plane0 = 0; plane0 < PLANES; plane0 += DEEP) {
        const index_t channel = channel0 + plane0 * CELL, channels_left = patch.channels - channel;
        u32 bits[WIDE][DEEP][CELL] = {};
        int offsets[WIDE];
        UNROLL for (int i = 0; i < WIDE; i++) {
          const Offsets spot = find(first + i * ROUND, corner, sample);
          offsets[i] = spot.offset;
          UNROLL for (int pixel = 0; pixel < PIXELS; pixel++) {
            Place place = spot.place;
            place.cell[RANK - 1] += pixel;
            place.offset += pixel * view.stride[RANK - 1];
            const bool real = Source::resolve(place, view) & spot.real;
            const From* at = source + (place.offset + channel * view.column.plain);
            UNROLL for (int c = 0; c < DEEP * CHANNELS; c++)
              if (real && (LOADING == Loading::full_gather || c < channels_left)) {
                const From* element = at + c * view.column.plain;
                bits[i][c / CHANNELS][pixel * CHANNELS + c % CHANNELS] =
                    PAIRS ? *reinterpret_cast<const u32*>(element) : bits_of(convert<OperandType>(*element));
              }
          }
        }
        UNROLL for (int i = 0; i < WIDE; i++)
          if (first + i * ROUND < patch.cells) {
            UNROLL for (int side = 0; side < SIDE; side++)
              UNROLL for (int plane = 0; plane < DEEP; plane++) {
                const u32* channels = bits[i][plane];
                Vector<u32, 4> words;
                UNROLL for (int j = 0; j < 4; j++) {
                  if constexpr (CELL == 4) words[j] = channels[j];
                  else words[j] = __byte_perm(channels[2 * j], channels[2 * j + 1], side ^ turn ? 0x7632 : 0x5410);
                }
                const int offset = offsets[i] + (side ^ turn) * patch.pair_pitch;
                store(reinterpret_cast<u32*>(cell_at(offset, plane0 + plane)), words);
              }
          }
      }
  }

  // Cells outside the array or past the group's channels are zero. `await_copies` completes it.
  INLINE void load(index_t group, const Index& position, index_t channel0) const {
    const Place corner = advance(origin(view, group), position, view.row);
    constexpr bool MAY_PAIR = same<From, OperandType> && is_half<OperandType> && PIXELS == 1;
    if constexpr (LOADING == Loading::copy) copy_cells(corner, position.plain, channel0);
    else if (MAY_PAIR && patch.pair_pitch) gather_cells<MAY_PAIR>(corner, position.plain, channel0);
    else gather_cells<false>(corner, position.plain, channel0);
    end_copy_group();
  }
};
