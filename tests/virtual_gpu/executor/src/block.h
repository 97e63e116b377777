// The block that is running, and the memory that it can reach.
#pragma once
#include "launch.h"
#include "shared_memory.h"

enum class Space { generic, global, shared, local, param };

// Where a state space starts among generic addresses. The host has no address so high.
constexpr u64 window_of(Space space) { return space > Space::global ? u64(0x70 + int(space)) << 56 : 0; }

inline Space space_of(u64 generic) {
  for (Space space : {Space::shared, Space::local, Space::param})
    if (generic >> 32 == window_of(space) >> 32) return space;
  return Space::global;
}

// One of the sixteen barriers of bar.sync.
struct Barrier {
  u32 arrived, expected;  // threads, in whole warps; 0 expects the whole block
  u32 voters, ayes;
  int pc;
  Knowledge known;
};

struct Mbarrier {
  u32 number;
  Touch init;
  bool init_is_fenced;
  u32 arrivals, missing_arrivals;
  s64 missing_bytes;
  u32 phases;              // completed
  u32 phases_with_copies;  // up to and including the last that had any
  int copy_pc;             // of that phase
  Knowledge arriving, released;
};

// A tensor copy that has not landed.
struct Transfer {
  struct Chunk {
    const u8* from;
    u32 to, source_bytes;  // the rest of its 16 bytes are zero
  };

  std::vector<Chunk> chunks;
  u32 barrier;  // its address
  int pc;
  bool rounds_to_tf32;
};

struct Block {
  Launch launch;
  GlobalMemory global;
  SharedMemory shared;
  std::vector<Warp> warps;
  Barrier barriers[16];
  std::vector<Mbarrier> mbarriers;
  std::vector<Transfer> transfers;
  std::vector<u32> awaited;  // the addresses of mbarriers that some lane has just found incomplete
  int spare_registers;       // of setmaxnreg
  u64 events;                // counts what could let a stalled lane go on
  bool timing_out;           // nothing can move, so mbarrier waits give up
};

// The host's bytes for one lane's access of up to 16, after every check.
[[gnu::always_inline]] inline u8* locate(Warp& warp, int lane, Space space, u64 address, u32 size, Access access) {
  Block& block = *warp.block;
  if (space == Space::generic) space = space_of(address);
  if (space == Space::shared) return block.shared.access(warp, lane, address, size, access);
  if (address & (size - 1)) fail("misaligned %s of %u bytes at %#lx", name_of(access), size, address);
  if (space == Space::global) return block.global.access(warp, lane, address, size, access);

  const bool is_local = space == Space::local;
  const u64 offset = u32(address), limit = is_local ? block.launch.local_bytes : block.launch.param_bytes;
  if (offset + size > limit)
    fail("out of bounds: %s of %u bytes at byte %d of %lu of %s", name_of(access), size, s32(offset), limit,
         is_local ? "local memory" : "the parameters");
  if (!is_local && access >= Access::write) fail("write to the parameters");
  return (is_local ? warp.local + lane * limit : block.launch.params) + offset;
}

// mbarriers.cpp
Mbarrier& mbarrier_at(Block& block, u32 address);
void update_mbarrier(Block& block, Mbarrier& barrier, s64 bytes, u32 arrivals);
std::string describe_awaited_mbarriers(Block& block);

// tensor_copies.cpp
bool land_a_transfer(Block& block);
void check_transfers_were_awaited(Block& block);

// wgmma.cpp
void check_warpgroups_are_done(Block& block);
