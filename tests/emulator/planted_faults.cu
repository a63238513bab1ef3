// Usage: planted_faults FAULT ORDER
// Runs one small kernel, with the named fault or with "none", and exits with 0 only if its result is right.
#include <algorithm>
#include <array>
#include <cstdio>
#include <exception>
#include <string_view>
#include <vector>

#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/elements.cuh"

extern "C" void emulator_set_order(const char* name);

namespace driveops::gpu {
namespace {

constexpr int kThreads = 64;
constexpr int kCount = 2 * kThreads;

std::string_view fault;

struct Staging {
  float values[kThreads];
  float total;
};

struct TooLarge {
  char bytes[48 << 10];
};

// Each result is the next thread's value, plus the sum over its warp.
__global__ void shift_and_sum_kernel(const float* input, float* output) {
  const int thread = thread_index();
  const int first = static_cast<int>(blockIdx.x) * kThreads;
  auto& staging = shared<Staging>();
  auto* sums = reinterpret_cast<float*>(dynamic_shared());
  if (fault == "too_much_shared") shared<TooLarge>().bytes[0] = 0;
  if (fault == "misaligned_pack") output[0] = load_pack<kPackWidth>(input + 1).values[0];
  if (fault == "nan_as_index") output[static_cast<int>(staging.total) % 2] = 0;

  float sum = input[first + thread + (fault == "read_past_end" ? 1 : 0)];
  staging.values[thread] = sum;
  if (fault != "shuffle_in_a_branch" || thread % 2 == 0) sum = warp_reduce_sum(sum, kWarpSize);
  sums[thread + (fault == "write_past_shared" ? 1 : 0)] = sum;
  if (fault == "return_before_barrier" && thread == 3) return;
  if (fault == "barriers_in_two_branches" && thread < kWarpSize) {  // NOLINT(bugprone-branch-clone)
    __syncthreads();
  } else if (fault != "missing_barrier") {
    __syncthreads();
  }
  const float start = fault == "uninitialised_shared" ? staging.total * 0 : 0;
  output[first + thread] = start + staging.values[minimum(thread + 1, kThreads - 1)] + sums[thread];
}

class HostContext final : public Context {
 public:
  [[nodiscard]] const CudaCall* cuda() const override { return &call_; }
  [[nodiscard]] int num_threads() const override { return 1; }
  void run_concurrently(int /*count*/, FunctionRef<void(int)> /*work*/) override { std::terminate(); }
  Allocation allocate_scratch(int64_t /*bytes*/) override { std::terminate(); }
  void release_scratch(const Allocation& /*allocation*/) noexcept override {}
  void* allocate_output(DType /*dtype*/, const Dims& /*sizes*/, const Dims& /*strides*/) override { std::terminate(); }

 private:
  CudaCall call_;
};

bool result_is_right() {
  std::vector<float> input(kCount);
  std::vector<float> output(kCount);
  for (int index = 0; index < kCount; ++index) input[index] = static_cast<float>(index);
  const Grid grid{kCount / kThreads, fault == "too_many_threads" ? 2048 : kThreads, kThreads * sizeof(float)};
  launch(HostContext(), shift_and_sum_kernel, grid, input.data(), output.data());
  for (int index = 0; index < kCount; ++index) {
    const int next = (index + 1) % kThreads == 0 ? index : index + 1;
    const int warp_sum = (index / kWarpSize * kWarpSize * kWarpSize) + (kWarpSize * (kWarpSize - 1) / 2);
    if (output[index] != static_cast<float>(next + warp_sum)) return false;
  }
  return true;
}

}  // namespace
}  // namespace driveops::gpu

int main(int count, char** arguments) try {
  if (count != 3) return 2;
  driveops::gpu::fault = arguments[1];
  emulator_set_order(arguments[2]);
  if (driveops::gpu::result_is_right()) return 0;
  std::fputs("wrong result\n", stderr);
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
