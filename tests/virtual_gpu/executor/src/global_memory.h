// Global memory is the host's. A launch may use only the buffers that it is given.
#pragma once
#include "shadow.h"
#include "warp.h"

struct Span {
  u64 start, size;
};

class GlobalMemory {
 public:
  // `buffers` are sorted, and there is at least one.
  void start_launch(const Span* buffers, size_t count, bool checks_races);

  u8* access(Warp& warp, int lane, u64 address, u32 size, Access access) {
    if (!recent_->holds(address, size)) find(address, size, access);
    if (checks_races_) check_races(warp, lane, address, size, access);
    return (u8*)address;
  }

 private:
  struct Buffer : Span {
    Shadow* shadow;

    bool holds(u64 address, u32 bytes) const { return address - start < size && address - start + bytes <= size; }
  };

  void find(u64 address, u32 size, Access access);
  void check_races(Warp& warp, int lane, u64 address, u32 size, Access access);

  std::vector<Buffer> buffers_;
  Buffer* recent_;
  bool checks_races_;
  Shadow shadows_[32];  // for the first buffers that the launch touches
  size_t shadows_used_;
};
