// Integers, sets of lanes, registers and faults.
#pragma once
#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s8 = int8_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;

// One bit for each lane of a warp.
using Mask = u32;
constexpr Mask ALL = ~0u;

inline int first_lane(Mask mask) { return std::countr_zero(mask); }

// The lanes of a mask, as a range.
struct Lanes {
  Mask left;

  Lanes begin() const { return *this; }
  Lanes end() const { return {0}; }
  bool operator==(const Lanes&) const = default;
  int operator*() const { return first_lane(left); }
  void operator++() { left &= left - 1; }
};

// A warp's register of any type. Bits above the type's width mean nothing.
struct alignas(64) Register {
  u64 lanes[32];

  u64& operator[](int lane) { return lanes[lane]; }
};

constexpr u8 GARBAGE = 0xff;  // NaN in every float format

// In `text`, "@12" stands for the source line of instruction 12.
struct Fault {
  std::string text;
};

std::string format(const char* pattern, ...) __attribute__((format(printf, 1, 2)));
[[noreturn]] void fail(const char* pattern, ...) __attribute__((cold, format(printf, 1, 2)));
