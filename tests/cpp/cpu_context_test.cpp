#include "driveops/core/cpu_context.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <latch>
#include <vector>

#include "driveops/camera/bev_pool/bev_pool.h"
#include "support/compare.h"
#include "support/harness.h"

namespace driveops::testing {
namespace {

TEST(cpu_context_makes_each_call_once) {
  for (const int num_threads : {1, 2, 5}) {
    CpuContext context(num_threads);
    for (int round = 0; round < 300; ++round) {
      std::vector<int> calls(round % 9);
      context.run_concurrently(round % 9, [&](int index) { ++calls.at(index); });
      EXPECT(std::ranges::count(calls, 1) == round % 9);
    }
  }
}

// It would hang otherwise.
TEST(cpu_context_runs_all_its_threads_at_once) {
  CpuContext context(3);
  std::latch everyone(3);
  std::atomic<int> through = 0;
  context.run_concurrently(3, [&](int) {
    everyone.arrive_and_wait();
    ++through;
  });
  EXPECT(through == 3);
}

TEST(cpu_context_keeps_results_until_they_are_released) {
  constexpr int64_t kRows = 40000;
  const std::vector<float> feats(kRows * 16, 1);
  std::vector<int32_t> coords(kRows * 4);
  for (int64_t row = 0; row < kRows; ++row) coords[(row * 4) + 1] = static_cast<int32_t>(row % 1000);
  const auto pool = [&](Context& context, int64_t rows) {
    return bev_pool(context, view_of(feats.data(), {rows, 16}), view_of(coords.data(), {rows, 4}), {1, 1, 1, 1000});
  };
  const auto filled = [](double value) {
    return Array(DType::kFloat32, {1, 16, 1, 1, 1000}, std::vector<double>(16000, value));
  };
  CpuContext context(2);
  for (int frame = 0; frame < 2; ++frame) {
    const std::array results{pool(context, kRows), pool(context, 0)};
    expect_equal("full", Array(results[0]), filled(40));
    expect_equal("empty", Array(results[1]), filled(0));
    context.release_results();
  }
}

TEST(cpu_context_and_view_of_refuse_bad_arguments) {
  const float value = 0;
  expect_refusal("num_threads must be at least 1, got 0", [] { const CpuContext context(0); });
  expect_refusal("sizes must be", [&] { view_of(&value, {2, -1}); });
  expect_refusal("the number of axes", [&] { view_of(&value, {1, 1, 1, 1, 1, 1, 1, 1, 1}); });
}

}  // namespace
}  // namespace driveops::testing
