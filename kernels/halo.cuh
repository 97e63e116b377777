// What the stencil and Toeplitz schedules share: a block holds a tile of positions and all the source cells under it.
//
// Along depth, row and column, tap t of position o meets cell (o * STRIDE + t * DILATION + LEAD) / SPREAD of the
// source tile, if that is whole. SPREAD is above 1 only for the input gradient of a strided window. A group has
// SOURCES source channels and FILTERS channels of positions. Tiles are cut into patches of one channel, one depth,
// PATCH_ROWS rows and PATCH_COLUMNS columns.
//
// In shared memory, columns are adjacent or, if LANES > 1, a cell is LANES adjacent channels.
//
// If RING > 1, a tile is one plane deep and a block walks it along the depth. The source planes form a ring: each
// step loads one over the oldest, and keeps the others.
#include "halo_box.cuh"

constexpr int TAP_DEPTH = TAPS[0], TAP_ROWS = TAPS[1], TAP_COLUMNS = TAPS[2];
constexpr int FILTER_ROWS = SOURCES * TAP_DEPTH * TAP_ROWS;
constexpr int FILTER_TAPS = FILTER_ROWS * TAP_COLUMNS;
constexpr int TILE_INNER = LANES > 1 ? CHANNEL : COLUMN;

struct Tiling {
  Divisor tiles[4];    // in one image
  Divisor patches[4];  // in one tile
  int patch_count;
  int steps;  // in one walk; `tiles` counts walks
  Box source, positions;
  int positions_byte;  // where the source tile ends in shared memory
  int cleared_bytes;   // if not 0, the boxes leave out cells that are zero in every tile
};

// The axes of a filter bank are group, filter, source channel, depth, row and column.
struct Filters { index_t offset, step[6]; };

// Blocks that run at the same time work on neighbouring tiles, so they find each other's halos in the cache.
INLINE Place place_of(index_t channel_tile, index_t number, const Tiling& tiling) {
  Place place;
  place.tile[CHANNEL] = channel_tile;
  UNROLL for (int axis = COLUMN; axis > CHANNEL; axis--) place.tile[axis] = take_digit(number, tiling.tiles[axis]);
  place.image = number;
  return place;
}

INLINE int slot_of(const Box& box, int channel, int depth, int row, int column) {
  const int channel_pitch = LANES > 1 ? 1 : box.pitch[CHANNEL];
  return channel * channel_pitch + depth * box.pitch[DEPTH] + row * box.pitch[ROW] + column * LANES;
}

struct Patch {
  int channel, depth, row, column;  // its first position in the tile
  int repeat;                       // how often the numbering has gone round the tile

  INLINE Patch(index_t number, const Tiling& tiling) {
    channel = take_digit(number, tiling.patches[CHANNEL]);
    column = take_digit(number, tiling.patches[COLUMN]) * PATCH_COLUMNS;
    row = take_digit(number, tiling.patches[ROW]) * PATCH_ROWS;
    depth = take_digit(number, tiling.patches[DEPTH]);
    repeat = number;
  }

  INLINE int slot(const Box& positions) const { return slot_of(positions, channel, depth, row, column); }

  // Filter rows are numbered by source channel, depth and row.
  INLINE u32 source_depth(u32 filter_row) const {
    return depth * STRIDE[0] + filter_row / TAP_ROWS % TAP_DEPTH * DILATION[0] + LEAD[0];
  }

  INLINE bool meets(int filter_row) const { return source_depth(filter_row) % SPREAD[0] == 0; }

  // The corner of the cells under one filter row, before the row's and the column's LEAD. See `walk` for `oldest`.
  INLINE int source_slot(const Box& source, u32 filter_row, int oldest = 0) const {
    const int plane = u32(channel) / FILTERS * SOURCES + filter_row / (TAP_DEPTH * TAP_ROWS);
    const u32 source_row = row * STRIDE[1] + filter_row % TAP_ROWS * DILATION[1], source_column = column * STRIDE[2];
    const u32 cell_depth = source_depth(filter_row) / SPREAD[0];
    return slot_of(source, plane, RING > 1 ? (oldest + cell_depth) % RING : cell_depth, source_row / SPREAD[1],
                   source_column / SPREAD[2]);
  }

  // How many of its rows or columns lie inside the array. None, if its channel or depth does not.
  INLINE int real(int axis, const Box& positions, const Place& place) const {
    const auto left = [&](int along, int at) { return positions.size[along] - place.origin(positions, along) - at; };
    if (left(CHANNEL, channel) <= 0 || left(DEPTH, depth) <= 0) return 0;
    return least<index_t>(left(axis, axis == ROW ? row : column), axis == ROW ? PATCH_ROWS : PATCH_COLUMNS);
  }
};

INLINE T* source_tile() { return reinterpret_cast<T*>(shared_memory); }

template <class Element>
INLINE Element* positions_tile(const Tiling& tiling) {
  return reinterpret_cast<Element*>(shared_memory + tiling.positions_byte);
}

INLINE void clear_tiles(const Tiling& tiling) {
  if (!tiling.cleared_bytes) return;
  ROLLED for (int byte = 16 * threadIdx.x; byte < tiling.cleared_bytes; byte += 16 * blockDim.x)
    store(reinterpret_cast<u32*>(shared_memory + byte), Vector<u32, 4>{});
  __syncthreads();
}

// Starts to load the source tile, or one plane of a ring.
INLINE void load_source(const T* array, const Tiling& tiling, const Place& place, int plane = 0) {
  load_padded_box<SOURCE_INNER, SOURCE_INNER == TILE_INNER, DEPTH_MODE, ROW_MODE, COLUMN_MODE>(
      source_tile() + plane * tiling.source.pitch[DEPTH], array, tiling.source, place);
}

// Calls `use(place, oldest)` at each step, with the source tile on its way. `oldest` is where the ring begins.
template <class Use>
INLINE void walk(const T* array, const Tiling& tiling, Place place, Use use) {
  const index_t first = place.tile[DEPTH] * (RING > 1 ? tiling.steps : 1);
  const int steps = RING > 1 ? least<index_t>(tiling.steps, tiling.positions.size[DEPTH] - first) : 1;
  ROLLED for (int plane = 0; plane < steps + RING - 1; plane++) {
    if (plane >= RING) __syncthreads();
    place.tile[DEPTH] = first + plane;
    load_source(array, tiling, place, plane % RING);
    place.tile[DEPTH] -= RING - 1;
    if (plane >= RING - 1) use(place, (plane + 1) % RING);
  }
}

// Whether any of these is NaN or infinite: only then is a product with zero not zero.
template <class Real, int N>
INLINE bool any_nonfinite(const Real (&values)[N]) {
  Real probe = 0;
  UNROLL for (int i = 0; i < N; i++) probe = multiply_add(values[i], Real(0), probe);
  return !greater(Real(1), probe);
}
