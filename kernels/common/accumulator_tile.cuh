// M x N accumulators in shared memory, on their way from MMA fragments to coalesced stores.
// A "line" is a row if the result runs along n, and otherwise a column.
#include "common/contraction.cuh"

// A tile's rows, when they are successive rows of the matrix. Other kinds may have gaps, where `find` is false.
struct SuccessiveRows {
  const Dimension& dimension;
  index_t first;

  INLINE index_t count() const { return dimension.size - first; }

  INLINE bool find(unsigned m, Index& row) const {
    row = coordinates<M_ORDER>(first + m, dimension);
    return true;
  }
};

template <int M, int N, int WRITERS>
struct AccumulatorTile {
  static constexpr unsigned WIDTH = OUT_ALONG_N ? N : M;
  static constexpr unsigned PITCH = WIDTH + (OUT_ALONG_N ? 8 : 4);  // tensor-core fragments land in different banks

  Acc* data;
  unsigned thread;  // among the WRITERS

  // For 16 bytes of a 16-bit result, a thread reads 32 bytes of accumulators in two loads. Swapping those two halves
  // for every other set of threads lets each load use all banks.
  INLINE Acc* in_line(unsigned line, unsigned minor) const {
    const unsigned swapped = sizeof(Out) != 2 ? 0 : WIDTH >= 64 ? minor / 32 % 2 : OUT_ALONG_N ? line % 2 : 0;
    return data + line * PITCH + (minor ^ swapped * 4);
  }

  INLINE Acc* at(unsigned m, unsigned n) const { return OUT_ALONG_N ? in_line(m, n) : in_line(n, m); }

  template <int RUN>
  INLINE Vector<Acc, RUN> read(unsigned line, unsigned minor) const {
    constexpr int PART = least(RUN, 4);
    Vector<Vector<Acc, PART>, RUN / PART> parts;
    UNROLL for (int i = 0; i < RUN / PART; i++) parts[i] = load<PART>(in_line(line, minor + i * PART));
    return bit_cast<Vector<Acc, RUN>>(parts);
  }

  INLINE void put(unsigned m, unsigned n, Acc value) const { *at(m, n) = value; }

  // Columns n and n + 1.
  INLINE void put_pair(unsigned m, unsigned n, Acc first, Acc second) const {
    if constexpr (OUT_ALONG_N) store<2>(at(m, n), {first, second});
    else *at(m, n) = first, *at(m, n + 1) = second;
  }

  // Warps that share out K each have a tile, and these lie one after another.
  INLINE AccumulatorTile later(unsigned count) const { return {data + count * (M * N / WIDTH * PITCH), thread}; }

  // Adds the next COUNT - 1 tiles to this one, in order. For the whole block to call.
  template <int COUNT>
  INLINE void absorb() const {
    __syncthreads();
    constexpr int RUN = 16 / sizeof(Acc);
    for (unsigned number = thread * RUN; number < M * N; number += WRITERS * RUN) {
      const unsigned at = number / WIDTH * PITCH + number % WIDTH;
      auto sums = load<RUN>(data + at);
      UNROLL for (int i = 1; i < COUNT; i++) {
        const auto more = load<RUN>(later(i).data + at);
        UNROLL for (int j = 0; j < RUN; j++) sums[j] = add(sums[j], more[j]);
      }
      store(data + at, sums);
    }
  }

  // Replaces each infinity or NaN by `recompute(row, column)`.
  template <class Rows, class Recompute>
  INLINE void redo_non_finite(const Rows& rows, const Dimension& columns, index_t n0, Recompute recompute) const {
    ROLLED for (unsigned number = thread; number < M * N; number += WRITERS) {
      const int m = OUT_ALONG_N ? number / N : number % M, n = OUT_ALONG_N ? number % N : number / M;
      Index row;
      if (!is_finite(*at(m, n)) && m < rows.count() && n0 + n < columns.size && rows.find(m, row))
        *at(m, n) = recompute(row, coordinates<N_ORDER>(n0 + n, columns));
    }
  }
};
