#include "driveops/camera/border_align/border_align.h"

#include "driveops/camera/border_align/kernels.h"
#include "driveops/camera/feature_level.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

constexpr int64_t kMaxPoolSize = 1024;

BoxEdges checked_edges(const Checker& check, const Dims& input_size, const TensorView& boxes, int64_t pool_size) {
  if (input_size[1] % 4 != 0) check.fail("input", "[B, 4*C, H, W]", input_size.to_string());
  check_exact_sides(check, "input", input_size, input_size[2], input_size[3]);
  check.floating("boxes", boxes, {{"B", input_size[0]}, "K", 4});
  check.integer("pool_size", pool_size, 1, kMaxPoolSize);
  return {AnyTensor<3>(boxes), input_size[1] / 4, static_cast<int32_t>(pool_size)};
}

}  // namespace

BorderMaxima border_align(Context& context, const TensorView& input, const TensorView& boxes, int64_t pool_size) {
  const Checker check("border_align");
  check.floating("input", input, {"B", "4*C", "H", "W"});
  const BoxEdges edges = checked_edges(check, input.sizes, boxes, pool_size);
  const Dims sizes{input.sizes[0], edges.num_channels, boxes.sizes[1], 4};
  check.addressable("boxes", sizes);

  const BinMaxPoolProblem problem{input, new_output(context, "maxima", input.dtype, sizes),
                                  new_output(context, "winners", DType::kInt32, sizes)};
  if (sizes.product() > 0) DRIVEOPS_KERNEL(context, border_align)(context, problem, edges);
  return {problem.maxima, problem.argmax};
}

TensorView border_align_backward(Context& context, const TensorView& grad_output, const TensorView& boxes,
                                 const TensorView& argmax, const Dims& input_size, int64_t pool_size, Layout layout) {
  const Checker check("border_align_backward");
  check.integers("input_size", input_size, 4, 0);
  check.addressable("input_size", input_size);
  const BoxEdges edges = checked_edges(check, input_size, boxes, pool_size);
  const std::initializer_list<Axis> shape{{"B", input_size[0]}, {"C", edges.num_channels}, {"K", boxes.sizes[1]}, 4};
  check.floating("grad_output", grad_output, shape);
  check.indices("argmax", argmax, shape);
  check.same_dtype("argmax", argmax, "that of the forward pass", DType::kInt32);

  const TensorView grad_input = new_output(context, grad_output.dtype, input_size, layout);
  if (grad_input.numel() > 0)
    DRIVEOPS_KERNEL(context, border_align_backward)(context, {grad_input, grad_output, argmax}, edges);
  return grad_input;
}

}  // namespace driveops
