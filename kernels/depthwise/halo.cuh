// What the stencil and Toeplitz kernels share. A block holds a tile of positions, and in shared memory all the source
// cells under it, halo included. Forward, the source is x and the positions are y; an input gradient swaps them.
// Arrays are (image, channel, depth, row, column), and a frame is one index of the depth.
//
// A tile is cut into subtiles, each the work of one thread (stencil) or one warp (Toeplitz). It holds whole groups or,
// if SUBTILE_FILTERS > 1, some filters of one group. Along depth, row and column, tap t of position o meets cell
// (o * STRIDE + t * DILATION + LEAD) / UPSAMPLE of the source tile, if that is a whole number.
//
// Given, beside the constants of halo_box.cuh and halo_padding.cuh:
//   index_t                        the integer type of offsets
//   Source, T                      the source's element type in its array, and in the tile
//   CONJUGATE                      whether the factor that is not y is conjugated, as in complex gradients
//   SOURCES, FILTERS               a group's channels, in the source and in the positions
//   TAPS[3], STRIDE[3], DILATION[3]  the filter, along depth, row and column
//   UPSAMPLE[3]                    the stride of a transposed convolution, else 1
//   LEAD[3]                        how far the first tap lies into the tile, whose start is rounded down for alignment;
//                                  but see toeplitz.cuh
//   SOURCE_INNER, POSITIONS_INNER  the axis whose neighbours are closest in each array: CHANNEL (NHWC) or COLUMN (NCHW)
//   CELL_CHANNELS                  adjacent channels in shared memory: 1 keeps tiles NCHW, and more makes them NHWC
//   SUBTILE_FILTERS, SUBTILE_ROWS, SUBTILE_COLUMNS  a subtile's channels, rows and columns; it has one frame
//   MOST_THREADS, BLOCKS_PER_SM    the launch bounds
#include "common/non_finite.cuh"
#include "depthwise/halo_padding.cuh"

constexpr int TAP_DEPTH = TAPS[0], TAP_ROWS = TAPS[1], TAP_COLUMNS = TAPS[2];
constexpr int FILTER_ROWS = SOURCES * TAP_DEPTH * TAP_ROWS;
constexpr int FILTER_TAPS = FILTER_ROWS * TAP_COLUMNS;
// A subtile of several filters is staged in the result's own layout.
constexpr bool FILTERS_ADJACENT = SUBTILE_FILTERS > 1 && POSITIONS_INNER == CHANNEL;

// Whether neighbours in the array are neighbours in the tile.
constexpr bool SOURCE_ADJACENT = (SOURCE_INNER == CHANNEL) == (CELL_CHANNELS > 1);
constexpr bool POSITIONS_ADJACENT = (POSITIONS_INNER == CHANNEL) == (CELL_CHANNELS > 1 || FILTERS_ADJACENT);

struct Tiling {
  FastDivmod tiles[4];     // in one image
  FastDivmod subtiles[4];  // in one tile
  int subtile_count;
  index_t tile_count, tile_step;  // the tiles and the blocks of one range of channels; see `BlockTiles`
  Box source, positions;
  Margins margins;
  int positions_byte;  // where the positions lie in shared memory, or 0 if they overwrite the source tile
  int cleared_bytes;   // zeroed once, so that the boxes can leave out cells that are padding in every tile
};

// The axes of a filter bank are group, filter, source channel, depth, row and column.
struct Filters {
  index_t offset, step[6];
};

// A persistent block keeps to one range of channels, and takes every `tile_step`-th tile of it from `number` on. So
// blocks that run at the same time work on neighbouring tiles, and find each other's halos in the L2 cache.
struct BlockTiles {
  index_t channel_tile, number;

  INLINE BlockTiles(const Tiling& tiling) : number(blockIdx.x) {
    channel_tile = pop_coordinate(number, tiling.tiles[CHANNEL]);
  }

  INLINE TileIndex tile_at(index_t tile, const Tiling& tiling) const {
    TileIndex tile_index;
    tile_index.tile[CHANNEL] = channel_tile;
    UNROLL for (int axis = COLUMN; axis > CHANNEL; axis--) tile_index.tile[axis] = pop_coordinate(tile, tiling.tiles[axis]);
    tile_index.image = tile;
    return tile_index;
  }
};

INLINE int shared_offset_of(const Box& box, int channel, int depth, int row, int column) {
  const int channel_pitch = CELL_CHANNELS > 1 ? 1 : box.pitch[CHANNEL];
  return channel * channel_pitch + depth * box.pitch[DEPTH] + row * box.pitch[ROW] + column * CELL_CHANNELS;
}

INLINE T* source_tile() { return reinterpret_cast<T*>(shared_memory); }

// `meanwhile` may start other copies. Afterwards the whole block sees them all.
template <class Meanwhile>
INLINE void load_source(const Source* array, const Tiling& tiling, TileIndex tile_index, Meanwhile meanwhile) {
  if constexpr (SUBTILE_FILTERS > 1)
    tile_index.tile[CHANNEL] = uindex_t(tile_index.origin(tiling.positions, CHANNEL)) / FILTERS;
  load_box<SOURCE_INNER, SOURCE_ADJACENT>(source_tile(), array, tiling.source, tile_index);
  meanwhile();
  await_tiles();
  pad_box<SOURCE_INNER>(source_tile(), array, tiling.source, tiling.margins, tile_index);
}

// The tile's channel for one of a subtile's filters. In NCHW, subtiles interleave their filters, so that neighbouring
// threads store to neighbouring channels, which lie in different banks.
INLINE int channel_of(const Tiling& tiling, int subtile_channel, int filter) {
  if constexpr (FILTERS_ADJACENT) return subtile_channel * SUBTILE_FILTERS + filter;
  else return subtile_channel + filter * tiling.subtiles[CHANNEL].value;
}

struct Subtile {
  int channel, depth, row, column;  // its first position in the tile; but see `channel_of`
  int band;                         // a stencil's gradient numbers the subtiles once for each band of the filter

  INLINE Subtile(index_t number, const Tiling& tiling) {
    channel = pop_coordinate(number, tiling.subtiles[CHANNEL]);
    column = pop_coordinate(number, tiling.subtiles[COLUMN]) * SUBTILE_COLUMNS;
    row = pop_coordinate(number, tiling.subtiles[ROW]) * SUBTILE_ROWS;
    depth = pop_coordinate(number, tiling.subtiles[DEPTH]);
    band = number;
  }

  INLINE int shared_offset(const Box& positions) const {
    if constexpr (!FILTERS_ADJACENT) return shared_offset_of(positions, channel, depth, row, column);
    else return shared_offset_of(positions, 0, depth, row, 0) + column * positions.pitch[COLUMN] + channel * SUBTILE_FILTERS;
  }

  // Filter rows are numbered by source channel, depth and row.
  INLINE u32 source_depth(u32 filter_row) const {
    return depth * STRIDE[0] + filter_row / TAP_ROWS % TAP_DEPTH * DILATION[0] + LEAD[0];
  }

  // False where the filter row falls between two frames of an upsampled source.
  INLINE bool meets(int filter_row) const { return source_depth(filter_row) % UPSAMPLE[0] == 0; }

  // The corner of the cells under one filter row, before the row's and the column's LEAD.
  INLINE const T* corner(const Tiling& tiling, u32 filter_row) const {
    const int group = SUBTILE_FILTERS > 1 ? 0 : u32(channel) / FILTERS;
    const u32 source_row = row * STRIDE[1] + filter_row % TAP_ROWS * DILATION[1], source_column = column * STRIDE[2];
    const u32 cell_depth = source_depth(filter_row) / UPSAMPLE[0];
    return source_tile() +
           shared_offset_of(tiling.source, group * SOURCES + filter_row / (TAP_DEPTH * TAP_ROWS), cell_depth,
                   source_row / UPSAMPLE[1], source_column / UPSAMPLE[2]);
  }

  // How many of its rows or columns lie inside the array. None, if its channel or depth does not.
  INLINE int real(int axis, const Box& positions, const TileIndex& tile_index) const {
    const auto left = [&](int along, int at) { return positions.size[along] - tile_index.origin(positions, along) - at; };
    if (left(CHANNEL, channel) <= 0 || left(DEPTH, depth) <= 0) return 0;
    const index_t inside = greatest<index_t>(left(axis, axis == ROW ? row : column), 0);
    return least<index_t>(inside, axis == ROW ? SUBTILE_ROWS : SUBTILE_COLUMNS);
  }
};

INLINE void clear_tiles(const Tiling& tiling) {
  if (!tiling.cleared_bytes) return;
  ROLLED for (int byte = 16 * threadIdx.x; byte < tiling.cleared_bytes; byte += 16 * blockDim.x)
    store(reinterpret_cast<u32*>(shared_memory + byte), Vector<u32, 4>{});
  __syncthreads();
}
