// Counts memory traffic and tensor-core work for each instruction.
// Lanes run one after another, so the n-th time that each lane reaches an instruction makes up the n-th request.

namespace emulator {

// In the order of the fields of `Counts` in counters.py.
enum Counter {
  SECTORS_READ, SECTORS_WRITTEN, BLOCK_SECTORS_READ, BLOCK_SECTORS_WRITTEN, GLOBAL_REQUESTS,
  WAVEFRONTS, IDEAL_WAVEFRONTS, MMAS, COUNTERS
};

enum Traffic { GLOBAL_READ, GLOBAL_WRITE, SHARED_READ, SHARED_WRITE, MATRIX_READ, NO_TRAFFIC };

struct Request { unsigned lanes; uintptr_t addresses[32]; };

struct Site {
  const char* code;
  Traffic traffic;
  int size;
  uint64_t counts[COUNTERS];
  unsigned visits[32];
  std::vector<Request> requests;
};

constexpr size_t SITE_SLOTS = 1 << 14;
Site* site_slots[SITE_SLOTS];
std::vector<Site*> sites, busy_sites;

inline Site& site_of(const char* code, Traffic traffic, int size) {
  for (size_t slot = (uintptr_t(code) + traffic) % SITE_SLOTS;; slot = (slot + 1) % SITE_SLOTS) {
    Site*& site = site_slots[slot];
    if (!site) sites.push_back(site = new Site{code, traffic, size});
    if (site->code == code && site->traffic == traffic) return *site;
  }
}

void forget_sites() {
  for (Site* site : sites) delete site;
  if (!sites.empty()) memset(site_slots, 0, sizeof site_slots);
  sites.clear(), busy_sites.clear();
}

Site& note_request(const char* code, Traffic traffic, uintptr_t address, size_t size) {
  Site& site = site_of(code, traffic, std::min<size_t>(size, 16));
  const int lane = current->lane();
  if (site.requests.empty()) busy_sites.push_back(&site);
  for (size_t piece = 0; piece < size; piece += 16) {
    const unsigned visit = site.visits[lane]++;
    if (visit == site.requests.size()) site.requests.emplace_back();
    site.requests[visit].lanes |= 1u << lane;
    site.requests[visit].addresses[lane] = address + piece;
  }
  return site;
}

// The different values of `address / unit` among some lanes. Gives how many there are.
inline int distinct(const Request& request, unsigned lanes, unsigned unit, uintptr_t (&found)[32]) {
  int count = 0;
  FOR_EACH_LANE(lane, lanes) {
    const uintptr_t value = request.addresses[lane] / unit;
    if (std::find(found, found + count, value) == found + count) found[count++] = value;
  }
  return count;
}

bool pairs_agree(const Request& request, int partner) {
  FOR_EACH_LANE(lane, request.lanes)
    if (request.lanes >> (lane ^ partner) & 1 && request.addresses[lane] != request.addresses[lane ^ partner])
      return false;
  return true;
}

// Wide accesses are served a half or a quarter of a warp at a time, or twice that if neighbours read alike.
void count_wavefronts(Site& site, const Request& request) {
  const unsigned unit = site.size > 8 ? 16 : site.size > 4 ? 8 : 4, banks = 128 / unit;
  const bool merged = unit > 4 && site.traffic == SHARED_READ && (pairs_agree(request, 1) || pairs_agree(request, 2));
  const unsigned group = banks << merged;
  for (unsigned first = 0; first < 32; first += group) {
    uintptr_t words[32];
    int depths[32] = {}, deepest = 0;
    const int count = distinct(request, request.lanes & (ALL_LANES >> (32 - group) << first), unit, words);
    for (int i = 0; i < count; i++) deepest = std::max(deepest, ++depths[words[i] % banks]);
    site.counts[WAVEFRONTS] += deepest;
    site.counts[IDEAL_WAVEFRONTS] += count > 0;
  }
}

// Called whenever no lane of the warp can go on alone.
void close_requests() {
  for (Site* site : busy_sites) {
    for (const Request& request : site->requests) {
      uintptr_t sectors[32];
      if (site->traffic > GLOBAL_WRITE) {
        count_wavefronts(*site, request);
      } else {
        site->counts[SECTORS_READ + int(site->traffic)] += distinct(request, request.lanes, 32, sectors);
        site->counts[GLOBAL_REQUESTS]++;
      }
    }
    site->requests.clear();
    memset(site->visits, 0, sizeof site->visits);
  }
  busy_sites.clear();
}

// The last launch's instruction number `index`, or null.
EXPORTED const char* emulator_site(size_t index, uint64_t* counts) {
  if (index >= sites.size()) return nullptr;
  std::copy_n(sites[index]->counts, COUNTERS, counts);
  return sites[index]->code;
}

}  // namespace emulator
