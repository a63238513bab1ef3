// The gradients of deformable aggregation, in two passes that own different things. That of the features is a
// scatter-add, which never reads the features. Those of locations and weights are dot products with the corners, and a
// task owns anchors.
#include <cstring>

#include "driveops/camera/deformable_aggregation/anchor_samples.h"
#include "driveops/core/cpu/scatter_add.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileBytes = 128 << 10;

template <class T>
void scatter_to_features(const Workers& workers, const AnchorSamples<RealOf<T>>& samples,
                         const RealOf<T>* grad_output /* [B * A, C] */, const TensorView& grad_features) {
  using Real = RealOf<T>;
  const AggregationSizes sizes = samples.sizes();
  const int64_t group_size = sizes.num_channels / sizes.num_groups;
  const int64_t samples_per_anchor = samples.samples_per_anchor();

  const auto list_terms = [&](int64_t anchor, const auto& emit) DRIVEOPS_INLINE_LAMBDA {
    const int64_t batch = anchor / sizes.num_anchors;
    samples.for_each(anchor,
                     [&](int64_t, int64_t sample, const FeatureLevel&, const auto& corners) DRIVEOPS_INLINE_LAMBDA {
                       for (int corner = 0; corner < 4; ++corner) {
                         if (corners.inside(corner))
                           emit(batch, corners.feature_row(corner), sample, corners.weight(corner));
                       }
                     });
  };
  const auto add = [=, &samples](auto term, auto upcoming, Real* sum) DRIVEOPS_INLINE_LAMBDA {
    const Real* gradient = grad_output + (term.source / samples_per_anchor * sizes.num_channels);
    prefetch(samples.weights(upcoming.source));
    for_each_weighted_vector(samples.weights(term.source), sizes.num_groups, group_size,
                             [&](int64_t first, auto count, Vec<T> weight) DRIVEOPS_INLINE_LAMBDA {
                               accumulate(sum + first, weight * term.weight, load(gradient + first, count));
                             });
  };
  RowScatterAdd<T, Real>(workers, grad_features, kTileBytes).run(samples.num_anchors(), list_terms, add);
}

// Sets the sample's G weight gradients, and adds to the x and y gradients of its location.
template <class T, class Real = RealOf<T>>
DRIVEOPS_INLINE void backward_sample(const SampleRows<T> sample, const SampleRows<T> next, const Real* gradient,
                                     const Real* weights, int64_t num_groups, int64_t group_size, Real* grad_weights,
                                     Real* grad_location) {
  Vec<T> weighted[4] = {};  // gradient . corner, summed over the groups with their weights
  for (int64_t group = 0; group < num_groups; ++group) {
    Vec<T> dots[4] = {};
    for_each_vector<T>(group_size, [&](int64_t offset, auto count) DRIVEOPS_INLINE_LAMBDA {
      const int64_t first = (group * group_size) + offset;
      const Vec<T> upstream = load(gradient + first, count);
      prefetch_corners(next, first);
#pragma GCC unroll 4
      for (int corner = 0; corner < 4; ++corner) {
        dots[corner] = multiply_add(upstream, load(sample.rows[corner] + first, count), dots[corner]);
      }
    });
    Vec<T> grad_weight{};
#pragma GCC unroll 4
    for (int corner = 0; corner < 4; ++corner) {
      grad_weight = multiply_add(broadcast(sample.weights[corner]), dots[corner], grad_weight);
      weighted[corner] = multiply_add(broadcast(weights[group]), dots[corner], weighted[corner]);
    }
    grad_weights[group] = reduce_sum(grad_weight);
  }
  const Real x = sample.fraction_x;
  const Real y = sample.fraction_y;
  grad_location[0] += static_cast<Real>(sample.level->width) *
                      reduce_sum(((weighted[1] - weighted[0]) * (1 - y)) + ((weighted[3] - weighted[2]) * y));
  grad_location[1] += static_cast<Real>(sample.level->height) *
                      reduce_sum(((weighted[2] - weighted[0]) * (1 - x)) + ((weighted[3] - weighted[1]) * x));
}

// One set of dot products gives both gradients, so needing only one of them saves just its write.
template <class T>
void backward_locations_weights(const Workers& workers, const AnchorSamples<RealOf<T>>& samples,
                                const TensorView& features, const RealOf<T>* grad_output /* [B * A, C] */,
                                const AggregationGradients& gradients) {
  using Real = RealOf<T>;
  const int64_t num_channels = samples.sizes().num_channels;
  const int64_t num_groups = samples.sizes().num_groups;
  const int64_t group_size = num_channels / num_groups;
  const int64_t location_count = samples.pairs_per_anchor() * 2;
  const int64_t weight_count = samples.samples_per_anchor() * num_groups;
  const SampleLister<T> lister(workers, samples, features);
  const PerWorker<Real> results(workers, location_count + weight_count);

  workers.run_ranges(samples.num_anchors(), [&](Range anchors, int worker) {
    Real* grad_locations = results[worker];
    Real* grad_weights = grad_locations + location_count;
    for (int64_t anchor = anchors.begin; anchor < anchors.end; ++anchor) {
      std::memset(grad_locations, 0, (location_count + weight_count) * sizeof(Real));
      lister.for_each(anchor, worker,
                      [&](const SampleRows<T>& sample, const SampleRows<T>& next) DRIVEOPS_INLINE_LAMBDA {
                        backward_sample(sample, next, grad_output + (anchor * num_channels),
                                        samples.weights(sample.sample), num_groups, group_size,
                                        grad_weights + ((sample.sample * num_groups) - (anchor * weight_count)),
                                        grad_locations + ((sample.pair * 2) - (anchor * location_count)));
                      });
      store_elements(gradients.sampling_locations, anchor * location_count, grad_locations, location_count);
      store_elements(gradients.weights, anchor * weight_count, grad_weights, weight_count);
    }
  });
}

}  // namespace

void deformable_aggregation_backward_cpu(Context& context, const AggregationProblem& problem,
                                         const TensorView& grad_output, const AggregationGradients& gradients) {
  if (grad_output.numel() == 0) {
    clear_tensor(context, gradients.features);
    clear_tensor(context, gradients.sampling_locations);
    clear_tensor(context, gradients.weights);
    return;
  }
  dispatch_floating(problem.inputs.features.dtype, [&]<class T>() {
    using Real = RealOf<T>;
    const AnchorSamples<Real> samples(context, problem);
    const DenseTensor upstream(context, grad_output, kDTypeOf<Real>);
    if (gradients.sampling_locations.numel() > 0 || gradients.weights.numel() > 0) {
      const Workers workers = Workers(context, samples.operations()).limited_to(samples.num_anchors());
      backward_locations_weights<T>(workers, samples, problem.inputs.features, upstream.view().as<Real>(), gradients);
    }
    if (gradients.features.numel() > 0) {
      const Workers workers(context, samples.operations() + static_cast<double>(gradients.features.numel()));
      scatter_to_features<T>(workers, samples, upstream.view().as<Real>(), gradients.features);
    }
  });
}

}  // namespace driveops::DRIVEOPS_ISA
