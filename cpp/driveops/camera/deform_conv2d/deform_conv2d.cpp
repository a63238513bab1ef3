#include "driveops/camera/deform_conv2d/deform_conv2d.h"

#include <string>

#include "driveops/camera/deform_conv2d/kernels.h"
#include "driveops/camera/feature_level.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

// `axis` is 0 for y and 1 for x.
ConvAxis axis_of(const DeformConvInputs& inputs, int axis) {
  const int64_t size = inputs.input.sizes[2 + axis];
  const int64_t kernel_size = inputs.weight.sizes[2 + axis];
  const int64_t room = size + (2 * inputs.padding[axis]) - (inputs.dilation[axis] * (kernel_size - 1)) - 1;
  return {size,
          room < 0 ? 0 : (room / inputs.stride[axis]) + 1,
          kernel_size,
          inputs.stride[axis],
          inputs.padding[axis],
          inputs.dilation[axis]};
}

int64_t checked_groups(const Checker& check, const Dims& weight, int64_t num_channels) {
  const int64_t num_groups = weight[1] == 0 ? 1 : num_channels / weight[1];
  if (num_groups == 0 || num_groups * weight[1] != num_channels || weight[0] % num_groups != 0) {
    check.fail("weight",
               "[O, C/G, kh, kw] for a number of groups G that divides O and C=" + std::to_string(num_channels),
               weight.to_string());
  }
  return num_groups;
}

int64_t checked_offset_groups(const Checker& check, const Dims& offset, int64_t num_taps, int64_t num_channels) {
  const int64_t num_groups = offset[1] / (2 * num_taps);
  if (num_groups == 0 || num_groups * 2 * num_taps != offset[1] || num_channels % num_groups != 0) {
    check.fail("offset",
               "of K*" + std::to_string(2 * num_taps) +
                   " channels, for a number of groups K that divides C=" + std::to_string(num_channels),
               offset.to_string());
  }
  return num_groups;
}

DeformConvProblem checked_problem(const Checker& check, const DeformConvInputs& inputs) {
  const Dims& input = inputs.input.sizes;
  const Dims& weight = inputs.weight.sizes;
  check.floating("input", inputs.input, {"N", "C", "H", "W"});
  check_exact_sides(check, "input", input, input[2], input[3]);
  check.floating("weight", inputs.weight, {"O", "C/G", "kh", "kw"});
  check.integers("the kernel size of weight", {weight[2], weight[3]}, 2, 1, kMaxExactSide);
  check.integers("stride", inputs.stride, 2, 1, kMaxExactSide);
  check.integers("padding", inputs.padding, 2, 0, kMaxExactSide);
  check.integers("dilation", inputs.dilation, 2, 1, kMaxExactSide);

  ConvSizes sizes{input[0], input[1],           weight[0],         checked_groups(check, weight, input[1]),
                  0,        axis_of(inputs, 0), axis_of(inputs, 1)};
  const Axis batch{"N", input[0]};
  const Axis height{"Ho", sizes.y.output_size};
  const Axis width{"Wo", sizes.x.output_size};
  check.floating("offset", inputs.offset, {batch, "K*kh*kw*2", height, width});
  sizes.num_offset_groups = checked_offset_groups(check, inputs.offset.sizes, sizes.num_taps(), input[1]);
  if (inputs.bias) check.floating("bias", *inputs.bias, {{"O", weight[0]}});
  if (inputs.mask)
    check.floating("mask", *inputs.mask, {batch, {"K*kh*kw", inputs.offset.sizes[1] / 2}, height, width});

  const TensorView absent{nullptr, inputs.input.dtype, {0}, {1}};
  return {sizes,
          inputs.input,
          inputs.offset,
          inputs.weight,
          inputs.bias.value_or(absent),
          inputs.mask.value_or(absent),
          inputs.half_products && inputs.weight.dtype == inputs.input.dtype};
}

}  // namespace

TensorView deform_conv2d(Context& context, const DeformConvInputs& inputs) {
  const DeformConvProblem problem = checked_problem(Checker("deform_conv2d"), inputs);
  const ConvSizes& sizes = problem.sizes;
  const TensorView output = new_output(context, inputs.input.dtype,
                                       {sizes.batch_size, sizes.num_outputs, sizes.y.output_size, sizes.x.output_size});
  if (output.numel() > 0) DRIVEOPS_KERNEL(context, deform_conv2d)(context, problem, output);
  return output;
}

DeformConvGradients deform_conv2d_backward(Context& context, const TensorView& grad_output,
                                           const DeformConvInputs& inputs, DeformConvNeeds needs, Layout layout) {
  const Checker check("deform_conv2d_backward");
  const DeformConvProblem problem = checked_problem(check, inputs);
  const ConvSizes& sizes = problem.sizes;
  check.floating(
      "grad_output", grad_output,
      {{"N", sizes.batch_size}, {"O", sizes.num_outputs}, {"Ho", sizes.y.output_size}, {"Wo", sizes.x.output_size}});
  check.same_dtype("grad_output", grad_output, "input", inputs.input.dtype);

  const DeformConvGradients gradients{
      new_gradient(context, problem.input, needs.input, layout), new_gradient(context, problem.offset, needs.offset),
      new_gradient(context, problem.weight, needs.weight),       new_gradient(context, problem.bias, needs.bias),
      new_gradient(context, problem.mask, needs.mask),
  };
  DRIVEOPS_KERNEL(context, deform_conv2d_backward)(context, problem, grad_output, gradients);
  return gradients;
}

}  // namespace driveops
