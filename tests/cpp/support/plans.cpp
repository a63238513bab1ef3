#include "support/plans.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>
#include <string>
#include <vector>

#include "driveops/core/buffer_context.h"
#include "driveops/core/cpu_context.h"
#include "driveops/core/planner.h"
#include "support/compare.h"
#include "support/harness.h"

namespace driveops::testing {
namespace {

std::atomic<int64_t> num_allocations = 0;

void* counted(void* memory) {
  ++num_allocations;
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

#ifdef _WIN32
void* allocate_aligned(size_t bytes, std::align_val_t alignment) {
  return _aligned_malloc(bytes, static_cast<size_t>(alignment));
}
void free_aligned(void* memory) { _aligned_free(memory); }
#else
void* allocate_aligned(size_t bytes, std::align_val_t alignment) {
  void* memory = nullptr;
  return posix_memalign(&memory, static_cast<size_t>(alignment), bytes) == 0 ? memory : nullptr;
}
void free_aligned(void* memory) { std::free(memory); }
#endif

// Divides even the smallest job, with threads that start only once.
class EagerThreads final : public Context {
 public:
  explicit EagerThreads(int num_threads) : cpu_(num_threads) {}

  [[nodiscard]] int num_threads() const override { return cpu_.num_threads(); }
  [[nodiscard]] int64_t min_operations_per_thread() const override { return 1; }
  void run_concurrently(int count, FunctionRef<void(int)> work) override { cpu_.run_concurrently(count, work); }
  Allocation allocate_scratch(int64_t bytes) override { return cpu_.allocate_scratch(bytes); }
  void release_scratch(const Allocation& allocation) noexcept override { cpu_.release_scratch(allocation); }
  void* allocate_output(DType dtype, const Dims& sizes, const Dims& strides) override {
    return cpu_.allocate_output(dtype, sizes, strides);
  }

 private:
  CpuContext cpu_;
};

void expect_on(Context& device, FunctionRef<void(Context&, StateResults)> call) {
  std::vector<Array> expected;
  call(device, [&](NamedResults results) {
    for (const auto& result : results) expected.emplace_back(result.second);
  });

  Planner planner(device);
  call(planner, [&](NamedResults results) { EXPECT(results.size() == planner.results().size()); });
  std::vector<Bytes> memory;
  std::array<ResultBuffer, 8> buffers{};
  for (const Result& result : planner.results())
    buffers.at(&result - planner.results().data()) = {result.name, memory.emplace_back(result.bytes()).span};

  // In another order than the operator asks for them.
  BufferContext context(
      device, memory.emplace_back(planner.scratch_bytes()).span,
      {buffers[7], buffers[6], buffers[5], buffers[4], buffers[3], buffers[2], buffers[1], buffers[0]});
  int64_t before = 0;
  const std::function compare = [&](NamedResults results) {
    EXPECT(count_allocations() == before);
    auto wanted = expected.begin();
    for (const auto& [name, result] : results) {
      const auto buffer = std::ranges::find(buffers, name, &ResultBuffer::name);
      if (buffer == buffers.end() || buffer->memory.data() != result.data)
        fail(std::string(name) + " is not in its buffer");
      expect_equal(std::string(name).c_str(), Array(result), *wanted++);
    }
  };
  before = count_allocations();
  call(context, compare);
}

}  // namespace

int64_t count_allocations() { return num_allocations; }

void expect_runs_as_planned(FunctionRef<void(Context&, StateResults)> call) {
  for (const int num_threads : {1, 3}) {
    EagerThreads device(num_threads);
    expect_on(device, call);
  }
}

void expect_output_as_planned(const std::function<TensorView(Context&)>& call) {
  expect_runs_as_planned([&](Context& context, StateResults state) { state({{"output", call(context)}}); });
}

Tensor uniform(Random& random, DType dtype, const Dims& sizes, double low, double high) {
  Array array(dtype, sizes);
  const bool is_index = dtype == DType::kInt32 || dtype == DType::kInt64;
  for (double& value : array.values) {
    value = is_index ? static_cast<double>(random.integer(static_cast<int64_t>(low), static_cast<int64_t>(high)))
                     : rounded(dtype, random.real(low, high));
  }
  return Tensor(array);
}

}  // namespace driveops::testing

// NOLINTBEGIN(cppcoreguidelines-no-malloc): the sanitizers still see these
void* operator new(size_t bytes) { return driveops::testing::counted(std::malloc(std::max<size_t>(bytes, 1))); }
void* operator new(size_t bytes, std::align_val_t alignment) {
  return driveops::testing::counted(driveops::testing::allocate_aligned(std::max<size_t>(bytes, 1), alignment));
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return operator new(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { driveops::testing::free_aligned(memory); }
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  driveops::testing::free_aligned(memory);
}
// NOLINTEND(cppcoreguidelines-no-malloc)
