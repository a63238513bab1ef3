// Trilinear grid sampling: picks the traversal that suits the volume's strides. The volume, by far the largest tensor,
// is never copied.
#include "driveops/camera/grid_sample_3d/passes.h"
#include "driveops/core/cpu/copy.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

bool has_planes(const TensorView& volume) { return volume.strides[4] == 1 && volume.sizes[4] >= 2; }

GridPass pass_over(Context& context, const TensorView& volume, const DenseTensor& grid,
                   const GridSampleOptions& options, int64_t elements_written) {
  const Dims& sizes = grid.view().sizes;
  const Dims flat{sizes[0], sizes[1] * sizes[2] * sizes[3], 3};
  const double operations = 8 * static_cast<double>(flat[0] * flat[1]) * static_cast<double>(volume.sizes[1] + 8);
  return {Workers(context, operations + static_cast<double>(elements_written)),
          volume,
          {grid.view().data, grid.view().dtype, flat, dense_strides(flat)},
          options};
}

Layout gradient_layout_for(const TensorView& volume) {
  return has_planes(volume) ? Layout::kContiguous : Layout::kChannelsLast;
}

void backward_grid(GridPass pass, const TensorView& grad_output, const TensorView& grad_grid) {
  pass.use = TapUse::kGradients;
  const auto backward_walk = has_planes(pass.volume) ? backward_points_by_plane : backward_points_by_point;
  TensorView exact = grad_grid;
  exact.dtype = pass.points.dtype;
  if (exact.dtype == grad_grid.dtype) {
    backward_walk(pass, grad_output, grad_grid);
    return;
  }
  const Buffer unconverted(pass.workers.context(), exact.numel(), dtype_bytes(exact.dtype));
  exact.data = unconverted.data();
  backward_walk(pass, grad_output, exact);
  copy_tensor(pass.workers.context(), grad_grid, exact);
}

}  // namespace

void grid_sample_3d_cpu(Context& context, const GridSampleProblem& problem, const TensorView& output) {
  if (problem.input.numel() == 0) {
    clear_tensor(context, output);
    return;
  }
  const DenseTensor grid(context, problem.grid, real_dtype(output.dtype));
  GridPass pass = pass_over(context, problem.input, grid, problem.options, 0);
  if (suits_sampling_by_line(pass)) {
    sample_by_line(pass, output.flattened(2));
    if (!context.is_planning()) return;
    pass.points.sizes[1] = min_points_by_line(pass.volume);  // fewer take another path, which the plan must cover
  }
  const auto sample = has_planes(problem.input) ? sample_by_plane : sample_by_point;
  sample(pass, output.flattened(2));
}

void grid_sample_3d_backward_cpu(Context& context, const GridSampleProblem& problem, const TensorView& grad_output,
                                 const GridSampleGradients& gradients) {
  const TensorView& input = problem.input;
  const bool reads_voxels = input.numel() > 0 && grad_output.numel() > 0;
  const bool grid_has_gradient = reads_voxels && problem.options.mode == Interpolation::kBilinear;
  if (!grid_has_gradient) clear_tensor(context, gradients.grid);
  if (!reads_voxels) {
    clear_tensor(context, gradients.input);
    return;
  }
  const bool needs_input = gradients.input.numel() > 0;
  const DenseTensor grid(context, problem.grid, real_dtype(input.dtype));
  const DenseTensor upstream(context, grad_output, input.dtype,
                             gradient_layout_for(needs_input ? gradients.input : input));
  if (needs_input) {
    const GridPass pass = pass_over(context, gradients.input, grid, problem.options, input.numel());
    const auto scatter = !has_planes(pass.volume)         ? scatter_by_point
                         : suits_scattering_by_line(pass) ? scatter_by_line
                                                          : scatter_by_plane;
    scatter(pass, upstream.view().flattened(2));
  }
  if (grid_has_gradient && gradients.grid.numel() > 0) {
    // A second copy only if the input and its gradient are walked in different ways.
    const DenseTensor matching(context, upstream.view(), input.dtype, gradient_layout_for(input));
    backward_grid(pass_over(context, input, grid, problem.options, 0), matching.view().flattened(2), gradients.grid);
  }
}

}  // namespace driveops::DRIVEOPS_ISA
