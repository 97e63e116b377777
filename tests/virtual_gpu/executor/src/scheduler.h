// Runs a launch: block after block, and in a block each warp until it stalls.
#pragma once
#include "counters.h"
#include "kernel.h"

// One serves all launches, so that its memory is reused.
class Scheduler {
 public:
  void run(const Kernel& kernel, const Launch& launch);

  // Where a fault arose.
  std::string place() const;

 private:
  void start_launch(const Launch& launch);
  void start_warp(Warp& warp);
  void run_block();
  bool advance_warps();
  bool advance(Warp& warp);
  bool follow_path(Warp& warp, Path path);
  void time_out();
  std::string describe_stall();

  const Kernel* kernel_;
  Block block_;
  Counter counter_;
  std::vector<Register> registers_;
  std::vector<u8> local_memory_;
  u64 block_number_, steps_;
  u32 block_start_;  // on the warps' timelines
  u64 clock_ = 0;    // the latest that any warp has read
  const Warp* running_;
  int timeouts_;       // since the last event
  std::string stall_;  // where the block first had to time out, if it has
};
