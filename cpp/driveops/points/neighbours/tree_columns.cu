#include "driveops/core/cuda/block.cuh"
#include "driveops/points/neighbours/tree_columns.cuh"

namespace driveops::gpu {
namespace {

// One warp. A lane reads only what it has written itself.
template <class Real>
__global__ void __launch_bounds__(kWarpSize, 1) choose_columns(PairSample<Real> sample, TreeColumns* result) {
  struct Sampled {
    typename PairSample<Real>::Pair pairs[PairSample<Real>::kMostPairs];
    float needs[PairSample<Real>::kMostPairs];
  };
  auto& pairs = shared<Sampled>().pairs;
  auto& needs = shared<Sampled>().needs;
  for (int64_t own = lane_index(); own < sample.size(); own += kWarpSize) pairs[own] = sample[own];
  TreeColumns chosen;
  for (int turn = 0; turn < 3; ++turn) {
    for (int64_t own = lane_index(); own < sample.size(); own += kWarpSize)
      needs[own] = sample.need(pairs[own], chosen);
    float best_worth = -1;
    int64_t best = 0;
    for (int64_t column = 0; column < sample.num_columns(); ++column) {
      float worth = 0;
      for (int64_t own = lane_index(); own < sample.size(); own += kWarpSize)
        worth += needs[own] * sample.parting(pairs[own], column);
      worth = sum_lanes(worth, kWarpSize);
      if (worth > best_worth && !chosen.has(column)) best_worth = worth, best = column;
    }
    chosen.add(best);
  }
  if (lane_index() == 0) *result = chosen;
}

template <class Real>
__global__ void __launch_bounds__(kBlockSize) narrow_rows(NarrowedRows<Real> rows, const TreeColumns* columns) {
  if (thread_item() < rows.size()) rows.write(thread_item(), *columns);
}

}  // namespace

template <class Real>
void keep_tree_columns(Context& context, const PairSample<Real>& sample, const NarrowedRows<Real>& rows) {
  const Scratch<TreeColumns> columns(context, 1);
  launch(context, choose_columns<Real>, {1, kWarpSize}, sample, columns.data());
  launch(context, narrow_rows<Real>, thread_per_item(rows.size()), rows, columns.data());
}

template void keep_tree_columns(Context&, const PairSample<float>&, const NarrowedRows<float>&);
template void keep_tree_columns(Context&, const PairSample<double>&, const NarrowedRows<double>&);

}  // namespace driveops::gpu
