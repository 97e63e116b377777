// Moves tiles of one operand from global to shared memory, VECTOR elements at a time.
// A thread works out its rows' offsets once, and for each tile adds the offsets of its values of k.
#include "common/async_copy.cuh"
#include "common/contraction.cuh"

template <class Source, class Tile, int VECTOR, IndexOrder ROW_ORDER>
struct TileLoader {
  using From = typename Source::Element;
  using To = typename Tile::Element;

  // cp.async neither converts nor moves less than a word. Other loads wait in registers during the multiply, as raw
  // words so that 16-bit elements are not unpacked and packed again.
  static constexpr bool CONVERTS = !same<From, To> || !same<From, OperandType>;
  static constexpr bool ASYNC = HAS_ASYNC_COPY && !CONVERTS && VECTOR * sizeof(To) >= 4;
  using Loaded = Raw<VECTOR * sizeof(From)>;

  // ACROSS threads share up to 128 bytes of a line, and DOWN such sets take a line each. In a 16-row tile with a long K
  // they span only 8 rows, so that a thread has two rows for each k whose coordinates it works out.
  static constexpr int SPAN = !Tile::ALONG_K && Tile::WIDTH == 16 && VECTOR == 1 && WARPS_K > 1 ? 8 : Tile::WIDTH;
  static constexpr int ACROSS = least<int>(SPAN / VECTOR, least<int>(32, 128 / (VECTOR * sizeof(To))));
  static constexpr int DOWN = THREADS / ACROSS;
  static constexpr int ROW_STEP = Tile::ALONG_K ? DOWN : ACROSS * VECTOR;
  static constexpr int K_STEP = Tile::ALONG_K ? ACROSS * VECTOR : DOWN;
  static constexpr int ROWS = greatest(1, Tile::ROWS / ROW_STEP), KS = greatest(1, Tile::DEPTH / K_STEP);

  const From* source;
  const MatrixMap& view;
  unsigned first_row, first_k;
  Place rows[ROWS];
  Loaded waiting[ASYNC ? 1 : KS][ASYNC ? 1 : ROWS];

  INLINE TileLoader(const From* source, const MatrixMap& view, const Dimension& dimension, index_t group, index_t row0)
      : source(source), view(view) {
    const unsigned minor = threadIdx.x % ACROSS * VECTOR, major = threadIdx.x / ACROSS;
    first_row = Tile::ALONG_K ? major : minor;
    first_k = Tile::ALONG_K ? minor : major;
    // Rows past the end repeat the last ones; their results are never written.
    const index_t last = dimension.size - (Tile::ALONG_K ? 1 : VECTOR);
    UNROLL for (int r = 0; r < ROWS; r++) {
      const index_t row = least<index_t>(row0 + first_row + r * ROW_STEP, last);
      rows[r] = advance(origin(view, group), coordinates<ROW_ORDER>(row, dimension), view.row);
    }
  }

  INLINE bool idle() const {
    return (ROW_STEP > Tile::ROWS && first_row >= Tile::ROWS) || (K_STEP > Tile::DEPTH && first_k >= Tile::DEPTH);
  }

  // Starts loading the tile that begins at k0. From `end` on it holds zeros. With ONES, each real element is 1.
  template <bool ONES = false>
  INLINE void fetch(Tile tile, const Dimension& k_dimension, index_t k0, index_t end) {
    if (idle()) return;
    UNROLL for (int i = 0; i < KS; i++) {
      const index_t k = k0 + first_k + i * K_STEP;
      const Place column = advance(Place{}, coordinates<K_ORDER>(k, k_dimension), view.column);
      UNROLL for (int r = 0; r < ROWS; r++) {
        Place place = rows[r] + column;
        const bool real = Source::resolve(place, view) & (k < end);
        if constexpr (ONES) {
          Vector<To, VECTOR> ones;
          UNROLL for (To& one : ones.values) one = convert<To>(real ? 1.f : 0.f);
          store(shared_at(tile, r, i), ones);
        } else if constexpr (!ASYNC) {
          waiting[i][r] = {};
          if (real) waiting[i][r] = *reinterpret_cast<const Loaded*>(source + place.offset);
        } else {
          start_copy<VECTOR>(shared_at(tile, r, i), source + place.offset, real);
        }
      }
    }
  }

  // Ends a fetch that went through registers.
  INLINE void store_shared(Tile tile) {
    if constexpr (!ASYNC) {
      if (idle()) return;
      UNROLL for (int i = 0; i < KS; i++)
        UNROLL for (int r = 0; r < ROWS; r++) {
          if constexpr (CONVERTS) {
            const auto elements = load<VECTOR>(reinterpret_cast<const From*>(&waiting[i][r]));
            store(shared_at(tile, r, i), convert_each<To>(convert_each<OperandType>(elements)));
          } else {
            *reinterpret_cast<Loaded*>(shared_at(tile, r, i)) = waiting[i][r];
          }
        }
    }
  }

  INLINE To* shared_at(Tile tile, int r, int i) const {
    return tile.at(Tile::offset(first_row, first_k), r * ROW_STEP, i * K_STEP);
  }
};
