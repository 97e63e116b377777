// How a warp of warpgroup_patch.cu redoes sums that structural zeros have spoilt. It works alone, with mma.sync, and
// reads global memory, since the rings have long moved on.
#include "common/structural_zeros.cuh"
#include "patch/patch.cuh"

// A set of small numbers, shared out among a warp's lanes. Those 1024 apart are taken for the same.
struct TurnSet {
  u32 bits = 0;

  static INLINE u32 own_bit(unsigned turn) { return u32(turn / 32 % 32 == threadIdx.x % 32) << turn % 32; }

  INLINE void add(unsigned turn) { bits |= own_bit(turn); }
  INLINE bool may_hold(unsigned turn) const { return any_in_warp(bits & own_bit(turn)); }
  INLINE bool is_empty() const { return !any_in_warp(bits); }
};

struct WarpRedo {
  const Source::Element* source;
  const MatrixMap& view;
  index_t group;
  const LaterRows& rows;
  const OperandType* packed;  // the job's weights: [chunk][K vector][column]
  const KOrder& k_order;
  int chunks, k_vectors;  // in a chunk
  bool whole;             // whether a K vector is 16 aligned bytes of the source

  // One K vector of a window, which is zero where there is padding of any kind.
  INLINE Vector<u32, 4> read_vector(const Place& window, bool real, int chunk, int k_vector) const {
    Index k;
    real &= find_k(k_order, chunk, k_vector, 0, k);
    Place place = advance(window, k, view.column);
    real &= Source::resolve(place, view);
    const Source::Element* const first = source + place.offset;
    if (LOADING == Loading::copy && whole)
      return real ? load<4>(reinterpret_cast<const u32*>(first)) : Vector<u32, 4>{};
    Vector<OperandType, VECTOR> cells = {};
    UNROLL for (int i = 0; i < VECTOR; i++)
      if (real && (LOADING == Loading::full_gather || k.plain + i < k_order.channels))
        cells[i] = convert<OperandType>(*ptx::stepped(first, i, view.column.plain));
    return bit_cast<Vector<u32, 4>>(cells);
  }

  // K's order does not matter, so each of four lanes takes a whole K vector, and that makes two MMAs.
  template <Round ROUND, int MMAS_M, int COUNT>
  INLINE bool add_round(float (&acc)[MMAS_M][COUNT]) const {
    static_assert(PIXELS == 1 || !PHASED);
    const unsigned lane = threadIdx.x % 32;
    Recoder<OperandType, ROUND> recoder;
    ROLLED for (int chunk = 0; chunk < chunks; chunk++)
      ROLLED for (int first = 0; first < k_vectors; first += 4) {
        const int k_vector = first + lane % 4;
        Vector<u32, 4> cells[2 * MMAS_M];
        UNROLL for (int r = 0; r < 2 * MMAS_M; r++) {
          Index row;
          const bool found = rows.find(8 * r + lane / 4, row);
          cells[r] = read_vector(advance(origin(view, group), row, view.row), found, chunk, k_vector);
        }
        UNROLL for (int r = 0; r < 2 * MMAS_M; r++) recoder.cells(cells[r].values);
        const int line = chunk * k_vectors + least(k_vector, k_vectors - 1);
        const u32* const columns = reinterpret_cast<const u32*>(packed) + 4 * (line * TILE_N + lane / 4);
        UNROLL for (int n = 0; n < COUNT / 4; n++) {
          auto weights = load<4>(columns + 32 * n);
          recoder.weights(weights.values);
          UNROLL for (int m = 0; m < MMAS_M; m++)
            UNROLL for (int i = 0; i < 4; i += 2) {
              const Vector<u32, 4>&upper = cells[2 * m], &lower = cells[2 * m + 1];
              mma<OperandType>(reinterpret_cast<float (&)[4]>(acc[m][4 * n]),
                               {upper[i], lower[i], upper[i + 1], lower[i + 1]}, {weights[i], weights[i + 1]});
            }
        }
      }
    return recoder.infinities;
  }
};
