// A block's M x N sums in shared memory, on their way out. Lines run as the result does, so that threads side by
// side write 16 bytes each to adjacent addresses, whichever lanes computed them.
#include "contraction.cuh"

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
  INLINE void each_run(const Destination& to, index_t m0, index_t n0, Visit visit) const {
    constexpr unsigned ACROSS = least<unsigned>(WIDTH / RUN, WRITERS), DOWN = WRITERS / ACROSS;
    const unsigned rows = least<index_t>(M, to.m.size - m0), columns = least<index_t>(N, to.n.size - n0);
    const unsigned width = OUT_ALONG_N ? columns : rows, lines = OUT_ALONG_N ? rows : columns;
    _Pragma("unroll 1") for (unsigned minor = thread % ACROSS * RUN; minor < width; minor += ACROSS * RUN) {
      auto along_line = visit(minor);
      _Pragma("unroll 2") for (unsigned line = thread / ACROSS; line < lines; line += DOWN) along_line(line);
    }
  }

  template <class Recompute>
  INLINE void redo_non_finite(const Destination& to, index_t m0, index_t n0, Recompute recompute) const {
    _Pragma("unroll 1") for (unsigned number = thread; number < M * N; number += WRITERS) {
      const unsigned m = OUT_ALONG_N ? number / N : number % M, n = OUT_ALONG_N ? number % N : number / M;
      if (!is_finite(*at(m, n)) && m0 + m < to.m.size && n0 + n < to.n.size)
        *at(m, n) = recompute(digits<M_DIGITS>(m0 + m, to.m), digits<N_DIGITS>(n0 + n, to.n));
    }
  }

  template <int RUN>
  INLINE void write_result(const Writer& writer, index_t m0, index_t n0) const {
    const Destination& to = writer.to;
    each_run<RUN>(to, m0, n0, [&](unsigned minor) {
      const Index fixed = OUT_ALONG_N ? digits<N_DIGITS>(n0 + minor, to.n) : digits<M_DIGITS>(m0 + minor, to.m);
      Vector<Bias, RUN> biases = {};
      if (OUT_ALONG_N) {
        UNROLL for (int i = 0; i < RUN; i++) biases[i] = writer.bias_of(digits<N_DIGITS>(n0 + minor + i, to.n));
      }
      return [&, minor, fixed, biases](unsigned line) mutable {
        const auto sums = load<RUN>(data + line * PITCH + minor);
        if constexpr (OUT_ALONG_N) {
          writer.write(digits<M_DIGITS>(m0 + line, to.m), fixed, sums, biases);
        } else {
          const Index column = digits<N_DIGITS>(n0 + line, to.n);
          const Bias bias = writer.bias_of(column);
          UNROLL for (int i = 0; i < RUN; i++) biases[i] = bias;
          writer.write(fixed, column, sums, biases);
        }
      };
    });
  }

  // Lines of partial sums are padded to whole vectors.
  INLINE void write_partials(Acc* partials, const Contraction& c, index_t slot, index_t group, index_t m0,
                             index_t n0) const {
    constexpr int RUN = 16 / sizeof(Acc);
    const index_t corner = partial_offset(c.partials, slot, group, m0, n0);
    const index_t pitch = OUT_ALONG_N ? c.partials.row : c.partials.column;
    each_run<RUN>(c.to, m0, n0, [&](unsigned minor) {
      return [&, minor](unsigned line) {
        store(partials + corner + index_t(line) * pitch + minor, load<RUN>(data + line * PITCH + minor));
      };
    });
  }

  // `whole_vectors` says that 16 bytes of the result are adjacent and aligned wherever a run starts.
  INLINE void write(Acc* partials, const Writer& writer, const Contraction& c, bool whole_vectors, index_t slot,
                    index_t m0, index_t n0) const {
    if (c.to_partials) write_partials(partials, c, slot, writer.group, m0, n0);
    else if (whole_vectors) write_result<16 / sizeof(Out)>(writer, m0, n0);
    else write_result<1>(writer, m0, n0);
  }
};
