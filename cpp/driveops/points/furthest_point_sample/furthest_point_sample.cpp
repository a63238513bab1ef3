#include "driveops/points/furthest_point_sample/furthest_point_sample.h"

#include "driveops/points/furthest_point_sample/kernels.h"

namespace driveops {
namespace {

TensorView new_samples(Context& context, const Checker& check, const Dims& sizes) {
  check.integer("num_samples", sizes[sizes.rank() - 1], 0);
  check.addressable("num_samples", sizes);
  return new_output(context, DType::kInt64, sizes);
}

}  // namespace

TensorView furthest_point_sample(Context& context, const Clouds& clouds, int64_t num_samples,
                                 const std::optional<TensorView>& sample_counts) {
  const Checker check("furthest_point_sample");
  check_clouds(context, check, "points", "point_counts", clouds, 3);
  const bool is_batch = !sample_counts && (clouds.is_batched() || clouds.counts);
  const Dims sampled_sizes = is_batch ? Dims{clouds.num_clouds(), num_samples, 3} : Dims{num_samples, 3};
  const Clouds sampled{{nullptr, clouds.points.dtype, sampled_sizes, {}}, sample_counts};
  if (sample_counts) {
    check.indices("sample_counts", *sample_counts, {{"B", clouds.num_clouds()}});
    check.integer("num_samples", num_samples, 0, kMaxRows);
    check_clouds(context, check, "num_samples", "sample_counts", sampled, 3);
  }
  const TensorView samples = new_samples(context, check, sampled.sizes_per_row());
  if (samples.numel() > 0)
    DRIVEOPS_KERNEL(context, furthest_point_sample)(context, clouds, sampled, samples.as<int64_t>());
  return samples;
}

TensorView furthest_point_sample_from_distances(Context& context, const TensorView& distances, int64_t num_samples) {
  const Checker check("furthest_point_sample_from_distances");
  check.floating("distances", distances, {"B", "N", "N"});
  check.floating("distances", distances, {"B", "N", {"N", distances.sizes[1]}});
  if (distances.sizes[1] > kMaxRows) check.fail("distances", "of under 2^31 - 1 points", distances.sizes.to_string());
  const TensorView samples = new_samples(context, check, {distances.sizes[0], num_samples});
  if (samples.numel() > 0) {
    DRIVEOPS_KERNEL(context, furthest_point_sample_from_distances)(context, distances, num_samples,
                                                                   samples.as<int64_t>());
  }
  return samples;
}

}  // namespace driveops
