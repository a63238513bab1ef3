#include "bindings/torch/cached_memory.h"

#include <atomic>
#include <chrono>
#include <exception>
#include <new>
#include <thread>

#include "driveops/core/block_cache.h"
#include "driveops/core/memory.h"
#include "driveops/core/platform.h"

namespace driveops::torch_binding {
namespace {

// Memory that no call needs goes back to the system after one to two of these.
constexpr std::chrono::seconds kIdlePeriod{5};

// The first members of c10::StorageImpl and c10::TensorImpl. The stable ABI lends memory to a tensor only from
// torch 2.11 on, and that tensor cannot be resized or lazily cloned. Filling in an ordinary storage keeps results
// ordinary. It is done only once driveops_check_storage_layout has found these members in the torch that runs.
struct StorageHead {
  void* virtual_table;
  int64_t reference_counts;
  void* data;
  void (*deleter)(void* context);
  void* context;
  int64_t device;
  int64_t bytes;
};

struct TensorHead {
  void* virtual_table;
  int64_t reference_counts;
  StorageHead* storage;
};

constexpr std::align_val_t kAlignment{kCacheLineBytes};

std::atomic<bool> is_on = false;
std::atomic<bool> knows_storage_layout = false;
std::atomic<bool> is_trimming = false;

// Never destroyed, since tensors may outlive static objects.
BlockCache& cache() {
  static auto* const instance = new BlockCache;
  return *instance;
}

// A child has none of its parent's other threads.
[[gnu::constructor]] void register_fork_handlers() {
  const auto in_child = [] {
    is_trimming = false;
    cache().after_fork();
  };
  platform::on_fork([] { cache().before_fork(); }, [] { cache().after_fork(); }, in_child);
}

bool starts_trimming() { return cache().free_bytes() > 0 && !is_trimming.exchange(true); }

void trim_until_empty() {
  for (bool goes_on = true; goes_on; goes_on = starts_trimming()) {
    for (cache().trim_idle(); cache().free_bytes() > 0; cache().trim_idle()) std::this_thread::sleep_for(kIdlePeriod);
    is_trimming = false;
  }
}

void release_cached(void* block) noexcept {
  cache().release(block);
  if (!starts_trimming()) return;
  try {
    std::thread(trim_until_empty).detach();
  } catch (const std::exception&) {  // the process is out of threads or memory
    is_trimming = false;
    cache().empty();
  }
}

}  // namespace

// A small block is malloc's, since a tensor for each would take a tenth of a small call.
void* allocate_own_scratch(int64_t bytes) {
  if (bytes >= BlockCache::kMinBytes) return cache().allocate(bytes);
  return is_on ? ::operator new(bytes, kAlignment, std::nothrow) : nullptr;
}

void release_own_scratch(void* block) noexcept {
  if (cache().owns(block)) return release_cached(block);
  ::operator delete(block, kAlignment);
}

bool give_cached_block(const torch::stable::Tensor& empty, int64_t bytes) {
  if (!knows_storage_layout) return false;
  StorageHead& storage = *(*reinterpret_cast<TensorHead**>(empty.get()))->storage;  // a handle is an at::Tensor*
  if (storage.context != nullptr) return false;  // a user's allocator, with something to release
  void* block = cache().allocate(bytes);
  if (block == nullptr) return false;
  storage.data = storage.context = block;
  storage.deleter = release_cached;
  storage.bytes = bytes;
  return true;
}

// For ctypes: they concern no tensor, so they are no operators.
extern "C" {

// Takes the addresses of a tensor's TensorImpl, StorageImpl and data, and its storage's size.
DRIVEOPS_EXPORT bool driveops_check_storage_layout(const TensorHead* tensor, const StorageHead* storage,
                                                   const void* data, int64_t bytes) {
  return knows_storage_layout =
             tensor->storage == storage && storage->data == data && storage->context == data && storage->bytes == bytes;
}

DRIVEOPS_EXPORT int64_t driveops_cached_bytes() { return cache().free_bytes(); }
DRIVEOPS_EXPORT int64_t driveops_set_cache_limit(int64_t bytes) {
  is_on = bytes > 0;
  return cache().set_limit(bytes);
}
DRIVEOPS_EXPORT void driveops_empty_cache() { cache().empty(); }
}

}  // namespace driveops::torch_binding
