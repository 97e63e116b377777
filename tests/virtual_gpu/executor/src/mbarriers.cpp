// mbarriers. Their eight bytes of shared memory hold only a tag and a number, so that overwriting one shows.
#include "instruction.h"

namespace {

struct MbarrierHandle {
  u32 tag, number;
};

constexpr u32 MBARRIER_TAG = 0x6d626172;
constexpr s64 MBARRIER_LIMIT = 1 << 20;  // of arrivals, and of bytes

Mbarrier& mbarrier_for(Warp& warp, int lane, Address address) {
  Mbarrier& barrier = mbarrier_at(*warp.block, address.of(warp, lane));
  if (warp.block->launch.races && warp.timeline.unordered(barrier.init, lane))
    fail("use of an mbarrier that may not be initialised yet at @%d", barrier.init.pc);
  return barrier;
}

Operation init_mbarrier(Address address, int count) {
  return [=](Warp& warp, Mask active) {
    Block& block = *warp.block;
    for (int lane : Lanes{active}) {
      const u32 arrivals = warp.r[count][lane], number = block.mbarriers.size();
      if (!arrivals || arrivals >= MBARRIER_LIMIT) fail("an mbarrier cannot count %u arrivals", arrivals);
      *(MbarrierHandle*)block.shared.access(warp, lane, address.of(warp, lane), 8, Access::write) = {MBARRIER_TAG,
                                                                                                     number};
      block.mbarriers.push_back({number, warp.touch(lane), false, arrivals, arrivals});
    }
  };
}

Operation arrive_at_mbarrier(Instruction& ins) {
  const bool announces_bytes = ins.take("expect_tx");
  return [=, state = ins.slot(0), address = ins.address(1), operand = ins.slot_if_any(2)](Warp& warp, Mask active) {
    // Lanes that arrive at one barrier together share what they release.
    const u32 first = address.of(warp, first_lane(active));
    Mask together = 0;
    for (int lane : Lanes{active}) together |= Mask(u32(address.of(warp, lane)) == first) << lane;
    for (int lane : Lanes{active}) {
      Mbarrier& barrier = mbarrier_for(warp, lane, address);
      if (lane == first_lane(active)) warp.timeline.release(barrier.arriving, together, warp.live);
      if (!(together >> lane & 1)) warp.timeline.release(barrier.arriving, 1u << lane, warp.live);
      const u32 number = operand == ABSENT ? 1 : warp.r[operand][lane], parity = barrier.phases % 2;
      update_mbarrier(*warp.block, barrier, announces_bytes ? number : 0, announces_bytes ? 1 : number);
      warp.r[state][lane] = parity;
    }
  };
}

// An early wait fails once, as it may. Then it blocks, and gives up only when nothing else in the block can move.
// So a loop that gives up after some tries or some time never does so while its barrier can still complete.
Operation wait_at_mbarrier(Instruction& ins) {
  ins.take("parity");  // the state that an arrival returns is a parity too
  return [done = ins.slot(0), address = ins.address(1), phase = ins.slot(2)](Warp& warp, Mask active) -> Mask {
    Block& block = *warp.block;
    const bool blocks = std::exchange(warp.barriers.retrying, false) && !block.timing_out;
    const Mbarrier* previous = nullptr;
    Mask stalled = 0;
    for (int lane : Lanes{active}) {
      const Mbarrier& barrier = mbarrier_for(warp, lane, address);
      const u32 parity = warp.r[phase][lane];
      if (parity > 1) fail("%u is not a parity", parity);
      const bool over = barrier.phases % 2 != parity;
      if (std::exchange(previous, &barrier) != &barrier) {
        if (over)
          warp.timeline.known.join(barrier.released);
        else
          block.awaited.push_back(address.of(warp, lane));
      }
      warp.barriers.retrying |= !over;
      if (over || !blocks)
        warp.r[done][lane] = over;
      else
        stalled |= 1u << lane;
    }
    return stalled;
  };
}

}  // namespace

Mbarrier& mbarrier_at(Block& block, u32 address) {
  const auto handle = *(const MbarrierHandle*)block.shared.at(address, 8, Access::read);
  if (handle.tag != MBARRIER_TAG || handle.number >= block.mbarriers.size())
    fail("the mbarrier at shared byte %d is uninitialised or overwritten", block.shared.offset(address));
  return block.mbarriers[handle.number];
}

void update_mbarrier(Block& block, Mbarrier& barrier, s64 bytes, u32 arrivals) {
  if (arrivals > barrier.missing_arrivals) fail("more arrivals in one phase than the mbarrier counts");
  barrier.missing_arrivals -= arrivals;
  barrier.missing_bytes += bytes;
  if (std::abs(barrier.missing_bytes) >= MBARRIER_LIMIT)
    fail("an mbarrier cannot count %ld bytes", barrier.missing_bytes);
  block.events++;
  if (barrier.missing_arrivals || barrier.missing_bytes) return;
  barrier.missing_arrivals = barrier.arrivals;
  barrier.arriving.phases.resize(block.mbarriers.size());
  barrier.arriving.phases[barrier.number] = ++barrier.phases;
  barrier.released = barrier.arriving;
}

std::string describe_awaited_mbarriers(Block& block) {
  std::string text;
  for (auto at = block.awaited.begin(); at != block.awaited.end(); ++at) {
    if (std::find(block.awaited.begin(), at, *at) != at) continue;
    const Mbarrier& barrier = mbarrier_at(block, *at);
    text += format("; the mbarrier at shared byte %d ", block.shared.offset(*at));
    if (barrier.missing_arrivals)
      text += format("lacks %u arrivals", barrier.missing_arrivals);
    else if (barrier.missing_bytes > 0)
      text += format("lacks %ld bytes", barrier.missing_bytes);
    else
      text += format("got %ld bytes too many from the copy at @%d", -barrier.missing_bytes, barrier.copy_pc);
  }
  return text;
}

Operation decode_mbarrier(Instruction& ins) {
  ins.ignore({"release", "acquire", "relaxed", "cta", "cluster"});
  ins.take_space();
  ins.take_type();
  if (ins.take("init")) return init_mbarrier(ins.address(0), ins.slot(1));
  if (ins.take("arrive")) return arrive_at_mbarrier(ins);
  if (ins.choose({"try_wait", "test_wait"}) >= 0) return wait_at_mbarrier(ins);
  const bool invalidates = ins.choose_one({"inval", "expect_tx"}) == 0;
  return [=, address = ins.address(0), bytes = ins.slot_if_any(1)](Warp& warp, Mask active) {
    for (int lane : Lanes{active}) {
      Mbarrier& barrier = mbarrier_for(warp, lane, address);
      if (invalidates)
        memset(warp.block->shared.at(address.of(warp, lane), 8, Access::write), GARBAGE, 8);
      else
        update_mbarrier(*warp.block, barrier, u32(warp.r[bytes][lane]), 0);
    }
  };
}
