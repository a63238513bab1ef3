#include "driveops/points/chamfer_distance/chamfer_distance.h"

#include "driveops/points/chamfer_distance/kernels.h"
#include "driveops/points/neighbours/kernels.h"

namespace driveops {
namespace {

DType check_inputs(const Context& context, const Checker& check, const ChamferInputs& inputs) {
  return check_search(context, check, {inputs.points, inputs.targets}, "D", "targets", "target_counts");
}

bool is_single(const Clouds& clouds) { return !clouds.is_batched() && !clouds.counts; }

// The queries' part of a list of both sides' rows, as a result of `knn` with a k of 1.
TensorView part_of(const TensorView& list, int64_t first, const Clouds& queries) {
  return view_of(list.as<char>() + (first * dtype_bytes(list.dtype)), list.dtype, queries.sizes_per_row(1));
}

}  // namespace

ChamferResults chamfer_distance(Context& context, const ChamferInputs& inputs) {
  const DType real = check_inputs(context, Checker("chamfer_distance"), inputs);
  const auto& [points, targets] = inputs;
  const Dims sizes = is_single(points) ? Dims{2} : Dims{points.num_clouds(), 2};
  const ChamferResults results{new_output(context, "distances", points.points.dtype, sizes),
                               new_output(context, "argmax", DType::kInt64, {points.num_rows() + targets.num_rows()})};
  if (points.num_clouds() == 0) return results;

  const ScratchTensor squared_distances(context, real, results.argmax.sizes);
  const auto find_nearest = [&](const Clouds& queries, const Clouds& others, int64_t first) {
    if (queries.num_rows() == 0) return;
    const NearestPoints own{part_of(squared_distances.view(), first, queries), part_of(results.argmax, first, queries)};
    DRIVEOPS_KERNEL(context, find_neighbours)(context, {{others, queries}, real, RegionKind::kNearest, 1}, own);
  };
  find_nearest(points, targets, 0);
  find_nearest(targets, points, points.num_rows());
  DRIVEOPS_KERNEL(context, chamfer_distance)(context, inputs, squared_distances.view(), results.distances);
  return results;
}

ChamferGradients chamfer_distance_backward(Context& context, const TensorView& grad_output, const ChamferInputs& inputs,
                                           const TensorView& argmax, bool needs_points, bool needs_targets) {
  const Checker check("chamfer_distance_backward");
  const DType real = check_inputs(context, check, inputs);
  const auto& [points, targets] = inputs;
  TensorView upstream = grad_output;
  if (is_single(points)) {
    check.floating("grad_output", grad_output, {2});
    upstream = {grad_output.data, grad_output.dtype, {1, 2}, {0, grad_output.strides[0]}};
  } else {
    check.floating("grad_output", grad_output, {{"B", points.num_clouds()}, 2});
  }
  check.same_dtype("grad_output", grad_output, "points", points.points.dtype);
  check.indices("argmax", argmax, {{"rows", points.num_rows() + targets.num_rows()}});

  const ChamferGradients gradients{new_gradient(context, points.points, needs_points),
                                   new_gradient(context, targets.points, needs_targets)};
  if (gradients.points.numel() + gradients.targets.numel() > 0)
    DRIVEOPS_KERNEL(context, chamfer_distance_backward)(context, inputs, real, upstream, argmax, gradients);
  return gradients;
}

}  // namespace driveops
