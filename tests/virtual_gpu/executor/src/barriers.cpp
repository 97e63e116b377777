// The barriers of a block and of a warp, and fences.
#include "instruction.h"

namespace {

// bar.sync, bar.arrive and bar.red.
struct BarrierInstruction {
  enum Reduction { popc, all, any };

  bool aligned, waits;
  int name, count, result = ABSENT, vote = ABSENT;
  Reduction reduction = popc;

  explicit BarrierInstruction(Instruction& ins) : aligned(ins.take("aligned") || ins.name == "bar") {
    ins.take("cta");
    const int kind = ins.choose_one({"sync", "arrive", "red"}), reduces = kind == 2;
    waits = kind != 1;
    name = ins.slot(reduces);
    count = ins.operands.size() > size_t(1 + 2 * reduces) ? ins.slot(1 + reduces) : ABSENT;
    if (!reduces) return;
    reduction = Reduction(ins.choose_one({"popc", "and", "or"}));
    ins.take_type();
    result = ins.slot(0);
    vote = ins.operands.back()[0];
  }

  Mask operator()(Warp& warp, Mask active) const {
    const u32 id = warp.r[name][first_lane(active)];
    if (id > 15) fail("there is no barrier %u", id);
    BarrierState& state = warp.barriers;
    if (const Mask fresh = active & ~state.waiting[id] & ~state.released) arrive(warp, id, fresh);
    if (state.waiting[id] == warp.live && !(state.counted >> id & 1)) count_warp(warp, id);
    if (is_full(*warp.block, id)) release(*warp.block, id);
    const Mask passing = active & state.released;
    if (result != ABSENT) {
      for (int lane : Lanes{passing}) warp.r[result][lane] = state.vote;
    }
    state.released &= ~passing;
    return active & ~passing;
  }

  void arrive(Warp& warp, u32 id, Mask lanes) const {
    Barrier& barrier = warp.block->barriers[id];
    BarrierState& state = warp.barriers;
    const u32 expected = count == ABSENT ? 0 : warp.r[count][first_lane(lanes)];
    if (expected % 32 || (barrier.voters && barrier.expected != expected))
      fail("barrier %u has a bad or changing count", id);
    // All threads must run the same aligned instruction. With a count, that is asked only of each warp.
    const int others = state.waiting[id] ? state.pc : barrier.voters && !expected ? barrier.pc : warp.pc;
    if (aligned && others != warp.pc) fail("divergence: other threads wait at the barrier at @%d", others);
    state.pc = barrier.pc = warp.pc;
    state.waiting[id] |= lanes;
    barrier.expected = expected;
    barrier.voters += std::popcount(lanes);
    if (vote != ABSENT) {
      for (int lane : Lanes{lanes}) barrier.ayes += warp.r[vote][lane] & 1;
    }
  }

  // A warp counts as 32 threads once all its live lanes have arrived.
  void count_warp(Warp& warp, u32 id) const {
    Barrier& barrier = warp.block->barriers[id];
    warp.timeline.release(barrier.known, warp.live, warp.live);
    barrier.arrived += 32;
    warp.block->events++;
    if (waits)
      warp.barriers.counted |= 1 << id;
    else
      warp.barriers.released |= std::exchange(warp.barriers.waiting[id], 0);
  }

  static bool is_full(const Block& block, u32 id) {
    u32 alive = 0;
    for (const Warp& warp : block.warps) alive += warp.live ? 32 : 0;
    const Barrier& barrier = block.barriers[id];
    return barrier.arrived >= (barrier.expected ? barrier.expected : alive);
  }

  void release(Block& block, u32 id) const {
    Barrier& barrier = block.barriers[id];
    for (Warp& warp : block.warps)
      if (!warp.live && !barrier.expected) warp.timeline.release(barrier.known, 0, 0);  // to exit is to arrive
    for (Warp& warp : block.warps) {
      BarrierState& state = warp.barriers;
      if (!(state.counted >> id & 1)) continue;
      state.counted &= ~(1 << id);
      state.released |= std::exchange(state.waiting[id], 0);
      state.vote = reduction == popc  ? barrier.ayes
                   : reduction == all ? barrier.ayes == barrier.voters
                                      : barrier.ayes > 0;
      warp.timeline.known.join(barrier.known);
    }
    barrier = {};
    block.events++;
  }
};

// Lanes may meet from different instructions.
Operation warp_barrier(int members) {
  return [=](Warp& warp, Mask active) -> Mask {
    BarrierState& state = warp.barriers;
    state.syncing |= active & ~state.synced;
    for (int lane : Lanes{active}) {
      const Mask group = warp.r[members][lane];
      if (!(group >> lane & 1)) fail("divergence: the mask leaves out lane %d, which runs the instruction", lane);
      if (!(state.syncing >> lane & 1) || !warp.has_gathered(state.syncing, group)) continue;
      state.synced |= group & warp.live;
      state.syncing &= ~group;
      warp.timeline.meet(group & warp.live, warp.live);
    }
    const Mask passing = active & state.synced;
    state.synced &= ~passing;
    return active & ~passing;
  };
}

}  // namespace

Operation decode_barrier(Instruction& ins) {
  if (ins.take("warp") && ins.take("sync")) return warp_barrier(ins.slot(0));
  return BarrierInstruction(ins);
}

// Memory is coherent here, so only the fences that some rule asks for do anything.
Operation decode_fence(Instruction& ins) {
  const bool of_inits = ins.take("mbarrier_init");
  const bool of_proxy = ins.choose({"async", "async::generic"}) >= 0 && !ins.take("global");
  ins.qualifiers.clear();
  return [=](Warp& warp, Mask active) {
    if (of_proxy) warp.timeline.fence_proxy(active, warp.live);
    if (!of_inits) return;
    for (Mbarrier& barrier : warp.block->mbarriers)
      barrier.init_is_fenced |= barrier.init.warp == warp.index && barrier.init.lanes & active;
  };
}
