#include "driveops/points/rays/rays.h"

#include <cmath>

#include "driveops/core/checker.h"
#include "driveops/core/memory.h"
#include "driveops/points/rays/kernels.h"

namespace driveops {
namespace {

struct RayAxes {
  Axis batch;
  Axis rays;
};

RayAxes check_rays(const Checker& check, const TensorView& origins, const TensorView& directions) {
  check.floating("origins", origins, {"B", "M", 3});
  const RayAxes axes{{"B", origins.sizes[0]}, {"M", origins.sizes[1]}};
  check.floating("directions", directions, {axes.batch, axes.rays, 3});
  return axes;
}

RayAxes check_inputs(const Checker& check, const RayInputs& inputs, const char* grid_name) {
  const RayAxes axes = check_rays(check, inputs.origins, inputs.directions);
  check.floating(grid_name, inputs.grid, {axes.batch, "Z", "Y", "X"});
  return axes;
}

}  // namespace

RayHits cast_rays(Context& context, const RayInputs& inputs, double threshold) {
  const Checker check("cast_rays");
  const auto [batch, rays] = check_inputs(check, inputs, "occupancy");
  if (std::isnan(threshold)) check.fail("threshold", "a number", number_text(threshold));

  const RayHits results{new_output(context, "distances", inputs.origins.dtype, {batch.size, rays.size, 2}),
                        new_output(context, "voxels", DType::kInt64, {batch.size, rays.size}),
                        new_output(context, "hits", DType::kBool, {batch.size, rays.size})};
  if (inputs.origins.numel() > 0) DRIVEOPS_KERNEL(context, cast_rays)(context, inputs, threshold, results);
  return results;
}

RayGradients cast_rays_backward(Context& context, const TensorView& grad_output, const TensorView& origins,
                                const TensorView& directions, const Dims& occupancy_size, const TensorView& argmax,
                                bool needs_origins, bool needs_directions) {
  const Checker check("cast_rays_backward");
  const auto [batch, rays] = check_rays(check, origins, directions);
  check.integers("occupancy_size", occupancy_size, 4, 0);
  check.addressable("occupancy_size", occupancy_size);
  check.indices("argmax", argmax, {batch, rays});
  check.floating("grad_output", grad_output, {batch, rays, 2});
  check.same_dtype("grad_output", grad_output, "origins", origins.dtype);

  RayGradients gradients;
  gradients.origins = new_gradient(context, origins, needs_origins);
  gradients.directions = new_gradient(context, directions, needs_directions);
  if (gradients.origins.numel() + gradients.directions.numel() > 0) {
    const CastBackward backward{RayGeometry(origins, directions, occupancy_size), AnyTensor<2>(argmax),
                                AnyTensor<3>(grad_output), RayGradientWriter(gradients)};
    DRIVEOPS_KERNEL(context, cast_rays_backward)(context, backward);
  }
  return gradients;
}

TensorView render_rays(Context& context, const RayInputs& inputs) {
  const auto [batch, rays] = check_inputs(Checker("render_rays"), inputs, "densities");
  const TensorView output = new_output(context, inputs.origins.dtype, {batch.size, rays.size});
  if (output.numel() > 0) DRIVEOPS_KERNEL(context, render_rays)(context, inputs, output);
  return output;
}

RayGradients render_rays_backward(Context& context, const TensorView& grad_output, const RayInputs& inputs,
                                  bool needs_origins, bool needs_directions, bool needs_densities) {
  const Checker check("render_rays_backward");
  const auto [batch, rays] = check_inputs(check, inputs, "densities");
  check.floating("grad_output", grad_output, {batch, rays});
  check.same_dtype("grad_output", grad_output, "origins", inputs.origins.dtype);

  const RayGradients gradients{new_gradient(context, inputs.origins, needs_origins),
                               new_gradient(context, inputs.directions, needs_directions),
                               new_gradient(context, inputs.grid, needs_densities)};
  if (gradients.origins.numel() + gradients.directions.numel() + gradients.grid.numel() > 0)
    DRIVEOPS_KERNEL(context, render_rays_backward)(context, inputs, grad_output, gradients);
  return gradients;
}

}  // namespace driveops
