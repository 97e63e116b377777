// A warp, which runs each instruction for all its active lanes at once.
#pragma once
#include "timeline.h"

struct Block;

// Lanes that are at the same instruction.
struct Path {
  Mask lanes;
  int pc;
  bool stalled;
};

// A cp.async of one lane.
struct Copy {
  const u8* from;
  u32 to, size, source_bytes, group;
};

struct CopyQueue {
  std::vector<Copy> pending;
  u32 groups;  // committed
};

// A wgmma that has not been waited for.
struct Product {
  u32 time, group;
  int pc;
  bool uses_registers;
};

// How a register stands with wgmma. Products are named by their times.
struct RegisterUse {
  u32 result_of;   // the last product to give its value, which moves pass on
  u32 operand_of;  // the last product to name this very register
  u32 fences;      // how many the warp had run when another instruction last used the value
};

struct WarpgroupState {
  std::vector<Product> products;
  std::vector<RegisterUse> uses;  // by slot
  u32 groups, fences;
  int registers;  // for each thread, as setmaxnreg counts them; 0 if unknown
  u64 history;    // a hash of the instructions that the whole warpgroup must share
  int last_pc;    // of those

  void note(int pc, u64 operands) {
    history = (history ^ operands) * 0x9e3779b97f4a7c15 + 1;
    last_pc = pc;
  }
};

struct BarrierState {
  Mask waiting[16];  // at each of the block's barriers
  u32 counted;       // the barriers that have this warp's arrival, one bit each
  Mask released;
  int pc;                // where the waiting lanes are
  u32 vote;              // the result of bar.red
  Mask syncing, synced;  // at bar.warp.sync, and released from it
  bool retrying;         // its last mbarrier wait failed
};

struct Warp {
  Block* block;
  int index;
  int pc;
  Mask live;
  Register* r;  // by slot; constants have negative ones
  u8* local;
  u64 clock;  // %clock64
  std::vector<Path> paths;
  Timeline timeline;
  BarrierState barriers;
  WarpgroupState group;
  CopyQueue copies[32];

  Touch touch(int lane, Touch::Kind kind = Touch::plain) const {
    return {timeline.now(), 1u << lane, u32(pc), u32(index), kind};
  }

  bool has_gathered(Mask here, Mask members) const { return !(members & live & ~here); }
  bool is_complete(u32 product) const { return product < timeline.known.products[index]; }
};
