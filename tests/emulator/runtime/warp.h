// __syncwarp, votes and shuffles. Only the first orders memory accesses.

namespace emulator {

void order_lanes(Thread* warp, unsigned lanes) {
  WarpTimes& times = warp_times[warp->warp()];
  now++;
  if (lanes == ALL_LANES) times.all_met = now;
  else FOR_EACH_LANE(a, lanes) FOR_EACH_LANE(b, lanes) times.met[a][b] = times.some_met = now;
}

void warp_barrier(unsigned mask, int line) noexcept {
  static constexpr Collective collective = {"__syncwarp", false, order_lanes};
  meet(collective, mask, line, CALLER, nullptr);
}

void collect_votes(Thread* warp, unsigned lanes) {
  unsigned votes = 0;
  FOR_EACH_LANE(lane, lanes) votes |= warp[lane].get<unsigned>() << lane;
  FOR_EACH_LANE(lane, lanes) warp[lane].get<unsigned>() = votes;
}

unsigned ballot(unsigned mask, int predicate, int line) noexcept {
  static constexpr Collective collective = {"vote", false, collect_votes};
  unsigned votes = predicate != 0;
  meet(collective, mask, line, CALLER, &votes);
  return votes;
}

struct Exchange { int source; uint64_t given, received; };

void exchange_values(Thread* warp, unsigned lanes) {
  FOR_EACH_LANE(lane, lanes) {
    Exchange& own = warp[lane].get<Exchange>();
    own.received = lanes >> own.source & 1 ? warp[own.source].get<Exchange>().given : ~uint64_t(0);
  }
}

int source_lane(Shuffle kind, int own, int operand, int width) {
  const int first = own & -width, last = first + width - 1;
  if (kind == Shuffle::index) return first + (operand & (width - 1));
  if (kind == Shuffle::up) return own - operand >= first ? own - operand : own;
  const int source = kind == Shuffle::down ? own + operand : own ^ operand;
  return source <= last ? source : own;
}

unsigned long long shuffle(Shuffle kind, unsigned mask, unsigned long long bits, int lane, int width,
                           int line) noexcept {
  static constexpr Collective collective = {"shuffle", false, exchange_values};
  if (width < 1 || width > 32 || width & (width - 1)) fail(CALLER, nullptr, "shuffle width %d is not allowed", width);
  Exchange exchange = {source_lane(kind, current->lane(), lane & 31, width), bits};
  meet(collective, mask, line, CALLER, &exchange);
  return exchange.received;
}

}  // namespace emulator
