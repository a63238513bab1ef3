#include "driveops/core/workers.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <stdexcept>

#include "support/harness.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

constexpr double kMuchWork = 1e9;

TEST(workers_visit_every_task_and_item_once) {
  for (const int num_threads : {1, 2, 3, 64}) {
    TestContext context(num_threads);
    const Workers workers(context, kMuchWork);
    EXPECT(workers.count() == num_threads);
    for (const int64_t total : {0, 1, 2, 63, 65, 1000}) {
      std::vector<std::atomic<int>> visits(total);
      const auto all_visited = [&](int times) {
        return std::ranges::all_of(visits, [&](const auto& count) { return count == times; });
      };
      workers.run(total, [&](int64_t task, int worker) {
        EXPECT(in_range(worker, workers.limited_to(total).count()));
        ++visits.at(task);
      });
      EXPECT(all_visited(1));
      workers.run_ranges(total, [&](Range range, int) {
        for (int64_t item = range.begin; item < range.end; ++item) ++visits.at(item);
      });
      EXPECT(all_visited(2));
    }
  }
}

TEST(workers_are_one_for_no_work_or_an_unknown_amount) {
  TestContext context(3);
  for (const double operations : {0.0, std::nan("")}) EXPECT(Workers(context, operations).count() == 1);
}

TEST(workers_carry_an_exception_to_the_caller) {
  for (const int num_threads : {1, 3, 64}) {
    TestContext context(num_threads);
    for (const int64_t failing : {0, 50, 99}) {
      const auto body = [&](int64_t task, int) {
        if (task == failing) throw std::invalid_argument("the task's own words");
      };
      expect_refusal("the task's own words", [&] { Workers(context, kMuchWork).run(100, body); });
    }
  }
}

}  // namespace
}  // namespace driveops::testing
