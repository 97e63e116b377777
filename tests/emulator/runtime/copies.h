// cp.async. A copy claims its destination at once and lands as late as it may: at the wait that covers it.

namespace emulator {

void start_copy(void* shared, const void* global, int size, bool valid) noexcept {
  if (valid) check_global(global, size, size, READ, CALLER);
  else if (uintptr_t(global) % size) fail(CALLER, nullptr, "misaligned source of a %d-byte zero fill", size);
  check_shared(shared, size, size, WRITE, CALLER, SHARED_WRITE);
  for_each_cell(shared, size, [](Cell& cell, size_t) { cell.in_flight = true; });
  memset(shared, POISON, size);
  current->copies.push_back({(unsigned char*)shared, valid ? global : nullptr, size, current->committed_groups});
}

void commit_copies() noexcept { current->committed_groups++; }

void wait_for_copies(int pending) noexcept {
  auto& copies = current->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < current->committed_groups - pending; ++copy) {
    if (copy->from) memcpy(copy->to, copy->from, copy->size);
    else memset(copy->to, 0, copy->size);
    for_each_cell(copy->to, copy->size, [](Cell& cell, size_t) { cell.in_flight = false, cell.written = now; });
  }
  copies.erase(copies.begin(), copy);
}

}  // namespace emulator
