#include <algorithm>
#include <string>

#include "driveops/core/any_array.h"
#include "driveops/points/cloud_rows.h"

namespace driveops {
namespace {

void check_counts(const Checker& check, const char* name, const TensorView& counts, int64_t num_rows) {
  const AnyTensor<1> table(counts);
  const auto fail = [&](const char* what, int64_t value) {
    check.fail(name, "sizes that sum to " + std::to_string(num_rows), what + std::to_string(value));
  };
  int64_t sum = 0;
  for (int64_t cloud = 0; cloud < counts.sizes[0]; ++cloud) {
    const int64_t count = table.integer_at(cloud);
    if (count < 0 || count > num_rows) fail("a size of ", count);
    sum += count;
  }
  if (sum != num_rows) fail("a sum of ", sum);
}

}  // namespace

int64_t Clouds::num_clouds() const { return is_batched() ? points.sizes[0] : counts ? counts->sizes[0] : 1; }
int64_t Clouds::num_rows() const { return is_batched() ? points.sizes[0] * points.sizes[1] : points.sizes[0]; }
int64_t Clouds::most_points() const { return points.sizes[is_batched() ? 1 : 0]; }
int64_t Clouds::num_columns() const { return points.sizes[is_batched() ? 2 : 1]; }

Dims Clouds::sizes_per_row(std::optional<int64_t> count) const {
  const int64_t sizes[] = {points.sizes[0], most_points(), count.value_or(0)};
  return Dims(std::span(sizes + (is_batched() ? 0 : 1), sizes + (count ? 3 : 2)));
}

void check_clouds(const Context& context, const Checker& check, const char* name, const char* counts_name,
                  const Clouds& clouds, const Axis& columns) {
  if (clouds.counts || clouds.points.sizes.rank() < 3) {
    check.floating(name, clouds.points, {"N", columns});
  } else {
    check.floating(name, clouds.points, {"B", "N", columns});
  }
  if (clouds.counts) check.indices(counts_name, *clouds.counts, {"B"});
  if (std::max(clouds.num_clouds(), clouds.most_points()) > kMaxRows || clouds.num_rows() > kMaxRows) {
    check.fail(name, "under 2^31 - 1 points, in as few clouds", clouds.points.sizes.to_string());
  }
  if (clouds.counts && (context.host_can_read() || clouds.num_clouds() == 0)) {
    check_counts(check, counts_name, *clouds.counts, clouds.num_rows());
  }
}

void scan_counts(const Context& context, const TensorView& counts, int64_t /*num_rows*/, int32_t* starts) {
  if (context.is_planning()) return;
  const AnyTensor<1> table(counts);
  starts[0] = 0;
  for (int64_t cloud = 0; cloud < counts.sizes[0]; ++cloud)
    starts[cloud + 1] = starts[cloud] + static_cast<int32_t>(table.integer_at(cloud));
}

}  // namespace driveops
