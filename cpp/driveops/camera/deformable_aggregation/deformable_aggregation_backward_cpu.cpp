// The gradients of deformable aggregation. A task owns anchors, and lists their terms once for all three.
#include <algorithm>
#include <optional>

#include "driveops/camera/deformable_aggregation/feature_gradient.h"
#include "driveops/camera/deformable_aggregation/sampling_gradients.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

template <class T>
void backward(Context& context, const AggregationProblem& problem, const TensorView& grad_output,
              const AggregationGradients& gradients) {
  using Real = RealOf<T>;
  constexpr int64_t kMaxChunks = 256;  // each tile looks into each
  const AggregationSizes& sizes = problem.sizes;
  const AnchorSamples<Real> samples(context, problem);
  const DenseTensor upstream(context, grad_output, kDTypeOf<Real>);
  const Workers workers = Workers(context, samples.operations()).limited_to(samples.num_anchors());
  const GroupedSums<Real> grouped(context, sizes);
  const AnchorOrder order(workers, samples);
  const PerWorker<char> memory(workers, AnchorTerms<Real>::bytes(samples));
  const int64_t step = std::min<int64_t>(workers.split(sizes.num_anchors, sizes.batch_size).step, 32);
  const Chunks chunks{sizes.batch_size, {sizes.num_anchors, std::max(step, ceil_div(sizes.num_anchors, kMaxChunks))}};
  std::optional<SamplingGradients<T>> of_sampling;
  std::optional<FeatureGradient<T>> of_features;
  if (gradients.sampling_locations.numel() > 0 || gradients.weights.numel() > 0) {
    of_sampling.emplace(workers, samples, problem.inputs.features, grouped.template zeros<T>(), gradients);
  }
  if (gradients.features.numel() > 0) of_features.emplace(workers, samples, order, chunks, grouped, gradients.features);

  workers.run(chunks.count(), [&](int64_t chunk, int worker) {
    AnchorTerms<Real> terms(samples, memory[worker]);
    const Range positions = chunks[chunk];
    typename FeatureGradient<T>::Counts kept;
    for (int64_t position = positions.begin; position < positions.end; ++position) {
      const int64_t anchor = order[position];
      const Real* gradient = upstream.view().as<Real>() + (anchor * sizes.num_channels);
      if (position + 1 < positions.end) samples.prefetch_locations(order[position + 1]);
      prefetch_row_to_l1(gradient, sizes.num_channels);
      terms.list(anchor);
      if (of_sampling) of_sampling->write(terms, anchor, gradient, worker);
      if (of_features) of_features->add(terms, gradient, chunk, worker, kept);
    }
    if (of_features) of_features->finish_chunk(chunk, worker, kept);
  });
  if (of_features) of_features->write();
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
  dispatch_floating(grad_output.dtype, [&]<class T>() { backward<T>(context, problem, grad_output, gradients); });
}

}  // namespace driveops::DRIVEOPS_ISA
