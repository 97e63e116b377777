// 3xTF32: a float32 is high + low / LOW_PART_SCALE, where both parts are TF32. Three tensor-core products
// (high * high, high * low and low * high) then give float32's accuracy.

constexpr float LOW_PART_SCALE = 1 << 13;  // lifts the last bit of a subnormal float into TF32's range

INLINE u32 high_part(u32 bits) { return (bits + 0x1000) & ~0x1fffu; }

// The tensor cores drop its last bits.
INLINE u32 low_part(u32 bits) {
  return bit_cast<u32>(multiply(subtract(bit_cast<float>(bits), bit_cast<float>(high_part(bits))), LOW_PART_SCALE));
}

// A number of the same kind and sign: zero, finite, infinite or NaN. TF32 does not cut it to zero and its products do
// not overflow, so a sum of such products is infinite or NaN exactly as plain arithmetic makes it from such factors.
INLINE u32 stand_in(u32 bits) {
  return bit_cast<u32>(multiply(ptx::multiply_toward_zero(bit_cast<float>(bits), 0x1p100f), 0x1p-75f));
}

// Whether the parts of a finite number are unlike it, as they may overflow, or as the high one is zero.
INLINE bool is_extreme(u32 bits) {
  const u32 magnitude = bits & 0x7fffffff;
  return magnitude - 1 < 0xfff || magnitude - 0x7e800000 < 0x1000000;
}

// `high_part` may turn a NaN into zero or infinity.
INLINE u32 high_part_or_nan(u32 bits) { return ptx::is_nan(bit_cast<float>(bits)) ? 0x7fffe000 : high_part(bits); }
