// Exchanges of registers within a warp. They order no memory accesses.
#include "instruction.h"

namespace {

struct Exchanged {
  u64 value;
  bool predicate = false;
};

// Calls function(warp, lane, live members) for each lane once its members are all here.
template <class F>
Operation collective(const Instruction& ins, F function) {
  return [function, to = ins.operand(0), members = ins.operands.back()[0]](Warp& warp, Mask active) -> Mask {
    Mask stalled = 0;
    Exchanged results[32];
    for (int lane : Lanes{active}) {
      const Mask group = warp.r[members][lane];
      if (!(group >> lane & 1)) fail("divergence: the mask leaves out lane %d, which runs the instruction", lane);
      if (warp.has_gathered(active, group))
        results[lane] = function(warp, lane, group & warp.live);
      else
        stalled |= 1u << lane;
    }
    for (int lane : Lanes{active & ~stalled}) {
      warp.r[to[0]][lane] = results[lane].value;
      if (to.size() > 1) warp.r[to[1]][lane] = results[lane].predicate;
    }
    return stalled;
  };
}

Operation shuffle(Instruction& ins) {
  const int mode = ins.choose_one({"up", "down", "bfly", "idx"});
  ins.take_type();
  return collective(ins, [mode, a = ins.slot(1), b = ins.slot(2), c = ins.slot(3)](Warp& warp, int lane, Mask members) {
    const int by = warp.r[b][lane] & 31, clamp = warp.r[c][lane] & 31, segment = warp.r[c][lane] >> 8 & 31;
    const int first = lane & segment, limit = first | (clamp & ~segment);
    const int wanted = std::array{lane - by, lane + by, lane ^ by, first | (by & ~segment)}[mode];
    const bool inside = mode == 0 ? wanted >= limit : wanted <= limit;
    const int from = inside ? wanted : lane;
    return Exchanged{members >> from & 1 ? warp.r[a][from] : ~0ull, inside};  // an absent lane gives garbage
  });
}

Operation vote(Instruction& ins) {
  const int mode = ins.choose_one({"all", "any", "uni", "ballot"});
  ins.take_type();
  return collective(ins, [mode, a = ins.slot(1)](Warp& warp, int, Mask members) {
    Mask ayes = 0;
    for (int other : Lanes{members}) ayes |= (warp.r[a][other] & 1) << other;
    return Exchanged{std::array<u64, 4>{ayes == members, ayes != 0, !ayes || ayes == members, ayes}[mode]};
  });
}

Operation match(Instruction& ins) {
  const bool needs_all = ins.choose_one({"any", "all"}) == 1;
  const Integer n(ins.take_type());
  return collective(ins, [=, a = ins.slot(1)](Warp& warp, int lane, Mask members) {
    Mask alike = 0;
    for (int other : Lanes{members}) alike |= Mask(n.rank(warp.r[a][other]) == n.rank(warp.r[a][lane])) << other;
    return Exchanged{needs_all && alike != members ? 0 : alike, alike == members};
  });
}

Operation reduce(Instruction& ins) {
  const int kind = ins.choose_one({"add", "min", "max", "and", "or", "xor"});
  const Type type = ins.take_type();
  if (type.is_float()) unsupported();
  return collective(ins, [kind, n = Integer(type), a = ins.slot(1)](Warp& warp, int lane, Mask members) {
    u32 x = warp.r[a][lane];
    for (int other : Lanes{members & ~(1u << lane)}) {
      const u32 y = warp.r[a][other];
      const bool less = n.rank(x) < n.rank(y);
      x = std::array{x + y, less ? x : y, less ? y : x, x & y, x | y, x ^ y}[kind];
    }
    return Exchanged{x};
  });
}

}  // namespace

Operation decode_collective(Instruction& ins) {
  if (ins.name == "activemask") {
    ins.take_type();
    return [to = ins.slot(0)](Warp& warp, Mask active) {
      for (int lane : Lanes{active}) warp.r[to][lane] = active;
    };
  }
  if (!ins.take("sync")) unsupported();
  if (ins.name == "shfl") return shuffle(ins);
  if (ins.name == "vote") return vote(ins);
  if (ins.name == "match") return match(ins);
  if (ins.name == "redux") return reduce(ins);
  return collective(ins, [](Warp&, int lane, Mask members) {  // elect
    return Exchanged{u64(first_lane(members)), lane == first_lane(members)};
  });
}
