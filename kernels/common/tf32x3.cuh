// 3xTF32: a float32 is high + low / LOW_PART_SCALE, where both parts are TF32. Three tensor-core products
// (high * high, high * low and low * high) then give float32's accuracy.

constexpr float LOW_PART_SCALE = 1 << 13;  // lifts the last bit of a subnormal float into TF32's range

INLINE u32 high_part(u32 bits) { return (bits + 0x1000) & ~0x1fffu; }

// The tensor cores drop its last bits.
INLINE u32 low_part(u32 bits) {
  return bit_cast<u32>(multiply(subtract(bit_cast<float>(bits), bit_cast<float>(high_part(bits))), LOW_PART_SCALE));
}
