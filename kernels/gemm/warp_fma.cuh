// A warp's M x N accumulators, updated with FMAs. Lanes form an 8 x 4 grid, each with M/8 x N/4 of them.
#include "common/vector.cuh"

// One lane's COUNT rows of a tile. They are interleaved with other lanes' so that every read takes 16 bytes.
template <class Tile, int LANES, int COUNT>
struct LaneRows {
  static constexpr int STEP = Tile::CHUNK, RUN = Tile::ALONG_K ? 1 : least(STEP, COUNT);
  typename Tile::Element values[COUNT][STEP];

  static INLINE unsigned row(unsigned lane, int i) { return (i / RUN * LANES + lane) * RUN + i % RUN; }

  INLINE void read(Tile tile, unsigned row0, unsigned warp_k, unsigned lane, int k0) {
    const int first = Tile::offset(row0 + row(lane, 0), warp_k);
    UNROLL for (int i = 0; i < COUNT; i += RUN) {
      if constexpr (Tile::ALONG_K) {
        const auto along_k = load<STEP>(tile.at(first, row(0, i), k0));
        UNROLL for (int k = 0; k < STEP; k++) values[i][k] = along_k[k];
      } else {
        UNROLL for (int k = 0; k < STEP; k++) {
          const auto run = load<RUN>(tile.at(first, row(0, i), k0 + k));
          UNROLL for (int j = 0; j < RUN; j++) values[i + j][k] = run[j];
        }
      }
    }
  }
};

template <class TileA, class TileB, int M, int N>
struct WarpFma {
  using RowsA = LaneRows<TileA, 8, M / 8>;
  using RowsB = LaneRows<TileB, 4, N / 4>;
  static constexpr int STEP = RowsA::STEP;
  struct Fragments { RowsA a; RowsB b; };

  unsigned m0, n0, warp_k;  // where its part of a tile begins
  Acc acc[M / 8][N / 4] = {};

  static INLINE unsigned lane_m() { return threadIdx.x % 32 / 4; }
  static INLINE unsigned lane_n() { return threadIdx.x % 4; }

  INLINE void read(Fragments& into, TileA a, TileB b, int k0) const {
    into.a.read(a, m0, warp_k, lane_m(), k0);
    into.b.read(b, n0, warp_k, lane_n(), k0);
  }

  INLINE void accumulate(const Fragments& f) {
    UNROLL for (int k = 0; k < STEP; k++)
      UNROLL for (int i = 0; i < M / 8; i++)
        UNROLL for (int j = 0; j < N / 4; j++)
          acc[i][j] = multiply_add(f.a.values[i][k], conjugate_if<CONJUGATE>(f.b.values[j][k]), acc[i][j]);
  }

  template <class Accumulators>
  INLINE void store_accumulators(Accumulators tile) const {
    UNROLL for (int i = 0; i < M / 8; i++)
      UNROLL for (int j = 0; j < N / 4; j++)
        tile.put(m0 + RowsA::row(lane_m(), i), n0 + RowsB::row(lane_n(), j), acc[i][j]);
  }
};
