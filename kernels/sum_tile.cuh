// A block's M x N sums in shared memory, on their way out. Lines run as the result does, so that threads side by
// side write 16 bytes each to adjacent addresses, whichever lanes computed them.
#include "contraction.cuh"

// A tile's rows, when they are successive rows of the matrix. Other kinds may have gaps, where `find` is false.
struct SuccessiveRows {
  const Dimension& dimension;
  index_t first;

  INLINE index_t count() const { return dimension.size - first; }

  INLINE bool find(unsigned m, Index& row) const {
    row = digits<M_DIGITS>(first + m, dimension);
    return true;
  }
};

template <int M, int N, int WRITERS>
struct SumTile {
  static constexpr unsigned WIDTH = OUT_ALONG_N ? N : M;
  static constexpr unsigned PITCH = WIDTH + (OUT_ALONG_N ? 8 : 4);  // tensor-core fragments land in different banks

  Acc* data;
  unsigned thread;  // among the WRITERS

  INLINE Acc* at(unsigned m, unsigned n) const { return data + (OUT_ALONG_N ? m * PITCH + n : n * PITCH + m); }

  // Columns n and n + 1.
  INLINE void put_pair(unsigned m, unsigned n, Acc first, Acc second) const {
    if constexpr (OUT_ALONG_N) store<2>(at(m, n), {first, second});
    else *at(m, n) = first, *at(m, n + 1) = second;
  }

  // Calls visit(minor)(line) for each of this thread's runs of RUN sums that start inside the matrix.
  template <int RUN, class Visit>
  INLINE void each_run(index_t rows_left, index_t columns_left, Visit visit) const {
    constexpr unsigned ACROSS = least<unsigned>(WIDTH / RUN, WRITERS), DOWN = WRITERS / ACROSS;
    if (WRITERS % ACROSS && thread >= ACROSS * DOWN) return;
    const unsigned rows = least<index_t>(M, rows_left), columns = least<index_t>(N, columns_left);
    const unsigned width = OUT_ALONG_N ? columns : rows, lines = OUT_ALONG_N ? rows : columns;
    ROLLED for (unsigned minor = thread % ACROSS * RUN; minor < width; minor += ACROSS * RUN) {
      auto along_line = visit(minor);
      _Pragma("unroll 2") for (unsigned line = thread / ACROSS; line < lines; line += DOWN) along_line(line);
    }
  }

  template <class Rows, class Recompute>
  INLINE void redo_non_finite(const Rows& rows, const Dimension& columns, index_t n0, Recompute recompute) const {
    ROLLED for (unsigned number = thread; number < M * N; number += WRITERS) {
      const int m = OUT_ALONG_N ? number / N : number % M, n = OUT_ALONG_N ? number % N : number / M;
      Index row;
      if (!is_finite(*at(m, n)) && m < rows.count() && n0 + n < columns.size && rows.find(m, row))
        *at(m, n) = recompute(row, digits<N_DIGITS>(n0 + n, columns));
    }
  }

  // For the whole block to call, after each `warp` has handed its sums over.
  template <class Warp, class Rows, class Recompute>
  INLINE void redo_non_finite(const Warp& warp, const Rows& rows, const Dimension& columns, index_t n0,
                              Recompute recompute) const {
    if (__syncthreads_or(!warp.all_finite())) redo_non_finite(rows, columns, n0, recompute);
  }

  template <int RUN, class Rows>
  INLINE void write_runs(const Writer& writer, const Rows& rows, index_t n0) const {
    const Dimension& columns = writer.to.n;
    each_run<RUN>(rows.count(), columns.size - n0, [&](unsigned minor) {
      Index row = {}, column = {};
      Vector<Bias, RUN> biases = {};
      const bool found = OUT_ALONG_N || rows.find(minor, row);
      if (OUT_ALONG_N) {
        column = digits<N_DIGITS>(n0 + minor, columns);
        UNROLL for (int i = 0; i < RUN; i++) biases[i] = writer.bias_of(digits<N_DIGITS>(n0 + minor + i, columns));
      }
      return [&, minor, found, row, column, biases](unsigned line) mutable {
        if (!(OUT_ALONG_N ? rows.find(line, row) : found)) return;
        if (!OUT_ALONG_N) {
          column = digits<N_DIGITS>(n0 + line, columns);
          const Bias bias = writer.bias_of(column);
          UNROLL for (int i = 0; i < RUN; i++) biases[i] = bias;
        }
        writer.write(row, column, load<RUN>(data + line * PITCH + minor), biases);
      };
    });
  }

  // `whole_vectors` says that 16 bytes of the result are adjacent and aligned wherever a run starts.
  template <class Rows>
  INLINE void write_result(const Writer& writer, const Rows& rows, index_t n0, bool whole_vectors) const {
    if (whole_vectors) write_runs<16 / sizeof(Out)>(writer, rows, n0);
    else write_runs<1>(writer, rows, n0);
  }

  // To the result or to scratch, as the contraction says. Lines in scratch are padded to whole vectors.
  INLINE void write(Acc* partials, const Writer& writer, const Contraction& c, bool whole_vectors, index_t slot,
                    index_t m0, index_t n0) const {
    if (!c.to_partials) return write_result(writer, SuccessiveRows{c.to.m, m0}, n0, whole_vectors);
    constexpr int RUN = 16 / sizeof(Acc);
    const index_t corner = partial_offset(c.partials, slot, writer.group, m0, n0);
    const index_t pitch = OUT_ALONG_N ? c.partials.row : c.partials.column;
    each_run<RUN>(c.to.m.size - m0, c.to.n.size - n0, [&](unsigned minor) {
      return [&, minor](unsigned line) {
        store(partials + corner + index_t(line) * pitch + minor, load<RUN>(data + line * PITCH + minor));
      };
    });
  }
};
