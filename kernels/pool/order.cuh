// The order that max pooling uses: a NaN is above every number, and of two equals the one already held stays.

template <class T>
INLINE bool displaces(T challenger, T holder) {
  if constexpr (same<T, f16>)
    return ptx::displaces_f16(challenger.bits, holder.bits);
  else if constexpr (same<T, bf16> || same<T, float>)
    return ptx::displaces(convert<float>(challenger), convert<float>(holder));
  else
    return !(challenger <= holder) && holder == holder;
}

// Turns the order round, and keeps a NaN. A minimum is the maximum of reversed values.
template <class T>
INLINE T reversed(T x) {
  if constexpr (is_half<T>)
    return {u16(x.bits ^ 0x8000)};
  else if constexpr (same<T, float>)
    return bit_cast<T>(bit_cast<u32>(x) ^ 1u << 31);
  else if constexpr (same<T, double>)
    return bit_cast<T>(bit_cast<u64>(x) ^ 1ull << 63);
  else
    return T(~x);
}

// Takes an element into the order in which the largest wins, and back.
template <class T>
INLINE T ranked(T x) {
  if constexpr (REDUCTION == Reduction::min)
    return reversed(x);
  else
    return x;
}

// Partial results, which join in any order. Kernels also hand them to each other through global memory.
template <class T>
struct Maximum {
  T value{};
  index_t cell = -1;  // none yet

  INLINE void join(const Maximum& other) {
    const bool wins = displaces(other.value, value) | (other.cell < cell & !displaces(value, other.value));
    if (other.cell >= 0 & (cell < 0 | wins)) *this = other;
  }
};

struct Total {
  Sum value{};

  INLINE void join(const Total& other) { value = add(value, other.value); }
};
