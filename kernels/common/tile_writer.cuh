// Writes an AccumulatorTile to global memory. Neighbouring threads store neighbouring runs of up to 16 bytes.
#include "common/accumulator_tile.cuh"

template <int M, int N, int WRITERS>
struct TileWriter {
  // A warp that writes alone still holds its other accumulators, and has few registers for a residual.
  static constexpr bool IS_CROWDED = WRITERS == 32 && HAS_RESIDUAL;

  AccumulatorTile<M, N, WRITERS> tile;
  Writer writer;

  INLINE TileWriter(AccumulatorTile<M, N, WRITERS> tile, const Writer& writer) : tile(tile), writer(writer) {}

  // Calls visit(minor, first, step, lines) for this thread's runs of RUN elements that start inside the matrix:
  // those at `minor` in every `step`-th line from `first`.
  template <int RUN, class Visit>
  INLINE void each_run(index_t rows_left, index_t columns_left, Visit visit) const {
    constexpr unsigned ACROSS = least<unsigned>(AccumulatorTile<M, N, WRITERS>::WIDTH / RUN, WRITERS);
    constexpr unsigned DOWN = WRITERS / ACROSS;
    if (WRITERS % ACROSS && tile.thread >= ACROSS * DOWN) return;
    const unsigned rows = least<index_t>(M, rows_left), columns = least<index_t>(N, columns_left);
    const unsigned width = OUT_ALONG_N ? columns : rows, lines = OUT_ALONG_N ? rows : columns;
    ROLLED for (unsigned minor = tile.thread % ACROSS * RUN; minor < width; minor += ACROSS * RUN)
      visit(minor, tile.thread / ACROSS, DOWN, lines);
  }

  // `locate(line, wanted)` gives the next line's run. Lines go in batches, so that their loads are under way together.
  template <int RUN, class Locate>
  INLINE void write_lines(unsigned minor, unsigned first, unsigned step, unsigned lines, Locate locate) const {
    constexpr int BATCH = (RUN == 1 && HAS_RESIDUAL ? 16 : 4) / (1 + IS_CROWDED);
    ROLLED for (; first < lines; first += BATCH * step) {
      Writer::Run<RUN> runs[BATCH];
      UNROLL for (int i = 0; i < BATCH; i++) runs[i] = locate(first + i * step, first + i * step < lines);
      UNROLL for (int i = 0; i < BATCH; i++)
        Writer::write(runs[i], tile.template read<RUN>(least(first + i * step, lines - 1), minor));
    }
  }

  // For lines that differ only in their channel, by `channels` each time.
  template <int RUN, int BATCH = (RUN > 1 ? 4 : 16) / (1 + IS_CROWDED)>
  INLINE void write_channels(Writer::Offsets offsets, index_t channels, unsigned minor, unsigned first, unsigned step,
                             unsigned lines) const {
    // Whole batches need no checks, and their addresses are one instruction each.
    if (!offsets.real) return;
    ROLLED for (; first + (BATCH - 1) * step < lines; first += BATCH * step) {
      Writer::Run<RUN> runs[BATCH];
      UNROLL for (int i = 0; i < BATCH; i++) runs[i] = writer.later_run<RUN>(offsets, i, channels);
      UNROLL for (int i = 0; i < BATCH; i++) Writer::write(runs[i], tile.template read<RUN>(first + i * step, minor));
      writer.move(offsets, BATCH * channels);
    }
    write_lines<RUN>(minor, first, step, lines, [&](unsigned, bool wanted) {
      const auto run = writer.run_from<RUN>(offsets, wanted);
      writer.move(offsets, channels);
      return run;
    });
  }

  template <int RUN, class Rows>
  INLINE void write_runs(const Rows& rows, index_t n0) const {
    const Dimension& columns = writer.to.n;
    each_run<RUN>(rows.count(), columns.size - n0, [&](unsigned minor, unsigned first, unsigned step, unsigned lines) {
      Index row;
      if constexpr (OUT_ALONG_N) {
        const Index column = coordinates<N_ORDER>(n0 + minor, columns);
        Vector<Bias, RUN> biases;
        UNROLL for (int i = 0; i < RUN; i++) biases[i] = writer.bias_of(coordinates<N_ORDER>(n0 + minor + i, columns));
        write_lines<RUN>(minor, first, step, lines, [&](unsigned line, bool wanted) {
          wanted &= rows.find(line, row);
          auto run = writer.run_from<RUN>(writer.offsets_of(row, column), wanted);
          run.biases = biases;
          return run;
        });
      } else if (rows.find(minor, row)) {
        const auto offsets = [&](unsigned line) { return writer.offsets_of(row, coordinates<N_ORDER>(n0 + line, columns)); };
        const auto run = [&](unsigned line, bool wanted) { return writer.run_from<RUN>(offsets(line), wanted); };
        if constexpr (N_ORDER != IndexOrder::plain) write_lines<RUN>(minor, first, step, lines, run);
        else write_channels<RUN>(offsets(first), step, minor, first, step, lines);
      }
    });
  }

  // For the NCHW input gradient of a strided layer, whose columns are (channel, stride phase). Successive phases are
  // adjacent in memory, so neighbouring threads take a pair of them, and each thread runs through the channels.
  template <class Rows>
  INLINE void write_phases(const Rows& rows, index_t n0) const {
    const Dimension& columns = writer.to.n;
    const unsigned phases = least<index_t>(N, divide(columns.size, columns.count)), paired = phases % 2 == 0;
    const unsigned lines = least<index_t>(N, columns.size - n0);
    // Where a tile has fewer rows than threads, the sets of threads take turns with the phases.
    const unsigned width = M << paired, sets = greatest(1, WRITERS / M >> paired);
    ROLLED for (unsigned cell = tile.thread; cell < width * sets; cell += WRITERS) {
      const unsigned m = (cell >> paired) % M;
      Index row;
      if (index_t(m) >= rows.count() || !rows.find(m, row)) continue;
      ROLLED for (unsigned phase = (cell >> paired) / M << paired | (cell & paired); phase < phases; phase += sets << paired)
        write_channels<1, 8>(writer.offsets_of(row, coordinates<N_ORDER>(n0 + phase, columns)), 1, m, phase, phases, lines);
    }
  }

  // `whole_vectors` says that 16 bytes of the result are adjacent and aligned wherever a run starts.
  template <class Rows>
  INLINE void write_result(const Rows& rows, index_t n0, bool whole_vectors) const {
    if (whole_vectors) write_runs<16 / sizeof(Out)>(rows, n0);
    else if constexpr (!OUT_ALONG_N && N_ORDER == IndexOrder::plain_first) write_phases(rows, n0);
    else write_runs<1>(rows, n0);
  }

  // To the result or to scratch, as the contraction says. Lines in scratch are padded to whole vectors.
  INLINE void write(Acc* partials, const Contraction& c, bool whole_vectors, index_t slice, index_t m0,
                    index_t n0) const {
    if (!c.to_partials) return write_result(SuccessiveRows{c.to.m, m0}, n0, whole_vectors);
    constexpr int RUN = 16 / sizeof(Acc);
    const index_t corner = partial_offset(c.partials, slice, writer.group, m0, n0);
    const index_t pitch = OUT_ALONG_N ? c.partials.row : c.partials.column;
    const index_t rows_left = c.to.m.size - m0, columns_left = c.to.n.size - n0;
    each_run<RUN>(rows_left, columns_left, [&](unsigned minor, unsigned line, unsigned step, unsigned lines) {
      _Pragma("unroll 2") for (; line < lines; line += step)
        store(partials + corner + index_t(line) * pitch + minor, tile.template read<RUN>(line, minor));
    });
  }
};
