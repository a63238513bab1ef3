// The features' gradient is a pooling of rows of the result's, and never reads the features.
// Those of locations and weights come from one set of dot products with the corners.
#include <algorithm>
#include <bit>

#include "driveops/camera/deformable_aggregation/sampling.cuh"
#include "driveops/core/cuda/scatter_rows.cuh"

namespace driveops::gpu {
namespace {

// A thread per sample.
template <class Real>
__global__ void __launch_bounds__(kBlockSize) list_corners(Sampling<Real> sampling, uint32_t* rows, Real* weights) {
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
    differentiate_pairs(Sampling<Real> sampling, TensorView features, const T* grad_output /* [anchors, C] */,
                        int team_size, AnyArray grad_locations, AnyArray grad_weights) {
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

  Real slope_x = 0;
  Real slope_y = 0;
  for (int64_t level = 0; level < sizes.num_levels; ++level) {
    const SampleCorners<Real> corners = sampling.corners(pair, level);
    const CornerOffsets offsets(corners, features, batch);
    for (int64_t first_group = 0; first_group < sizes.num_groups; first_group += kWarpSize / team_size) {
      const int64_t group = first_group + (lane / team_size);
      const int64_t weight_index = first_weight + (level * sizes.num_groups) + group;
      Real blend = 0;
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
        for (int corner = 0; corner < 4; ++corner) blend = std::fma(corners.weight(corner), dots[corner], blend);
        const Real x = corners.fraction_x;
        const Real y = corners.fraction_y;
        slope_x += weight * corners.width * (((dots[1] - dots[0]) * (1 - y)) + ((dots[3] - dots[2]) * y));
        slope_y += weight * corners.height * (((dots[2] - dots[0]) * (1 - x)) + ((dots[3] - dots[1]) * x));
      }
      if (grad_weights.data == nullptr) continue;
      blend = sum_lanes(blend, team_size);
      if (group < sizes.num_groups && lane % team_size == 0) grad_weights.set(weight_index, blend);
    }
  }
  if (grad_locations.data == nullptr) return;
  slope_x = sum_lanes(slope_x, kWarpSize);
  slope_y = sum_lanes(slope_y, kWarpSize);
  if (lane < 2) grad_locations.set((2 * pair) + lane, lane == 0 ? slope_x : slope_y);
}

void differentiate_sampling(Context& context, const SamplingInputs& inputs, const AggregationProblem& problem,
                            const TensorView& grad_output, const AggregationGradients& gradients) {
  const DenseRows features(context, problem.inputs.features);
  const bool packable = has_packed_groups(features.view(), problem.sizes) && is_packable(grad_output, 2);
  dispatch_packs(grad_output.dtype, packable, [&]<class T, int kWidth>() {
    const auto sampling = inputs.as<RealOf<T>>();
    const int64_t group_packs = problem.sizes.num_channels / problem.sizes.num_groups / kWidth;
    launch(context, differentiate_pairs<T, kWidth>, thread_per_item(sampling.num_pairs() * kWarpSize), sampling,
           features.view(), grad_output.as<T>(), team_size_for(group_packs, kWarpSize),
           AnyArray(gradients.sampling_locations), AnyArray(gradients.weights));
  });
}

template <class Real>
void scatter_to_features(Context& context, const Sampling<Real>& sampling, const TensorView& grad_output,
                         const TensorView& grad_features) {
  const int64_t num_samples = sampling.num_pairs() * sampling.sizes.num_levels;
  const RowScatter scatter(context, "deformable_aggregation_backward", grad_features.permuted({0, 2, 1}),
                           4 * num_samples, RowScatter::Lists::kWeights);
  launch(context, list_corners<Real>, thread_per_item(num_samples), sampling, scatter.rows(), scatter.weights<Real>());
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
    differentiate_sampling(context, inputs, problem, upstream.view(), gradients);
  }
  if (gradients.features.numel() == 0) return;
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    scatter_to_features(context, inputs.as<RealOf<T>>(), upstream.view(), gradients.features);
  });
}

}  // namespace driveops::gpu
