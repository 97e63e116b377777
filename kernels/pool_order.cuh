// The order that max pooling uses: a NaN is above every number, and of two equals the one already held stays.

template <class T>
INLINE bool displaces(T challenger, T holder) {
  if constexpr (same<T, f16>) return ptx::displaces_f16(challenger.bits, holder.bits);
  else if constexpr (same<T, bf16> || same<T, float>)
    return ptx::displaces(convert<float>(challenger), convert<float>(holder));
  else return !(challenger <= holder) && holder == holder;
}
