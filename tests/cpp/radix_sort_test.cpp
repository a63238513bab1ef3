#include "driveops/core/radix_sort.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "support/harness.h"
#include "support/random.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

TEST(radix_sort_equals_a_stable_sort_whichever_bits_vary) {
  for_each_seed(40, [](Random& random) {
    const int64_t lowest = random.one_in(3) ? 0 : random.integer(0, 63);
    const uint64_t varying = (~uint64_t{0} >> (random.one_in(3) ? 0 : random.integer(0, 63))) << lowest;
    std::vector<uint64_t> keys(random.size(random.one_in(4) ? 5000 : 100));
    for (uint64_t& key : keys) key = (random.integer(0, 999) * 0x9e3779b97f4a7c15U) | ~varying;
    std::vector<int32_t> rows(keys.size());
    std::iota(rows.begin(), rows.end(), 0);
    std::vector<int32_t> expected = rows;
    std::ranges::sort(expected, {}, [&](int32_t row) { return std::pair(keys[row], row); });
    for (const int num_threads : {1, 3, 16}) {
      TestContext context(num_threads);
      std::vector<uint64_t> sorted = keys;
      std::vector<int32_t> values = rows;
      sort_by_key(context, sorted.data(), values.data(), std::ssize(keys));
      EXPECT(values == expected);
      EXPECT(std::ranges::equal(sorted, expected, {}, {}, [&](int32_t row) { return keys[row]; }));
    }
  });
}

}  // namespace
}  // namespace driveops::testing
