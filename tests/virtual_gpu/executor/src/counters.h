// Counts sectors, bank conflicts and tensor-core work for each instruction.
#pragma once
#include <unordered_set>

#include "instruction.h"

// As in counters.py.
struct Counts {
  u64 sectors[2], block_sectors[2];  // read, written
  u64 global_requests, wavefronts, ideal_wavefronts, mmas, instructions;
};

class Counter {
 public:
  void start_block();

  // Called before the instruction runs, since a load may overwrite its own address.
  void count(Counts& counts, const Cost& cost, Warp& warp, Mask active);

 private:
  struct Request;
  void count_sectors(Counts& counts, const Request& request, bool writes);
  static void count_wavefronts(Counts& counts, const Request& request, const Traffic& traffic);

  std::unordered_set<u64> block_sectors_[2];
};
