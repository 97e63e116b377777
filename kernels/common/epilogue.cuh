// result = activation(sum + bias + residual), for every convolution schedule.
// Needs the constants that `epilogue.constants` gives.
#include "common/activation.cuh"
#include "common/vector.cuh"

// `residual` and `bias` are ignored where the problem has none.
template <int N>
INLINE Vector<Out, N> finish(Vector<Acc, N> sums, const Vector<Bias, N>& bias, const Vector<Residual, N>& residual) {
  UNROLL for (int i = 0; i < N; i++) {
    if constexpr (HAS_BIAS) sums[i] = add(sums[i], convert<Acc>(bias[i]));
    if constexpr (HAS_RESIDUAL) sums[i] = add(sums[i], convert<Acc>(residual[i]));
    sums[i] = activate<ACTIVATION>(sums[i]);
  }
  return convert_each<Out>(sums);
}

// N elements that lie `step` apart, or nothing if not PRESENT.
template <bool PRESENT, int N, class T>
INLINE Vector<T, N> gather_if(const T* at, index_t step) {
  Vector<T, N> values = {};
  if constexpr (PRESENT) {
    UNROLL for (int i = 0; i < N; i++) values[i] = at[i * step];
  }
  return values;
}

// N adjacent, aligned elements, or nothing if not PRESENT.
template <bool PRESENT, int N, class T>
INLINE Vector<T, N> load_if(const T* at) {
  if constexpr (PRESENT) return load<N>(at);
  else return {};
}
