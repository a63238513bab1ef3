// An amax reduction of the input and the mask, by warp shuffles and atomics, for the scale of float16 im2col columns.
#include <algorithm>

#include "driveops/camera/deform_conv2d/column_scale.cuh"
#include "driveops/core/any_array.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

template <class ValueAt>
__device__ __forceinline__ void update_amax(uint32_t* amax, int64_t count, int64_t num_threads,
                                            const ValueAt& value_at) {
  uint32_t largest = 0;
#pragma unroll 4
  for (int64_t index = thread_item(); index < count; index += num_threads) {
    const uint32_t magnitude = std::bit_cast<uint32_t>(value_at(index)) & 0x7fffffffU;
    if (magnitude < 0x7f800000U) largest = maximum(largest, magnitude);
  }
  const uint32_t inverted = warp_reduce_min(~largest);
  if (lane_index() == 0) atomicMin(amax, inverted);
}

__global__ void __launch_bounds__(kBlockSize)
    deform_conv2d_amax_kernel(const Float16* input, int64_t input_count, AnyArray mask, int64_t mask_count,
                              int64_t num_threads, uint32_t* amaxes) {
  update_amax(&amaxes[0], input_count, num_threads, [&](int64_t index) { return widen(input[index]); });
  update_amax(&amaxes[1], mask_count, num_threads, [&](int64_t index) { return mask.real_at<float>(index); });
}

}  // namespace

ColumnScale compute_column_scale(Context& context, const TensorView& input, const TensorView& mask, uint32_t* amaxes) {
  const DenseTensor dense_mask(context, mask, mask.dtype,
                               mask.is_dense(Layout::kChannelsLast) ? Layout::kChannelsLast : Layout::kContiguous);
  const int64_t num_blocks = std::min(ceil_div(std::max(input.numel(), mask.numel()), kBlockSize),
                                      tuned("deform_conv_amax_blocks_per_sm") * num_multiprocessors());
  memset_async(context, amaxes, 2 * sizeof(uint32_t), 0xff);
  launch(context, deform_conv2d_amax_kernel, {num_blocks}, input.as<Float16>(), input.numel(),
         AnyArray(dense_mask.view()), mask.numel(), num_blocks * kBlockSize, amaxes);
  return {amaxes};
}

}  // namespace driveops::gpu
