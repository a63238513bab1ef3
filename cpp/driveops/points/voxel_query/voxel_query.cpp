#include "driveops/points/voxel_query/voxel_query.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "driveops/core/checker.h"
#include "driveops/core/memory.h"
#include "driveops/points/voxel_query/kernels.h"

namespace driveops {
namespace {

void check_batches(const Checker& check, const VoxelQueryInputs& inputs) {
  const AnyTensor<2> coords(inputs.query_coords);
  const int64_t batch_size = inputs.index_grid.sizes[0];
  for (int64_t query = 0; query < inputs.query_coords.sizes[0]; ++query) {
    if (const int64_t batch = coords.integer_at(query, 0); batch < -1 || batch >= batch_size)
      check.fail("the batches of query_coords", "from -1 to " + std::to_string(batch_size - 1), std::to_string(batch));
  }
}

}  // namespace

void fail_voxel_row(int64_t row, int64_t num_points) {
  Checker("voxel_query")
      .fail("index_grid", "below the number of points, " + std::to_string(num_points), std::to_string(row));
}

TensorView voxel_query(Context& context, const VoxelQueryInputs& inputs, const Dims& query_range, double radius,
                       int64_t num_samples) {
  const Checker check("voxel_query");
  check.floating("points", inputs.points, {"N", 3});
  check.floating("queries", inputs.queries, {"M", 3});
  const int64_t num_queries = inputs.queries.sizes[0];
  check.indices("query_coords", inputs.query_coords, {{"M", num_queries}, 4});
  check.indices("index_grid", inputs.index_grid, {"B", "Z", "Y", "X"});
  check.integers("query_range", query_range, 3, 0, kMaxQueryRange);
  if (std::isnan(radius) || radius < 0) check.fail("radius", "at least 0", number_text(radius));
  check.integer("num_samples", num_samples, 0);
  check.addressable("num_samples", {num_queries, num_samples});

  if (context.host_can_read()) check_batches(check, inputs);

  const TensorView indices = new_output(context, DType::kInt64, {num_queries, num_samples});
  if (indices.numel() > 0) {
    const DType real = std::max(real_dtype(inputs.points.dtype), real_dtype(inputs.queries.dtype));
    DRIVEOPS_KERNEL(context, voxel_query)(context, {inputs, real, query_range, radius}, indices);
  }
  return indices;
}

}  // namespace driveops
