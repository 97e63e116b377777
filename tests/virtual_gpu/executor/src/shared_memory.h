// A block's shared memory. Ordinary instructions reach it through the generic proxy, and tensor copies and wgmma
// through the async proxy.
#pragma once
#include "shadow.h"
#include "warp.h"

// Permutes the 16-byte pieces of each `span` bytes by the address's 128-byte row. A span of 16 changes nothing.
inline u32 swizzled(u32 address, u32 span) { return address ^ (address / 128 & (span / 16 - 1)) * 16; }

class SharedMemory {
 public:
  // Addresses run from `start` to `end`.
  void start_launch(u32 start, u32 end, int warps, bool checks_races, bool has_async_proxy);
  void start_block();

  // Checks only the bounds and the alignment.
  u8* at(u32 address, u32 size, Access access) {
    if (address & (size - 1) || address < start_ || u64(address) + size > bytes_.size())
      fail_to_reach(address, size, access);
    return &bytes_[address];
  }

  // The generic proxy.
  u8* access(Warp& warp, int lane, u32 address, u32 size, Access access) {
    u8* const found = at(address, size, access);
    if (checks_races_) check_generic(warp, lane, address, size, access);
    return found;
  }
  void start_copy(Warp& warp, int lane, u32 address, u32 size);
  u8* land_copy(Warp& warp, u32 address, u32 size);

  // The async proxy, 16 bytes at a time; see async_proxy.cpp.
  const u8* read_for_product(Warp& warp, u32 address, u32 product);
  void start_tensor_copy(Warp& warp, int lane, u32 address);
  u8* land_tensor_copy(u32 address, u32 barrier, u32 phases);

  int offset(u32 address) const { return address - start_; }

 private:
  // The last tensor copy to 16 bytes, which is over once `barrier` is known to have completed so many phases.
  struct Arrival {
    u32 barrier, phases;
    int pc;
  };

  // One warp's last reads of 16 bytes. Cells keep two readers, but a stage has many, which let go one by one.
  struct Reader {
    Touch generic;
    u32 product;
    int product_pc;
  };

  [[noreturn]] void fail_to_reach(u32 address, u32 size, Access access) const;
  void check_generic(Warp& warp, int lane, u32 address, u32 size, Access access);
  void check_write_is_over(const Cell& cell, Warp& warp, int lane, u32 address, const char* what) const;
  void check_reads_are_over(const Cell& cell, Warp& warp, int lane, u32 address, const char* what) const;
  auto race_reporter(Warp& warp, int lane, u32 address, const char* what) const;

  void check_beside_async_proxy(Warp& warp, int lane, u32 address, Access access);
  void check_tensor_copy_is_over(Warp& warp, u32 address, const char* what) const;
  void check_products_are_over(Warp& warp, u32 address, const char* what) const;
  void check_fenced(const Touch& touch, Warp& warp, u32 address, const char* what, const char* verb) const;

  std::vector<u8> bytes_;
  u32 start_;
  int warps_;
  bool checks_races_, checks_async_proxy_;
  Shadow shadow_;
  std::vector<Arrival> arrivals_;
  std::vector<Reader> readers_;  // by piece, and then by warp
};
