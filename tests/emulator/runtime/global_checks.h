// Holds global accesses to the arrays that the launch was given.

namespace emulator {

// For each region, the last block (from 1) to read and to write each sector. calloc leaves untouched pages unmapped.
std::vector<unsigned*> sector_users;

void forget_global_memory() {
  for (unsigned* users : sector_users) free(users);
  sector_users.clear();
  for (int i = 0; launch->counting && i < launch->region_count; i++)
    sector_users.push_back((unsigned*)calloc(launch->regions[i].size / 32 + 2, 2 * sizeof(unsigned)));
}

void count_global(const Region& region, uintptr_t address, size_t size, bool writing, const char* code) {
  Site& site = note_request(code, writing ? GLOBAL_WRITE : GLOBAL_READ, address, size);
  for (uintptr_t sector = address / 32; sector <= (address + size - 1) / 32; sector++) {
    unsigned& user = sector_users[&region - launch->regions][2 * (sector - region.begin / 32) + writing];
    site.counts[BLOCK_SECTORS_READ + writing] += user != blockIdx.x + 1;
    user = blockIdx.x + 1;
  }
}

[[noreturn]] void fail_outside(uintptr_t address, size_t size, Access access, const char* site) {
  const char* const name = ACCESS_NAMES[access];
  Region nearest = {uintptr_t(shared_memory), uintptr_t(launch->shared_bytes), nullptr, -1};
  const auto distance = [&](const Region& r) {
    return std::max<intptr_t>(r.begin - address, address - r.begin - r.size);
  };
  for (int i = 0; i < launch->region_count; i++)
    if (distance(launch->regions[i]) < distance(nearest)) nearest = launch->regions[i];
  if (address < 1 << 20) fail(site, nullptr, "out of bounds: %s through a null pointer", name);
  if (distance(nearest) < 0 && address - nearest.begin + size <= nearest.size && nearest.argument >= 0)
    fail(site, nullptr, "%s to argument %d, which is %s there", name, nearest.argument,
         nearest.is_writable ? "a gap between elements" : "const");
  char place[32] = "shared memory";
  if (nearest.argument >= 0) snprintf(place, sizeof place, "argument %d", nearest.argument);
  fail(site, nullptr, "out of bounds: %s of %zu bytes at byte %td of %zu of %s", name, size, address - nearest.begin,
       nearest.size, place);
}

inline bool allows(const Region& region, uintptr_t address, size_t size, Access access) {
  const uintptr_t offset = address - region.begin;
  if (offset >= region.size || offset + size > region.size) return false;
  return access == READ || (region.is_writable && !(region.is_element && memchr(region.is_element + offset, 0, size)));
}

inline void check_global(const void* at, size_t size, size_t alignment, Access access, const char* site) {
  const uintptr_t address = uintptr_t(at);
  for (const Region* region = launch->regions; region < launch->regions + launch->region_count; region++) {
    if (!allows(*region, address, size, access)) continue;
    if (address & (alignment - 1))
      fail(site, nullptr, "misaligned %s of %zu bytes at byte %zu of argument %d", ACCESS_NAMES[access], size,
           address - region->begin, region->argument);
    if (launch->counting) count_global(*region, address, size, access != READ, site);
    return;
  }
  const bool is_constant = at >= launch->module->begin && at < launch->module->end;
  if (!is_constant || access != READ) fail_outside(address, size, access, site);
}

}  // namespace emulator
