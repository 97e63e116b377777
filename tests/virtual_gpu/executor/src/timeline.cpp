#include "timeline.h"

template <class Times>
static void raise_times(Times& times, const Times& floors) {
  for (size_t i = 0; i < floors.size(); i++) times[i] = std::max(times[i], floors[i]);
}

static void grow_and_raise(std::vector<u32>& times, const std::vector<u32>& floors) {
  if (times.size() < floors.size()) times.resize(floors.size());
  raise_times(times, floors);
}

void Horizon::join(const Horizon& other) {
  raise_times(warps, other.warps);
  grow_and_raise(threads, other.threads);
}

void Knowledge::join(const Knowledge& other) {
  accesses.join(other.accesses);
  fenced.join(other.fenced);
  raise_times(products, other.products);
  grow_and_raise(phases, other.phases);
}

void Timeline::start(int warp, u32 time) {
  warp_ = warp;
  now_ = block_start_ = time;
  known = {};
  known.products.fill(time);
  known.accesses.warps = known.fenced.warps = known.products;
  if (has_met_) std::fill_n(met_, 32, std::array<u32, 32>{});
  has_met_ = false;
}

std::array<u32, 32> Timeline::known_to_any(Mask lanes) const {
  std::array<u32, 32> times{};
  for (int lane : Lanes{lanes}) {
    if (has_met_) raise_times(times, met_[lane]);
    times[lane] = now_;
  }
  return times;
}

void Timeline::meet(Mask lanes, Mask live) {
  tick();
  if (lanes == live) {
    known.accesses.warps[warp_] = now_;
    return;
  }
  const auto times = known_to_any(lanes);
  for (int lane : Lanes{lanes}) met_[lane] = times;
  has_met_ = true;
}

// Covers what the lanes have done themselves, and what they have seen their neighbours do.
void Timeline::vouch(Horizon& to, Mask lanes, Mask live) {
  tick();
  if (lanes == live) {
    to.warps[warp_] = now_;
    return;
  }
  if (to.threads.size() <= 32 * warp_) to.threads.resize(32 * (warp_ + 1));
  const auto times = known_to_any(lanes);
  for (int lane = 0; lane < 32; lane++) {
    u32& time = to.threads[32 * warp_ + lane];
    time = std::max(time, times[lane]);
  }
}

void Timeline::release(Knowledge& to, Mask lanes, Mask live) {
  to.join(known);
  vouch(to.accesses, lanes, live);
}

void Timeline::fence_proxy(Mask lanes, Mask live) {
  known.fenced.join(known.accesses);
  vouch(known.fenced, lanes, live);
}

void Timeline::complete_product(u32 time, bool used_registers) {
  known.products[warp_] = time + 1;
  if (!used_registers) return;
  // The loads that fed it are over in every lane. CUTLASS relies on this when it frees a stage without a proxy fence.
  for (Horizon* horizon : {&known.accesses, &known.fenced})
    horizon->warps[warp_] = std::max(horizon->warps[warp_], time + 1);
}
