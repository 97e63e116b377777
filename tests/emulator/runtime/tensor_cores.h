// ldmatrix and mma.sync. Throughout, a lane is 4r + t.

namespace emulator {

inline void count_mma(const Thread& lane) {
  if (launch->counting) site_of(lane.site, NO_TRAFFIC, 0).counts[MMAS]++;
}

struct MatrixLoad { uint16_t row[8]; int count; bool transposed; Words received; };

void deal_matrices(Thread* warp, unsigned) {
  for (int lane = 0; lane < 32; lane++) {
    MatrixLoad& own = warp[lane].get<MatrixLoad>();
    const int r = lane / 4, t = lane % 4;
    for (int i = 0; i < own.count; i++) {
      const auto at = [&](int row, int column) -> unsigned { return warp[8 * i + row].get<MatrixLoad>().row[column]; };
      own.received[i] = own.transposed ? at(2 * t, r) | at(2 * t + 1, r) << 16 : at(r, 2 * t) | at(r, 2 * t + 1) << 16;
    }
  }
}

Words load_matrices(const void* row, int count, bool transposed, int line) noexcept {
  static constexpr Collective collective = {"ldmatrix", true, deal_matrices};
  MatrixLoad load = {{}, count, transposed};
  if (current->lane() < 8 * count) {
    check_shared(row, 16, 16, READ, CALLER, MATRIX_READ);
    memcpy(load.row, row, 16);
  }
  meet(collective, ALL_LANES, line, CALLER, &load);
  return load.received;
}

struct Fragments { Floats c; Words a, b; };

// A table, because g++ widens a half to a double by calling a slow library function.
const std::vector<float> HALVES = [] {
  std::vector<float> values(1 << 16);
  for (size_t bits = 0; bits < values.size(); bits++) values[bits] = __builtin_bit_cast(Half, uint16_t(bits));
  return values;
}();

template <Factor FACTOR>
inline float unpack(unsigned word, int part) {
  if (FACTOR == Factor::tf32) return __builtin_bit_cast(float, word & ~0x1fffu);
  const uint16_t bits = word >> 16 * part;
  return FACTOR == Factor::f16 ? HALVES[bits] : __builtin_bit_cast(float, unsigned(bits) << 16);
}

inline float toward_zero(double x) {
  const float nearest = x;
  const bool overshot = (std::fabs(nearest) > std::fabs(x)) & (std::fabs(nearest) < INFINITY);
  return __builtin_bit_cast(float, __builtin_bit_cast(unsigned, nearest) - overshot);
}

// Published measurements find that tensor cores truncate their sums. They do it to each term, and this only to the
// total, so it shows the bias of a long accumulation but not the hardware's bits.
template <Factor FACTOR>
void multiply_tiles(Thread* warp, unsigned) {
  constexpr int PARTS = FACTOR == Factor::tf32 ? 1 : 2, K = 8 * PARTS;
  double a[16][K], b[K][8];
  float c[16][8];
  for (int lane = 0; lane < 32; lane++) {
    const Fragments& own = warp[lane].get<Fragments>();
    const int r = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; i++) c[r + i / 2 * 8][2 * t + i % 2] = own.c[i];
    for (int part = 0; part < PARTS; part++) {
      for (int i = 0; i < 4; i++) a[r + i % 2 * 8][(t + i / 2 * 4) * PARTS + part] = unpack<FACTOR>(own.a[i], part);
      for (int i = 0; i < 2; i++) b[(t + i * 4) * PARTS + part][r] = unpack<FACTOR>(own.b[i], part);
    }
  }
  for (int m = 0; m < 16; m++) {
#pragma GCC unroll 1  // or the loop would be unrolled instead of vectorised
    for (int n = 0; n < 8; n++) {
      double sum = c[m][n];
      for (int k = 0; k < K; k++) sum = std::fma(a[m][k], b[k][n], sum);
      c[m][n] = toward_zero(sum);
    }
  }
  for (int lane = 0; lane < 32; lane++) {
    const float *upper = &c[lane / 4][lane % 4 * 2], *lower = &c[lane / 4 + 8][lane % 4 * 2];
    warp[lane].get<Fragments>().c = Floats{upper[0], upper[1], lower[0], lower[1]};
  }
  count_mma(*warp);
}

Floats mma(Factor factor, Floats c, Words a, Words b, int line) noexcept {
  static constexpr Collective collectives[] = {{"mma", true, multiply_tiles<Factor::f16>},
                                               {"mma", true, multiply_tiles<Factor::bf16>},
                                               {"mma", true, multiply_tiles<Factor::tf32>}};
  Fragments fragments = {c, a, b};
  meet(collectives[int(factor)], ALL_LANES, line, CALLER, &fragments);
  return fragments.c;
}

struct DoubleFragments { Doubles c; double a, b; };

void multiply_double_tiles(Thread* warp, unsigned) {
  const auto of = [&](int lane) -> DoubleFragments& { return warp[lane].get<DoubleFragments>(); };
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 2; i++)
      for (int k = 0; k < 4; k++)
        of(lane).c[i] = std::fma(of(lane / 4 * 4 + k).a, of((lane % 4 * 2 + i) * 4 + k).b, of(lane).c[i]);
  count_mma(*warp);
}

Doubles mma_f64(Doubles c, double a, double b, int line) noexcept {
  static constexpr Collective collective = {"mma", true, multiply_double_tiles};
  DoubleFragments fragments = {c, a, b};
  meet(collective, ALL_LANES, line, CALLER, &fragments);
  return fragments.c;
}

}  // namespace emulator
