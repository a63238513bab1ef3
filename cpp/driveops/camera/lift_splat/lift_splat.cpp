#include "driveops/camera/lift_splat/lift_splat.h"

#include <algorithm>
#include <limits>
#include <string>

#include "driveops/camera/interpolation.h"
#include "driveops/camera/lift_splat/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

void check_grid_size(const Checker& check, const Dims& grid_size) {
  constexpr int64_t kMaxCells = std::numeric_limits<int32_t>::max();
  check.integers("grid_size", grid_size, 3, 0, kMaxCells);
  if (static_cast<double>(grid_size[0]) * static_cast<double>(grid_size[1] * grid_size[2]) > kMaxCells) {
    check.fail("grid_size", "of under 2^31 cells", grid_size.to_string());
  }
}

void check_matrices(const Checker& check, const Rig& rig, const Dims& cell_sizes) {
  for (int64_t camera = 0; camera < cell_sizes[0] * cell_sizes[1]; ++camera) {
    const auto require = [&](const Affine<double>& step, const char* argument, const char* expectation) {
      if (step.is_finite()) return;
      check.fail(argument, expectation,
                 "another for camera " + std::to_string(camera % cell_sizes[1]) + " of sample " +
                     std::to_string(camera / cell_sizes[1]));
    };
    const CameraSteps steps = rig.steps(camera);
    require(steps.to_original, "image_augmentation",
            "finite matrices that have an inverse, their shift in the fourth column and not the third, "
            "and a last row of 0, 0, 0, 1");
    require(steps.to_camera, "intrinsics",
            "finite matrices that have an inverse, are not transposed or scaled (the third row starts with a unit "
            "vector, such as 0, 0, 1), and if 4x4 have a last row of 0, 0, 0, 1");
    require(steps.to_ego, "camera_to_ego", "finite matrices with a last row of 0, 0, 0, 1");
    require(steps.to_grid, "bev_augmentation", "finite matrices with a last row of 0, 0, 0, 1");
  }
}

// `cell_sizes` are [B, N, D, H, W], of which the first three may be Axis::kAnySize until they are checked.
Rig checked_rig(const Context& context, const Checker& check, const FrustumGeometry& geometry, Dims& cell_sizes) {
  check.floating("depth_bins", geometry.depth_bins, {{"D", cell_sizes[2]}});
  check.floating("intrinsics", geometry.intrinsics, {{"B", cell_sizes[0]}, {"N", cell_sizes[1]}, "3 or 4", "3 or 4"});
  const int64_t num_rows = geometry.intrinsics.sizes[2];
  const int64_t num_columns = geometry.intrinsics.sizes[3];
  if (num_rows < 3 || num_rows > num_columns || num_columns > 4)
    check.fail("intrinsics", "matrices of 3x3, 3x4 or 4x4", geometry.intrinsics.sizes.to_string());
  cell_sizes = {geometry.intrinsics.sizes[0], geometry.intrinsics.sizes[1], geometry.depth_bins.sizes[0], cell_sizes[3],
                cell_sizes[4]};
  const Axis batch{"B", cell_sizes[0]};
  const Axis cameras{"N", cell_sizes[1]};
  check.floating("camera_to_ego", geometry.camera_to_ego, {batch, cameras, 4, 4});
  if (geometry.image_augmentation)
    check.floating("image_augmentation", *geometry.image_augmentation, {batch, cameras, 4, 4});
  if (geometry.bev_augmentation) check.floating("bev_augmentation", *geometry.bev_augmentation, {batch, 4, 4});
  check.integers("featmap_size", {cell_sizes[3], cell_sizes[4]}, 2, 0, kMaxExactSide);
  check.addressable("featmap_size", cell_sizes);
  check.integers("image_size", geometry.image_size, 2, 1);
  check.point_range(geometry.point_range);
  check_grid_size(check, geometry.grid_size);
  check.integer("rounding", static_cast<int64_t>(geometry.rounding), 0, 1);

  const Rig rig(geometry, cell_sizes);
  if (context.host_can_read()) check_matrices(check, rig, cell_sizes);
  return rig;
}

TensorView find_cells(Context& context, const char* name, const Rig& rig, const Dims& sizes) {
  const TensorView cells = new_output(context, name, DType::kInt32, sizes);
  if (cells.numel() > 0) DRIVEOPS_KERNEL(context, frustum_cells)(context, rig, cells);
  return cells;
}

// Still without its cells.
FrustumProblem checked_problem(const Checker& check, const TensorView& feats, const TensorView& depth,
                               const Dims& grid_size) {
  check.floating("feats", feats, {"B", "N", "C", "H", "W"});
  const Dims& sizes = feats.sizes;
  check.floating("depth", depth, {{"B", sizes[0]}, {"N", sizes[1]}, "D", {"H", sizes[3]}, {"W", sizes[4]}});
  check_grid_size(check, grid_size);
  check.addressable("grid_size", {sizes[0], sizes[2], grid_size.product()});
  return {{sizes[0], sizes[1], depth.sizes[2], sizes[3], sizes[4], sizes[2], grid_size.product()},
          feats.permuted({0, 1, 3, 4, 2}),
          depth,
          {}};
}

FrustumProblem checked_problem(const Checker& check, const Frustums& frustums, const Dims& grid_size) {
  FrustumProblem problem = checked_problem(check, frustums.feats, frustums.depth, grid_size);
  const Dims& sizes = frustums.depth.sizes;
  const bool shared = frustums.cells.sizes[0] == 1;
  check.indices("cells", frustums.cells,
                {{"B", shared ? 1 : sizes[0]}, {"N", sizes[1]}, {"D", sizes[2]}, {"H", sizes[3]}, {"W", sizes[4]}});
  problem.sizes.checks_cells = frustums.checks_cells;
  problem.cells = frustums.cells;
  problem.cells.sizes = sizes;
  if (shared) problem.cells.strides[0] = 0;
  return problem;
}

TensorView new_grid(Context& context, const char* name, const FrustumProblem& problem, const Dims& grid_size) {
  return new_output(context, name, problem.feats.dtype,
                    {problem.sizes.batch_size, problem.sizes.num_channels, grid_size[0], grid_size[1], grid_size[2]});
}

}  // namespace

Rig::Rig(const FrustumGeometry& geometry, const Dims& cell_sizes)
    : depth_bins_(geometry.depth_bins),
      intrinsics_(geometry.intrinsics),
      camera_to_ego_(geometry.camera_to_ego),
      image_augmentation_(geometry.image_augmentation.value_or(TensorView{})),
      bev_augmentation_(geometry.bev_augmentation.value_or(TensorView{})),
      intrinsic_rows_(geometry.intrinsics.sizes[2]),
      intrinsic_columns_(geometry.intrinsics.sizes[3]),
      num_cameras_(cell_sizes[1]),
      step_u_(static_cast<double>(geometry.image_size[1] - 1) /
              static_cast<double>(std::max<int64_t>(cell_sizes[4] - 1, 1))),
      step_v_(static_cast<double>(geometry.image_size[0] - 1) /
              static_cast<double>(std::max<int64_t>(cell_sizes[3] - 1, 1))) {
  // A normal number, so that it holds where denormal ones count as 0.
  const double lower_bound = geometry.rounding == Rounding::kFloor ? -std::numeric_limits<double>::min() : -1;
  for (int axis = 0; axis < 3; ++axis) {
    const auto num_cells = static_cast<double>(geometry.grid_size[2 - axis]);
    const double low = geometry.point_range[axis];
    axes_[axis] = {low, geometry.point_range[axis + 3] - low, num_cells > 0 ? lower_bound : 0, num_cells};
  }
}

void refuse_cell(int64_t cell, int64_t num_cells) {
  const Checker check("frustum_pool");
  if (cell == kBadCamera)
    check.fail("cells", "a plan from sound matrices", "the mark of a camera that frustum_cells refused on CUDA");
  check.fail("cells", "a plan for this grid_size, of " + std::to_string(num_cells) + " cells and with -1 outside it",
             "cell " + std::to_string(cell));
}

TensorView frustum_cells(Context& context, const FrustumGeometry& geometry, const Dims& featmap_size) {
  const Checker check("frustum_cells");
  check.integers("featmap_size", featmap_size, 2, 0);
  Dims sizes{Axis::kAnySize, Axis::kAnySize, Axis::kAnySize, featmap_size[0], featmap_size[1]};
  const Rig rig = checked_rig(context, check, geometry, sizes);
  return find_cells(context, kOnlyResult, rig, sizes);
}

TensorView frustum_pool(Context& context, const Frustums& frustums, const Dims& grid_size) {
  const FrustumProblem problem = checked_problem(Checker("frustum_pool"), frustums, grid_size);
  const TensorView grid = new_grid(context, kOnlyResult, problem, grid_size);
  if (grid.numel() > 0) DRIVEOPS_KERNEL(context, frustum_pool)(context, problem, grid);
  return grid;
}

Splatted lift_splat(Context& context, const TensorView& feats, const TensorView& depth,
                    const FrustumGeometry& geometry) {
  const Checker check("lift_splat");
  FrustumProblem problem = checked_problem(check, feats, depth, geometry.grid_size);
  Dims sizes = depth.sizes;
  const Rig rig = checked_rig(context, check, geometry, sizes);
  const TensorView grid = new_grid(context, "grid", problem, geometry.grid_size);
  problem.cells = find_cells(context, "cells", rig, sizes);
  if (grid.numel() > 0) DRIVEOPS_KERNEL(context, frustum_pool)(context, problem, grid);
  return {grid, problem.cells};
}

FrustumGradients frustum_pool_backward(Context& context, const TensorView& grad_output, const Frustums& frustums,
                                       bool needs_feats, bool needs_depth) {
  const Checker check("frustum_pool_backward");
  check.floating("feats", frustums.feats, {"B", "N", "C", "H", "W"});
  const Dims& feats = frustums.feats.sizes;
  check.floating("grad_output", grad_output, {{"B", feats[0]}, {"C", feats[2]}, "Z", "Y", "X"});
  const FrustumProblem problem =
      checked_problem(check, frustums, {grad_output.sizes[2], grad_output.sizes[3], grad_output.sizes[4]});
  check.same_dtype("grad_output", grad_output, "feats", frustums.feats.dtype);

  const FrustumGradients gradients{new_gradient(context, problem.feats, needs_feats),
                                   new_gradient(context, problem.depth, needs_depth)};
  if (gradients.feats.numel() > 0 || gradients.depth.numel() > 0) {
    DRIVEOPS_KERNEL(context, frustum_pool_backward)(context, problem, grad_output, gradients);
  }
  return gradients;
}

}  // namespace driveops
