// Banded and block-diagonal weights hold structural zeros, which are no part of the true sums. Times a cell that is NaN
// or infinite they give NaN, so a kernel that meets such a cell multiplies again, in rounds that recode its fragments:
//
//   round   a cell is                     a weight is             so a sum is
//   counts  1 if not finite, else 0       1, or 0 if structural   how many true terms have such a cell
//   signs   +-1 if infinite, else 0       its sign, or 0          how many of those are +inf, less how many are -inf
//   values  itself, but made finite       itself                  right, wherever the count is 0
//
// Other sums are infinite if all the counted terms have one sign, and NaN if not. No round costs more for more NaNs.
#include "common/mma.cuh"
#include "common/non_finite.cuh"

enum class Round { plain, counts, signs, values };

template <Round ROUND>
struct RoundTag {
  static constexpr Round value = ROUND;
};

// The bits of a fragment's register, which holds two elements if T has 16 bits.
template <class T>
struct ElementBits {
  using Word = Select<sizeof(T) == 8, u64, u32>;
  static constexpr int TOP = 8 * sizeof(T) - 1, FRACTION = same<T, f16> ? 10 : is_half<T> ? 7 : TOP == 31 ? 23 : 52;
  static constexpr Word EACH = is_half<T> ? 0x10001 : 1, SIGN = EACH << TOP;
  static constexpr Word INF = SIGN - (EACH << FRACTION), ONE = INF & ~(SIGN >> 1);

  // These give 1 for each element that passes their test, and 0 for the others. NaN is above all magnitudes.
  static INLINE Word above(Word bound, Word word) {
    if constexpr (same<T, f16>) return ptx::magnitude_gtu_f16x2(word, bound);
#if __CUDA_ARCH__ >= 900
    if constexpr (same<T, bf16>) return ptx::magnitude_gtu_bf16x2(word, bound);
#endif
    if constexpr (is_half<T>) return ((((word | SIGN) - bound - EACH) & SIGN) >> TOP) * (ONE / EACH);
    return (word & ~SIGN) > bound ? ONE : 0;
  }

  static INLINE Word non_zero(Word word) { return above(0, word); }
  static INLINE Word non_finite(Word word) { return above(INF - EACH, word); }
  static INLINE Word nan(Word word) { return above(INF, word); }

  static INLINE Word infinite(Word word) {
    if constexpr (same<T, f16>) return ptx::magnitude_eq_f16x2(word, INF);
#if __CUDA_ARCH__ >= 900
    if constexpr (same<T, bf16>) return ptx::magnitude_eq_bf16x2(word, INF);
#endif
    if constexpr (is_half<T>) return non_finite(word) ^ nan(word);
    return (word & ~SIGN) == INF ? ONE : 0;
  }
};

// Recodes fragments of T for one round.
template <class T, Round ROUND>
struct Recoder {
  using Bits = ElementBits<T>;
  using Word = typename Bits::Word;

  Word infinities = 0;  // not 0 once the round of counts has met one

  template <int N>
  INLINE void cells(Part<T> (&parts)[N]) {
    if constexpr (ROUND != Round::plain) {
    UNROLL for (int i = 0; i < N; i++) {
        Word word = bit_cast<Word>(parts[i]);
        if constexpr (same<T, float>) word = bit_cast<Word>(rounded_for_mma(bit_cast<T>(word)));  // it may overflow
        if (ROUND == Round::counts) infinities |= Bits::infinite(word), word = Bits::non_finite(word);
        if (ROUND == Round::signs) word = Bits::infinite(word) | (word & Bits::SIGN);
        // This keeps the sign and is not zero, so a product with an infinite weight stays right.
        if (ROUND == Round::values) word ^= Bits::non_finite(word);
        parts[i] = bit_cast<Part<T>>(word);
      }
    }
  }

  // For the counts, only a structural zero may have all its bits clear.
  static INLINE Part<T> weight(Part<T> part) {
    Word word = bit_cast<Word>(part);
    if (ROUND == Round::counts) word = Bits::non_zero(word | (word & Bits::SIGN) >> 1);
    if (ROUND == Round::signs) word = Bits::non_zero(word) | (word & Bits::SIGN);
    return bit_cast<Part<T>>(word);
  }

  template <int N>
  static INLINE void weights(Part<T> (&parts)[N]) {
    UNROLL for (int i = 0; i < N; i++) parts[i] = weight(parts[i]);
  }
};

// Replaces `sums` by what plain arithmetic gives. `add_round(RoundTag)` adds one round's products to them, and returns
// its recoder's `infinities`. `any` votes among the threads that multiply together.
template <class Sum, int N, class Any, class Add>
INLINE void sum_in_rounds(Sum (&sums)[N], Any any, Add add_round) {
  UNROLL for (int i = 0; i < N; i++) sums[i] = 0;
  bool has_signs = false;
  // The body runs once at most. As a loop, it needs only one copy of the counts' code.
  ROLLED for (; any(add_round(RoundTag<Round::counts>()) && !has_signs); has_signs = true) {
    UNROLL for (int i = 0; i < N; i++) sums[i] = 0;
    add_round(RoundTag<Round::signs>());
    // Counting again from here leaves a quarter of the sign where all the terms agree, and otherwise at least 3 / 4.
    UNROLL for (int i = 0; i < N; i++) {
      if (greater(sums[i], Sum(0)))
        sums[i] = subtract(Sum(0.25), sums[i]);
      else if (greater(Sum(0), sums[i]))
        sums[i] = subtract(sums[i], Sum(0.25));
    }
  }
  bool wants_values = false;
  UNROLL for (int i = 0; i < N; i++) {
    const bool is_number = greater(Sum(0.5), sums[i]);
    if (!is_number) sums[i] = __int_as_float(0x7fffffff);
    wants_values |= is_number;
  }
  if (has_signs) {
    constexpr Sum HUGE = sizeof(Sum) == 8 ? 0x1p1000 : 0x1p100;  // times its square, a quarter overflows
    UNROLL for (int i = 0; i < N; i++) sums[i] = multiply(multiply(sums[i], HUGE), HUGE);
  }
  if (any(wants_values)) add_round(RoundTag<Round::values>());
}
