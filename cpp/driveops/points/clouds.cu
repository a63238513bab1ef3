// The exclusive scan from the clouds' counts to their offsets, validated on the GPU without synchronizing.
#include <string>

#include "driveops/core/any_array.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/points/cloud_rows.h"

namespace driveops::gpu {
namespace {

// A warp scan, in one warp. A bad count is read as one that is too large, so the total shows it.
__global__ void __launch_bounds__(kWarpSize)
    cloud_offsets_scan_kernel(AnyTensor<1> counts, int64_t num_clouds, int64_t num_rows, int32_t* starts) {
  int64_t total = 0;
  for (int64_t first = 0; first < num_clouds; first += kWarpSize) {
    const int64_t cloud = first + lane_index();
    int64_t sum = cloud < num_clouds ? counts.integer_at(cloud) : 0;
    if (!in_range(sum, num_rows + 1)) sum = num_rows + 1;
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int64_t earlier = __shfl_sync(kFullWarpMask, sum, maximum(lane_index() - distance, 0));
      if (lane_index() >= distance) sum += earlier;
    }
    if (cloud < num_clouds) starts[cloud + 1] = static_cast<int32_t>(total + sum);
    total += __shfl_sync(kFullWarpMask, sum, kWarpSize - 1);
  }
  if (lane_index() == 0) starts[0] = 0;
  if (total == num_rows) return;
  for (int64_t cloud = lane_index(); cloud < num_clouds; cloud += kWarpSize) starts[cloud + 1] = 0;
}

__global__ void __launch_bounds__(kWarpSize) cloud_offsets_check_kernel(CloudRows rows, int64_t* are_bad) {
  if (lane_index() == 0) *are_bad = rows.has_bad_counts() ? 1 : 0;
}

}  // namespace

void check_counts(Context& context, const Checker& check, const char* name, const CloudRows& rows) {
  if (rows.starts == nullptr) return;
  const Scratch<int64_t> are_bad(context, 1);
  launch(context, cloud_offsets_check_kernel, {1, kWarpSize}, rows, are_bad.data());
  if (copy_to_host(context, are_bad.data()) != 0)
    check.fail(name, "sizes that sum to " + std::to_string(rows.num_rows), "a size below 0 or another sum");
}

void scan_counts(const Context& context, const TensorView& counts, int64_t num_rows, int32_t* starts) {
  launch(context, cloud_offsets_scan_kernel, {1, kWarpSize}, AnyTensor<1>(counts), counts.sizes[0], num_rows, starts);
}

}  // namespace driveops::gpu
