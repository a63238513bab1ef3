#include "driveops/points/voxel_reduce/voxel_reduce.h"

#include "driveops/points/cloud_rows.h"
#include "driveops/points/voxel_reduce/kernels.h"

namespace driveops {
namespace {

ReductionProblem checked_problem(const Checker& check, TensorView indices, int64_t num_voxels, int64_t num_channels,
                                 Reduction mode) {
  if (indices.numel() > kMaxRows) check.fail("indices", "of under 2^31 - 1 points", indices.sizes.to_string());
  check.integer("num_voxels", num_voxels, 0, kMaxRows);
  check.addressable("num_voxels", {num_voxels, num_channels});
  check.integer("mode", static_cast<int64_t>(mode), 0, 2);
  if (indices.sizes.rank() == 1)
    indices = {indices.data, indices.dtype, {1, indices.sizes[0]}, {0, indices.strides[0]}};
  return {indices, indices.numel(), num_voxels, num_channels, mode};
}

Dims record_sizes(const ReductionProblem& problem) {
  if (problem.mode == Reduction::kMax) return {problem.num_voxels, problem.num_channels};
  return {problem.mode == Reduction::kMean ? problem.num_voxels : 0};
}

}  // namespace

ReducedVoxels voxel_reduce(Context& context, const TensorView& features, const TensorView& indices, int64_t num_voxels,
                           Reduction mode) {
  const Checker check("voxel_reduce");
  const Dims& sizes = features.sizes;
  if (sizes.rank() < 3) {
    check.floating("features", features, {"N", "C"});
    check.indices("indices", indices, {{"N", sizes[0]}});
  } else {
    check.floating("features", features, {"B", "N", "C"});
    check.indices("indices", indices, {{"B", sizes[0]}, {"N", sizes[1]}});
  }
  const ReductionProblem problem = checked_problem(check, indices, num_voxels, sizes[sizes.rank() - 1], mode);
  const ReducedVoxels results{new_output(context, "features", features.dtype, {num_voxels, problem.num_channels}),
                              new_output(context, "record", DType::kInt32, record_sizes(problem))};
  if (num_voxels > 0) DRIVEOPS_KERNEL(context, voxel_reduce)(context, problem, features, results);
  return results;
}

TensorView voxel_reduce_backward(Context& context, const TensorView& grad_output, const TensorView& indices,
                                 const TensorView& record, Reduction mode) {
  const Checker check("voxel_reduce_backward");
  check.floating("grad_output", grad_output, {"V", "C"});
  const bool is_batched = indices.sizes.rank() > 1;
  is_batched ? check.indices("indices", indices, {"B", "N"}) : check.indices("indices", indices, {"N"});
  const int64_t num_channels = grad_output.sizes[1];
  const ReductionProblem problem = checked_problem(check, indices, grad_output.sizes[0], num_channels, mode);
  const char* saved = mode == Reduction::kMax ? "argmax" : "counts";
  check.same_dtype(saved, record, "that of the forward pass", DType::kInt32);
  if (record.sizes != record_sizes(problem) || !record.is_dense()) {
    check.fail(saved, record_sizes(problem).to_string() + " and contiguous", record.sizes.to_string());
  }
  const TensorView grad_features = new_output(
      context, grad_output.dtype,
      is_batched ? Dims{indices.sizes[0], indices.sizes[1], num_channels} : Dims{indices.sizes[0], num_channels});
  if (grad_features.numel() > 0)
    DRIVEOPS_KERNEL(context, voxel_reduce_backward)(context, problem, grad_output, record.as<int32_t>(), grad_features);
  return grad_features;
}

}  // namespace driveops
