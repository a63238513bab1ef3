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

TensorView furthest_point_sample(Context& context, const Clouds& clouds, int64_t num_samples) {
  const Checker check("furthest_point_sample");
  check_clouds(context, check, "points", "point_counts", clouds, 3);
  const bool is_batch = clouds.is_batched() || clouds.counts;
  const TensorView samples =
      new_samples(context, check, is_batch ? Dims{clouds.num_clouds(), num_samples} : Dims{num_samples});
  if (samples.numel() > 0)
    DRIVEOPS_KERNEL(context, furthest_point_sample)(context, clouds, num_samples, samples.as<int64_t>());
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
