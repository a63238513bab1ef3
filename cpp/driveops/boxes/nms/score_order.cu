#include <algorithm>

#include "driveops/boxes/nms/descending_key.h"
#include "driveops/boxes/nms/score_order.cuh"
#include "driveops/core/any_array.h"

namespace driveops::gpu {
namespace {

enum class KeyPart : uint8_t { kWhole, kLow, kHigh };

// A thread per box: the radix-sort keys of the scores, taken in `order` unless that is null.
__global__ void __launch_bounds__(kBlockSize)
    nms_forward_sort_keys_kernel(AnyArray scores, int64_t stride, int64_t count, KeyPart part, const uint32_t* order,
                                 uint32_t* keys, InitBuffers init) {
  const int64_t position = thread_item();
  if (position < init.num_zeros) init.zeros[position] = 0;
  if (position < init.num_kept) init.kept[position] = -1;
  if (position >= count) return;
  const int64_t offset = (order == nullptr ? position : order[position]) * stride;
  keys[position] = part == KeyPart::kWhole
                       ? descending_key<uint32_t>(scores.real_at<float>(offset))
                       : static_cast<uint32_t>(descending_key<uint64_t>(scores.real_at<double>(offset)) >>
                                               (part == KeyPart::kHigh ? 32 : 0));
}

}  // namespace

ScoreOrder::ScoreOrder(Context& context, const TensorView& scores, const InitBuffers& init)
    : keys_(context, scores.numel()) {
  const Grid grid = thread_per_item(std::max({scores.numel(), init.num_zeros, init.num_kept}));
  const auto sort = [&](std::optional<RadixSort>& into, KeyPart part, const uint32_t* order) {
    launch(context, nms_forward_sort_keys_kernel, grid, AnyArray(scores), scores.strides[0], scores.numel(), part,
           order, keys_.data(), init);
    into.emplace(context, keys_.data(), scores.numel(), 32, order);
    return into->items();
  };
  order_ = scores.dtype == DType::kFloat64 ? sort(last_, KeyPart::kHigh, sort(first_, KeyPart::kLow, nullptr))
                                           : sort(last_, KeyPart::kWhole, nullptr);
}

}  // namespace driveops::gpu
