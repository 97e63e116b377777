// Small routines for blocks of 64 threads, each correct unless `bug` is set. A line that the executor must name is
// marked with the routine's name. `in`, `out` and shared memory hold 256 words, and `spare` 16 for each thread.
// A correct routine writes out[t] = in[t ^ 1] for t < 64.
#include "common/vector.cuh"

struct Params { int routine, bug; };

extern "C" __global__ void __launch_bounds__(64)
planted(const int* in, int* out, int* spare, const __grid_constant__ Params p) {
  const int t = threadIdx.x, bug = p.bug;
  int* const shared = reinterpret_cast<int*>(shared_memory);
  int value = in[t ^ 1], seen = 0;  // `seen` keeps reads from being optimised away
  int* const own = spare + 16 * (64 * blockIdx.x + t);
  struct Triple { int a, b, c; };

  switch (p.routine) {
    case read_past_the_end: value += in[192 + t + bug] - (192 + t); break;  // read_past_the_end
    case read_before_the_start: value += in[t - bug] - t; break;            // read_before_the_start
    case write_past_the_end: out[128 + 64 * blockIdx.x + t + bug] = 0; break;  // write_past_the_end
    case misaligned_vector: store(own, load<4>(in + 2 * bug)); break;      // misaligned_vector
    case misaligned_wide_vector: store(own + 2 * bug, load<8>(in)); break;  // misaligned_wide_vector
    case struct_past_the_end:
      *reinterpret_cast<Triple*>(own) = *reinterpret_cast<const Triple*>(in + 253 + bug);  // struct_past_the_end
      break;
    case local_past_the_end: {
      volatile int words[64];
      words[t + bug] = 0;  // local_past_the_end
      break;
    }
    case parameter_past_the_end: seen = (&p.bug)[bug]; break;  // parameter_past_the_end
    case write_to_a_parameter:
      asm volatile("st.u32 [%0], 0;" ::"l"(bug ? &p.bug : own) : "memory");  // write_to_a_parameter
      break;
    case write_of_another_block: out[64 + t + (bug ? 0 : 64 * blockIdx.x)] = t; break;  // write_of_another_block
    case read_of_another_block:
      if (blockIdx.x == 0) seen = out[64 + t];
      else out[64 + t + 64 * !bug] = t;  // read_of_another_block
      break;
    case global_race_in_a_block:
      out[64 + 64 * blockIdx.x + t] = t;
      if (!bug) __syncthreads();
      value = out[64 + 64 * blockIdx.x + (t ^ 1)];  // global_race_in_a_block
      break;
    case stale_cached_read:
      out[64 + 64 * blockIdx.x + t] = t;
      __syncthreads();
      seen = __ldg((bug ? out : in) + 64 + t);  // stale_cached_read
      break;
    case atomic_past_the_end: atomicMax(out + 255 + bug, t); break;         // atomic_past_the_end
    case division_by_zero: value /= p.routine - division_by_zero + 1 - bug; break;  // division_by_zero
    case shared_past_the_end: shared[192 + t + bug] = 0; break;                     // shared_past_the_end
    case shared_before_the_start: shared[t - bug] = 0; break;                       // shared_before_the_start
    case misaligned_shared: store(shared + 4 * t + bug, load<2>(in)); break;        // misaligned_shared
    case uninitialised:
      if (!bug || blockIdx.x == 0) shared[t] = t;
      __syncthreads();
      value = shared[t ^ 1];  // uninitialised
      break;
    case partly_initialised:
      shared_memory[4 * t] = shared_memory[4 * t + 1] = shared_memory[4 * t + 2] = 0;
      if (!bug) shared_memory[4 * t + 3] = 0;
      __syncthreads();
      value += shared[t ^ 1];  // partly_initialised
      break;
    case uninitialised_vector:
      if (!bug) shared[4 * t] = 1;
      for (int word : load<4>(shared + 4 * t).values) value += word;  // uninitialised_vector
      value += 2;
      break;
    case read_after_write:
    case write_after_read:
      shared[t] = 0;
      __syncthreads();
      // The last warp to reach a barrier is the first to leave it.
      if (t / 32 == (p.routine == read_after_write)) shared[t] = t;
      if (!bug) __syncthreads();
      if (t / 32 == (p.routine == write_after_read)) seen = shared[t ^ 32];  // read_after_write write_after_read
      break;
    case write_after_write: shared[bug ? t % 32 : t] = t; break;  // write_after_write
    case race_on_a_byte: shared_memory[bug ? t / 2 : t] = t; break;  // race_on_a_byte
    case race_in_a_warp:
      shared[t] = 0;
      __syncthreads();
      shared[t] = t;
      if (bug) shuffle_xor(t, 1);
      else __syncwarp();
      value = shared[t ^ 1];  // race_in_a_warp
      break;
    case overwrite_in_a_warp:
      shared[t] = t;
      __syncwarp();
      value = shared[t ^ 1];
      if (bug) value = shuffle_xor(shuffle_xor(value, 1), 1);
      else __syncwarp();
      shared[t] = 0;  // overwrite_in_a_warp
      break;
    case syncwarp_across_warps:
      shared[t] = t;
      __syncwarp();
      value = shared[(t ^ 1) & (bug ? 31 : 63)];  // syncwarp_across_warps
      break;
    case syncwarp_of_other_lanes:
      shared[t] = t;
      __syncwarp(bug ? 0x55555555u << t % 2 : 3u << (t & 30));
      value = shared[t ^ 1];  // syncwarp_of_other_lanes
      break;
    case overwrite_in_a_pair:
      shared[t] = t;
      __syncwarp();
      value = shared[t ^ 1];
      __syncwarp(bug ? 0x55555555u << t % 2 : 3u << (t & 30));
      shared[t] += 1;  // overwrite_in_a_pair
      break;
    case read_beside_atomics:
      shared[t] = 0;
      __syncthreads();
      atomicMax(shared, t);
      if (!bug) __syncthreads();
      value += shared[0] - 63;  // read_beside_atomics
      break;
    case different_barriers:
      if (bug && t < 32) asm volatile("bar.sync 0; // one" ::: "memory");  // different_barriers
      else asm volatile("bar.sync 0; // another" ::: "memory");
      break;
    case too_few_at_a_barrier:
      asm volatile("bar.sync 1, %0;" ::"r"(64 + 32 * bug) : "memory");  // too_few_at_a_barrier
      break;
    case no_such_barrier: asm volatile("bar.sync %0, 64;" ::"r"(15 + bug) : "memory"); break;  // no_such_barrier
    case barrier_for_part_of_a_warp:
      asm volatile("bar.sync 1, %0;" ::"r"(64 - bug) : "memory");  // barrier_for_part_of_a_warp
      break;
    case trap:
      if (bug) __trap();  // trap
      break;
    case endless_loop:
      for (const i64 end = clock64() + (1ll << (bug ? 60 : 28)); clock64() < end;) continue;  // endless_loop
      break;
    case lane_misses_a_shuffle:
      if (!bug || t != 5) value = shuffle_xor(t, 1);  // lane_misses_a_shuffle
      __syncthreads();
      break;
    case mask_without_caller: __syncwarp(~0u << bug); break;  // mask_without_caller
    case shuffle_without_caller: value = __shfl_xor_sync(~0u << bug, t, 1); break;  // shuffle_without_caller
    case lane_exits_before_mma: {
      if (bug && t == 5) return;
      float c[4] = {};
      ptx::mma_f16(c, {0, 0, 0, 0}, {0, 0});  // lane_exits_before_mma
      break;
    }
    case wait_leaves_a_copy:
    case copy_never_committed:
      ptx::cp_async<4>(shared + t, in + (t ^ 1), true);
      if (!bug || p.routine == wait_leaves_a_copy) ptx::cp_async_commit();
      if (bug && p.routine == wait_leaves_a_copy) ptx::cp_async_wait<1>();
      else ptx::cp_async_wait<0>();
      value = shared[t];  // wait_leaves_a_copy copy_never_committed
      break;
    case barrier_before_the_wait:
      ptx::cp_async<4>(shared + t, in + t, true);
      ptx::cp_async_commit();
      __syncthreads();
      ptx::cp_async_wait<0>();
      if (bug) shuffle_xor(t, 1);
      else __syncthreads();
      value = shared[t ^ 1];  // barrier_before_the_wait
      break;
    case copy_over_a_read:
      shared[t] = 0;
      __syncthreads();
      if (t >= 32) seen = shared[t - 32];
      if (!bug) __syncthreads();
      if (t < 32) ptx::cp_async<4>(shared + t, in + t, true);  // copy_over_a_read
      break;
    case copy_past_the_end:
      ptx::cp_async<16>(shared + 4 * t, in + 4 * t + 4, t < 63 + bug);  // copy_past_the_end
      break;
    case copy_of_too_much:
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
                   ::"r"(unsigned(__cvta_generic_to_shared(shared + t))), "l"(in), "r"(4 + bug));  // copy_of_too_much
      break;
    case misaligned_copy: ptx::cp_async<8>(shared + 2 * t, in + bug, true); break;  // misaligned_copy
    case misaligned_matrix:
    case uninitialised_matrix: {
      store(shared + 4 * t, load<4>(in));
      if (bug && p.routine == uninitialised_matrix) __syncwarp();
      else __syncthreads();
      unsigned m[4];
      const int skew = p.routine == misaligned_matrix && bug;
      ptx::ldmatrix<false>(m, shared + 128 + skew);  // misaligned_matrix uninitialised_matrix
      break;
    }
    case matrix_of_other_lanes: {
      store(shared + 4 * t, load<4>(in));
      if (!bug) __syncwarp();
      unsigned m[4];
      ptx::ldmatrix<false>(m, shared + 4 * (t ^ 1));  // matrix_of_other_lanes
      break;
    }
  }
  if (blockIdx.x == 0 || seen == -7) out[t] = value;
}
