// What the stencil and Toeplitz schedules share: a block holds a tile of positions and all the source cells under it.
//
// Along depth, row and column, tap t of position o meets cell (o * STRIDE + t * DILATION + LEAD) / SPREAD of the
// source tile, if that is whole. SPREAD is above 1 only for the input gradient of a strided window. A group has
// SOURCES source channels and FILTERS channels of positions. Tiles are cut into patches of PATCH_FILTERS channels, one
// depth, PATCH_ROWS rows and PATCH_COLUMNS columns. A tile holds whole groups or, if PATCH_FILTERS > 1, some filters
// of one group.
//
// In shared memory, columns are adjacent or, if LANES > 1, a cell is LANES adjacent channels. Patches of several
// filters are staged in the result's own layout.
#include "depthwise/halo_box.cuh"

constexpr int TAP_DEPTH = TAPS[0], TAP_ROWS = TAPS[1], TAP_COLUMNS = TAPS[2];
constexpr int FILTER_ROWS = SOURCES * TAP_DEPTH * TAP_ROWS;
constexpr int FILTER_TAPS = FILTER_ROWS * TAP_COLUMNS;
constexpr bool FILTERS_ADJACENT = PATCH_FILTERS > 1 && POSITIONS_INNER == CHANNEL;

// Whether neighbours in the array are neighbours in the tile.
constexpr bool SOURCE_ADJACENT = (SOURCE_INNER == CHANNEL) == (LANES > 1);
constexpr bool POSITIONS_ADJACENT = (POSITIONS_INNER == CHANNEL) == (LANES > 1 || FILTERS_ADJACENT);

struct Tiling {
  FastDivmod tiles[4];    // in one image
  FastDivmod patches[4];  // in one tile
  int patch_count;
  int steps;  // in one walk; `tiles` counts walks. See halo_walk.cuh
  index_t tile_count, shares;  // for one tile of channels; see `Share`
  Box source, positions;
  int buffer_pitch;    // from one source tile to the next, in elements
  int positions_byte;  // where the source tiles end in shared memory, or 0 if the positions take the place of one
  int positions_pitch;
  int cleared_bytes;   // if not 0, the boxes leave out cells that are zero in every tile
};

// The axes of a filter bank are group, filter, source channel, depth, row and column.
struct Filters { index_t offset, step[6]; };

// A block keeps to one tile of channels, and takes every `shares`-th tile of the rest from `number` on. So blocks that
// run at the same time work on neighbouring tiles, and find each other's halos in the cache.
struct Share {
  index_t channel_tile, number;

  INLINE Share(const Tiling& tiling) : number(blockIdx.x) { channel_tile = pop_coordinate(number, tiling.tiles[CHANNEL]); }

  INLINE Place place(index_t tile, const Tiling& tiling) const {
    Place place;
    place.tile[CHANNEL] = channel_tile;
    UNROLL for (int axis = COLUMN; axis > CHANNEL; axis--) place.tile[axis] = pop_coordinate(tile, tiling.tiles[axis]);
    place.image = tile;
    return place;
  }
};

INLINE int slot_of(const Box& box, int channel, int depth, int row, int column) {
  const int channel_pitch = LANES > 1 ? 1 : box.pitch[CHANNEL];
  return channel * channel_pitch + depth * box.pitch[DEPTH] + row * box.pitch[ROW] + column * LANES;
}

constexpr int BUFFERS = RING + AHEAD;

INLINE T* source_tile(const Tiling& tiling, u32 buffer) {
  return reinterpret_cast<T*>(shared_memory) + buffer % BUFFERS * tiling.buffer_pitch;
}

// Which of the tile's channels a patch's filter is. Neighbouring threads stage theirs in different banks.
INLINE int channel_of(const Tiling& tiling, int patch_channel, int filter) {
  if constexpr (FILTERS_ADJACENT) return patch_channel * PATCH_FILTERS + filter;
  else return patch_channel + filter * tiling.patches[CHANNEL].value;
}

struct Patch {
  int channel, depth, row, column;  // its first position in the tile; but see `channel_of`
  int repeat;                       // how often the numbering has gone round the tile

  INLINE Patch(index_t number, const Tiling& tiling) {
    channel = pop_coordinate(number, tiling.patches[CHANNEL]);
    column = pop_coordinate(number, tiling.patches[COLUMN]) * PATCH_COLUMNS;
    row = pop_coordinate(number, tiling.patches[ROW]) * PATCH_ROWS;
    depth = pop_coordinate(number, tiling.patches[DEPTH]);
    repeat = number;
  }

  INLINE int slot(const Box& positions) const {
    if constexpr (!FILTERS_ADJACENT) return slot_of(positions, channel, depth, row, column);
    else return slot_of(positions, 0, depth, row, 0) + column * positions.pitch[COLUMN] + channel * PATCH_FILTERS;
  }

  // Filter rows are numbered by source channel, depth and row.
  INLINE u32 source_depth(u32 filter_row) const {
    return depth * STRIDE[0] + filter_row / TAP_ROWS % TAP_DEPTH * DILATION[0] + LEAD[0];
  }

  INLINE bool meets(int filter_row) const { return source_depth(filter_row) % SPREAD[0] == 0; }

  // The corner of the cells under one filter row, before the row's and the column's LEAD. They begin in `buffer`.
  INLINE const T* corner(const Tiling& tiling, u32 filter_row, int buffer) const {
    const int group = PATCH_FILTERS > 1 ? 0 : u32(channel) / FILTERS;
    const u32 source_row = row * STRIDE[1] + filter_row % TAP_ROWS * DILATION[1], source_column = column * STRIDE[2];
    const u32 cell_depth = source_depth(filter_row) / SPREAD[0];
    return source_tile(tiling, buffer + (RING > 1 ? cell_depth : 0)) +
           slot_of(tiling.source, group * SOURCES + filter_row / (TAP_DEPTH * TAP_ROWS), RING > 1 ? 0 : cell_depth,
                   source_row / SPREAD[1], source_column / SPREAD[2]);
  }

  // How many of its rows or columns lie inside the array. None, if its channel or depth does not.
  INLINE int real(int axis, const Box& positions, const Place& place) const {
    const auto left = [&](int along, int at) { return positions.size[along] - place.origin(positions, along) - at; };
    if (left(CHANNEL, channel) <= 0 || left(DEPTH, depth) <= 0) return 0;
    return least<index_t>(left(axis, axis == ROW ? row : column), axis == ROW ? PATCH_ROWS : PATCH_COLUMNS);
  }
};

INLINE void clear_tiles(const Tiling& tiling) {
  if (!tiling.cleared_bytes) return;
  ROLLED for (int byte = 16 * threadIdx.x; byte < tiling.cleared_bytes; byte += 16 * blockDim.x)
    store(reinterpret_cast<u32*>(shared_memory + byte), Vector<u32, 4>{});
  __syncthreads();
}

// Whether any of these is NaN or infinite: only then is a product with zero not zero.
template <class Real, int N>
INLINE bool any_nonfinite(const Real (&values)[N]) {
  Real probe = 0;
  UNROLL for (int i = 0; i < N; i++) probe = multiply_add(values[i], Real(0), probe);
  return !greater(Real(1), probe);
}
