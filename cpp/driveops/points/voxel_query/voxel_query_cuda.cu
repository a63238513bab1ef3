// A warp per query. Its lanes take consecutive voxels of the window, so they read neighbouring memory, and a ballot
// keeps the hits in order.
#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/points/voxel_query/kernels.h"

namespace driveops::gpu {
namespace {

// A voxel's place in a window, or a step between two places.
struct Offset {
  int64_t z;
  int64_t y;
  int64_t x;
};

// Of the voxel with this number, which is at most a warp's size. So no division needs 64 bits.
__device__ __forceinline__ Offset offset_in(const VoxelWindow& window, int number) {
  const auto width = static_cast<int>(minimum<int64_t>(window.x.size(), kWarpSize + 1));
  const auto height = static_cast<int>(minimum<int64_t>(window.y.size(), kWarpSize + 1));
  return {number / width / height, number / width % height, number % width};
}

__device__ __forceinline__ Offset advanced(const VoxelWindow& window, const Offset& place, const Offset& step) {
  Offset sum{place.z + step.z, place.y + step.y, place.x + step.x};
  if (sum.x >= window.x.size()) sum = {sum.z, sum.y + 1, sum.x - window.x.size()};
  if (sum.y >= window.y.size()) sum = {sum.z + 1, sum.y - window.y.size(), sum.x};
  return sum;
}

template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    voxel_query_forward_kernel(VoxelSearch<Real> search, AnyTensor<4> grid, int64_t num_queries, int64_t num_samples,
                               int64_t* indices) {
  const int64_t query = warp_item();
  if (query >= num_queries) return;
  const int lane = lane_index();
  const VoxelWindow window = search.window_of(query);
  int64_t* found = indices + (query * num_samples);
  int64_t count = 0;
  int64_t filler = -1;
  if (!window.is_empty) {
    const Position<Real> centre = search.centre_of(query);
    const Offset step = offset_in(window, kWarpSize);
    for (Offset place = offset_in(window, lane); count < num_samples; place = advanced(window, place, step)) {
      const bool is_inside = place.z < window.z.size();
      if (__ballot_sync(kFullWarpMask, is_inside) == 0) break;
      const int64_t row = is_inside ? grid.integer_at(window.batch, window.z.begin + place.z, window.y.begin + place.y,
                                                      window.x.begin + place.x)
                                    : -1;
      const unsigned bad_rows = __ballot_sync(kFullWarpMask, row >= search.num_points());
      const bool is_reached = bad_rows == 0 || lane < first_lane(bad_rows);
      const bool is_hit = is_reached && row >= 0 && search.is_near(centre, search.point_at(row));
      const unsigned hits = __ballot_sync(kFullWarpMask, is_hit);
      if (count == 0 && hits != 0) filler = __shfl_sync(kFullWarpMask, row, first_lane(hits));
      const int64_t slot = count + __popc(hits & ((1U << lane) - 1));
      if (is_hit && slot < num_samples) found[slot] = row;
      count += __popc(hits);
      if (bad_rows != 0) {
        filler = -1;
        break;
      }
    }
  }
  for (int64_t slot = count + lane; slot < num_samples; slot += kWarpSize) found[slot] = filler;
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void voxel_query_cuda(Context& context, const VoxelQueryProblem& problem,
                                             const TensorView& indices) {
  const DenseTensor points(context, problem.inputs.points, problem.real);
  const DenseTensor queries(context, problem.inputs.queries, problem.real);
  dispatch_real(problem.real, [&]<class Real>() {
    launch(context, voxel_query_forward_kernel<Real>, warp_per_item(indices.sizes[0]),
           VoxelSearch<Real>(problem, points.view().as<Real>(), queries.view().as<Real>()),
           AnyTensor<4>(problem.inputs.index_grid), indices.sizes[0], indices.sizes[1], indices.as<int64_t>());
  });
}

}  // namespace driveops::gpu
