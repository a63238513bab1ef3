// Linked into a program for the emulator, this prints at its end what it allocated and put on streams, as JSON.
#include <cuda_runtime.h>

#include <atomic>
#include <cstdio>

extern "C" {
// ASan calls these for malloc, new and all their relatives.
int __sanitizer_install_malloc_and_free_hooks(  // NOLINT(bugprone-reserved-identifier, readability-identifier-naming)
    void (*on_allocation)(const volatile void*, size_t), void (*on_release)(const volatile void*));
void emulator_set_order(const char* name);
int emulator_count(int work);
int emulator_count_off_stream();
bool emulator_is_on_device();
}

namespace {

std::atomic<int> host_allocations;

[[gnu::constructor]] void start() {
  emulator_set_order("shuffled");
  __sanitizer_install_malloc_and_free_hooks(
      [](const volatile void*, size_t) { host_allocations += emulator_is_on_device() ? 0 : 1; },
      [](const volatile void*) {});
}

[[gnu::destructor]] void report() {
  using enum emulator::Work;
  const auto count = [](emulator::Work work) { return emulator_count(static_cast<int>(work)); };
  std::fprintf(stderr, R"({"malloc": %d, "cudaMalloc": %d, "cudaFree": %d, "kernels": %d, "waits": %d, "astray": %d})",
               host_allocations.load(), count(kAllocation), count(kRelease), count(kKernel), count(kWait),
               emulator_count_off_stream());
}

}  // namespace
