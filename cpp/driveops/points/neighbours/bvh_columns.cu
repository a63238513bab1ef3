// Greedy selection of the BVH's three columns, and the projection onto them: see bvh_columns.h.
#include "driveops/core/cuda/block.cuh"
#include "driveops/points/neighbours/bvh_columns.cuh"

namespace driveops::gpu {
namespace {

// One warp. A lane reads only what it has written itself.
template <class Real>
__global__ void __launch_bounds__(kWarpSize, 1)
    radius_pairs_forward_select_columns_kernel(PairSample<Real> sample, BvhColumns* result) {
  struct Sampled {
    typename PairSample<Real>::Pair pairs[PairSample<Real>::kMaxPairs];
    float residuals[PairSample<Real>::kMaxPairs];
  };
  auto& pairs = shared<Sampled>().pairs;
  auto& residuals = shared<Sampled>().residuals;
  for (int64_t own = lane_index(); own < sample.size(); own += kWarpSize) pairs[own] = sample[own];
  BvhColumns chosen;
  for (int step = 0; step < 3; ++step) {
    for (int64_t own = lane_index(); own < sample.size(); own += kWarpSize)
      residuals[own] = sample.residual(pairs[own], chosen);
    float best_score = -1;
    int64_t best = 0;
    for (int64_t column = 0; column < sample.num_columns(); ++column) {
      float score = 0;
      for (int64_t own = lane_index(); own < sample.size(); own += kWarpSize)
        score += residuals[own] * sample.separation(pairs[own], column);
      score = warp_reduce_sum(score, kWarpSize);
      if (score > best_score && !chosen.has(column)) best_score = score, best = column;
    }
    chosen.add(best);
  }
  if (lane_index() == 0) *result = chosen;
}

template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    radius_pairs_forward_project_kernel(ProjectedRows<Real> rows, const BvhColumns* columns) {
  if (thread_item() < rows.size()) rows.write(thread_item(), *columns);
}

}  // namespace

template <class Real>
void project_to_bvh_columns(Context& context, const PairSample<Real>& sample, const ProjectedRows<Real>& rows) {
  const Scratch<BvhColumns> columns(context, 1);
  launch(context, radius_pairs_forward_select_columns_kernel<Real>, {1, kWarpSize}, sample, columns.data());
  launch(context, radius_pairs_forward_project_kernel<Real>, thread_per_item(rows.size()), rows, columns.data());
}

template void project_to_bvh_columns(Context&, const PairSample<float>&, const ProjectedRows<float>&);
template void project_to_bvh_columns(Context&, const PairSample<double>&, const ProjectedRows<double>&);

}  // namespace driveops::gpu
