#include "driveops/points/splat_gaussians/splat_gaussians.h"

#include <algorithm>
#include <string>

#include "driveops/core/checker.h"
#include "driveops/core/memory.h"
#include "driveops/points/splat_gaussians/kernels.h"

namespace driveops {
namespace {

constexpr double kMaxCount = 1 << 30;

// Returns the sizes of the result.
Dims check_inputs(const Checker& check, const SplatInputs& inputs) {
  check.floating("features", inputs.features, {"B", "G", "C"});
  const Axis batch{"B", inputs.features.sizes[0]};
  const Axis gaussians{"G", inputs.features.sizes[1]};
  check.floating("means", inputs.means, {batch, gaussians, 3});
  check.floating("precisions", inputs.precisions, {batch, gaussians, 3, 3});
  check.floating("opacities", inputs.opacities, {batch, gaussians});
  check.indices("windows", inputs.windows, {batch, gaussians, 6});
  check.floating("points", inputs.points, {"X", "Y", "Z", 3});

  if (static_cast<double>(batch.size) * static_cast<double>(gaussians.size) > kMaxCount) {
    check.fail("features", "of at most 2^30 Gaussians", inputs.features.sizes.to_string());
  }
  const Dims& grid = inputs.points.sizes;
  auto num_voxels = static_cast<double>(std::max<int64_t>(batch.size, 1));
  for (int axis = 0; axis < 3; ++axis) num_voxels *= static_cast<double>(grid[axis]);
  if (num_voxels > kMaxCount) {
    check.fail("points", "of at most 2^30 voxels in the whole batch",
               grid.to_string() + " for a batch of " + std::to_string(batch.size));
  }
  const Dims sizes{batch.size, grid[0], grid[1], grid[2], inputs.features.sizes[2] + (inputs.occupancy ? 1 : 0)};
  check.addressable("features", sizes);
  return sizes;
}

}  // namespace

TensorView splat_gaussians(Context& context, const SplatInputs& inputs) {
  const TensorView output =
      new_output(context, inputs.features.dtype, check_inputs(Checker("splat_gaussians"), inputs));
  if (output.numel() > 0) DRIVEOPS_KERNEL(context, splat_gaussians)(context, inputs, output);
  return output;
}

SplatGradients splat_gaussians_backward(Context& context, const TensorView& grad_output, const SplatInputs& inputs,
                                        bool needs_features, bool needs_means, bool needs_precisions,
                                        bool needs_opacities) {
  const Checker check("splat_gaussians_backward");
  const Dims sizes = check_inputs(check, inputs);
  check.floating("grad_output", grad_output,
                 {{"B", sizes[0]}, {"X", sizes[1]}, {"Y", sizes[2]}, {"Z", sizes[3]}, {"C", sizes[4]}});
  check.same_dtype("grad_output", grad_output, "features", inputs.features.dtype);

  const SplatGradients gradients{new_gradient(context, inputs.features, needs_features),
                                 new_gradient(context, inputs.means, needs_means),
                                 new_gradient(context, inputs.precisions, needs_precisions),
                                 new_gradient(context, inputs.opacities, needs_opacities)};
  if (inputs.opacities.numel() > 0 && (needs_features || needs_means || needs_precisions || needs_opacities)) {
    DRIVEOPS_KERNEL(context, splat_gaussians_backward)(context, inputs, grad_output, gradients);
  }
  return gradients;
}

}  // namespace driveops
