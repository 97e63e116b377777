#include "scheduler.h"

namespace {

// A warp that spins on a flag must let the others run.
constexpr u64 STEPS_IN_A_TURN = 200'000;

// How often mbarrier waits may give up, with nothing coming of it, before that is a deadlock.
constexpr int MOST_TIMEOUTS = 12;
constexpr u64 FIRST_TIMEOUT = 1 << 20;  // cycles or nanoseconds; the last is over half an hour

constexpr u8 UNSET_REGISTER = 0xdb;

void add_path(Warp& warp, Mask lanes, int pc, bool stalled = false) {
  if (!lanes) return;
  for (Path& path : warp.paths) {
    if (path.pc != pc) continue;
    path = {path.lanes | lanes, pc, false};
    return;
  }
  warp.paths.push_back({lanes, pc, stalled});
}

Mask lanes_that_run(Warp& warp, const Step& step) {
  if (step.guard == ABSENT) return ALL;
  u64 set = 0;
  for (u64 lane = 0; lane < 32; lane++) set |= (warp.r[step.guard].lanes[lane] & 1) << lane;
  return step.negated ? ~set : set;
}

}  // namespace

void Scheduler::run(const Kernel& kernel, const Launch& launch) {
  kernel_ = &kernel;
  start_launch(launch);
  const u64 blocks = u64(launch.grid[0]) * launch.grid[1] * launch.grid[2];
  for (u64 i = 0; i < blocks; i++) {
    block_number_ = launch.reverse ? blocks - 1 - i : i;
    run_block();
  }
}

std::string Scheduler::place() const {
  if (!running_) return format(", in block %lu", block_number_);
  return format(", in block %lu, warp %d, at @%d", block_number_, running_->index, running_->pc) +
         (stall_.empty() ? "" : ", after a " + stall_);
}

void Scheduler::start_launch(const Launch& launch) {
  const int warps = (launch.block[0] * launch.block[1] * launch.block[2] + 31) / 32;
  const int constants = kernel_->constants.size(), slots = constants + kernel_->slots;
  registers_.resize(std::max<size_t>(registers_.size(), warps * slots));
  local_memory_.resize(warps * 32 * launch.local_bytes + 1);
  block_start_ = 1;
  block_.launch = launch;
  block_.global.start_launch(launch.buffers, launch.buffer_count, launch.races);
  block_.shared.start_launch(launch.shared_start, launch.shared_end, warps, launch.races, kernel_->has_async_proxy);
  block_.warps.resize(warps);
  for (int index = 0; index < warps; index++) {
    Warp& warp = block_.warps[index];
    warp.block = &block_;
    warp.index = index;
    warp.r = &registers_[index * slots + constants];
    warp.local = &local_memory_[index * 32 * launch.local_bytes];
    memset(warp.r, UNSET_REGISTER, kernel_->slots * sizeof(Register));
    for (int i = 0; i < constants; i++) std::fill_n(warp.r[~i].lanes, 32, kernel_->constants[i]);
  }
}

void Scheduler::start_warp(Warp& warp) {
  const Launch& launch = block_.launch;
  const u32 *const size = launch.block, *const grid = launch.grid;
  warp.live = ALL >> std::max(0, 32 * (warp.index + 1) - int(size[0] * size[1] * size[2]));
  warp.paths = {{warp.live, 0, false}};
  warp.clock = clock_;
  warp.timeline.start(warp.index, block_start_);
  warp.barriers = {};
  warp.group = {.registers = int(launch.registers)};
  if (kernel_->has_wgmma) warp.group.uses.resize(kernel_->slots);
  memset(warp.local, GARBAGE, 32 * launch.local_bytes);

  const u32 x = block_number_ % grid[0], y = block_number_ / grid[0] % grid[1], z = block_number_ / grid[0] / grid[1];
  for (u32 lane = 0; lane < 32; lane++) {
    const u32 thread = 32 * warp.index + lane, own = 1u << lane, below = own - 1;
    const u32 values[SPECIAL_REGISTERS] = {
        0,  // _
        thread % size[0],
        thread / size[0] % size[1],
        thread / size[0] / size[1],  // %tid
        size[0],
        size[1],
        size[2],  // %ntid
        x,
        y,
        z,  // %ctaid
        grid[0],
        grid[1],
        grid[2],  // %nctaid
        lane,
        u32(warp.index),
        launch.dynamic_shared_bytes,  //
        own,
        below,
        below | own,
        ~(below | own),
        ~below,  // %lanemask
    };
    for (int slot = 0; slot < SPECIAL_REGISTERS; slot++) warp.r[slot][lane] = values[slot];
    warp.copies[lane].pending.clear();
    warp.copies[lane].groups = 0;
  }
}

void Scheduler::run_block() {
  for (Warp& warp : block_.warps) start_warp(warp);
  std::fill_n(block_.barriers, 16, Barrier{});
  block_.shared.start_block();
  block_.mbarriers.clear();
  block_.transfers.clear();
  block_.spare_registers = 0;
  block_.timing_out = false;
  if (block_.launch.counts) counter_.start_block();
  steps_ = 0;

  stall_.clear();
  timeouts_ = 0;

  while (std::any_of(block_.warps.begin(), block_.warps.end(), [](const Warp& warp) { return warp.live; }))
    if (!advance_warps() && !land_a_transfer(block_)) time_out();

  // Threads that gave up have left their work behind, but it has had all the time that it needs.
  if (stall_.empty()) {
    check_transfers_were_awaited(block_);
    check_warpgroups_are_done(block_);
  }
  for (const Warp& warp : block_.warps) {
    block_start_ = std::max(block_start_, warp.timeline.now() + 1);
    clock_ = std::max(clock_, warp.clock);
  }
}

// Gives each warp a turn, and returns whether anything changed.
bool Scheduler::advance_warps() {
  const int count = block_.warps.size();
  const u64 events = block_.events;
  bool moved = false;
  block_.awaited.clear();
  for (int i = 0; i < count; i++) moved |= advance(block_.warps[block_.launch.reverse ? count - 1 - i : i]);
  running_ = nullptr;
  block_.timing_out = false;
  if (block_.events != events) timeouts_ = 0;
  return moved || block_.events != events;
}

// Nothing can move. Each mbarrier wait fails once more, after ever longer, so that one with a deadline reaches it.
void Scheduler::time_out() {
  if (block_.awaited.empty() || timeouts_ == MOST_TIMEOUTS) throw Fault{describe_stall()};
  if (stall_.empty()) stall_ = describe_stall();
  for (Warp& warp : block_.warps) warp.clock += FIRST_TIMEOUT << 2 * timeouts_;
  timeouts_++;
  block_.timing_out = true;
}

// Runs the warp's paths until all are stalled, and returns whether any moved. The one furthest behind goes first, so
// that lanes that have parted meet again.
bool Scheduler::advance(Warp& warp) {
  running_ = &warp;
  bool moved = false;
  for (Path& path : warp.paths) path.stalled = false;
  for (const u64 last_step = steps_ + STEPS_IN_A_TURN; steps_ < last_step;) {
    Path* chosen = nullptr;
    for (Path& path : warp.paths)
      if (!path.stalled && (!chosen || path.pc < chosen->pc)) chosen = &path;
    if (!chosen) break;
    const Path path = std::exchange(*chosen, warp.paths.back());
    warp.paths.pop_back();
    moved |= follow_path(warp, path);
    if (moved && block_.timing_out) break;  // a wait has given up once, and its next try must block
  }
  if (steps_ > block_.launch.step_limit) fail("the step limit is reached, perhaps in an endless loop");
  return moved;
}

// Runs until the lanes branch, stall or catch up with another path. Returns whether any moved.
bool Scheduler::follow_path(Warp& warp, Path path) {
  int meeting = INT32_MAX;
  for (const Path& other : warp.paths)
    if (other.pc > path.pc) meeting = std::min(meeting, other.pc);
  Counts* const counts = block_.launch.counts;
  for (int pc = path.pc; pc != meeting; pc++) {
    const Step& step = kernel_->steps[pc];
    const Mask active = path.lanes & lanes_that_run(warp, step);
    steps_++;
    if (counts) counts[pc].instructions++;
    if (!active) continue;
    warp.pc = pc;
    if (step.flow == Step::next) {
      if (counts) counter_.count(counts[pc], kernel_->costs[pc], warp, active);
      const Mask stalled = step.operation(warp, active);
      if (!stalled) continue;
      add_path(warp, stalled, pc, true);
      add_path(warp, path.lanes & ~stalled, pc + 1);
      return pc != path.pc || stalled != path.lanes;
    }
    if (step.flow == Step::exit) {
      warp.live &= ~active;
      block_.events++;
    } else if (step.flow == Step::branch) {
      add_path(warp, active, step.target);
    } else {
      for (int lane : Lanes{active}) {
        const u32 index = warp.r[step.target][lane];
        if (index >= kernel_->targets[pc].size()) fail("out of bounds: branch to target %u", index);
        add_path(warp, 1u << lane, kernel_->targets[pc][index]);
      }
    }
    add_path(warp, path.lanes & ~active, pc + 1);
    return true;
  }
  add_path(warp, path.lanes, meeting);
  return true;
}

std::string Scheduler::describe_stall() {
  std::string text = "deadlock";
  std::vector<int> reported;
  for (const Warp& warp : block_.warps) {
    for (const Path& path : warp.paths) {
      if (std::count(reported.begin(), reported.end(), path.pc)) continue;
      reported.push_back(path.pc);
      text += format("; lanes %#x of warp %d wait at @%d", path.lanes, warp.index, path.pc);
    }
  }
  return text + describe_awaited_mbarriers(block_);
}
