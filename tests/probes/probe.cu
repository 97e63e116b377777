// Applies one PTX wrapper or built-in function, chosen by `p.probe`, in a single warp.
// A lane owns 20 words of `inputs` and 8 of `outputs`; probes.py says what they hold.
#include "common/vector.cuh"

struct Params {
  int probe;
};

template <class T, int N>
INLINE void fetch(T (&values)[N], const u32* words) {
  UNROLL for (int i = 0; i < N; i++) values[i] = reinterpret_cast<const T*>(words)[i];
}

template <class T, int N>
INLINE void give(u32* words, const T (&values)[N]) {
  UNROLL for (int i = 0; i < N; i++) reinterpret_cast<T*>(words)[i] = values[i];
}

#if __CUDA_ARCH__ >= 750

template <class Sum, class Part, class Multiply>
INLINE void probe_mma(const u32* in, u32* out, Multiply multiply) {
  constexpr int WORDS = sizeof(Sum) / 4;
  Sum c[4];
  Part a[4], b[2];
  fetch(c, in), fetch(a, in + 4 * WORDS), fetch(b, in + 8 * WORDS);
  multiply(c, a, b);
  give(out, c);
}

// Lane l stores row l, and names row in[4].
template <bool TRANSPOSED, int COUNT>
INLINE void probe_matrices(const u32* in, u32* out) {
  u32* const rows = reinterpret_cast<u32*>(shared_memory);
  store(rows + 4 * threadIdx.x, load<4>(in));
  __syncwarp();
  u32 matrices[COUNT];
  ptx::ldmatrix<TRANSPOSED>(matrices, rows + 4 * in[4]);
  give(out, matrices);
}

#endif
#if __CUDA_ARCH__ >= 800

// Three groups of copies land on words that held 7. The first two are read while the third may be in flight.
INLINE void probe_copies(const u32* in, u32* out) {
  u32* const own = reinterpret_cast<u32*>(shared_memory) + 8 * threadIdx.x;
  for (int i = 0; i < 8; i++) own[i] = 7;
  ptx::cp_async<16>(own, in, in[8]);
  ptx::cp_async_commit();
  ptx::cp_async<8>(own + 4, in + 4, in[9]);
  ptx::cp_async_commit();
  ptx::cp_async<4>(own + 6, in + 6, in[10]);
  ptx::cp_async_commit();
  ptx::cp_async_wait<1>();
  for (int i = 0; i < 6; i++) out[i] = own[i];
  ptx::cp_async_wait<0>();
  for (int i = 6; i < 8; i++) out[i] = own[i];
}

#endif

extern "C" __global__ void __launch_bounds__(32) probe(const u32* inputs, u32* outputs, const Params p) {
  const u32* const in = inputs + 20 * threadIdx.x;
  u32* const out = outputs + 8 * threadIdx.x;
  const u32 a = in[0], b = in[1], c = in[2], all = 0xffffffff;
  const float x = bit_cast<float>(a), y = bit_cast<float>(b), z = bit_cast<float>(c);

  switch (p.probe) {
    case ADD: return give(out, {ptx::add(x, y)});
    case SUBTRACT: return give(out, {ptx::subtract(x, y)});
    case MULTIPLY: return give(out, {ptx::multiply(x, y)});
    case DIVIDE: return give(out, {ptx::divide(x, y)});
    case MULTIPLY_ADD: return give(out, {ptx::multiply_add(x, y, z)});
    case MULTIPLY_TOWARD_ZERO: return give(out, {ptx::multiply_toward_zero(x, y)});
    case IS_NAN: return give<u32>(out, {ptx::is_nan(x)});
    case GREATER: return give<u32>(out, {ptx::greater(x, y)});
    case DISPLACES: return give<u32>(out, {ptx::displaces(x, y)});
    case DISPLACES_F16: return give<u32>(out, {ptx::displaces_f16(a, b)});
    case DISPLACES_F16X2: return give(out, {ptx::displaces_f16x2(a, b)});
    case MAGNITUDES_F16X2: return give(out, {ptx::magnitude_gtu_f16x2(a, b), ptx::magnitude_eq_f16x2(a, b)});
    case FLOAT_TO_DOUBLE: return give(out, {ptx::float_to_double(x)});
    case DOUBLE_TO_FLOAT: return give(out, {ptx::double_to_float(*reinterpret_cast<const double*>(in))});
    case F16_TO_FLOAT: return give(out, {ptx::f16_to_float(a)});
    case FLOAT_TO_F16: return give(out, {ptx::float_to_f16(x)});
#if __CUDA_ARCH__ >= 750
    case LDMATRIX: return probe_matrices<false, 4>(in, out);
    case LDMATRIX_TRANSPOSED: return probe_matrices<true, 4>(in, out);
    case LOAD_TWO_MATRICES: return probe_matrices<false, 2>(in, out);
    case LOAD_TWO_MATRICES_TRANSPOSED: return probe_matrices<true, 2>(in, out);
    case MMA_F16_16X8X8:
      return probe_mma<float, u32>(in, out, [](auto& c, auto& a, auto& b) { ptx::mma_f16_16x8x8(c, a[0], a[1], b[0]); });
#endif
#if __CUDA_ARCH__ >= 800
    case FLOATS_TO_F16X2: return give(out, {ptx::floats_to_f16x2(x, y)});
    case FLOATS_TO_BF16X2: return give(out, {ptx::floats_to_bf16x2(x, y)});
    case FLOAT_TO_TF32: return give(out, {ptx::float_to_tf32(x)});
    case CP_ASYNC: return probe_copies(in, out);
    case MMA_F16:
    case MMA_TRUNCATES: return probe_mma<float, u32>(in, out, [](auto&... parts) { ptx::mma_f16(parts...); });
    case MMA_BF16: return probe_mma<float, u32>(in, out, [](auto&... parts) { ptx::mma_bf16(parts...); });
    case MMA_TF32: return probe_mma<float, u32>(in, out, [](auto&... parts) { ptx::mma_tf32(parts...); });
    case MMA_F64_8X8X4: {
      double v[4];
      fetch(v, in);
      ptx::mma_f64_8x8x4(v[0], v[1], v[2], v[3]);
      return give(out, {v[0], v[1]});
    }
#endif
#if __CUDA_ARCH__ >= 900
    case DISPLACES_BF16X2: return give(out, {ptx::displaces_bf16x2(a, b)});
    case MAGNITUDES_BF16X2: return give(out, {ptx::magnitude_gtu_bf16x2(a, b), ptx::magnitude_eq_bf16x2(a, b)});
    case MMA_F64: return probe_mma<double, double>(in, out, [](auto&... parts) { ptx::mma_f64(parts...); });
#endif
    case SHUFFLES:
      return give(out, {__shfl_sync(all, a, b), __shfl_up_sync(all, a, 3), __shfl_down_sync(all, a, 3),
                        __shfl_xor_sync(all, a, 5), __shfl_sync(all, a, b, 8), __shfl_up_sync(all, a, 3, 8),
                        __shfl_down_sync(all, a, 3, 8), __shfl_xor_sync(all, a, 9, 8)});
    case VOTES:
      return give<u32>(out, {__ballot_sync(all, a), !!__any_sync(all, a), !!__all_sync(all, a), !!__all_sync(all, b),
                             !!__syncthreads_or(a), !!__syncthreads_or(c), !!__syncthreads_and(a),
                             u32(__syncthreads_count(a))});
    case BITS:
      return give<u32>(out, {__umulhi(a, b), u32(__umul64hi(u64(a) << 32 | b, u64(b) << 32 | c)), __byte_perm(a, b, c),
                             __funnelshift_l(a, b, c), __funnelshift_r(a, b, c), u32(__popc(a)), u32(__ffs(a)),
                             u32(__clz(a))});
  }
}
