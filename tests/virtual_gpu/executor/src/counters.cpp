#include "counters.h"

struct Counter::Request {
  Mask lanes = 0;
  u64 addresses[32];

  void add(int lane, u64 address) {
    lanes |= 1u << lane;
    addresses[lane] = address;
  }

  // Puts the different values of `address / unit` among some lanes in `found`, and returns how many there are.
  int distinct(Mask among, u32 unit, u64 (&found)[32]) const {
    int count = 0;
    for (int lane : Lanes{lanes & among}) {
      const u64 value = addresses[lane] / unit;
      if (std::find(found, found + count, value) == found + count) found[count++] = value;
    }
    return count;
  }

  bool pairs_agree(int partner) const {
    for (int lane : Lanes{lanes}) {
      if (lanes >> (lane ^ partner) & 1 && addresses[lane] != addresses[lane ^ partner]) return false;
    }
    return true;
  }
};

void Counter::start_block() {
  for (auto& sectors : block_sectors_) sectors.clear();
}

void Counter::count(Counts& counts, const Cost& cost, Warp& warp, Mask active) {
  if (cost.needs_whole_warp && active != ALL) return;  // it will stall, and come again
  counts.mmas += cost.mmas;
  for (const Traffic& traffic : cost.traffic) {
    Request global, shared;
    for (int lane : Lanes{active & traffic.lanes}) {
      if (traffic.only_if != ABSENT && !u32(warp.r[traffic.only_if][lane])) continue;
      const u64 address = traffic.address.of(warp, lane);
      const Space space = traffic.space == Space::generic ? space_of(address) : traffic.space;
      if (space == Space::global) global.add(lane, address);
      if (space == Space::shared) shared.add(lane, u32(address));
    }
    if (global.lanes) count_sectors(counts, global, traffic.access >= Access::write);
    if (shared.lanes) count_wavefronts(counts, shared, traffic);
  }
}

void Counter::count_sectors(Counts& counts, const Request& request, bool writes) {
  u64 sectors[32];
  const int count = request.distinct(ALL, 32, sectors);
  counts.global_requests++;
  counts.sectors[writes] += count;
  for (int i = 0; i < count; i++) counts.block_sectors[writes] += block_sectors_[writes].insert(sectors[i]).second;
}

// Wide accesses are served a half or a quarter of a warp at a time, or twice that if neighbours read alike.
void Counter::count_wavefronts(Counts& counts, const Request& request, const Traffic& traffic) {
  const u32 unit = std::clamp<u32>(traffic.size, 4, 16), banks = 128 / unit;
  const bool may_merge = unit > 4 && traffic.access == Access::read;
  const u32 group = may_merge && (request.pairs_agree(1) || request.pairs_agree(2)) ? 2 * banks : banks;
  for (u32 first = 0; first < 32; first += group) {
    u64 words[32];
    int depths[32] = {}, deepest = 0;
    const int count = request.distinct(ALL >> (32 - group) << first, unit, words);
    for (int i = 0; i < count; i++) deepest = std::max(deepest, ++depths[words[i] % banks]);
    counts.wavefronts += deepest;
    counts.ideal_wavefronts += count > 0;
  }
}
