// The gradients of deformable aggregation. That of the features is a scatter-add of rows of the result's gradient, and
// never reads the features. Those of locations and weights come from one set of dot products with the corners, which
// warp shuffles reduce.
#include <algorithm>
#include <bit>

#include "driveops/camera/deformable_aggregation/sampling.cuh"
#include "driveops/core/cuda/scatter_add.cuh"

namespace driveops::gpu {
namespace {

// Lists the terms of the scatter-add, a thread per sample.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    deformable_aggregation_backward_indices_kernel(Sampling<Real> sampling, uint32_t* rows, Real* weights) {
  const AggregationSizes& sizes = sampling.sizes;
  const int64_t sample = thread_item();
  const int64_t pair = sample / sizes.num_levels;
  if (pair >= sampling.num_pairs()) return;
  Pack<uint32_t, 4> corner_rows{{kNoKey, kNoKey, kNoKey, kNoKey}};
  if (sampling.in_view(pair)) {
    const SampleCorners<Real> corners = sampling.corners(pair, sample - (pair * sizes.num_levels));
    const int64_t first_row = pair / (sizes.num_anchors * sampling.pairs_per_anchor()) * sampling.num_rows;
    Pack<Real, 4> corner_weights;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      if (corners.has(corner)) corner_rows.values[corner] = static_cast<uint32_t>(first_row + corners.row(corner));
      corner_weights.values[corner] = corners.weight(corner);
    }
    store_pack(weights + (4 * sample), corner_weights);
  }
  store_pack(rows + (4 * sample), corner_rows);
}

// A warp per pair, in which a team of lanes takes a group. Either gradient may be null.
template <class T, int kWidth, class Real = RealOf<T>>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T> / 2)
    deformable_aggregation_backward_locations_weights_kernel(Sampling<Real> sampling, TensorView features,
                                                             const T* grad_output /* [anchors, C] */, int team_size,
                                                             AnyArray grad_locations, AnyArray grad_weights) {
  const AggregationSizes& sizes = sampling.sizes;
  const int64_t pair = thread_item() / kWarpSize;
  if (pair >= sampling.num_pairs()) return;
  const int lane = thread_index() % kWarpSize;
  const int64_t first_weight = pair * sizes.num_levels * sizes.num_groups;
  if (!sampling.in_view(pair)) {
    if (grad_locations.data != nullptr && lane < 2) grad_locations.set((2 * pair) + lane, Real{0});
    if (grad_weights.data == nullptr) return;
    for (int64_t index = lane; index < sizes.num_levels * sizes.num_groups; index += kWarpSize)
      grad_weights.set(first_weight + index, Real{0});
    return;
  }
  const int64_t anchor = pair / sampling.pairs_per_anchor();
  const int64_t batch = anchor / sizes.num_anchors;
  const int64_t group_size = sizes.num_channels / sizes.num_groups;
  grad_output += anchor * sizes.num_channels;

  Real grad_x = 0;
  Real grad_y = 0;
  for (int64_t level = 0; level < sizes.num_levels; ++level) {
    const SampleCorners<Real> corners = sampling.corners(pair, level);
    const CornerOffsets offsets(corners, features, batch);
    for (int64_t first_group = 0; first_group < sizes.num_groups; first_group += kWarpSize / team_size) {
      const int64_t group = first_group + (lane / team_size);
      const int64_t weight_index = first_weight + (level * sizes.num_groups) + group;
      Real grad_weight = 0;
      if (group < sizes.num_groups) {
        const Real weight = sampling.weights[weight_index];
        Real dots[4] = {};
#pragma unroll 1
        for (int64_t channel = (group * group_size) + (lane % team_size * kWidth); channel < (group + 1) * group_size;
             channel += team_size * kWidth) {
          Pack<T, kWidth> packs[4];
          offsets.load(features, channel, packs);
          const Pack<T, kWidth> upstream = load_pack<kWidth>(grad_output + channel);
#pragma unroll
          for (int corner = 0; corner < 4; ++corner) dots[corner] = add_dot(dots[corner], upstream, packs[corner]);
        }
#pragma unroll
        for (int corner = 0; corner < 4; ++corner)
          grad_weight = std::fma(corners.weight(corner), dots[corner], grad_weight);
        const Real x = corners.fraction_x;
        const Real y = corners.fraction_y;
        grad_x += weight * corners.width * (((dots[1] - dots[0]) * (1 - y)) + ((dots[3] - dots[2]) * y));
        grad_y += weight * corners.height * (((dots[2] - dots[0]) * (1 - x)) + ((dots[3] - dots[1]) * x));
      }
      if (grad_weights.data == nullptr) continue;
      grad_weight = warp_reduce_sum(grad_weight, team_size);
      if (group < sizes.num_groups && lane % team_size == 0) grad_weights.set(weight_index, grad_weight);
    }
  }
  if (grad_locations.data == nullptr) return;
  grad_x = warp_reduce_sum(grad_x, kWarpSize);
  grad_y = warp_reduce_sum(grad_y, kWarpSize);
  if (lane < 2) grad_locations.set((2 * pair) + lane, lane == 0 ? grad_x : grad_y);
}

void backward_locations_weights(Context& context, const SamplingInputs& inputs, const AggregationProblem& problem,
                                const TensorView& grad_output, const AggregationGradients& gradients) {
  const DenseRows features(context, problem.inputs.features);
  const bool packable = has_packed_groups(features.view(), problem.sizes) && is_packable(grad_output, 2);
  dispatch_packs(grad_output.dtype, packable, [&]<class T, int kWidth>() {
    const auto sampling = inputs.as<RealOf<T>>();
    const int64_t group_packs = problem.sizes.num_channels / problem.sizes.num_groups / kWidth;
    launch(context, deformable_aggregation_backward_locations_weights_kernel<T, kWidth>,
           thread_per_item(sampling.num_pairs() * kWarpSize), sampling, features.view(), grad_output.as<T>(),
           team_size_for(group_packs, kWarpSize), AnyArray(gradients.sampling_locations), AnyArray(gradients.weights));
  });
}

template <class Real>
void scatter_to_features(Context& context, const Sampling<Real>& sampling, const TensorView& grad_output,
                         const TensorView& grad_features) {
  const int64_t num_samples = sampling.num_pairs() * sampling.sizes.num_levels;
  const RowScatterAdd scatter(context, "deformable_aggregation_backward", grad_features.permuted({0, 2, 1}),
                              4 * num_samples, RowScatterAdd::Fields::kWeights);
  launch(context, deformable_aggregation_backward_indices_kernel<Real>, thread_per_item(num_samples), sampling,
         scatter.rows(), scatter.weights<Real>());
  scatter.run(as_rows(grad_output, sampling.sizes.num_channels),
              GroupWeights{sampling.weights, sampling.sizes.num_groups, 4});
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void deformable_aggregation_backward_cuda(Context& context, const AggregationProblem& problem,
                                                                 const TensorView& grad_output,
                                                                 const AggregationGradients& gradients) {
  if (grad_output.numel() == 0) {
    clear_tensor(context, gradients.features);
    clear_tensor(context, gradients.sampling_locations);
    clear_tensor(context, gradients.weights);
    return;
  }
  const SamplingInputs inputs(context, problem);
  const DenseTensor upstream(context, grad_output, grad_output.dtype);
  if (gradients.sampling_locations.numel() > 0 || gradients.weights.numel() > 0) {
    backward_locations_weights(context, inputs, problem, upstream.view(), gradients);
  }
  if (gradients.features.numel() == 0) return;
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    scatter_to_features(context, inputs.as<RealOf<T>>(), upstream.view(), gradients.features);
  });
}

}  // namespace driveops::gpu
