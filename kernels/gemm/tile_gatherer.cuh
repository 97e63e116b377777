// Moves tiles of an operand that can only be read one element at a time, such as the windows of a 16-bit NCHW array.
//
// A warp's lanes take successive rows, which are close in memory, and all take the same values of k. So each lane
// works out one value's offset for the whole warp. Bounds are checked with masks that have a bit for each tap of each
// axis. A thread then holds successive values of k, and stores 16 bytes at a time to a K-major tile.
#include "common/async_copy.cuh"
#include "common/contraction.cuh"

// Padding must be zeros, and the axes may have 31 taps in all.
template <class Source, class Tile, IndexOrder ROW_ORDER>
struct TileGatherer {
  using From = typename Source::Element;
  using To = typename Tile::Element;

  static constexpr int RUN = Tile::CHUNK, WARPS = THREADS / 32, WARPS_DOWN = greatest(1, WARPS* RUN / Tile::DEPTH);
  static constexpr int ROW_STEP = 32 * WARPS_DOWN, ROWS = Tile::ROWS / ROW_STEP, KS = Tile::DEPTH * WARPS_DOWN / WARPS;
  static constexpr u32 PAST_THE_END = 1u << 31;

  struct alignas(2 * sizeof(index_t)) Column {
    index_t offset;
    u32 taps;
  };

  const From* source;
  const MatrixMap& view;
  Column* columns;  // this warp's
  unsigned first_row, first_k;
  index_t rows[ROWS];
  u32 missing[ROWS];                                      // the taps that fall outside the array
  Raw<greatest<int>(4, sizeof(From))> waiting[ROWS][KS];  // in whole registers, which are quicker to clear

  // `spare` is the offset of 512 bytes of shared memory for each warp.
  INLINE TileGatherer(const From* source, const MatrixMap& view, const Dimension& dimension,
                      const Dimension& k_dimension, index_t group, index_t row0, int spare)
      : source(source), view(view) {
    static_assert(Tile::ALONG_K && ROWS > 0 && KS <= 32);
    const unsigned warp = threadIdx.x / 32;
    columns = reinterpret_cast<Column*>(shared_memory + spare) + warp * KS;
    first_row = warp % WARPS_DOWN * 32 + threadIdx.x % 32, first_k = warp / WARPS_DOWN * KS;
    Place places[ROWS];
    UNROLL for (int r = 0; r < ROWS; r++) {
      // Rows past the end repeat the last one; their results are never written.
      const index_t row = least<index_t>(row0 + first_row + r * ROW_STEP, dimension.size - 1);
      places[r] = advance(origin(view, group), coordinates<ROW_ORDER>(row, dimension), view.row);
      rows[r] = places[r].offset, missing[r] = PAST_THE_END;
    }
    u32 bit = 1;
    if constexpr (Source::GUARDED) {
      UNROLL for (int axis = 0; axis < RANK; axis++)
        ROLLED for (int tap = 0; tap < k_dimension.extent[axis].value; tap++, bit *= 2)
          UNROLL for (int r = 0; r < ROWS; r++)
            if (!inside(places[r].cell[axis] + tap * view.column.cell[axis], view.size[axis])) missing[r] |= bit;
    }
  }

  // Starts loading the tile that begins at k0. From `end` on it holds zeros.
  INLINE void fetch(Tile, const Dimension& k_dimension, index_t k0, index_t end) {
    const index_t k = k0 + first_k + threadIdx.x % KS;
    const Index term = coordinates<K_ORDER>(k, k_dimension);
    u32 taps = 0, first_bit = 1;
    if constexpr (Source::GUARDED) {
      UNROLL for (int axis = 0; axis < RANK; axis++)
        taps |= first_bit << term.spatial[axis] % 32, first_bit <<= k_dimension.extent[axis].value;
    }
    __syncwarp();
    if (threadIdx.x % 32 < KS)
      columns[threadIdx.x % 32] = {advance(Place{}, term, view.column).offset, k < end ? taps : PAST_THE_END};
    __syncwarp();
    UNROLL for (int i = 0; i < KS; i += 2) {
      const auto pair = load<2>(columns + i);
      UNROLL for (int j = 0; j < 2; j++)
        UNROLL for (int r = 0; r < ROWS; r++) {
          auto& value = waiting[r][i + j] = {};
          const auto* const at = reinterpret_cast<const Raw<sizeof(From)>*>(source + (rows[r] + pair[j].offset));
          if (pair[j].taps & missing[r]) continue;
          if constexpr (sizeof(From) < 4) value.words[0] = at->bits;
          else value = *at;
        }
    }
  }

  // Ends a fetch.
  INLINE void store_shared(Tile tile) const {
    UNROLL for (int r = 0; r < ROWS; r++)
      UNROLL for (int i = 0; i < KS; i += RUN) {
        Vector<To, RUN> run;
        UNROLL for (int j = 0; j < RUN; j++) run[j] = as_operand<To>(bit_cast<Vector<From, sizeof(waiting[0][0]) / sizeof(From)>>(waiting[r][i + j])[0]);
        store(tile.at(Tile::offset(first_row, first_k), r * ROW_STEP, i), run);
      }
  }
};
