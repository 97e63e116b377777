// A warp's M x N accumulators, and the mma.sync instructions that update them.
//
// With TF32X3 (see tf32x3.cuh) the high products are added up outside the tensor cores, which round toward zero.
// An infinite operand then gives NaN where plain arithmetic would not, so the kernel must settle non-finite results.
#include "common/mma.cuh"
#include "common/non_finite.cuh"
#include "common/tf32x3.cuh"
#include "common/vector.cuh"

#if __CUDA_ARCH__ >= 750

// Reads 16 rows by one MMA's K: one fragment of `a` if ROWS_FIRST, and otherwise two of `b`. Each of the four parts is
// a quadrant. They go down the rows first if ROWS_FIRST, and otherwise along K first.
template <bool ROWS_FIRST, class Tile, class T = typename Tile::Element>
INLINE void read_fragment(Part<T> (&parts)[4], Tile tile, unsigned warp_row, unsigned warp_k, unsigned row0,
                          unsigned k0) {
  constexpr unsigned HALF = MMA_DEPTH<T> / 2;
  const unsigned lane = threadIdx.x % 32;
  const auto row_of = [](unsigned i) { return 8 * (ROWS_FIRST ? i % 2 : i / 2); };
  const auto k_of = [](unsigned i) { return HALF * (ROWS_FIRST ? i / 2 : i % 2); };
  if constexpr (Tile::ALONG_K && sizeof(T) <= 4) {
    const int first = Tile::offset(warp_row + row_of(lane / 8) + lane % 8, warp_k + k_of(lane / 8));
    ptx::ldmatrix<false>(parts, tile.at(first, row0, k0));
  } else if constexpr (is_half<T>) {
    const int first = Tile::offset(warp_row + row_of(lane / 8), warp_k + k_of(lane / 8) + lane % 8);
    ptx::ldmatrix<true>(parts, tile.at(first, row0, k0));
  } else {
    const int first = Tile::offset(warp_row + lane / 4, warp_k + lane % 4);
  UNROLL for (int i = 0; i < 4; i++) parts[i] = bit_cast<Part<T>>(*tile.at(first, row0 + row_of(i), k0 + k_of(i)));
  }
}

// Floats are rounded to TF32 here, unless they already have been.
template <class T, int M, int N, bool TF32X3, bool ROUNDS_A = true, bool ROUNDS_B = true>
struct WarpMma {
  using Acc = Accumulator<T>;
  static constexpr int STEP = MMA_DEPTH<T>;
  struct Fragments {
    Part<T> a[M / 16][4], b[N / 16][4];
  };

  unsigned m0, n0, warp_k = 0;  // where its part of a tile begins
  Acc acc[M / 16][N / 8][4] = {};
  Acc corrections[TF32X3 ? M / 16 : 1][TF32X3 ? N / 8 : 1][4] = {};

  template <class TileA, class TileB>
  INLINE void read(Fragments& into, TileA a, TileB b, int k0) const {
    UNROLL for (int i = 0; i < M / 16; i++) read_fragment<true>(into.a[i], a, m0, warp_k, 16 * i, k0);
    UNROLL for (int j = 0; j < N / 16; j++) read_fragment<false>(into.b[j], b, n0, warp_k, 16 * j, k0);
  }

  template <int COUNT, bool ROUNDS>
  struct Operand {
    Part<T> high[COUNT], low[COUNT];

    INLINE Operand(const Part<T>* parts) {
      UNROLL for (int i = 0; i < COUNT; i++) {
        high[i] = parts[i];
        if constexpr (TF32X3) {
          high[i] = high_part(parts[i]);
          low[i] = low_part(parts[i]);
        }
        if constexpr (same<T, float> && !TF32X3 && ROUNDS)
          high[i] = bit_cast<u32>(rounded_for_mma(bit_cast<T>(parts[i])));
      }
    }
  };

  INLINE void accumulate(const Fragments& f) { accumulate(f.a, f.b); }

  INLINE void accumulate(const Part<T> (&parts_a)[M / 16][4], const Part<T> (&parts_b)[N / 16][4]) {
    UNROLL for (int i = 0; i < M / 16; i++) {
      const Operand<4, ROUNDS_A> a(parts_a[i]);
      UNROLL for (int j = 0; j < N / 8; j++) {
        const Operand<2, ROUNDS_B> b(&parts_b[j / 2][j % 2 * 2]);
        if constexpr (TF32X3) {
          float products[4] = {};
          mma<T>(products, a.high, b.high);
          mma<T>(corrections[i][j], a.low, b.high);
          mma<T>(corrections[i][j], a.high, b.low);
          UNROLL for (int e = 0; e < 4; e++) acc[i][j][e] = add(acc[i][j][e], products[e]);
        } else {
          mma<T>(acc[i][j], a.high, b.high);
        }
      }
    }
  }

  // Follows the last `accumulate`.
  INLINE void finish() {
    if constexpr (TF32X3) {
      UNROLL for (int i = 0; i < M * N / 32; i++) {
        flat(acc)[i] = multiply_add(flat(corrections)[i], 1 / LOW_PART_SCALE, flat(acc)[i]);
        flat(corrections)[i] = 0;
      }
    }
  }

  INLINE bool has_non_finite() const { return any_non_finite(flat(acc)); }

  // With TF32X3, after `finish`, K is run through again to add up the products of stand-ins (see tf32x3.cuh).
  INLINE void add_stand_ins(const Fragments& f) { add_stand_ins(f.a, f.b); }

  INLINE void add_stand_ins(const Part<T> (&a)[M / 16][4], const Part<T> (&b)[N / 16][4]) {
    UNROLL for (int i = 0; i < M / 16; i++)
      UNROLL for (int j = 0; j < N / 8; j++)
        mma<T>(corrections[i][j], {stand_in(a[i][0]), stand_in(a[i][1]), stand_in(a[i][2]), stand_in(a[i][3])},
               {stand_in(b[j / 2][j % 2 * 2]), stand_in(b[j / 2][j % 2 * 2 + 1])});
  }

  // Gives the sums that have a non-finite factor their stand-ins' value. Returns whether any other has overflowed.
  INLINE bool settle() {
    bool overflowed = false;
    UNROLL for (int i = 0; i < M * N / 32; i++) {
      if (is_finite(flat(corrections)[i]))
        overflowed |= !is_finite(flat(acc)[i]);
      else
        flat(acc)[i] = flat(corrections)[i];
    }
    return overflowed;
  }

  template <class Accumulators>
  INLINE void store_accumulators(Accumulators tile) const {
    const unsigned lane = threadIdx.x % 32;
    UNROLL for (int i = 0; i < M / 16; i++)
      UNROLL for (int j = 0; j < N / 8; j++)
        UNROLL for (int e = 0; e < 4; e += 2)
          tile.put_pair(m0 + 16 * i + 4 * e + lane / 4, n0 + 8 * j + lane % 4 * 2, acc[i][j][e], acc[i][j][e + 1]);
  }
};

#else
template <class T, int M, int N, bool TF32X3>
struct WarpMma;
#endif
