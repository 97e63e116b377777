// The main loops that fill a warpgroup's accumulators from a ring whose stages hold a TileA and then a TileB.
//
// With TF32X3 (see common/warp_mma.cuh) a stage has two TileB, for b's high and low parts, and a is split in registers.
// A factor that is NaN or infinite makes the corrections NaN, but the high parts' products come out as plain
// arithmetic's do, unless another factor is extreme (see common/tf32x3.cuh). So such corrections are dropped.
#include "hopper/tma_tile.cuh"
#include "hopper/warpgroup_accumulators.cuh"
#include "common/tf32x3.cuh"

template <class TileA, class TileB, int MMAS_M>
struct WarpgroupMma : WarpgroupAccumulators<MMAS_M> {
  static constexpr int MMAS_K = TileA::ROW_BYTES / 32, COUNT = TILE_N / 2;

  using WarpgroupAccumulators<MMAS_M>::acc;
  bool in_doubt = false;  // whether the warp's non-finite sums must be recomputed

  // Replaces the accumulators by those of the next `steps` stages, of which there must be some. `m0` is a row of TileA.
  template <class Ring>
  INLINE void multiply(Ring& ring, unsigned m0, int steps) {
    if constexpr (TF32X3)
      multiply_tf32x3(ring, m0, steps);
    else if constexpr (!is_half<OperandType> && !TileA::ALONG_K)
      multiply_transposed(ring, m0, steps);
    else
      multiply_from_shared(ring, m0, steps);
  }

  // One stage's wgmmas are queued before the last one's are awaited, so the tensor cores never drain.
  template <class Ring>
  INLINE void multiply_from_shared(Ring& ring, unsigned m0, int steps) {
    Ring previous = ring;
    pin_each(acc);
    ROLLED for (int step = 0; step < steps; step++) {
      const u64 a0 = TileA{ring.data()}.descriptor(m0), b0 = TileB{ring.data() + TileA::BYTES}.descriptor(0);
      ring.await();
      ptx::wgmma_fence();
      UNROLL for (int k = 0; k < MMAS_K; k++) {
        UNROLL for (int m = 0; m < MMAS_M; m++) {
          const u64 a = TileA::moved(a0, 64 * m, k), b = TileB::moved(b0, 0, k);
          const bool adding = k > 0 || step > 0;
          if constexpr (same<OperandType, f16>)
            ptx::wgmma_f16<TileA::ALONG_K, TileB::ALONG_K>(acc[m], a, b, adding);
          else if constexpr (is_half<OperandType>)
            ptx::wgmma_bf16<TileA::ALONG_K, TileB::ALONG_K>(acc[m], a, b, adding);
          else
            ptx::wgmma_tf32(acc[m], a, b, adding);
        }
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<1>();
      if (step > 0) previous.release();
      previous = ring;
      ring.next();
    }
    ptx::wgmma_wait<0>();
    pin_each(acc);
    previous.release();
  }

  static INLINE unsigned warp_row() { return threadIdx.x / 32 % 4 * 16; }

  // wgmma cannot transpose TF32, so a passes through registers. Other warpgroups multiply meanwhile.
  template <class Ring>
  INLINE void multiply_transposed(Ring& ring, unsigned m0, int steps) {
    ROLLED for (int step = 0; step < steps; step++) {
      const u64 b = TileB{ring.data() + TileA::BYTES}.descriptor(0);
      u32 a[MMAS_K][MMAS_M][4];
      ring.await();
      UNROLL for (int k = 0; k < MMAS_K; k++)
        UNROLL for (int m = 0; m < MMAS_M; m++) TileA{ring.data()}.read(a[k][m], m0 + 64 * m + warp_row(), k);
      pin_each(a);
      run_wgmmas(acc, [&](int k) {
        UNROLL for (int m = 0; m < MMAS_M; m++)
          ptx::wgmma_tf32(acc[m], a[k][m], TileB::moved(b, 0, k), k > 0 || step > 0);
      });
      ring.release();
      ring.next();
    }
  }

  // Starts each of a stage's wgmmas into `results`, and waits for them.
  template <class Results, class Start>
  static INLINE void run_wgmmas(Results& results, Start start) {
    pin_each(results);
    ptx::wgmma_fence();
    UNROLL for (int k = 0; k < MMAS_K; k++) start(k);
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    pin_each(results);
  }

  // Half the work of `any_non_finite`, but it also holds where the values' products overflow.
  static INLINE bool may_be_non_finite(const float (&values)[COUNT]) {
    float probes[2] = {};
    UNROLL for (int i = 0; i < COUNT / 2; i++)
      probes[i % 2] = multiply_add(values[2 * i], values[2 * i + 1], probes[i % 2]);
    return !is_finite(add(probes[0], probes[1]));
  }

  // Whether a lane finds one of the marks that tf32x3_split.cu left, in its share of b.
  static INLINE bool finds_extreme(const u8* stage) {
    u32 marks = 0;
    const u32* const b = reinterpret_cast<const u32*>(stage + TileA::BYTES) + threadIdx.x % 32 * 4;
    _Pragma("unroll 4") for (int word = 0; word < TileB::BYTES / 4; word += 128) {
      const auto high = load<4>(b + word);
      marks |= high[0] | high[1] | high[2] | high[3];
    }
    return marks & 1;
  }

  // The tensor cores work for another warpgroup while this one splits and adds.
  template <class Ring>
  INLINE void multiply_tf32x3(Ring& ring, unsigned m0, int steps) {
    static_assert(!TF32X3 || MMAS_M == 1);
    float products[COUNT] = {};
    const auto add_products = [&](float scale) {
      UNROLL for (int i = 0; i < COUNT; i++) acc[0][i] = multiply_add(products[i], scale, acc[0][i]);
    };
    u64 dropped = 0;  // a bit for each sum
    static_assert(!TF32X3 || COUNT <= 64);
    bool all_nan = false;  // then nothing can change the lane's sums
    in_doubt = false;
    UNROLL for (int i = 0; i < COUNT; i++) acc[0][i] = 0;
    ROLLED for (int step = 0; step < steps; step++) {
      const u64 b = TileB{ring.data() + TileA::BYTES}.descriptor(0);
      u32 high[MMAS_K][4], low[MMAS_K][4];
      ring.await();
      UNROLL for (int k = 0; k < MMAS_K; k++) {
        u32 whole[4];
        TileA{ring.data()}.read(whole, m0 + warp_row(), k);
        UNROLL for (int i = 0; i < 4; i++) high[k][i] = high_part(whole[i]), low[k][i] = low_part(whole[i]);
      }
      pin_each(high), pin_each(low);
      run_wgmmas(products, [&](int k) {
        ptx::wgmma_tf32(products, low[k], TileB::moved(b, 0, k), k > 0);
        ptx::wgmma_tf32(products, high[k], TileB::moved(b, TILE_N, k), true);
      });
      if (any_in_warp(may_be_non_finite(products) && !all_nan)) {
        all_nan = true;
        UNROLL for (int i = 0; i < COUNT; i++) {
          all_nan &= is_nan(acc[0][i]);
          if (is_nan(products[i])) products[i] = 0, dropped |= 1ull << i;
        }
        in_doubt |= any_non_finite(products) | finds_extreme(ring.data());
        UNROLL for (int k = 0; k < MMAS_K; k++) {
          u32 whole[4];
          TileA{ring.data()}.read(whole, m0 + warp_row(), k);
          UNROLL for (int i = 0; i < 4; i++) in_doubt |= is_extreme(whole[i]), high[k][i] = high_part_or_nan(whole[i]);
        }
      }
      add_products(1 / LOW_PART_SCALE);
      pin_each(high);
      run_wgmmas(products, [&](int k) { ptx::wgmma_tf32(products, high[k], TileB::moved(b, 0, k), k > 0); });
      add_products(1);
      ring.release();
      ring.next();
    }
    // Just the sums that lost a correction should be non-finite. Any other has overflowed, or its correction has.
    if (dropped || any_non_finite(acc[0])) {
      UNROLL for (int i = 0; i < COUNT; i++)
        if (is_finite(acc[0][i]) == bool(dropped >> i & 1)) in_doubt = true, acc[0][i] = __int_as_float(0x7fffffff);
    }
    in_doubt = any_in_warp(in_doubt);
  }
};
