// What the scan kernels share: a pool along one axis, as many independent lines, and a block's tile of them.
//
// A line is the cells that differ only along that axis, and by multiples of the dilation, so each window lies on
// consecutive cells of one line. A block holds a piece of a few lines in shared memory. Its threads move those cells
// in whatever order coalesces, and in between each works through a chunk of consecutive ones.
//
// Given:
//   index_t    the integer type of offsets
//   LINE_AXES  how many coordinates name a line
//   MOST_THREADS  in a block
//   CHUNK      cells in a chunk. It is odd, which keeps the threads of a warp in different banks.
#include "pool/ranges.cuh"

// An offset or a coordinate, as a linear function of a line's coordinates and of a place along the line.
struct Map {
  index_t origin, across[LINE_AXES], along;
};

struct Tiling {
  FastDivmod sizes[LINE_AXES];  // fastest first
  FastDivmod tiles, chunks;     // in a line, and in a tile's piece of one
  index_t lines, tile_lines;
  index_t advance;  // from one tile to the next
  index_t owned;    // places of a line that a tile gives results for
};

// A thread's place in its tile, where `interleaved` lines take adjacent threads.
struct Lane {
  int row, chunk, chunks;
  index_t tile, line[LINE_AXES];
  bool exists;  // if not, it reads the last line again and writes nothing

  INLINE Lane(const Tiling& p, const FastDivmod& interleaved) : chunks(p.chunks.value) {
    index_t thread = threadIdx.x, block = blockIdx.x;
    const index_t inner = pop_coordinate(thread, interleaved);
    chunk = pop_coordinate(thread, p.chunks);
    row = thread * interleaved.value + inner;
    tile = pop_coordinate(block, p.tiles);
    index_t number = block * p.tile_lines + row;
    exists = number < p.lines;
    number = least(number, p.lines - 1);
    UNROLL for (int a = 0; a < LINE_AXES - 1; a++) line[a] = pop_coordinate(number, p.sizes[a]);
    line[LINE_AXES - 1] = number;
  }

  // Unsigned, since the terms may each be out of range while their sum is not.
  INLINE index_t at(const Map& map, index_t place) const {
    uindex_t sum = map.origin + uindex_t(place) * map.along;
    UNROLL for (int a = 0; a < LINE_AXES; a++) sum += uindex_t(line[a]) * map.across[a];
    return sum;
  }

  // The i-th of the places in the tile that this thread moves.
  INLINE int moved(int i) const { return chunk + i * chunks; }
};

INLINE index_t stepped(index_t start, index_t count, index_t step) { return start + uindex_t(count) * step; }

// A value and an index, which move through shared memory together. Copies leave out any bytes between or after them.
template <class Value>
struct alignas(2 * greatest(sizeof(Value), sizeof(index_t))) Indexed {
  Value value;
  index_t index;

  Indexed() = default;
  INLINE Indexed(Value value, index_t index) : value(value), index(index) {}
  INLINE Indexed(const Indexed& other) : Indexed(other.value, other.index) {}
  INLINE Indexed& operator=(const Indexed& other) { return value = other.value, index = other.index, *this; }
};
