// Prepares an operand for 3xTF32: follows `count` floats with their high parts, and those with their low parts.
// A thread owns four floats. A high part's last bit, which the tensor cores ignore, says whether the float is extreme.
#include "common/tf32x3.cuh"
#include "common/vector.cuh"

struct Params {
  index_t count;
};

extern "C" __global__ void __launch_bounds__(THREADS) tf32x3_split(u32* floats, const Params p) {
  const index_t first = (index_t(blockIdx.x) * THREADS + threadIdx.x) * 4;
  if (first >= p.count) return;
  const auto whole = load<4>(floats + first);
  Vector<u32, 4> high, low;
  UNROLL for (int i = 0; i < 4; i++) {
    high[i] = high_part_or_nan(whole[i]) | is_extreme(whole[i]);
    low[i] = low_part(whole[i]);
  }
  store(floats + p.count + first, high);
  store(floats + 2 * p.count + first, low);
}
