// result = activation(accumulator + bias + residual), for every convolution kernel.
//
// Given:
//   Acc                     the accumulators' type
//   Out, Bias, Residual     the element types of those arrays
//   HAS_BIAS, HAS_RESIDUAL  whether the call has them
//   ACTIVATION              the fused activation, or none
#include "common/activation.cuh"
#include "common/vector.cuh"

// `residual` and `bias` are ignored where the problem has none.
template <int N>
INLINE Vector<Out, N> finish(Vector<Acc, N> acc, const Vector<Bias, N>& bias, const Vector<Residual, N>& residual) {
  UNROLL for (int i = 0; i < N; i++) {
    if constexpr (HAS_BIAS) acc[i] = add(acc[i], convert<Acc>(bias[i]));
    if constexpr (HAS_RESIDUAL) acc[i] = add(acc[i], convert<Acc>(residual[i]));
    acc[i] = activate<ACTIVATION>(acc[i]);
  }
  return convert_each<Out>(acc);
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
