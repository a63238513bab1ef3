// An elementwise comparison, fused with the fill that poisons a stale result.
#include "driveops/core/any_array.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/sparse/rulebook.h"
#include "driveops/sparse/stale_rules/stale_rules.h"

namespace driveops::gpu {
namespace {

// A warp that finds a difference fills the whole target. That is slow, but the usual case is then one launch.
__global__ void __launch_bounds__(kBlockSize)
    rulebook_check_stale_kernel(AnyTensor<2> indices, AnyTensor<2> coords, Partition rows, int64_t num_columns,
                                AnyArray target, int64_t count) {
  bool differs = false;
  for (int64_t row = rows[blockIdx.x].begin + thread_index(); row < rows[blockIdx.x].end; row += kBlockSize) {
#pragma unroll 1
    for (int64_t column = 0; column < num_columns; ++column)
      differs |= indices.integer_at(row, column) != coords.integer_at(row, column);
  }
  if (__ballot_sync(kFullWarpMask, differs) == 0) return;
#pragma unroll 1
  for (int64_t element = lane_index(); element < count; element += kWarpSize) {
    if (target.dtype == DType::kInt32) {
      target.at<int32_t>(element) = kBadRow;
    } else {
      target.set(element, kNaN<float>);
    }
  }
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void spoil_unless_equal_cuda(const Context& context, const TensorView& indices,
                                                    const TensorView& coords, const TensorView& target) {
  const Partition rows{coords.sizes[0], maximum<int64_t>(ceil_div(coords.sizes[0], num_multiprocessors()), kBlockSize)};
  launch(context, rulebook_check_stale_kernel, {rows.count()}, AnyTensor<2>(indices), AnyTensor<2>(coords), rows,
         coords.sizes[1], AnyArray(target), target.numel());
}

}  // namespace driveops::gpu
