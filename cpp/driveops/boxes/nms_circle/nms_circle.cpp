#include "driveops/boxes/nms_circle/nms_circle.h"

#include <algorithm>
#include <string>

#include "driveops/boxes/nms_circle/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

constexpr int64_t kMaxCenters = int64_t{1} << 29;  // so that a hash table has under 2^32 slots

TensorView as_batch_of_one(const TensorView& tensor) {
  const Dims& sizes = tensor.sizes;
  const Dims& strides = tensor.strides;
  if (sizes.rank() == 1) return {tensor.data, tensor.dtype, {1, sizes[0]}, {0, strides[0]}};
  return {tensor.data, tensor.dtype, {1, sizes[0], sizes[1]}, {0, strides[0], strides[1]}};
}

void check_shapes(const Checker& check, const TensorView& centers, const TensorView& scores,
                  const std::optional<TensorView>& labels) {
  const auto check_others = [&](std::initializer_list<Axis> shape) {
    check.floating("scores", scores, shape);
    if (labels) check.indices("labels", *labels, shape);
  };
  // Where two of the tensors agree on whether they are a batch, the error names the third.
  const bool others_agree = labels && labels->sizes.rank() == scores.sizes.rank();
  if (others_agree ? scores.sizes.rank() > 1 : centers.sizes.rank() > 2) {
    check.floating("centers", centers, {"B", "N", 2});
    check_others({{"B", centers.sizes[0]}, {"N", centers.sizes[1]}});
  } else {
    check.floating("centers", centers, {"N", 2});
    check_others({{"N", centers.sizes[0]}});
  }
  if (scores.numel() >= kMaxCenters) check.fail("centers", "under 2^29", centers.sizes.to_string());
}

void check_radius(const Checker& check, double radius) {
  if (!is_valid_radius(radius)) check.fail("radius", "finite and at least 0", number_text(radius));
}

// For tensors on the host.
void check_radius_of_each_label(const Checker& check, const CircleProblem& problem) {
  const int64_t num_radii = problem.radii.sizes[0];
  for (int64_t label = 0; label < num_radii; ++label) check_radius(check, problem.radii.real_at({label}));
  const AnyTensor<2> labels(problem.labels);
  for (int64_t sample = 0; sample < problem.labels.sizes[0] && labels.array.data != nullptr; ++sample) {
    for (int64_t index = 0; index < problem.labels.sizes[1]; ++index) {
      const int64_t label = labels.integer_at(sample, index);
      if (!in_range(label, num_radii))
        check.fail("labels", "indices of the " + std::to_string(num_radii) + " radii", std::to_string(label));
    }
  }
}

}  // namespace

TensorView nms_circle(Context& context, const TensorView& centers, const TensorView& scores,
                      const std::optional<TensorView>& labels, const NmsCircleOptions& options) {
  const Checker check("nms_circle");
  check_shapes(check, centers, scores, labels);
  const bool is_batch = centers.sizes.rank() == 3;
  if (is_batch && !options.padded) check.fail("padded", "true for a batch", "false");
  check_radius(check, options.radius);
  if (options.radii) {
    check.floating("radius", *options.radii, {"L"});
    if (!labels) check.fail("labels", "given with a radius for each label", "none");
  }
  const bool is_limited = options.max_count != kUnlimited;
  if (is_limited) check.integer("max_count", options.max_count, 0);
  const int64_t count = centers.sizes[is_batch ? 1 : 0];
  const int64_t max_kept = is_limited ? std::min(count, options.max_count) : count;
  const int64_t length = is_limited && options.padded ? options.max_count : max_kept;
  const Dims sizes = is_batch ? Dims{centers.sizes[0], length} : Dims{length};
  check.addressable("max_count", sizes);

  const auto batched = [&](const TensorView& tensor) { return is_batch ? tensor : as_batch_of_one(tensor); };
  const CircleProblem problem{
      batched(centers), batched(scores), labels ? batched(*labels) : TensorView{}, options.radii.value_or(TensorView{}),
      options.radius,   max_kept};
  if (options.radii && context.host_can_read()) check_radius_of_each_label(check, problem);
  const TensorView kept = new_output(context, DType::kInt64, sizes);
  if (kept.numel() > 0) DRIVEOPS_KERNEL(context, nms_circle)(context, problem, batched(kept));
  return kept;
}

}  // namespace driveops
