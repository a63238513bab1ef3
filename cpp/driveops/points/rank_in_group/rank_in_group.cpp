#include "driveops/points/rank_in_group/rank_in_group.h"

#include "driveops/points/cloud_rows.h"
#include "driveops/points/rank_in_group/kernels.h"

namespace driveops {

TensorView rank_in_group(Context& context, const TensorView& groups) {
  const Checker check("rank_in_group");
  check.indices("groups", groups, {"N"});
  if (groups.sizes[0] > kMaxRows) check.fail("groups", "under 2^31 - 1 elements", groups.sizes.to_string());
  const TensorView ranks = new_output(context, DType::kInt64, groups.sizes);
  if (ranks.numel() > 0) DRIVEOPS_KERNEL(context, rank_in_group)(context, groups, ranks.as<int64_t>());
  return ranks;
}

}  // namespace driveops
