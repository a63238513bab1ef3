// Deformable aggregation as a bilinear gather with a block per anchor, after stream compaction of the samples in view.
#include <algorithm>

#include "driveops/camera/deformable_aggregation/sampling.cuh"
#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

constexpr int kMaxTeams = 16;

template <class Real>
struct alignas(16) ListedSample {
  CornerOffsets corners;
  int64_t group_weights;  // the offset of its G weights
  Real corner_weights[4];
};

// A block per anchor and `team_size` packs. A thread per sample lists those in view, before any work on channels.
// Teams with a thread per pack then take turns at the list, and the first team adds their sums up.
template <class T, int kWidth, class Real = RealOf<T>>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    deformable_aggregation_forward_kernel(Sampling<Real> sampling, TensorView features, int team_size,
                                          unsigned blocks_per_anchor, T* output) {
  struct Shared {
    BlockList<ListedSample<Real>, kBlockSize> list;
    Pack<Real, kWidth> sums[kBlockSize];
  };
  auto& block = shared<Shared>();
  const AggregationSizes& sizes = sampling.sizes;
  const int64_t anchor = blockIdx.x / blocks_per_anchor;
  const int64_t channel =
      ((int64_t{blockIdx.x % blocks_per_anchor} * team_size) + (thread_index() % team_size)) * kWidth;
  const int num_teams = minimum(kBlockSize / team_size, kMaxTeams);
  const int team = thread_index() / team_size;
  const bool has_pack = team < num_teams && channel < sizes.num_channels;

  const int64_t group = channel / (sizes.num_channels / sizes.num_groups);
  const int64_t num_samples = sampling.pairs_per_anchor() * sizes.num_levels;

  Pack<Real, kWidth> sum{};
  for (int64_t first = 0; first < num_samples; first += kBlockSize) {
    const int64_t sample = (anchor * num_samples) + first + thread_index();
    const int64_t pair = sample / sizes.num_levels;
    const int count = block.list.refill(first + thread_index() < num_samples && sampling.in_view(pair), [&]() {
      const SampleCorners<Real> corners = sampling.corners(pair, sample - (pair * sizes.num_levels));
      return ListedSample<Real>{{corners, features, anchor / sizes.num_anchors},
                                sample * sizes.num_groups,
                                {corners.weight(0), corners.weight(1), corners.weight(2), corners.weight(3)}};
    });
    if (!has_pack) continue;
    for (int index = team; index < count; index += num_teams) {
      const ListedSample<Real> listed = block.list.entries[index];
      const Real weight = sampling.weights[listed.group_weights + group];
      Pack<T, kWidth> packs[4];
      listed.corners.load(features, channel, packs);
      Pack<Real, kWidth> sampled{};  // weighted as a whole, or an infinite weight would meet the padding's zeros
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) accumulate(sampled, listed.corner_weights[corner], packs[corner]);
      accumulate(sum, weight, sampled);
    }
  }
  block.sums[thread_index()] = sum;
  __syncthreads();
  if (team != 0 || !has_pack) return;
  for (int other = 1; other < num_teams; ++other)
    accumulate(sum, Real{1}, block.sums[(other * team_size) + thread_index()]);
  store_pack(output + (anchor * sizes.num_channels) + channel, narrow_pack<T>(sum));
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void deformable_aggregation_cuda(Context& context, const AggregationProblem& problem,
                                                        const TensorView& output) {
  const SamplingInputs inputs(context, problem);
  const DenseRows features(context, problem.inputs.features);
  const AggregationSizes& sizes = problem.sizes;
  dispatch_packs(output.dtype, has_packed_groups(features.view(), sizes), [&]<class T, int kWidth>() {
    const int64_t num_packs = sizes.num_channels / kWidth;
    const int64_t blocks_per_anchor = ceil_div(num_packs, tuned("aggregation_team_packs"));
    launch(context, deformable_aggregation_forward_kernel<T, kWidth>,
           {sizes.batch_size * sizes.num_anchors * blocks_per_anchor}, inputs.as<RealOf<T>>(), features.view(),
           ceil_div(num_packs, blocks_per_anchor), blocks_per_anchor, output.as<T>());
  });
}

}  // namespace driveops::gpu
