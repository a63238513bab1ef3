// Exact furthest point sampling with a block per cloud and a block-wide argmax per sample. Each thread owns leaves of
// the BVH, and a warp updates only those whose boxes are nearer to the new sample than their furthest points.
// Neighbouring leaves go to different warps, which balances the load.
#include <algorithm>

#include "driveops/core/any_array.h"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/points/bvh/morton_bvh.cuh"
#include "driveops/points/furthest_point_sample/kernels.h"

namespace driveops::gpu {
namespace {

constexpr int kMaxThreads = 1024;

template <class Real>
struct Furthest {
  Real distance;
  int32_t row;

  __device__ __forceinline__ static Furthest none() { return {-kInf<Real>, kSentinelRow}; }

  __device__ __forceinline__ void include(const Furthest& other) {
    if (other.distance > distance || (other.distance == distance && other.row < row)) *this = other;
  }

  // The distance is not NaN.
  [[nodiscard]] __device__ __forceinline__ Furthest warp_argmax() const {
    const Real max_distance = -warp_reduce_min(-distance);
    const unsigned lanes = __ballot_sync(kFullWarpMask, distance == max_distance);
    const bool is_tied = (lanes & (lanes - 1)) != 0;
    return {max_distance, is_tied ? warp_reduce_min(distance == max_distance ? row : kSentinelRow)
                                  : __shfl_sync(kFullWarpMask, row, first_lane(lanes))};
  }

  // Shared memory is double-buffered by iteration, so that one barrier is enough.
  [[nodiscard]] __device__ __forceinline__ int32_t block_argmax(int num_warps, int64_t iteration) const {
    struct Lists {
      Furthest of_warps[2][kWarpSize];
    };
    const Furthest own = warp_argmax();
    if (num_warps == 1) return own.row;
    Furthest* list = shared<Lists>().of_warps[iteration % 2];
    if (lane_index() == 0) list[thread_index() / kWarpSize] = own;
    __syncthreads();
    return (lane_index() < num_warps ? list[lane_index()] : none()).warp_argmax().row;
  }
};

// The leaves of one warp, a lane each. `min_rows` holds the rows of their furthest points.
template <class Real>
struct LeafGroup {
  Node<Real, kWarpSize> leaves;
  Real furthest[kWarpSize];
};

// Lane i of group g has leaf i * num_groups + g. Each element of scratch belongs to one thread.
template <class Real>
__global__ void __launch_bounds__(kMaxThreads, 1)
    furthest_point_sample_forward_kernel(MortonBvh<Real> bvh, const Real* points, int num_warps, CloudRows slots,
                                         LeafGroup<Real>* all_groups, Real* all_min_distances /* [leaves, 32] */,
                                         int64_t* samples) {
  const int64_t cloud = blockIdx.x;
  if (slots.has_bad_counts()) {
    const int64_t num_threads = int64_t{num_warps} * kWarpSize;
    for (int64_t slot = (cloud * num_threads) + thread_index(); slot < slots.num_rows;
         slot += slots.num_clouds * num_threads)
      samples[slot] = -1;
    return;
  }
  const int lane = lane_index();
  const int num_groups = bvh.num_blocks(cloud, 1);
  const auto* leaves = bvh.leaves + bvh.first_block(cloud, 0);
  LeafGroup<Real>* groups = all_groups + bvh.first_block(cloud, 1);
  Real* min_distances = all_min_distances + (bvh.first_block(cloud, 0) * kWarpSize) + lane;

  auto best = Furthest<Real>::none();
  for (int group = thread_index() / kWarpSize; group < num_groups; group += num_warps) {
    const int leaf = (lane * num_groups) + group;
    const auto& node = bvh.nodes[bvh.first_node(cloud, 1) + (leaf / kWarpSize)];
    const int32_t row = node.min_rows[leaf % kWarpSize];
    set_child(groups[group].leaves, lane, box_at(node, leaf % kWarpSize), row);
    best.include({groups[group].furthest[lane] = row == kSentinelRow ? kEmptyDistance : kInf<Real>, row});
    for (int64_t other = group; other < bvh.num_blocks(cloud, 0); other += num_groups)
      min_distances[other * kWarpSize] = leaves[other].rows[lane] == kSentinelRow ? kEmptyDistance : kInf<Real>;
  }

  const Range own_slots = slots[cloud];
  for (int64_t slot = own_slots.begin; slot < own_slots.end; ++slot) {
    const int32_t row = best.block_argmax(num_warps, slot);
    if (thread_index() == 0) samples[slot] = row == kSentinelRow ? -1 : bvh.clouds.index_of(cloud, row);
    if (row == kSentinelRow) continue;
    const Position<Real> sample = position_of(points, 3, row);
    best = Furthest<Real>::none();
    for (int group = thread_index() / kWarpSize; group < num_groups; group += num_warps) {
      LeafGroup<Real>& own = groups[group];
      Furthest<Real> furthest{own.furthest[lane], static_cast<int32_t>(own.leaves.min_rows[lane])};
      const bool is_near = squared_distance(sample, box_at(own.leaves, lane)) < furthest.distance;
      for (unsigned lanes = __ballot_sync(kFullWarpMask, is_near); lanes != 0; lanes &= lanes - 1) {
        const int64_t leaf = (first_lane(lanes) * num_groups) + group;
        Real& distance = min_distances[leaf * kWarpSize];
        distance = minimum(distance, squared_distance(sample, position_at(leaves[leaf].at, lane)));
        const auto updated = Furthest<Real>{distance, static_cast<int32_t>(leaves[leaf].rows[lane])}.warp_argmax();
        if (lane == first_lane(lanes)) furthest = updated;
      }
      if (is_near) {
        own.furthest[lane] = furthest.distance;
        own.leaves.min_rows[lane] = furthest.row;
      }
      best.include(furthest);
    }
  }
}

template <class Real>
__global__ void __launch_bounds__(kMaxThreads)
    furthest_point_sample_from_distances_forward_kernel(AnyTensor<3> distances, int64_t count, int num_warps,
                                                        int64_t num_samples, Real* all_min_distances,
                                                        int64_t* samples) {
  const int64_t cloud = blockIdx.x;
  Real* min_distances = all_min_distances + (cloud * count);
  int32_t row = kSentinelRow;
  for (int64_t iteration = 0; iteration < num_samples; ++iteration) {
    auto best = Furthest<Real>::none();
    for (int64_t point = thread_index(); point < count && (iteration == 0 || row != kSentinelRow);
         point += num_warps * kWarpSize) {
      const Real distance = distances.real_at<Real>(cloud, iteration == 0 ? point : row, point);
      min_distances[point] = iteration == 0 ? initial_distance(distance) : minimum(min_distances[point], distance);
      best.include({min_distances[point], static_cast<int32_t>(point)});
    }
    row = best.block_argmax(num_warps, iteration);
    if (thread_index() == 0) samples[(cloud * num_samples) + iteration] = row == kSentinelRow ? -1 : row;
  }
}

int warps_for(int64_t num_items) {
  return static_cast<int>(std::clamp<int64_t>(ceil_div(num_items, kWarpSize), 1, kMaxThreads / kWarpSize));
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void furthest_point_sample_cuda(Context& context, const Clouds& clouds, const Clouds& sampled,
                                                       int64_t* samples) {
  dispatch_real(clouds.points.dtype, [&]<class Real>() {
    const DenseTensor points(context, clouds.points, kDTypeOf<Real>);
    const CloudTable table(context, clouds);
    const CloudTable slots(context, sampled);
    const OwnedBvh<Real> owned(context, points.view(), table.rows(), sampled.num_rows());
    const MortonBvh<Real> bvh = owned.bvh();
    const Scratch<LeafGroup<Real>> groups(context, bvh.total_blocks(1));
    const Scratch<Real> min_distances(context, bvh.total_blocks(0) * kWarpSize);
    const int num_warps = warps_for(ceil_div(clouds.num_rows() / clouds.num_clouds(), kWarpSize));
    launch(context, furthest_point_sample_forward_kernel<Real>, {clouds.num_clouds(), num_warps * kWarpSize}, bvh,
           points.view().as<Real>(), num_warps, slots.rows(), groups.data(), min_distances.data(), samples);
  });
}

DRIVEOPS_CUDA_LAUNCHER void furthest_point_sample_from_distances_cuda(Context& context, const TensorView& distances,
                                                                      int64_t num_samples, int64_t* samples) {
  dispatch_real(distances.dtype, [&]<class Real>() {
    const Scratch<Real> min_distances(context, distances.sizes[0] * distances.sizes[1]);
    const int num_warps = warps_for(distances.sizes[1]);
    launch(context, furthest_point_sample_from_distances_forward_kernel<Real>,
           {distances.sizes[0], num_warps * kWarpSize}, AnyTensor<3>(distances), distances.sizes[1], num_warps,
           num_samples, min_distances.data(), samples);
  });
}

}  // namespace driveops::gpu
