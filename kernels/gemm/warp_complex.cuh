// A warp's M x N complex accumulators on the tensor cores: two real sets, and four real products for each complex one.
#include "common/warp_mma.cuh"

#if __CUDA_ARCH__ >= 800

template <class T, int M, int N, bool TF32X3>
struct WarpMma<Complex<T>, M, N, TF32X3> {
  static constexpr int STEP = MMA_DEPTH<T>;
  struct Fragments {
    Complex<T> a[M / 16][4], b[N / 16][4];
  };

  unsigned m0, n0, warp_k = 0;  // where its part of a tile begins
  WarpMma<T, M, N, TF32X3> real{}, imag{};

  template <class TileA, class TileB>
  INLINE void read(Fragments& into, TileA a, TileB b, int k0) const {
    UNROLL for (int i = 0; i < M / 16; i++) read_fragment<true>(into.a[i], a, m0, warp_k, 16 * i, k0);
    UNROLL for (int j = 0; j < N / 16; j++) read_fragment<false>(into.b[j], b, n0, warp_k, 16 * j, k0);
  }

  template <int COUNT>
  struct Parts {
    Part<T> real[COUNT][4], imag[COUNT][4], minus_imag[COUNT][4];

    INLINE Parts(const Complex<T> (&values)[COUNT][4]) {
      UNROLL for (int i = 0; i < COUNT; i++)
        UNROLL for (int e = 0; e < 4; e++) {
          real[i][e] = bit_cast<Part<T>>(values[i][e].real), imag[i][e] = bit_cast<Part<T>>(values[i][e].imag);
          minus_imag[i][e] = bit_cast<Part<T>>(negate(values[i][e].imag));
        }
    }
  };

  // Calls add(sums, a, b) for each of the four real products.
  template <class Add>
  INLINE void each_product(const Fragments& f, Add add) {
    const Parts<M / 16> a(f.a);
    const Parts<N / 16> b(f.b);
    add(real, a.real, b.real), add(imag, a.imag, b.real);
    add(real, a.imag, CONJUGATE ? b.imag : b.minus_imag), add(imag, a.real, CONJUGATE ? b.minus_imag : b.imag);
  }

  INLINE void accumulate(const Fragments& f) {
    each_product(f, [](auto& sums, const auto& a, const auto& b) { sums.accumulate(a, b); });
  }

  INLINE void add_stand_ins(const Fragments& f) {
    each_product(f, [](auto& sums, const auto& a, const auto& b) { sums.add_stand_ins(a, b); });
  }

  INLINE void finish() { real.finish(), imag.finish(); }
  INLINE bool has_non_finite() const { return real.has_non_finite() || imag.has_non_finite(); }
  INLINE bool settle() { return real.settle() | imag.settle(); }

  template <class Accumulators>
  INLINE void store_accumulators(Accumulators tile) const {
    const unsigned lane = threadIdx.x % 32;
    UNROLL for (int i = 0; i < M / 16; i++)
      UNROLL for (int j = 0; j < N / 8; j++)
        UNROLL for (int e = 0; e < 4; e++)
          tile.put(m0 + 16 * i + e / 2 * 8 + lane / 4, n0 + 8 * j + lane % 4 * 2 + e % 2,
                   {real.acc[i][j][e], imag.acc[i][j][e]});
  }
};

#endif
