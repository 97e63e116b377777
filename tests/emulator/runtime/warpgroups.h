// wgmma and setmaxnreg. Each warp computes its 16 rows of a product at once, and then holds on to the registers and
// the shared memory that the product uses until the wait that covers it.

namespace emulator {

struct Held { uintptr_t begin, size; bool is_sum; int group; };  // registers that a product has used

struct Lane {
  std::vector<Held> held;
  int committed, complete;  // groups
  bool fenced;
} product_lanes[MAX_THREADS];

struct Reading { int group; std::vector<Piece*> pieces; };

struct ProductWarp {
  std::vector<Reading> readings;
  uint64_t history;  // a hash of its instructions, which the warpgroup must share
  const char* site;
  int registers;
} product_warps[MAX_WARPS];

int spare_registers;

void note_instruction(uint64_t operands, const char* site) {
  ProductWarp& warp = product_warps[current->warp()];
  warp.history = (warp.history ^ operands) * 0x9e3779b97f4a7c15 + 1, warp.site = site;
}

void check_registers(const void* at, size_t size, Access access, const char* site) {
  Lane& lane = product_lanes[current->index];
  for (const Held& held : lane.held) {
    if (uintptr_t(at) >= held.begin + held.size || held.begin >= uintptr_t(at) + size) continue;
    if (access == READ && !held.is_sum) continue;
    if (held.group >= lane.complete)
      fail(site, nullptr, "%s of a register that a wgmma may still use", ACCESS_NAMES[access]);
    lane.fenced = false;
  }
}

void hold(const void* at, size_t size, bool is_sum) {
  Lane& lane = product_lanes[current->index];
  const auto same = [&](const Held& held) { return held.begin == uintptr_t(at); };
  lane.held.erase(std::remove_if(lane.held.begin(), lane.held.end(), same), lane.held.end());
  lane.held.push_back({uintptr_t(at), size, is_sum, lane.committed});
}

// Reads `count` rows from `first` of the matrix that a descriptor names, as values[k][row].
template <Factor FACTOR, int PITCH>
void read_matrix(double (*values)[PITCH], uint64_t descriptor, bool along_k, int first, int count, Reading& reading,
                 const char* site) {
  constexpr int PARTS = FACTOR == Factor::tf32 ? 1 : 2, K = 8 * PARTS, PER_PIECE = 4 * PARTS;
  const auto field = [&](int shift) -> unsigned { return (descriptor >> shift & 0x3fff) * 16; };
  const unsigned start = field(0), leading = field(16), stride = field(32), span = 256 >> (descriptor >> 62);
  if (span == 256 || descriptor & 0x3fffc000c000c000)
    fail(site, nullptr, "a descriptor has no swizzle, a base offset or stray bits, which are not emulated");
  const Clock& clock = own_clock();
  const auto read = [&](unsigned address, auto place) {
    const size_t offset = swizzled(address, span) - SHARED_BASE;
    if (offset + 16 > size_t(launch->shared_bytes))
      fail(site, nullptr, "out of bounds: wgmma reads shared byte %d", int(offset));
    Piece& piece = pieces[offset / 16];
    if (!has_barriers || !piece.landed)
      fail(site, nullptr, "wgmma reads shared byte %zu, which no tensor copy has written", offset);
    check_landed(piece, clock, "wgmma read", site);
    piece.read[current->warp()] = STILL_READING, piece.read_site = site;
    reading.pieces.push_back(&piece);
    const unsigned* const words = (const unsigned*)(shared_memory + offset);
    for (int i = 0; i < PER_PIECE; i++) place(i) = unpack<FACTOR>(words[i / PARTS], i % PARTS);
  };
  for (int row = first; row < first + count; row += along_k ? 1 : PER_PIECE) {
    for (int k = 0; k < K; k += along_k ? PER_PIECE : 1) {
      if (along_k) {
        read(start + row / 8 * stride + row % 8 * span + k / PER_PIECE * 16,
             [&](int i) -> double& { return values[k + i][row - first]; });
      } else {
        const unsigned byte = row / PER_PIECE * 16;
        read(start + byte / span * leading + byte % span + k / 8 * stride + k % 8 * span,
             [&](int i) -> double& { return values[k][row - first + i]; });
      }
    }
  }
}

// Rounds as mma.sync does here; see tensor_cores.h.
template <Factor FACTOR>
void multiply_slab(Thread* warp, unsigned) {
  constexpr int K = FACTOR == Factor::tf32 ? 8 : 16;
  const Product& product = warp->get<const Product>();
  static double a[K][16], b[K][256];
  Reading reading = {product_lanes[warp->index].committed};
  for (int lane = 0; lane < 32; lane++) {
    const Product& own = warp[lane].get<const Product>();
    if (own.a != product.a || own.b != product.b || own.adding != product.adding)
      fail(warp->site, nullptr, "divergence: lane %d gives wgmma other operands", lane);
    for (int i = 0; own.a_registers && i < 4; i++)
      a[lane % 4 + i / 2 * 4][lane / 4 + i % 2 * 8] = unpack<FACTOR>(own.a_registers[i], 0);
  }
  if (!product.a_registers)
    read_matrix<FACTOR>(a, product.a, product.a_along_k, warp->warp() % 4 * 16, 16, reading, warp->site);
  read_matrix<FACTOR>(b, product.b, product.b_along_k, 0, product.n, reading, warp->site);
  product_warps[warp->warp()].readings.push_back(std::move(reading));
  note_instruction(product.a * 3 + product.b * 5 + product.adding, warp->site);

  for (int m = 0; m < 16; m++) {
    float row[256] = {};
    const auto each_pair = [&](auto visit) {
      for (int t = 0; t < 4; t++) {
        float* const sums = warp[m % 8 * 4 + t].get<const Product>().sums + m / 8 * 2;
        for (int n = 0; n < product.n; n += 8) visit(row + n + 2 * t, sums + n / 2);
      }
    };
    if (product.adding) each_pair([](float* dense, float* own) { memcpy(dense, own, 8); });
    for (int n = 0; n < product.n; n++) {
      double sum = row[n];
      for (int k = 0; k < K; k++) sum = std::fma(a[k][m], b[k][n], sum);
      row[n] = toward_zero(sum);
    }
    each_pair([](float* dense, float* own) { memcpy(own, dense, 8); });
  }
}

void start_product(const Product& product, int line) noexcept {
  static constexpr Collective collectives[] = {{"wgmma", true, multiply_slab<Factor::f16>},
                                               {"wgmma", true, multiply_slab<Factor::bf16>},
                                               {"wgmma", true, multiply_slab<Factor::tf32>}};
  if (!product_lanes[current->index].fenced) fail(CALLER, nullptr, "no wgmma.fence since the registers were last used");
  hold(product.sums, product.n / 2 * sizeof(float), true);
  if (product.a_registers) hold(product.a_registers, 16, false);
  meet(collectives[int(product.factor)], ALL_LANES, line, CALLER, (void*)&product);
}

void fence_products() noexcept { product_lanes[current->index].fenced = true; }
void commit_products() noexcept { product_lanes[current->index].committed++; }

void retire_products(Thread* warp, unsigned) {
  const int own = warp->warp(), complete = product_lanes[warp->index].complete;
  auto& readings = product_warps[own].readings;
  const unsigned time = has_barriers ? own_clock().warps[own] : 0;
  for (const Reading& reading : readings)  // oldest first, so a piece that a later product reads stays held
    for (Piece* piece : reading.pieces) piece->read[own] = reading.group < complete ? time : STILL_READING;
  const auto done = [&](const Reading& reading) { return reading.group < complete; };
  readings.erase(std::remove_if(readings.begin(), readings.end(), done), readings.end());
}

void wait_for_products(int pending, int line) noexcept {
  static constexpr Collective collective = {"wgmma.wait_group", true, retire_products};
  Lane& lane = product_lanes[current->index];
  lane.complete = std::max(lane.complete, lane.committed - pending);
  meet(collective, ALL_LANES, line, CALLER, nullptr);
}

void set_registers(int count, bool growing, int line) noexcept {
  static constexpr Collective collective = {"setmaxnreg", true, [](Thread*, unsigned) {}};
  if (current->lane() == 0) {
    int& registers = product_warps[current->warp()].registers;
    if (count < 24 || count > 256 || count % 8 || (growing ? count < registers : count > registers))
      fail(CALLER, nullptr, "setmaxnreg cannot go from %d to %d that way", registers, count);
    note_instruction(count, CALLER);
    while (count - registers > spare_registers)
      stand_by({"registers", count - registers - spare_registers, true}, CALLER);
    spare_registers -= count - registers, registers = count, obstacles_moved = true;
  }
  meet(collective, ALL_LANES, line, CALLER, nullptr);
}

void begin_hopper_block() {
  has_barriers = false, spare_registers = 0;
  // A kernel that uses setmaxnreg starts with all that its launch bounds allow.
  const int registers = std::min(65536 / launch->module->max_threads / 8 * 8, 248);
  for (int warp = 0; warp * 32 < launch->threads; warp++) product_warps[warp] = {{}, 0, nullptr, registers};
  for (int thread = 0; thread < launch->threads; thread++) product_lanes[thread] = {};
}

void end_hopper_block() {
  if (has_barriers) check_copies_landed();
  for (int index = 0; index * 32 < launch->threads; index++) {
    const ProductWarp& warp = product_warps[index];
    current = &threads[index * 32];
    if (!warp.readings.empty()) fail(warp.site, nullptr, "the block ends without waiting for a wgmma");
    for (int other = index / 4 * 4; warp.site && other < index / 4 * 4 + 4; other++)
      if (other * 32 >= launch->threads || product_warps[other].history != warp.history)
        fail(warp.site, nullptr, "divergence: warp %d of the warpgroup runs other wgmma or setmaxnreg", other);
  }
}

}  // namespace emulator
