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

  // The tile after this one, `count` times over.
  INLINE SumTile later(unsigned count) const { return {data + count * (M * N / WIDTH * PITCH), thread}; }

  // Adds the next COUNT - 1 tiles to this one, in order. For the whole block to call.
  template <int COUNT>
  INLINE void absorb() const {
    __syncthreads();
    for (unsigned number = thread; number < M * N; number += WRITERS) {
      const unsigned at = number / WIDTH * PITCH + number % WIDTH;
      Acc sum = data[at];
      UNROLL for (int i = 1; i < COUNT; i++) sum = add(sum, later(i).data[at]);
      data[at] = sum;
    }
  }

  // Calls visit(minor, first, step, lines) for this thread's runs of RUN sums that start inside the matrix: those at
  // `minor` in every `step`-th line from `first`.
  template <int RUN, class Visit>
  INLINE void each_run(index_t rows_left, index_t columns_left, Visit visit) const {
    constexpr unsigned ACROSS = least<unsigned>(WIDTH / RUN, WRITERS), DOWN = WRITERS / ACROSS;
    if (WRITERS % ACROSS && thread >= ACROSS * DOWN) return;
    const unsigned rows = least<index_t>(M, rows_left), columns = least<index_t>(N, columns_left);
    const unsigned width = OUT_ALONG_N ? columns : rows, lines = OUT_ALONG_N ? rows : columns;
    ROLLED for (unsigned minor = thread % ACROSS * RUN; minor < width; minor += ACROSS * RUN)
      visit(minor, thread / ACROSS, DOWN, lines);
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

  // `locate(line, wanted)` gives the next line's run. Lines go in batches, so that their loads are under way together.
  template <int RUN, class Locate>
  INLINE void write_lines(unsigned minor, unsigned first, unsigned step, unsigned lines, Locate locate) const {
    constexpr int BATCH = RUN == 1 && HAS_RESIDUAL ? 16 : 4;
    ROLLED for (; first < lines; first += BATCH * step) {
      Writer::Run<RUN> runs[BATCH];
      Vector<Acc, RUN> sums[BATCH];
      UNROLL for (int i = 0; i < BATCH; i++) {
        const unsigned line = first + i * step;
        runs[i] = locate(line, line < lines);
        sums[i] = load<RUN>(data + least(line, lines - 1) * PITCH + minor);
      }
      UNROLL for (int i = 0; i < BATCH; i++) Writer::write(runs[i], sums[i]);
    }
  }

  // For lines that differ only in their channel, by `channels` each time.
  template <int RUN>
  INLINE void write_channels(const Writer& writer, Writer::Spot spot, index_t channels, unsigned minor, unsigned first,
                             unsigned step, unsigned lines) const {
    write_lines<RUN>(minor, first, step, lines, [&](unsigned, bool wanted) {
      const auto run = writer.run_from<RUN>(spot, wanted);
      writer.move(spot, channels);
      return run;
    });
  }

  template <int RUN, class Rows>
  INLINE void write_runs(const Writer& writer, const Rows& rows, index_t n0) const {
    const Dimension& columns = writer.to.n;
    each_run<RUN>(rows.count(), columns.size - n0, [&](unsigned minor, unsigned first, unsigned step, unsigned lines) {
      Index row;
      if constexpr (OUT_ALONG_N) {
        const Index column = digits<N_DIGITS>(n0 + minor, columns);
        Vector<Bias, RUN> biases;
        UNROLL for (int i = 0; i < RUN; i++) biases[i] = writer.bias_of(digits<N_DIGITS>(n0 + minor + i, columns));
        write_lines<RUN>(minor, first, step, lines, [&](unsigned line, bool wanted) {
          wanted &= rows.find(line, row);
          auto run = writer.run_from<RUN>(writer.spot_of(row, column), wanted);
          run.biases = biases;
          return run;
        });
      } else if (rows.find(minor, row)) {
        const auto spot = [&](unsigned line) { return writer.spot_of(row, digits<N_DIGITS>(n0 + line, columns)); };
        if constexpr (N_DIGITS == Digits::plain) write_channels<RUN>(writer, spot(first), step, minor, first, step, lines);
        else write_lines<RUN>(minor, first, step, lines, [&](unsigned line, bool wanted) {
          return writer.run_from<RUN>(spot(line), wanted);
        });
      }
    });
  }

  // Columns are (channel, phase), and phases interleave in the result's rows. A thread keeps to one cell and runs
  // through the channels, beside the thread that has the next phase.
  template <class Rows>
  INLINE void write_phases(const Writer& writer, const Rows& rows, index_t n0) const {
    const Dimension& columns = writer.to.n;
    const unsigned phases = least<index_t>(N, divide(columns.size, columns.count)), paired = phases % 2 == 0;
    const unsigned lines = least<index_t>(N, columns.size - n0);
    ROLLED for (unsigned cell = thread; cell < M * phases; cell += WRITERS) {
      const unsigned m = (cell >> paired) % M, phase = (cell >> paired) / M << paired | (cell & paired);
      Index row;
      if (index_t(m) < rows.count() && rows.find(m, row))
        write_channels<1>(writer, writer.spot_of(row, digits<N_DIGITS>(n0 + phase, columns)), 1, m, phase, phases, lines);
    }
  }

  // `whole_vectors` says that 16 bytes of the result are adjacent and aligned wherever a run starts.
  template <class Rows>
  INLINE void write_result(const Writer& writer, const Rows& rows, index_t n0, bool whole_vectors) const {
    if (whole_vectors) write_runs<16 / sizeof(Out)>(writer, rows, n0);
    else if constexpr (!OUT_ALONG_N && N_DIGITS == Digits::plain_first) write_phases(writer, rows, n0);
    else write_runs<1>(writer, rows, n0);
  }

  // To the result or to scratch, as the contraction says. Lines in scratch are padded to whole vectors.
  INLINE void write(Acc* partials, const Writer& writer, const Contraction& c, bool whole_vectors, index_t slot,
                    index_t m0, index_t n0) const {
    if (!c.to_partials) return write_result(writer, SuccessiveRows{c.to.m, m0}, n0, whole_vectors);
    constexpr int RUN = 16 / sizeof(Acc);
    const index_t corner = partial_offset(c.partials, slot, writer.group, m0, n0);
    const index_t pitch = OUT_ALONG_N ? c.partials.row : c.partials.column;
    each_run<RUN>(c.to.m.size - m0, c.to.n.size - n0, [&](unsigned minor, unsigned line, unsigned step, unsigned lines) {
      _Pragma("unroll 2") for (; line < lines; line += step)
        store(partials + corner + index_t(line) * pitch + minor, load<RUN>(data + line * PITCH + minor));
    });
  }
};
