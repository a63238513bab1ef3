#include <algorithm>

#include "driveops/camera/deform_conv2d/column_scale.cuh"
#include "driveops/core/any_array.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

template <class ValueAt>
__device__ __forceinline__ void raise_peak(uint32_t* peak, int64_t count, int64_t num_threads,
                                           const ValueAt& value_at) {
  uint32_t largest = 0;
#pragma unroll 4
  for (int64_t index = thread_item(); index < count; index += num_threads) {
    const uint32_t magnitude = std::bit_cast<uint32_t>(value_at(index)) & 0x7fffffffU;
    if (magnitude < 0x7f800000U) largest = maximum(largest, magnitude);
  }
  const uint32_t inverted = least_lane(~largest);
  if (lane_index() == 0) atomicMin(peak, inverted);
}

__global__ void __launch_bounds__(kBlockSize)
    deform_conv2d_peaks_kernel(const Float16* input, int64_t input_count, AnyArray mask, int64_t mask_count,
                               int64_t num_threads, uint32_t* peaks) {
  raise_peak(&peaks[0], input_count, num_threads, [&](int64_t index) { return widen(input[index]); });
  raise_peak(&peaks[1], mask_count, num_threads, [&](int64_t index) { return mask.real_at<float>(index); });
}

}  // namespace

ColumnScale find_column_scale(Context& context, const TensorView& input, const TensorView& mask, uint32_t* peaks) {
  const DenseTensor dense_mask(context, mask, mask.dtype,
                               mask.is_dense(Layout::kChannelsLast) ? Layout::kChannelsLast : Layout::kContiguous);
  const int64_t num_blocks = std::min(ceil_div(std::max(input.numel(), mask.numel()), kBlockSize),
                                      tuned("deform_conv_peak_blocks_per_sm") * num_multiprocessors());
  fill_bytes(context, peaks, 2 * sizeof(uint32_t), 0xff);
  launch(context, deform_conv2d_peaks_kernel, {num_blocks}, input.as<Float16>(), input.numel(),
         AnyArray(dense_mask.view()), mask.numel(), num_blocks * kBlockSize, peaks);
  return {peaks};
}

}  // namespace driveops::gpu
