// Follows a kernel's text, and describes the function EMULATED_KERNEL to the runtime.

extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];  // from the linker

namespace emulator {

template <class T> constexpr Parameter parameter = {sizeof(T), false, false};
template <class T> constexpr Parameter parameter<T*> = {sizeof(T*), true, true};
template <class T> constexpr Parameter parameter<const T*> = {sizeof(T*), true, false};

template <class Function, size_t... I> struct Entry;

template <class... T, size_t... I>
struct Entry<void(T...), I...> {
  static constexpr Parameter parameters[] = {parameter<T>...};
  __attribute__((no_sanitize_thread)) static void call(void* const* arguments) {
    EMULATED_KERNEL(*(T*)arguments[I]...);
  }
};

template <class... T>
constexpr Module describe(void (*)(T...)) {
  using Kernel = Entry<void(T...), __integer_pack(sizeof...(T))...>;
  return {Kernel::call, __ehdr_start, _end, Kernel::parameters, sizeof...(T), emulator_bounds[0]};
}

}  // namespace emulator

extern "C" __attribute__((visibility("default"))) constexpr auto emulator_module = emulator::describe(EMULATED_KERNEL);
