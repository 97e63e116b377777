// What the weight-gradient kernels on patches share:
// partials[slice, filter, tap, channel] = sum over its positions of y[position, filter] x[position + tap, channel].
//
// A block is one split-K slice of one part of the weights, and takes many tiles of positions. A part is FILTERS filters
// by K_VECTORS of the K vectors of one chunk of one merged group. "K vector" keeps its meaning from k_order.cuh, though
// here those are not what is summed over. Positions outside the result read zeros on both sides, and products across
// groups are dropped, so no NaN spreads.
//
// Given, beside the constants of patch.cuh:
//   X, Y, X_LOADING, Y_LOADING  the two arrays as matrices, and how their patches are loaded
//   FILTERS, K_VECTORS          in a part, padding included
//   CHUNK_K_VECTORS             in all the parts of a chunk
//   FLUSHES                     whether accumulators are added to the slice and cleared after every `chain` tiles,
//                               since tensor cores round toward zero and a longer chain would drift
#include "patch/patch.cuh"

// A tile in shared memory has its positions' offsets in x's patch, and the patches from `x_start` and `y_start` on.
struct Params {
  MatrixMap x, y;
  Tiling tiling;
  Patch x_patch, y_patch;
  KOrder k_order;
  FastDivmod strips, chunks, merged_groups;
  index_t tiles, tile_step, chain, slice_stride, filter_stride, tap_stride[RANK];
  int padded_positions, windows;  // to whole steps of 16, and one step more so that a loop can read ahead
  int x_start, y_start, tile_bytes, on_trial, k_offset[CHUNK_K_VECTORS];
};

// Shared memory starts with a vector of zeros for each set of banks. ZEROS masks an offset down to one of them.
constexpr int ZEROS = 0x70, ZEROS_BYTES = 128;

INLINE void write_zeros() {
  if (threadIdx.x < ZEROS_BYTES / 4) reinterpret_cast<u32*>(shared_memory)[threadIdx.x] = 0;
}

// Where this lane's ldmatrix row lies in x's patch. A position outside the result reads zeros from the banks that it
// would have used, which avoids conflicts.
struct Window {
  int offset;  // negative if outside

  static INLINE Window at(int tile_start, int m) {
    return reinterpret_cast<const Window*>(shared_memory + tile_start)[m];
  }

  INLINE const u8* under(int k_offset) const {
    return shared_memory + ((offset + k_offset) & (offset < 0 ? ZEROS : -1));
  }
};

// The partial sums of one tap and channel, from some filter on.
struct Column {
  float* sums;
  index_t stride;
  int first, count;  // the filters that are in the channel's group

  INLINE void put(int filter, float sum, bool adding) const {
    float& total = *ptx::stepped(sums, filter, stride);
    if (unsigned(filter - first) < unsigned(count)) total = adding ? add(total, sum) : sum;
  }
};

struct WeightPart {
  const Params& p;
  index_t slice = blockIdx.x;
  const index_t filter0 = pop_coordinate(slice, p.strips) * FILTERS;
  const int k_vector0 = pop_range() * K_VECTORS;
  const index_t chunk = pop_coordinate(slice, p.chunks), merged_group = pop_coordinate(slice, p.merged_groups);

  INLINE int pop_range() {
    constexpr unsigned RANGES = CHUNK_K_VECTORS / K_VECTORS;
    const int range = unsigned(slice) % RANGES;
    slice = unsigned(slice) / RANGES;
    return range;
  }

  // For the first THREADS threads to call. Its copies must then be awaited.
  INLINE void load(const X::Element* x, const Y::Element* y, index_t tile, int start) const {
    const TileRows rows(p.tiling, tile);
    const PatchLoader<X, CHANNEL_VECTORS, PIXELS, X_LOADING> load_x{x, p.x, p.x_patch, start + p.x_start};
    const PatchLoader<Y, FILTERS / 8, 1, Y_LOADING> load_y{y, p.y, p.y_patch, start + p.y_start};
    load_y.load(merged_group, rows.corner, filter0);
    load_x.load(merged_group, rows.corner, chunk * CHANNEL_VECTORS * VECTOR);
    ROLLED for (int m = threadIdx.x; m < p.windows; m += THREADS) {
      Index unused;
      int offset;
      const bool real = rows.find(m, unused, offset);
      reinterpret_cast<Window*>(shared_memory + start)[m] = {real ? start + p.x_start + offset : m * 16 - (1 << 30)};
    }
  }

  // It has no filters if the element is padding.
  INLINE Column column(float* partials, int k_vector, int element, int filter) const {
    Index k;
    const bool real = find_k(p.k_order, chunk, k_vector0 + k_vector, element, k);
    const index_t group = unmerge(p.k_order, merged_group, k.plain, p.k_order.group_channels);
    const index_t filters = p.k_order.group_filters.value, merged_filter0 = merged_group * p.k_order.groups * filters + filter0 + filter;
    index_t offset = slice * p.slice_stride + merged_filter0 * p.filter_stride + k.plain;
    UNROLL for (int axis = 0; axis < RANK; axis++) offset += k.spatial[axis] * p.tap_stride[axis];
    return {partials + offset, p.filter_stride, int(group * filters - merged_filter0), real ? int(filters) : 0};
  }
};
