#include "driveops/points/segment_reduce/segment_reduce.h"

#include <atomic>
#include <string>

#include "driveops/core/checker.h"
#include "driveops/core/memory.h"
#include "driveops/core/workers.h"
#include "driveops/points/cloud_rows.h"
#include "driveops/points/segment_reduce/kernels.h"

namespace driveops {
namespace {

bool has_bad_offset(Context& context, const SegmentProblem& problem) {
  std::atomic<bool> found = false;
  const int64_t count = problem.num_segments + 1;
  Workers(context, 8 * static_cast<double>(count)).run_ranges(count, [&found, problem](Range indices, int) {
    bool is_bad = false;
    for (int64_t index = indices.begin; index < indices.end; ++index) is_bad |= problem.is_bad_offset(index);
    if (is_bad) found = true;
  });
  return found;
}

SegmentProblem checked_problem(Context& context, const Checker& check, const Dims& features_size,
                               const TensorView& offsets, SegmentMode mode) {
  check.indices("offsets", offsets, {"S + 1"});
  if (offsets.numel() == 0) check.fail("offsets", "[S + 1], so not empty", offsets.sizes.to_string());
  if (features_size[0] > kMaxRows) check.fail("features", "of under 2^31 - 1 rows", features_size.to_string());
  check.addressable("offsets", {offsets.numel(), features_size[1]});
  check.integer("mode", static_cast<int64_t>(mode), 0, 3);
  const SegmentProblem problem{AnyTensor<1>(offsets), offsets.numel() - 1, features_size[0], features_size[1], mode};
  if (!context.host_can_read() || !has_bad_offset(context, problem)) return problem;
  for (int64_t index = 0; index <= problem.num_segments; ++index) {
    if (problem.is_bad_offset(index)) {
      check.fail("offsets", "sorted, and from 0 to " + std::to_string(problem.num_rows),
                 std::to_string(problem.offsets.integer_at(index)) + " at position " + std::to_string(index));
    }
  }
  return problem;
}

Dims argmax_sizes(const SegmentProblem& problem, bool is_needed = true) {
  return is_needed && problem.selects() ? Dims{problem.num_segments, problem.num_channels} : Dims{0};
}

}  // namespace

ReducedSegments segment_reduce(Context& context, const TensorView& features, const TensorView& offsets,
                               SegmentMode mode, bool needs_argmax) {
  const Checker check("segment_reduce");
  check.floating("features", features, {"N", "C"});
  const SegmentProblem problem = checked_problem(context, check, features.sizes, offsets, mode);
  const ReducedSegments results{
      new_output(context, "features", features.dtype, {problem.num_segments, problem.num_channels}),
      new_output(context, "argmax", DType::kInt32, argmax_sizes(problem, needs_argmax))};
  if (results.features.numel() > 0) DRIVEOPS_KERNEL(context, segment_reduce)(context, problem, features, results);
  return results;
}

TensorView segment_reduce_backward(Context& context, const TensorView& grad_output, const Dims& features_size,
                                   const TensorView& offsets, const TensorView& argmax, SegmentMode mode) {
  const Checker check("segment_reduce_backward");
  check.integers("features_size", features_size, 2, 0);
  check.addressable("features_size", features_size);
  const SegmentProblem problem = checked_problem(context, check, features_size, offsets, mode);
  check.floating("grad_output", grad_output, {{"S", problem.num_segments}, {"C", problem.num_channels}});
  check.same_dtype("argmax", argmax, "that of the forward pass", DType::kInt32);
  if (argmax.sizes != argmax_sizes(problem) || !argmax.is_dense()) {
    check.fail("argmax", argmax_sizes(problem).to_string() + " and contiguous", argmax.sizes.to_string());
  }
  const TensorView grad_features = new_output(context, grad_output.dtype, features_size);
  if (grad_features.numel() > 0) {
    DRIVEOPS_KERNEL(context, segment_reduce_backward)(context, problem, grad_output, argmax.as<int32_t>(),
                                                      grad_features);
  }
  return grad_features;
}

}  // namespace driveops
