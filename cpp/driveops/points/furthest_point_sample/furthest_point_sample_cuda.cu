// A block per cloud. Each thread looks after leaves of the tree, and a warp updates only those whose boxes are nearer
// to the new sample than their furthest points. Neighbouring leaves go to different warps, which evens that work out.
#include <algorithm>

#include "driveops/core/any_array.h"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/points/furthest_point_sample/kernels.h"
#include "driveops/points/tree/morton_forest.cuh"

namespace driveops::gpu {
namespace {

constexpr int kMostThreads = 1024;

template <class Real>
struct Furthest {
  Real distance;
  int32_t row;

  __device__ __forceinline__ static Furthest none() { return {-kInfinite<Real>, kPastAllRows}; }

  __device__ __forceinline__ void include(const Furthest& other) {
    if (other.distance > distance || (other.distance == distance && other.row < row)) *this = other;
  }

  // The distance is not NaN.
  [[nodiscard]] __device__ __forceinline__ Furthest of_warp() const {
    const Real most = -least_lane(-distance);
    const unsigned lanes = __ballot_sync(kWholeWarp, distance == most);
    const bool is_tied = (lanes & (lanes - 1)) != 0;
    return {most, is_tied ? least_lane(distance == most ? row : kPastAllRows)
                          : __shfl_sync(kWholeWarp, row, first_lane(lanes))};
  }

  // Calls in turn use two lists, so that one barrier is enough.
  [[nodiscard]] __device__ __forceinline__ int32_t row_of_block(int num_warps, int64_t turn) const {
    struct Lists {
      Furthest of_warps[2][kWarpSize];
    };
    const Furthest own = of_warp();
    if (num_warps == 1) return own.row;
    Furthest* list = shared<Lists>().of_warps[turn % 2];
    if (lane_index() == 0) list[thread_index() / kWarpSize] = own;
    __syncthreads();
    return (lane_index() < num_warps ? list[lane_index()] : none()).of_warp().row;
  }
};

// The leaves of one warp, lane by lane. `first_rows` holds the rows of their furthest points.
template <class Real>
struct Group {
  Node<Real, kWarpSize> leaves;
  Real furthest[kWarpSize];
};

// Lane i of group g has leaf i * num_groups + g. Each element of scratch belongs to one thread.
template <class Real>
__global__ void __launch_bounds__(kMostThreads, 1)
    sample_points(MortonForest<Real> forest, const Real* points, int num_warps, int64_t num_samples,
                  Group<Real>* all_groups, Real* all_least /* [leaves, 32] */, int64_t* samples) {
  const int64_t cloud = blockIdx.x;
  const int lane = lane_index();
  const int num_groups = forest.num_blocks(cloud, 1);
  const auto* leaves = forest.leaves + forest.first_slot(cloud, 0);
  Group<Real>* groups = all_groups + forest.first_slot(cloud, 1);
  Real* least = all_least + (forest.first_slot(cloud, 0) * kWarpSize) + lane;

  auto best = Furthest<Real>::none();
  for (int group = thread_index() / kWarpSize; group < num_groups; group += num_warps) {
    const int leaf = (lane * num_groups) + group;
    const auto& node = forest.nodes[forest.first_node(cloud, 1) + (leaf / kWarpSize)];
    const int32_t row = node.first_rows[leaf % kWarpSize];
    set_child(groups[group].leaves, lane, box_at(node, leaf % kWarpSize), row);
    best.include({groups[group].furthest[lane] = row == kPastAllRows ? kAbsentDistance : kInfinite<Real>, row});
    for (int64_t other = group; other < forest.num_blocks(cloud, 0); other += num_groups)
      least[other * kWarpSize] = leaves[other].rows[lane] == kPastAllRows ? kAbsentDistance : kInfinite<Real>;
  }

  for (int64_t turn = 0; turn < num_samples; ++turn) {
    const int32_t row = best.row_of_block(num_warps, turn);
    if (thread_index() == 0)
      samples[(cloud * num_samples) + turn] = row == kPastAllRows ? -1 : forest.clouds.index_of(cloud, row);
    if (row == kPastAllRows) continue;
    const Position<Real> sample = position_of(points, 3, row);
    best = Furthest<Real>::none();
    for (int group = thread_index() / kWarpSize; group < num_groups; group += num_warps) {
      Group<Real>& own = groups[group];
      Furthest<Real> furthest{own.furthest[lane], static_cast<int32_t>(own.leaves.first_rows[lane])};
      const bool is_near = squared_distance(sample, box_at(own.leaves, lane)) < furthest.distance;
      for (unsigned lanes = __ballot_sync(kWholeWarp, is_near); lanes != 0; lanes &= lanes - 1) {
        const int64_t leaf = (first_lane(lanes) * num_groups) + group;
        Real& distance = least[leaf * kWarpSize];
        distance = minimum(distance, squared_distance(sample, position_at(leaves[leaf].at, lane)));
        const auto updated = Furthest<Real>{distance, static_cast<int32_t>(leaves[leaf].rows[lane])}.of_warp();
        if (lane == first_lane(lanes)) furthest = updated;
      }
      if (is_near) {
        own.furthest[lane] = furthest.distance;
        own.leaves.first_rows[lane] = furthest.row;
      }
      best.include(furthest);
    }
  }
}

template <class Real>
__global__ void __launch_bounds__(kMostThreads)
    sample_matrices(AnyTensor<3> distances, int64_t count, int num_warps, int64_t num_samples, Real* all_least,
                    int64_t* samples) {
  const int64_t cloud = blockIdx.x;
  Real* least = all_least + (cloud * count);
  int32_t row = kPastAllRows;
  for (int64_t turn = 0; turn < num_samples; ++turn) {
    auto best = Furthest<Real>::none();
    for (int64_t point = thread_index(); point < count && (turn == 0 || row != kPastAllRows);
         point += num_warps * kWarpSize) {
      const Real distance = distances.real_at<Real>(cloud, turn == 0 ? point : row, point);
      least[point] = turn == 0 ? first_distance(distance) : minimum(least[point], distance);
      best.include({least[point], static_cast<int32_t>(point)});
    }
    row = best.row_of_block(num_warps, turn);
    if (thread_index() == 0) samples[(cloud * num_samples) + turn] = row == kPastAllRows ? -1 : row;
  }
}

int warps_for(int64_t num_items) {
  return static_cast<int>(std::clamp<int64_t>(ceil_div(num_items, kWarpSize), 1, kMostThreads / kWarpSize));
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void furthest_point_sample_cuda(Context& context, const Clouds& clouds, int64_t num_samples,
                                                       int64_t* samples) {
  dispatch_real(clouds.points.dtype, [&]<class Real>() {
    const DenseTensor points(context, clouds.points, kDTypeOf<Real>);
    const CloudTable table(context, clouds);
    const OwnedForest<Real> owned(context, points.view(), table.rows(), clouds.num_clouds() * num_samples);
    const MortonForest<Real> forest = owned.forest();
    const Scratch<Group<Real>> groups(context, forest.num_slots(1));
    const Scratch<Real> least(context, forest.num_slots(0) * kWarpSize);
    const int num_warps = warps_for(ceil_div(clouds.num_rows() / clouds.num_clouds(), kWarpSize));
    launch(context, sample_points<Real>, {clouds.num_clouds(), num_warps * kWarpSize}, forest, points.view().as<Real>(),
           num_warps, num_samples, groups.data(), least.data(), samples);
  });
}

DRIVEOPS_CUDA_LAUNCHER void furthest_point_sample_from_distances_cuda(Context& context, const TensorView& distances,
                                                                      int64_t num_samples, int64_t* samples) {
  dispatch_real(distances.dtype, [&]<class Real>() {
    const Scratch<Real> least(context, distances.sizes[0] * distances.sizes[1]);
    const int num_warps = warps_for(distances.sizes[1]);
    launch(context, sample_matrices<Real>, {distances.sizes[0], num_warps * kWarpSize}, AnyTensor<3>(distances),
           distances.sizes[1], num_warps, num_samples, least.data(), samples);
  });
}

}  // namespace driveops::gpu
