// The order in which the patch kernels go along K, the (tap, channel) axis, and how narrow groups are merged.
//
// Channels come in 16-byte vectors, each one row of an ldmatrix. A chunk is CHANNEL_VECTORS of them, and within a chunk
// K vector number tap * CHANNEL_VECTORS + v is vector v under that tap. Groups too narrow for an MMA are merged into
// one wider group with block-diagonal weights.
//
// Given:
//   index_t          the integer type of offsets
//   OperandType      what the tensor cores multiply: f16, bf16, or float for TF32
//   RANK             the number of spatial axes
//   THREADS          in a block
//   CHANNEL_VECTORS  in a chunk
//   PIXELS           in a vector: 2 packs half as many channels of two neighbouring pixels, as suits an RGB image
#include "common/matrix.cuh"

constexpr int VECTOR = 16 / sizeof(OperandType);

// With two PIXELS, the last entry of `taps` counts pairs, and `last_taps` is the true number. A merged group has
// `channels` channels and is made of `groups` groups, each with `group_channels` and `group_filters`.
struct KOrder {
  FastDivmod taps[RANK], group_channels, group_filters;
  index_t last_taps, channels, groups;
};

// The tap and channel of one element of a K vector. False if it is padding.
INLINE bool find_k(const KOrder& k_order, index_t chunk, index_t k_vector, int element, Index& k) {
  constexpr int CHANNELS = VECTOR / PIXELS;
  k.plain = (chunk * CHANNEL_VECTORS + k_vector % CHANNEL_VECTORS) * VECTOR + element % CHANNELS;
  index_t tap = k_vector / CHANNEL_VECTORS;
  UNROLL for (int axis = RANK - 1; axis >= 0; axis--) k.spatial[axis] = pop_coordinate(tap, k_order.taps[axis]);
  k.spatial[RANK - 1] = k.spatial[RANK - 1] * PIXELS + element / CHANNELS;
  return tap == 0 && k.spatial[RANK - 1] < k_order.last_taps && k.plain < k_order.channels;
}

// Turns a channel or filter number within a merged group into one within its group, and returns the group.
INLINE index_t unmerge(const KOrder& k_order, index_t merged_group, index_t& number, const FastDivmod& per_group) {
  index_t member = number;
  number = pop_coordinate(member, per_group);
  return merged_group * k_order.groups + member;
}
