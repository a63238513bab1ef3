#include "driveops/core/cpu_context.h"

#include <new>
#include <vector>

#include "driveops/core/checker.h"
#include "driveops/core/memory.h"
#include "driveops/core/platform.h"
#include "driveops/core/thread_pool.h"

namespace driveops {
namespace {

constexpr std::align_val_t kAlignment{kCacheLineBytes};

struct AlignedDelete {
  void operator()(void* data) const { ::operator delete(data, kAlignment); }
};

using Memory = std::unique_ptr<void, AlignedDelete>;

}  // namespace

int available_processors() { return platform::count_processors(); }

struct CpuContext::State {
  explicit State(int num_threads) : pool(num_threads) {}

  ThreadPool pool;
  std::vector<Memory> results;
};

CpuContext::CpuContext(int num_threads) {
  Checker("CpuContext").integer("num_threads", num_threads, 1);
  state_ = std::make_unique<State>(num_threads);
}

CpuContext::~CpuContext() = default;

void CpuContext::release_results() noexcept { state_->results.clear(); }

int CpuContext::num_threads() const { return state_->pool.num_threads(); }

void CpuContext::run_concurrently(int count, FunctionRef<void(int)> work) { state_->pool.run(count, work); }

Allocation CpuContext::allocate_scratch(int64_t bytes) { return {::operator new(bytes, kAlignment)}; }

void CpuContext::release_scratch(const Allocation& allocation) noexcept { AlignedDelete()(allocation.data); }

void* CpuContext::allocate_output(DType dtype, const Dims& sizes, const Dims& /*strides*/) {
  Memory result(::operator new(sizes.product() * dtype_bytes(dtype), kAlignment));  // every result is dense
  return state_->results.emplace_back(std::move(result)).get();
}

}  // namespace driveops
