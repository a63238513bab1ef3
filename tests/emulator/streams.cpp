// The work on streams, which is counted, and the memory that only such work may touch.
#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <map>

// Null unless the kernels are built with ASan.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] void __asan_poison_memory_region(const volatile void*, size_t);

namespace emulator {
namespace {

constexpr size_t kPageBytes = 4096;
constexpr size_t kLargestAllocation = size_t{1} << 32;

std::atomic<int> counts[static_cast<int>(Work::kRelease) + 1];
std::atomic<int> off_stream;
thread_local bool is_on_device = false;
char created_stream;                  // only its address is used
std::map<void*, size_t> allocations;  // of whole pages

void protect(int access) {
  for (const auto& [data, bytes] : allocations) mprotect(data, bytes, access);
}

}  // namespace

OnDevice::OnDevice(Work work, cudaStream_t stream) {
  ++counts[static_cast<int>(work)];
  if (static_cast<void*>(stream) != &created_stream) ++off_stream;
  is_on_device = true;
  protect(PROT_READ | PROT_WRITE);
}

OnDevice::~OnDevice() {
  protect(PROT_NONE);
  is_on_device = false;
}

extern "C" {

// Since the library was loaded. The second is the work of any kind on a stream that the program did not create.
[[gnu::visibility("default")]] int emulator_count(int work) { return counts[work]; }
[[gnu::visibility("default")]] int emulator_count_off_stream() { return off_stream; }

// Whether this thread is doing a GPU's work, so that what it allocates is the emulator's own.
[[gnu::visibility("default")]] bool emulator_is_on_device() { return is_on_device; }
}

}  // namespace emulator

using emulator::OnDevice;
using emulator::Work;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = reinterpret_cast<cudaStream_t>(&emulator::created_stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const OnDevice work(Work::kWait, stream);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t count, cudaStream_t stream) {
  const OnDevice work(Work::kFill, stream);
  std::memset(data, value, count);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t count, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  const OnDevice work(Work::kCopy, stream);
  if (count > 0) std::memcpy(target, source, count);
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** data, size_t bytes, cudaStream_t stream) {
  if (bytes > emulator::kLargestAllocation) return cudaErrorMemoryAllocation;
  const OnDevice work(Work::kAllocation, stream);
  const size_t paged = ((bytes / emulator::kPageBytes) + 1) * emulator::kPageBytes;
  *data = std::memset(std::aligned_alloc(emulator::kPageBytes, paged), 0xff, paged);
  if (__asan_poison_memory_region != nullptr)
    __asan_poison_memory_region(static_cast<char*>(*data) + bytes, paged - bytes);
  emulator::allocations[*data] = paged;
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  const OnDevice work(Work::kRelease, stream);
  emulator::allocations.erase(data);
  std::free(data);
  return cudaSuccess;
}
