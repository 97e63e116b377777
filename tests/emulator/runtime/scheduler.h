// Runs blocks one by one, and in a block each warp up to the next barrier before the next warp starts.
// Taking fair turns would hide missing barriers. A warp that must wait for another gives way until that has run.

namespace emulator {

struct Warp { unsigned alive, ready, at_barrier, standing_by; } warps[MAX_THREADS / 32];

inline Fiber& enter_next_lane(int warp) {
  unsigned& ready = warps[warp].ready;
  threadIdx.x = warp * 32 + __builtin_ctz(ready);
  ready &= ready - 1;
  current = &threads[threadIdx.x];
  current_stack = uintptr_t(stacks[threadIdx.x]);
  return current->fiber;
}

inline void yield() {
  Thread& self = *current;
  self.fiber.switch_to(warps[self.warp()].ready ? enter_next_lane(self.warp()) : scheduler);
}

// Returns once `collective` has run on the operands of the lanes in `mask`.
inline void meet(const Collective& collective, unsigned mask, int line, const char* site, void* operands) {
  Thread& self = *current;
  if (!(mask >> self.lane() & 1))
    fail(site, nullptr, "divergence: the mask of %s leaves out its caller", collective.name);
  self.collective = &collective, self.mask = mask, self.line = line, self.site = site, self.operands = operands;
  yield();
}

constexpr Collective BLOCK_BARRIER = {"__syncthreads"};
int barrier_votes, barrier_result;

int block_barrier(int predicate, int line) noexcept {
  barrier_votes += predicate != 0;
  warps[current->warp()].at_barrier |= 1u << current->lane();
  meet(BLOCK_BARRIER, ALL_LANES, line, CALLER, nullptr);
  return barrier_result;
}

// What a thread lacks. A deadlock is blamed on a `culprit` if there is one, since the others wait in its wake.
struct Obstacle { const char* what; int amount; bool culprit; };
bool obstacles_moved;

// Returns after the other warps have had a turn.
void stand_by(Obstacle obstacle, const char* site) {
  static constexpr Collective STANDING_BY = {"wait"};
  warps[current->warp()].standing_by |= 1u << current->lane();
  meet(STANDING_BY, ALL_LANES, 0, site, &obstacle);
}

inline bool waits_with(const Thread& a, const Thread& b) {
  return a.collective == b.collective && a.line == b.line && a.mask == b.mask;
}

[[noreturn]] void fail_to_meet(Thread& waiting, const Thread& other) {
  current = &waiting;
  fail(waiting.site, other.site, "divergence: %s waits for thread %d, which is at another %s", waiting.collective->name,
       other.index, other.collective->name);
}

// Runs the collectives that all their lanes have reached. Lanes that have exited are not waited for.
void release_lanes(Warp& warp, Thread* lanes) {
  Thread *stuck = nullptr, *absent = nullptr;
  for (unsigned waiting = warp.alive & ~warp.at_barrier & ~warp.standing_by; waiting;) {
    Thread& first = lanes[__builtin_ctz(waiting)];
    const unsigned wanted = first.mask & warp.alive;
    unsigned present = 0;
    FOR_EACH_LANE(lane, wanted) present |= unsigned(waits_with(first, lanes[lane])) << lane;
    waiting &= ~present;
    current = &first;
    if (present != wanted) {
      stuck = &first, absent = &lanes[__builtin_ctz(wanted & ~present)];
    } else if (first.collective->needs_whole_warp && present != ALL_LANES) {
      fail(first.site, nullptr, "divergence: %s needs all 32 lanes, but some have exited", first.collective->name);
    } else {
      first.collective->run(lanes, present);
      warp.ready |= present;
    }
  }
  if (stuck && !warp.ready && !warp.standing_by) fail_to_meet(*stuck, *absent);
}

void run_thread() {
  launch->module->entry(launch->arguments);
  warps[current->warp()].alive &= ~(1u << current->lane());
  yield();
}

// Runs each warp as far as it can go. Gives whether any thread stands by.
bool take_turns() {
  Thread* stuck = nullptr;
  obstacles_moved = false;
  for (int index = 0; index * 32 < launch->threads; index++) {
    Warp& warp = warps[index];
    Thread* const lanes = threads + index * 32;
    warp.ready |= warp.standing_by, warp.standing_by = 0;
    while (warp.ready) {
      scheduler.switch_to(enter_next_lane(index));
      close_requests();
      release_lanes(warp, lanes);
    }
    FOR_EACH_LANE(lane, warp.standing_by)
      if (!stuck || lanes[lane].get<Obstacle>().culprit > stuck->get<Obstacle>().culprit) stuck = &lanes[lane];
  }
  if (!stuck || obstacles_moved) return stuck;
  current = stuck;
  const Obstacle& obstacle = stuck->get<Obstacle>();
  fail(stuck->site, nullptr, "deadlock: waiting for %d more %s", obstacle.amount, obstacle.what);
}

// Gives whether any thread waits at the barrier.
bool run_to_barrier() {
  for (Warp& warp : warps) warp.ready = warp.alive, warp.at_barrier = 0;
  while (take_turns()) {}
  Thread* first = nullptr;
  for (int index = 0; index * 32 < launch->threads; index++) {
    Thread* const lanes = threads + index * 32;
    FOR_EACH_LANE(lane, warps[index].alive) {
      if (!first) first = &lanes[lane];
      if (!waits_with(*first, lanes[lane])) fail_to_meet(*first, lanes[lane]);
    }
  }
  return first;
}

void run_block() {
  memset(shared_memory, POISON, launch->shared_bytes);
  memset(warps, 0, sizeof warps);
  for (int index = 0; index < launch->threads; index++) {
    Thread& thread = threads[index];
    thread.index = index, thread.committed_groups = 0;
    thread.copies.clear();
    thread.fiber.prepare(stacks[index], STACK_BYTES, run_thread);
    warps[thread.warp()].alive |= 1u << thread.lane();
  }
  begin_hopper_block();
  block_start = now + 1;
  do {
    last_barrier = ++now;
    barrier_result = barrier_votes, barrier_votes = 0;
  } while (run_to_barrier());
  end_hopper_block();
}

void run_grid() {
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_block();
  scheduler.switch_to(caller);
}

// Leaves a message in `fault` if the kernel did anything wrong.
EXPORTED void emulator_run(Launch* wanted) {
  launch = wanted;
  gridDim = {unsigned(launch->blocks), 1, 1}, blockDim = {unsigned(launch->threads), 1, 1};
  forget_sites(), forget_shared_memory(), forget_global_memory();
  scheduler.prepare(stacks[MAX_THREADS], STACK_BYTES, run_grid);
  caller.switch_to(scheduler);
}

}  // namespace emulator
