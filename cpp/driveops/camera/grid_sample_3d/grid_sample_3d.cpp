#include "driveops/camera/grid_sample_3d/grid_sample_3d.h"

#include <algorithm>
#include <string>

#include "driveops/camera/grid_sample_3d/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

void check_problem(const Checker& check, const GridSampleProblem& problem) {
  check.floating("input", problem.input, {"N", "C", "D", "H", "W"});
  check.floating("grid", problem.grid, {{"N", problem.input.sizes[0]}, "Do", "Ho", "Wo", 3});
  if (std::max({problem.input.sizes[2], problem.input.sizes[3], problem.input.sizes[4]}) > kMaxExactSide) {
    check.fail("input", "at most " + std::to_string(kMaxExactSide) + " voxels a side", problem.input.sizes.to_string());
  }
  check.integer("mode", static_cast<int64_t>(problem.options.mode), 0, 1);
  check.integer("padding_mode", static_cast<int64_t>(problem.options.padding_mode), 0, 2);
}

}  // namespace

TensorView grid_sample_3d(Context& context, const TensorView& input, const TensorView& grid,
                          const GridSampleOptions& options) {
  const Checker check("grid_sample_3d");
  const GridSampleProblem problem{input, grid, options};
  check_problem(check, problem);
  const Dims sizes{input.sizes[0], input.sizes[1], grid.sizes[1], grid.sizes[2], grid.sizes[3]};
  check.addressable("grid", sizes);

  const TensorView output = new_output(context, input.dtype, sizes);
  if (output.numel() > 0) DRIVEOPS_KERNEL(context, grid_sample_3d)(context, problem, output);
  return output;
}

GridSampleGradients grid_sample_3d_backward(Context& context, const TensorView& grad_output, const TensorView& input,
                                            const TensorView& grid, const GridSampleOptions& options,
                                            const GridSampleNeeds& needs) {
  const Checker check("grid_sample_3d_backward");
  const GridSampleProblem problem{input, grid, options};
  check_problem(check, problem);
  check.floating("grad_output", grad_output,
                 {{"N", input.sizes[0]},
                  {"C", input.sizes[1]},
                  {"Do", grid.sizes[1]},
                  {"Ho", grid.sizes[2]},
                  {"Wo", grid.sizes[3]}});
  check.same_dtype("grad_output", grad_output, "input", input.dtype);

  const GridSampleGradients gradients{
      new_gradient(context, input, needs.input, needs.input_layout),
      new_gradient(context, grid, needs.grid),
  };
  DRIVEOPS_KERNEL(context, grid_sample_3d_backward)(context, problem, grad_output, gradients);
  return gradients;
}

}  // namespace driveops
