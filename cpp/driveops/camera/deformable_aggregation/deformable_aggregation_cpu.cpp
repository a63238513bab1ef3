// Deformable aggregation as a bilinear gather, vectorized over channels. A task owns anchors, and sums each in a row
// that stays in L1.
#include <cstring>

#include "driveops/camera/deformable_aggregation/anchor_samples.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

template <class T>
void aggregate(Context& context, const AggregationProblem& problem, const TensorView& output) {
  using Real = RealOf<T>;
  const int64_t num_channels = problem.sizes.num_channels;
  const int64_t num_groups = problem.sizes.num_groups;
  const int64_t group_size = num_channels / num_groups;
  const int64_t padded_channels = round_up(num_channels, kLanes<T>);
  const AnchorSamples<Real> samples(context, problem);
  const Workers workers = Workers(context, samples.operations()).limited_to(samples.num_anchors());
  const SampleLister<T> lister(workers, samples, problem.inputs.features);
  const PerWorker<Real> sums(workers, padded_channels);

  workers.run_ranges(samples.num_anchors(), [&](Range anchors, int worker) {
    Real* sum = sums[worker];
    for (int64_t anchor = anchors.begin; anchor < anchors.end; ++anchor) {
      std::memset(sum, 0, padded_channels * sizeof(Real));
      lister.for_each(anchor, worker, [&](const SampleRows<T> sample, const SampleRows<T> next) DRIVEOPS_INLINE_LAMBDA {
        const Vec<T> bilinear[4] = {broadcast(sample.weights[0]), broadcast(sample.weights[1]),
                                    broadcast(sample.weights[2]), broadcast(sample.weights[3])};
        for_each_weighted_vector(samples.weights(sample.sample), num_groups, group_size,
                                 [&](int64_t first, auto count, Vec<T> weight) DRIVEOPS_INLINE_LAMBDA {
                                   prefetch_corners(next, first);
                                   accumulate(sum + first, weight,
                                              weighted_sum_rows(sample.rows, bilinear, UnitStride{}, first, count));
                                 });
      });
      copy_matrix({output.as<T>() + (anchor * num_channels), 0, 1}, {sum, 0, 1}, 1, num_channels);
    }
  });
}

}  // namespace

void deformable_aggregation_cpu(Context& context, const AggregationProblem& problem, const TensorView& output) {
  dispatch_floating(output.dtype, [&]<class T>() { aggregate<T>(context, problem, output); });
}

}  // namespace driveops::DRIVEOPS_ISA
