#include "driveops/sparse/stale_rules/stale_rules.h"

#include "driveops/core/checker.h"

namespace driveops {

void spoil_unless_equal(const Context& context, const TensorView& indices, const TensorView& coords,
                        std::span<const TensorView> targets) {
  const Checker check("spoil_unless_equal");
  if (context.cuda() == nullptr) check.fail("indices", "on a GPU", "cpu");
  check.indices("coords", coords, {"N", "D"});
  check.indices("indices", indices, {{"N", coords.sizes[0]}, {"D", coords.sizes[1]}});
  for (const TensorView& target : targets) {
    if (target.sizes.rank() > Dims::kMaxRank || !target.is_dense() || target.dtype > DType::kInt32)
      check.fail("targets", "contiguous, in floating point or int32", target.sizes.to_string());
    DRIVEOPS_CUDA_KERNEL(context, spoil_unless_equal_cuda)(context, indices, coords, target);
  }
}

}  // namespace driveops
