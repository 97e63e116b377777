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
