// differs[block] = whether any of the block's elements of `found` is not close to that of `expected`.
// The blocks take runs of THREADS elements in turn. A NaN is close only to a NaN.
//
// Given:
//   T  the element type

struct Params {
  index_t count;
  double tolerance;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    compare(const T* __restrict__ found, const T* __restrict__ expected, u8* __restrict__ differs, const Params p) {
  bool wrong = false;
  for (index_t i = index_t(blockIdx.x) * THREADS + threadIdx.x; i < p.count; i += index_t(gridDim.x) * THREADS) {
    const double a = convert<double>(found[i]), b = convert<double>(expected[i]);
    const bool close = is_finite(b) && fabs(a - b) <= p.tolerance * (1 + fabs(b));
    wrong |= !(close || a == b || (a != a && b != b));
  }
  wrong = __syncthreads_or(wrong);
  if (threadIdx.x == 0) differs[blockIdx.x] = wrong;
}
