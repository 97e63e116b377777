// What happened before what, by vector clocks. Each warp has its own time, which moves on whenever it synchronises.
#pragma once
#include "base.h"

// An access by some lanes of a warp.
struct Touch {
  enum Kind : u32 { none, plain, atomic, copy_in_flight, tensor_copy };

  u32 time = 0;
  Mask lanes = 0;
  u32 pc : 24 = 0, warp : 5 = 0;
  Kind kind : 3 = none;

  int thread() const { return 32 * warp + first_lane(lanes); }
};

// For each thread, the time before which its accesses are covered.
struct Horizon {
  std::array<u32, 32> warps{};
  std::vector<u32> threads;  // empty until some lanes synchronise without the rest of their warp

  // Those of the touch's lanes that are not covered.
  Mask beyond(const Touch& touch) const {
    if (touch.time < warps[touch.warp]) return 0;
    Mask lanes = touch.lanes;
    if (32u * touch.warp >= threads.size()) return lanes;
    for (int lane : Lanes{touch.lanes}) lanes &= ~(Mask(touch.time < threads[32 * touch.warp + lane]) << lane);
    return lanes;
  }

  void join(const Horizon& other);
};

// What is known to be over. Barriers pass it from warp to warp.
struct Knowledge {
  Horizon accesses;
  Horizon fenced;                  // the accesses that a proxy fence has followed
  std::array<u32, 32> products{};  // each warp's wgmmas from before this time are complete
  std::vector<u32> phases;         // how many each mbarrier has completed

  u32 phases_of(u32 barrier) const { return barrier < phases.size() ? phases[barrier] : 0; }
  void join(const Knowledge& other);
};

// One warp's time and knowledge. What one lane learns from other warps, all its lanes are taken to know.
class Timeline {
 public:
  Knowledge known;

  // `time` is later than any in the launch's earlier blocks.
  void start(int warp, u32 time);

  u32 now() const { return now_; }
  u32 tick() { return now_++; }
  bool is_of_earlier_block(const Touch& touch) const { return touch.time && touch.time < block_start_; }

  // Those of the touch's lanes that are not ordered before what `lane` does now.
  Mask unordered(const Touch& touch, int lane) const {
    Mask lanes = known.accesses.beyond(touch);
    if (!lanes || touch.warp != warp_) return lanes;
    lanes &= ~(1u << lane);
    if (!has_met_) return lanes;
    for (int other : Lanes{lanes}) lanes &= ~(Mask(touch.time < met_[lane][other]) << other);
    return lanes;
  }

  // Each of these is done by `lanes`, which may be fewer than the warp's `live` ones.
  void meet(Mask lanes, Mask live);
  void release(Knowledge& to, Mask lanes, Mask live);
  void fence_proxy(Mask lanes, Mask live);

  // The wgmma that was started at this time is complete.
  void complete_product(u32 time, bool used_registers);

 private:
  void vouch(Horizon& to, Mask lanes, Mask live);
  std::array<u32, 32> known_to_any(Mask lanes) const;

  u32 warp_, now_, block_start_;
  bool has_met_ = true;
  std::array<u32, 32> met_[32];  // each lane's horizon of the others, from meetings of a part of the warp
};
