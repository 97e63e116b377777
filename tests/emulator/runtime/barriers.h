// mbarriers, and the order that they give to tensor copies and to the reads of what those bring.
//
// Copies and products take effect at once. What is checked is that any other timing would have been as good: each
// warp has a vector clock of the other warps' arrivals and of the barriers' phases that it knows to be past.

namespace emulator {

constexpr int MAX_WARPS = MAX_THREADS / 32, MAX_BARRIERS = 32;
constexpr unsigned STILL_READING = ~0u;
// Dynamic shared memory is promised no more alignment than it declares.
constexpr unsigned SHARED_BASE = 1024 + 128;

unsigned shared_address(const void* shared) noexcept { return SHARED_BASE + shared_offset(shared); }

struct Clock {
  unsigned warps[MAX_WARPS], phases[MAX_BARRIERS];

  void learn(const Clock& other) {
    for (int i = 0; i < MAX_WARPS; i++) warps[i] = std::max(warps[i], other.warps[i]);
    for (int i = 0; i < MAX_BARRIERS; i++) phases[i] = std::max(phases[i], other.phases[i]);
  }
};

struct Barrier {
  size_t offset;
  int arrivals, maker;
  unsigned made;  // a time
  int missing_arrivals, missing_bytes;
  bool published;
  unsigned phase, last_loaded;  // the second is one past the last phase that had copies
  const char* copy_site;
  Clock arriving, released;
};

// Sixteen bytes of shared memory.
struct Piece {
  unsigned read[MAX_WARPS];  // each warp's own time at its last access
  int barrier;
  unsigned landed;  // the phases of `barrier` that must be past before an access; 0 if no copy wrote it
  const char *copy_site, *read_site;
};

std::vector<Barrier> barriers;
Piece pieces[sizeof shared_memory / 16];
Clock clocks[MAX_WARPS];
unsigned clocks_met;

Clock& own_clock() {
  if (clocks_met != last_barrier) {
    Clock all = {};
    for (const Clock& clock : clocks) all.learn(clock);
    for (int warp = 0; warp < MAX_WARPS; warp++) clocks[warp] = all, clocks[warp].warps[warp]++;
    clocks_met = last_barrier;
  }
  return clocks[current->warp()];
}

void check_landed(const Piece& piece, const Clock& clock, const char* what, const char* site) {
  if (clock.phases[piece.barrier] < piece.landed)
    fail(site, piece.copy_site, "%s of shared byte %td before the barrier of the tensor copy to it", what,
         16 * (&piece - pieces));
}

void check_free(const Piece& piece, const Clock& clock, const char* what, const char* site) {
  check_landed(piece, clock, what, site);
  for (int warp = 0; warp < MAX_WARPS; warp++)
    if (piece.read[warp] > clock.warps[warp])
      fail(site, piece.read_site, "race: %s of shared byte %td, which warp %d may still read", what,
           16 * (&piece - pieces), warp);
}

void check_not_barrier(size_t offset, size_t size, const char* what, const char* site) {
  for (const Barrier& barrier : barriers)
    if (offset < barrier.offset + 8 && barrier.offset < offset + size) fail(site, nullptr, "%s of a barrier", what);
}

void check_beside_copies(size_t offset, size_t size, Access access, const char* site) {
  const Clock& clock = own_clock();
  if (access != READ) check_not_barrier(offset, size, "overwrite", site);
  for (Piece* piece = pieces + offset / 16; piece <= pieces + (offset + size - 1) / 16; piece++) {
    if (piece->landed) (access == READ ? check_landed : check_free)(*piece, clock, ACCESS_NAMES[access], site);
    if (access != READ) piece->landed = 0;
    unsigned& read = piece->read[current->warp()];
    if (read != STILL_READING) read = clock.warps[current->warp()], piece->read_site = site;
  }
}

void init_barrier(void* at, unsigned arrivals) noexcept {
  if (!has_barriers) {
    barriers.clear();
    memset(pieces, 0, sizeof(Piece) * (launch->shared_bytes / 16 + 1));
    memset(clocks, 0, sizeof clocks);
    has_barriers = true, clocks_met = 0;
  }
  check_shared(at, 8, 8, WRITE, CALLER, SHARED_WRITE);
  if (arrivals < 1 || arrivals >= 1 << 20) fail(CALLER, nullptr, "a barrier cannot count %u arrivals", arrivals);
  if (barriers.size() == MAX_BARRIERS) fail(CALLER, nullptr, "only %d barriers are emulated", MAX_BARRIERS);
  barriers.push_back({shared_offset(at), int(arrivals), current->index, now, int(arrivals)});
}

void publish_barriers() noexcept {
  for (Barrier& barrier : barriers) barrier.published |= barrier.maker == current->index;
}

Barrier& barrier_at(const void* at, const char* site) {
  for (Barrier& barrier : barriers)
    if (has_barriers && barrier.offset == shared_offset(at) && happened_before(barrier.made, barrier.maker))
      return barrier;
  fail(site, nullptr, "use of a barrier that may not be initialised yet");
}

void settle(Barrier& barrier, const char* site) {
  if (barrier.missing_arrivals || barrier.missing_bytes > 0) return;
  if (barrier.missing_bytes)
    fail(site, nullptr, "wrong byte count: copies bring %d more than their barrier expects", -barrier.missing_bytes);
  barrier.missing_arrivals = barrier.arrivals;
  barrier.released = barrier.arriving;
  barrier.released.phases[&barrier - barriers.data()] = ++barrier.phase;
  obstacles_moved = true;
}

void arrive(void* at, unsigned bytes) noexcept {
  Barrier& barrier = barrier_at(at, CALLER);
  if (!barrier.missing_arrivals) fail(CALLER, nullptr, "more arrivals in one phase than the barrier counts");
  if (bytes >= 1 << 20) fail(CALLER, nullptr, "a barrier cannot count %u bytes", bytes);
  Clock& clock = own_clock();
  barrier.arriving.learn(clock);
  clock.warps[current->warp()]++;
  barrier.missing_arrivals--, barrier.missing_bytes += bytes;
  settle(barrier, CALLER);
}

void wait_for_phase(void* at, unsigned parity) noexcept {
  if (parity > 1) fail(CALLER, nullptr, "%u is not a parity", parity);
  for (;;) {
    const Barrier& barrier = barrier_at(at, CALLER);
    if (barrier.phase % 2 != parity) return own_clock().learn(barrier.released);
    if (barrier.missing_arrivals) stand_by({"arrivals", barrier.missing_arrivals}, CALLER);
    else stand_by({"bytes", barrier.missing_bytes, true}, CALLER);
  }
}

// The next block may be given this shared memory.
void check_copies_landed() {
  for (const Barrier& barrier : barriers) {
    const int index = &barrier - barriers.data();
    const auto knows = [&](const Clock& clock) { return clock.phases[index] >= barrier.last_loaded; };
    if (std::none_of(clocks, clocks + MAX_WARPS, knows))
      fail(barrier.copy_site, nullptr, "the block ends without waiting for a tensor copy");
  }
}

}  // namespace emulator
