// The order between ordinary accesses to shared memory and those of tensor copies and wgmma.
//
// An ordinary access that comes first needs a fence.proxy.async somewhere on its way to the asynchronous one. The
// other way round needs only a wait, since completion brings a proxy fence of its own.
#include "shared_memory.h"

constexpr u32 NOT_LANDED = ~0u;

void SharedMemory::check_tensor_copy_is_over(Warp& warp, u32 address, const char* what) const {
  const Arrival& copy = arrivals_[address / 16];
  if (warp.timeline.known.phases_of(copy.barrier) < copy.phases)
    fail("%s of shared byte %d before the barrier of the tensor copy at @%d", what, offset(address), copy.pc);
}

void SharedMemory::check_products_are_over(Warp& warp, u32 address, const char* what) const {
  for (int other = 0; other < warps_; other++) {
    const Reader& reader = readers_[address / 16 * warps_ + other];
    if (reader.product >= warp.timeline.known.products[other])
      fail("race: %s of shared byte %d, which the wgmma of warp %d at @%d may still read", what, offset(address), other,
           reader.product_pc);
  }
}

void SharedMemory::check_fenced(const Touch& touch, Warp& warp, u32 address, const char* what, const char* verb) const {
  if (warp.timeline.known.fenced.beyond(touch))
    fail("no proxy fence before the %s of shared byte %d, which warp %d %s at @%d", what, offset(address), touch.warp,
         verb, touch.pc);
}

void SharedMemory::check_beside_async_proxy(Warp& warp, int lane, u32 address, Access access) {
  check_tensor_copy_is_over(warp, address, name_of(access));
  if (access >= Access::write) return check_products_are_over(warp, address, name_of(access));
  Touch& read = readers_[address / 16 * warps_ + warp.index].generic;
  if (read.time == warp.timeline.now())
    read.lanes |= 1u << lane;
  else
    read = warp.touch(lane);
}

const u8* SharedMemory::read_for_product(Warp& warp, u32 address, u32 product) {
  const u8* const found = at(address, 16, Access::read);
  if (!checks_async_proxy_) return found;
  const char* const what = "wgmma read";
  check_tensor_copy_is_over(warp, address, what);
  shadow_.each_cell(address, 16, [&](const Cell& cell) {
    if (cell.write.kind == Touch::tensor_copy) return;
    if (cell.write.kind == Touch::none) fail("uninitialised %s at shared byte %d", what, offset(address));
    check_write_is_over(cell, warp, 0, address, what);
    check_fenced(cell.write, warp, address, what, "writes");
  });
  Reader& reader = readers_[address / 16 * warps_ + warp.index];
  reader.product = product;
  reader.product_pc = warp.pc;
  return found;
}

void SharedMemory::start_tensor_copy(Warp& warp, int lane, u32 address) {
  memset(at(address, 16, Access::write), GARBAGE, 16);
  if (!checks_async_proxy_) return;
  const char* const what = "overwrite";
  check_tensor_copy_is_over(warp, address, what);
  check_products_are_over(warp, address, what);
  for (int other = 0; other < warps_; other++) {
    const Touch& read = readers_[address / 16 * warps_ + other].generic;
    if (warp.timeline.unordered(read, lane))
      fail("race: %s of shared byte %d, which warp %d at @%d may still read", what, offset(address), other, read.pc);
    check_fenced(read, warp, address, what, "reads");
  }
  shadow_.each_cell(address, 16, [&](const Cell& cell) {
    check_write_is_over(cell, warp, lane, address, what);
    check_fenced(cell.write, warp, address, what, "writes");
  });
  shadow_.overwrite(address, {.kind = Touch::tensor_copy});
  arrivals_[address / 16] = {0, NOT_LANDED, warp.pc};
}

u8* SharedMemory::land_tensor_copy(u32 address, u32 barrier, u32 phases) {
  if (checks_async_proxy_) {
    arrivals_[address / 16].barrier = barrier;
    arrivals_[address / 16].phases = phases;
  }
  return &bytes_[address];
}
