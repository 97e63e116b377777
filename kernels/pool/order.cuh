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

// The same for this kernel's reduction. For a minimum too, a NaN beats every number.
template <class T>
INLINE bool beats(T challenger, T holder) {
  if constexpr (REDUCTION != Reduction::min)
    return displaces(challenger, holder);
  else if constexpr (is_half<T>)
    return displaces(T{u16(challenger.bits ^ 0x8000)}, T{u16(holder.bits ^ 0x8000)});
  else if constexpr (is_float<T>)
    return displaces(negate(challenger), negate(holder));
  else
    return challenger < holder;
}

constexpr bool IS_EXTREME = REDUCTION != Reduction::avg;

// Narrow integers compare more quickly as whole registers.
template <class T>
using Comparable = Select<sizeof(T) < 4 && !is_half<T>, i32, T>;

// Partial results, which join in any order. Kernels also hand them to each other through global memory.
template <class T>
struct Maximum {
  T value{};
  index_t cell = -1;  // none yet

  INLINE void join(const Maximum& other) {
    const bool wins = beats(other.value, value) | (other.cell < cell & !beats(value, other.value));
    if (other.cell >= 0 & (cell < 0 | wins)) *this = other;
  }
};

struct Total {
  Sum value{};

  INLINE void join(const Total& other) { value = add(value, other.value); }
};
