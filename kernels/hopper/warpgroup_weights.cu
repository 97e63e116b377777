// Packs weights for warpgroup_patch.cu: [group][one job's range of columns][chunk][K vector][column], 16 bytes
// each. That is how wgmma reads a matrix without a swizzle. A thread owns those 16 bytes.
//
// Given: the constants of patch/packed_weight.cuh.
#include "common/vector.cuh"
#include "patch/packed_weight.cuh"

// Threads follow the weights' memory. First they take `side` columns, at least a sector's worth; a range has `sides`
// such sets. Then they take the `turns` taps of a vector, which is all of them unless channels are adjacent.
// `lane_columns` is LANE_COLUMNS of warpgroup_accumulators.cuh.
struct Params {
  Weights weights;
  FastDivmod side, k_vectors, turns, chunks, sides, tiles_n, lane_columns;
  index_t threads, whole_vectors;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    warpgroup_weights(const B::Element* __restrict__ w, OperandType* __restrict__ packed, const Params p) {
  const index_t thread = index_t(blockIdx.x) * THREADS + threadIdx.x;
  if (thread >= p.threads) return;
  index_t rest = thread;
  const index_t in_side = pop_coordinate(rest, p.side);
  index_t k_vector = pop_coordinate(rest, p.k_vectors);
  if (k_vector < p.turns.value * CHANNEL_VECTORS) {
    const index_t tap = pop_coordinate(k_vector, p.turns);
    k_vector += tap * CHANNEL_VECTORS;
  }
  const index_t chunk = pop_coordinate(rest, p.chunks), width = p.side.value * p.sides.value;
  const index_t column = pop_coordinate(rest, p.sides) * p.side.value + in_side, range = rest;
  // Lane t of four multiplies columns 2t and 2t + 1 of every eight, and is given adjacent ones of the result.
  index_t sets = column / 8 * 2 + column % 2;
  const index_t in_lane = pop_coordinate(sets, p.lane_columns), lane = column / 2 % 4;
  const index_t n = pop_coordinate(rest, p.tiles_n) * width + (4 * sets + lane) * p.lane_columns.value + in_lane;

  Vector<OperandType, VECTOR> values = {};
  if (p.whole_vectors) {
    if (const auto* const at = weight_at(w, p.weights, rest, n, chunk, k_vector, 0)) {
      values = load<VECTOR>(reinterpret_cast<const OperandType*>(at));
  UNROLL for (int i = 0; i < VECTOR; i++) values[i] = as_packed(values[i], true);
    }
  } else {
    UNROLL for (int i = 0; i < VECTOR; i++) values[i] = packed_weight(w, p.weights, rest, n, chunk, k_vector, i);
  }
  const index_t line = (range * p.chunks.value + chunk) * p.k_vectors.value + k_vector;
  store(packed + (line * width + column) * VECTOR, values);
}
