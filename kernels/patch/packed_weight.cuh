// The weights as the patch kernels multiply them, for the kernels that pack them.
//
// Given, beside the constants of k_order.cuh:
//   B        the weights as a matrix, with groups not merged
//   N_ORDER  how a column's number splits into coordinates
#include "common/mma.cuh"
#include "patch/k_order.cuh"

struct Weights {
  MatrixMap w;
  Dimension n;
  KOrder k_order;
};

// Of column `n` and one element of a K vector. Padding, and weights that would join different groups, are null.
INLINE const B::Element* weight_at(const B::Element* w, const Weights& p, index_t merged_group, index_t n,
                                   index_t chunk, index_t k_vector, int element) {
  Index column = coordinates<N_ORDER>(n, p.n), k;
  const bool is_real = find_k(p.k_order, chunk, k_vector, element, k);
  const index_t group = unmerge(p.k_order, merged_group, column.plain, p.k_order.group_filters);
  const bool joined = group == unmerge(p.k_order, merged_group, k.plain, p.k_order.group_channels);
  Place place = place_of(p.w, group, column, k);
  const bool wanted = n < p.n.size && is_real && joined && B::resolve(place, p.w);
  return wanted ? w + place.offset : nullptr;
}

// A `real` weight of zero becomes -0, which tells it from a structural zero (see common/structural_zeros.cuh).
INLINE OperandType as_packed(OperandType weight, bool real) {
  using Bits = Select<is_half<OperandType>, u16, u32>;
  const Bits bits = bit_cast<Bits>(rounded_for_mma(weight));
  return bit_cast<OperandType>(Bits(bits ? bits : Bits(real) << (8 * sizeof(Bits) - 1)));
}

template <class... Where>
INLINE OperandType packed_weight(const B::Element* w, const Weights& p, Where... where) {
  const B::Element* const at = weight_at(w, p, where...);
  return as_packed(at ? convert<OperandType>(*at) : OperandType{}, at);
}
