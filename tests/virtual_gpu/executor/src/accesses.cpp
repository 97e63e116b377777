// Loads, stores, atomics and cp.async.
#include "instruction.h"

namespace {

void ignore_hints(Instruction& ins) {
  ins.ignore({"weak",
              "relaxed",
              "acquire",
              "release",
              "acq_rel",
              "cta",
              "cluster",
              "gpu",
              "sys",
              "ca",
              "cg",
              "cs",
              "lu",
              "cv",
              "wb",
              "wt",
              "L1::evict_normal",
              "L1::evict_first",
              "L1::evict_last",
              "L1::no_allocate",
              "L2::cache_hint",
              "L2::64B",
              "L2::128B",
              "L2::256B"});
}

template <class T>
Operation load_or_store(const Traffic& traffic, const Slots& values) {
  return [=](Warp& warp, Mask active) {
    const int count = values.size();
    for (int lane : Lanes{active}) {
      T* const memory =
          (T*)locate(warp, lane, traffic.space, traffic.address.of(warp, lane), traffic.size, traffic.access);
      if (traffic.access < Access::write) {
        for (int i = 0; i < count; i++) warp.r[values[i]][lane] = memory[i];
      } else {
        for (int i = 0; i < count; i++) memory[i] = warp.r[values[i]][lane];
      }
    }
  };
}

// In global memory, a float32 sum flushes subnormals.
u64 atomic_float_sum(Type type, Space space, u64 a, u64 b) {
  const double x = value_of(type, a), y = value_of(type, b);
  if (type == F32 && space != Space::shared) return encode(type, flushed(type, flushed(type, x) + flushed(type, y)));
  const u64 high = type.pair ? encode(type, value_of(type, a >> 16) + value_of(type, b >> 16)) : 0;
  return encode(type, x + y) | high << 16;
}

// A copy's destination turns to garbage at once, and gets its data as late as it may: at the wait that covers it.
Operation start_copies(Instruction& ins) {
  const bool bypasses_l1 = ins.choose_one({"ca", "cg"}) == 1, has_policy = ins.take("L2::cache_hint");
  ignore_hints(ins);
  const u32 size = ins.immediate(2);
  if (ins.take_space() != Space::shared || ins.take_space() != Space::global) unsupported();
  if (size != 16 && (bypasses_l1 || (size != 4 && size != 8))) unsupported();
  const Address to = ins.address(0), from = ins.address(1);
  const int source_size = ins.slot(ins.operands.size() - has_policy > 3 ? 3 : 2);
  ins.cost.traffic = {{Space::shared, to, size, Access::write},
                      {Space::global, from, size, Access::read, ALL, source_size}};
  return [=](Warp& warp, Mask active) {
    for (int lane : Lanes{active}) {
      const u32 target = to.of(warp, lane), bytes = warp.r[source_size][lane];
      const u64 source = from.of(warp, lane);
      // A 1 may be a true predicate, in the form of the instruction that is not modelled.
      if (bytes > size || bytes == 1) fail("cp.async with a source size of %u", bytes);
      if (source % size) fail("misaligned read of %u bytes at %#lx", size, source);
      if (bytes) warp.block->global.access(warp, lane, source, bytes, Access::read);
      warp.block->shared.start_copy(warp, lane, target, size);
      CopyQueue& queue = warp.copies[lane];
      queue.pending.push_back({(const u8*)source, target, size, bytes, queue.groups});
    }
  };
}

Operation wait_for_copies(bool commits, u32 groups_left) {
  return [=](Warp& warp, Mask active) {
    for (int lane : Lanes{active}) {
      CopyQueue& queue = warp.copies[lane];
      queue.groups += commits;
      auto copy = queue.pending.begin();
      for (; copy != queue.pending.end() && copy->group + groups_left < queue.groups; ++copy) {
        u8* const to = warp.block->shared.land_copy(warp, copy->to, copy->size);
        if (copy->source_bytes < copy->size) memset(to, 0, copy->size);
        if (copy->source_bytes) memcpy(to, copy->from, copy->source_bytes);
      }
      queue.pending.erase(queue.pending.begin(), copy);
    }
  };
}

}  // namespace

Operation decode_load_or_store(Instruction& ins) {
  const bool loads = ins.name != "st", is_atomic = ins.choose({"volatile", "relaxed", "acquire", "release"}) >= 0;
  Access access = loads ? Access::read : Access::write;
  if (is_atomic) access = loads ? Access::atomic_read : Access::atomic_write;
  if (ins.take("nc")) access = Access::constant;
  ignore_hints(ins);
  const size_t count = 1 << (ins.choose({"v2", "v4"}) + 1);
  const Type type = ins.take_type();
  const Slots& values = ins.operand(loads ? 0 : 1);
  const Traffic traffic{ins.take_space(), ins.address(loads ? 1 : 0), u32(count * type.bytes()), access};
  if (values.size() != count || !traffic.size || traffic.size > 16) unsupported();
  ins.cost.traffic = {traffic};
  switch (type.bytes()) {
    case 1:
      return (type.is_signed() ? load_or_store<s8> : load_or_store<u8>)(traffic, values);
    case 2:
      return (type.is_signed() ? load_or_store<s16> : load_or_store<u16>)(traffic, values);
    case 4:
      return (type.is_signed() ? load_or_store<s32> : load_or_store<u32>)(traffic, values);
    default:
      return load_or_store<u64>(traffic, values);
  }
}

Operation decode_atomic(Instruction& ins) {
  ignore_hints(ins);
  ins.take("noftz");
  const int first = ins.name == "atom" ? 1 : 0, result = first ? ins.slot(0) : ABSENT;
  const int kind = ins.choose_one({"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"});
  const Type type = ins.take_type();
  if (type.is_float() && kind != 0) unsupported();
  const Traffic traffic{ins.take_space(), ins.address(first), u32(type.bytes()), Access::atomic};
  const Integer n({type.kind, 8 * type.bytes()});
  ins.cost.traffic = {traffic};
  return [=, b = ins.slot(first + 1), c = ins.slot_if_any(first + 2)](Warp& warp, Mask active) {
    for (int lane : Lanes{active}) {
      u8* const memory =
          locate(warp, lane, traffic.space, traffic.address.of(warp, lane), traffic.size, traffic.access);
      u64 x = 0;
      memcpy(&x, memory, traffic.size);
      const u64 y = warp.r[b][lane] & n.ones;
      const u64 least = n.rank(x) < n.rank(y) ? x : y, greatest = x ^ y ^ least, swapped = x == y ? warp.r[c][lane] : x;
      const u64 incremented = x >= y ? 0 : x + 1, decremented = !x || x > y ? y : x - 1;
      const u64 by_kind[] = {x + y, least, greatest, x & y, x | y, x ^ y, y, swapped, incremented, decremented};
      const u64 next = type.is_float() ? atomic_float_sum(type, traffic.space, x, y) : by_kind[kind];
      memcpy(memory, &next, traffic.size);
      if (result != ABSENT) warp.r[result][lane] = x;
    }
  };
}

Operation decode_async_copy(Instruction& ins) {
  if (!ins.take("async")) unsupported();
  if (ins.take("wait_all")) return wait_for_copies(true, 0);
  if (ins.take("wait_group")) return wait_for_copies(false, ins.immediate(0));
  if (!ins.take("commit_group")) return start_copies(ins);
  return [](Warp& warp, Mask active) {
    for (int lane : Lanes{active}) warp.copies[lane].groups++;
  };
}
