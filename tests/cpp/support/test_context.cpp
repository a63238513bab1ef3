#include "support/test_context.h"

#include <algorithm>
#include <future>

#include "support/harness.h"

namespace driveops::testing {

// Workers share two threads, which are slow to start under a sanitizer. The last worker goes first, so that
// it finds tasks and uses the very end of the scratch memory.
void TestContext::run_concurrently(int count, FunctionRef<void(int)> work) {
  constexpr int kMaxThreads = 2;
  const auto run_share = [&](int thread) {
    for (int worker = count - 1 - thread; worker >= 0; worker -= kMaxThreads) work(worker);
  };
  std::vector<std::future<void>> others;
  for (int thread = 1; thread < std::min(count, kMaxThreads); ++thread) {
    others.push_back(std::async(std::launch::async, run_share, thread));
  }
  run_share(0);
  for (auto& other : others) other.get();
}

Allocation TestContext::allocate_scratch(int64_t bytes) {
  constexpr int64_t kMaxBytes = 64 << 20;  // far more than any test's data calls for
  EXPECT(bytes <= kMaxBytes);
  return {poisoned_memory(bytes).release(), nullptr};
}

void TestContext::release_scratch(const Allocation& allocation) noexcept { AlignedDelete()(allocation.data); }

void* TestContext::allocate_output(DType dtype, const Dims& sizes, const Dims& strides) {
  return outputs_.emplace_back(poisoned_memory(storage_elements(sizes, strides) * dtype_bytes(dtype))).get();
}

std::vector<Array> results_for_any_threads(const std::function<std::vector<TensorView>(Context&)>& call) {
  TestContext serial;
  const std::vector<TensorView> results = call(serial);
  for (const int num_threads : {2, 3, 64}) {
    TestContext parallel(num_threads);
    const std::vector<TensorView> others = call(parallel);
    for (size_t index = 0; index < results.size(); ++index) {
      const TensorView& result = results[index];
      if (std::memcmp(result.data, others[index].data, result.numel() * dtype_bytes(result.dtype)) != 0) {
        fail("result " + std::to_string(index) + ", " + dtype_name(result.dtype) + " " + result.sizes.to_string() +
             ", differs between 1 and " + std::to_string(num_threads) + " threads");
      }
    }
  }
  return {results.begin(), results.end()};
}

Array result_for_any_threads(const std::function<TensorView(Context&)>& call) {
  return results_for_any_threads([&](Context& context) { return std::vector{call(context)}; })[0];
}

}  // namespace driveops::testing
