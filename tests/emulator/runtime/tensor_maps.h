// The driver's two encoders, with its signatures and every limit that cuda.h gives for what is emulated.
// Interleaving, NaN fill, packed elements and the swizzles of later cards are refused.

namespace emulator {

constexpr int INVALID_VALUE = 1, TFLOAT32 = 11;

struct TensorMap {
  const unsigned char* address;
  uint64_t flags;  // a driver sets bit 21, which must be cleared for a small array
  uint64_t strides[4];
  uint32_t last[5];  // size - 1
  uint16_t box[5];   // in the im2col mode: channels, then pixels
  int16_t lower[3], upper[3];
  uint8_t steps[5], rank, type, itemsize, swizzle;
  bool im2col;
};
static_assert(sizeof(TensorMap) <= 128);

int finish_map(TensorMap& map, void* to, unsigned type, const void* address, const uint64_t* sizes,
               const uint64_t* strides, const uint32_t* steps, int interleave, unsigned swizzle, unsigned promotion,
               int fill) {
  constexpr uint8_t ITEMSIZES[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 0, 4};
  if (type >= sizeof ITEMSIZES || !ITEMSIZES[type] || interleave || swizzle > 3 || promotion > 3 || fill)
    return INVALID_VALUE;
  map.address = (const unsigned char*)address, map.flags = 1 << 21;
  map.type = type, map.itemsize = ITEMSIZES[type], map.swizzle = swizzle ? 16 << swizzle : 0;
  const unsigned line = map.box[0] * map.itemsize;
  bool valid = uintptr_t(to) % 64 == 0 && uintptr_t(address) % 16 == 0 && line % 16 == 0;
  valid &= !swizzle || line <= map.swizzle;
  unsigned __int128 covered = map.itemsize;
  for (int i = 0; i < map.rank; i++) {
    valid &= sizes[i] >= 1 && sizes[i] <= 1ull << 32 && steps[i] >= 1 && steps[i] <= 8;
    map.last[i] = sizes[i] - 1, map.steps[i] = i ? steps[i] : 1;
    if (i) {
      valid &= strides[i - 1] % 16 == 0 && strides[i - 1] < 1ull << 40 && strides[i - 1] >= covered;
      covered = map.strides[i - 1] = strides[i - 1];
    }
    covered *= sizes[i];
  }
  if (valid) memcpy(to, &map, sizeof map);
  return valid ? 0 : INVALID_VALUE;
}

EXPORTED int cuTensorMapEncodeTiled(void* to, unsigned type, uint32_t rank, void* address, const uint64_t* sizes,
                                    const uint64_t* strides, const uint32_t* box, const uint32_t* steps, int interleave,
                                    unsigned swizzle, unsigned promotion, int fill) {
  if (rank < 1 || rank > 5) return INVALID_VALUE;
  TensorMap map = {};
  map.rank = rank;
  for (unsigned i = 0; i < rank; i++) {
    if (box[i] < 1 || box[i] > 256) return INVALID_VALUE;
    map.box[i] = box[i];
  }
  return finish_map(map, to, type, address, sizes, strides, steps, interleave, swizzle, promotion, fill);
}

EXPORTED int cuTensorMapEncodeIm2col(void* to, unsigned type, uint32_t rank, void* address, const uint64_t* sizes,
                                     const uint64_t* strides, const int* lower, const int* upper, uint32_t channels,
                                     uint32_t pixels, const uint32_t* steps, int interleave, unsigned swizzle,
                                     unsigned promotion, int fill) {
  if (rank < 3 || rank > 5 || channels < 1 || channels > 256 || pixels < 1 || pixels > 1024) return INVALID_VALUE;
  TensorMap map = {};
  map.rank = rank, map.im2col = true, map.box[0] = channels, map.box[1] = pixels;
  const int limit = rank == 3 ? 32768 : rank == 4 ? 128 : 16;
  for (unsigned i = 0; i < rank - 2; i++) {
    if (std::min(lower[i], upper[i]) < -limit || std::max(lower[i], upper[i]) >= limit) return INVALID_VALUE;
    if (int64_t(sizes[i + 1]) + upper[i] - lower[i] < 1) return INVALID_VALUE;
    map.lower[i] = lower[i], map.upper[i] = upper[i];
  }
  return finish_map(map, to, type, address, sizes, strides, steps, interleave, swizzle, promotion, fill);
}

EXPORTED int cuDriverGetVersion(int* version) { return *version = 13000, 0; }

}  // namespace emulator
