// The order in which patch kernels take the terms of a sum, and how narrow groups are bundled into one wider group.
// Terms come in units, each one cell of a patch: unit = tap * PLANES + plane, in each chunk of PLANES * CELL channels.
#include "common/matrix.cuh"

constexpr int CELL = 16 / sizeof(OperandType);

// `taps` counts cells, so with two pixels in a cell the last entry is half of `last_taps`, rounded up.
// `channels` is a bundle's; each of its `groups` has `group_channels` of them, and `group_filters` results.
struct Terms { FastDivmod taps[RANK], group_channels, group_filters; index_t last_taps, channels, groups; };

// Whether an element of a unit is a term at all, rather than padding.
INLINE bool find_term(const Terms& terms, index_t chunk, index_t unit, int element, Index& term) {
  constexpr int CHANNELS = CELL / PIXELS;
  term.plain = (chunk * PLANES + unit % PLANES) * CELL + element % CHANNELS;
  index_t tap = unit / PLANES;
  UNROLL for (int axis = RANK - 1; axis >= 0; axis--) term.spatial[axis] = pop_coordinate(tap, terms.taps[axis]);
  term.spatial[RANK - 1] = term.spatial[RANK - 1] * PIXELS + element / CHANNELS;
  return tap == 0 && term.spatial[RANK - 1] < terms.last_taps && term.plain < terms.channels;
}

// Turns a number within a bundle into one within its group, and returns the group.
INLINE index_t unbundle(const Terms& terms, index_t bundle, index_t& number, const FastDivmod& per_group) {
  index_t member = number;
  number = pop_coordinate(member, per_group);
  return bundle * terms.groups + member;
}
