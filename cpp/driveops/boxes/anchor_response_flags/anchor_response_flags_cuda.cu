// A scatter of ones into a cleared map.
#include "driveops/boxes/anchor_response_flags/kernels.h"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/launch.cuh"

namespace driveops::gpu {
namespace {

// A thread per box and anchor. Boxes in one cell all write the same 1.
template <class T>
__global__ void __launch_bounds__(kBlockSize)
    anchor_response_flags_forward_kernel(TensorView boxes, AnchorGrid grid, uint8_t* flags) {
  const int64_t box = thread_item() / grid.num_base_anchors;
  if (box >= boxes.sizes[0]) return;
  const int64_t first = first_anchor<T>(boxes, box, grid);
  if (first != kOutOfBounds) flags[first + (thread_item() % grid.num_base_anchors)] = 1;
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void anchor_response_flags_cuda(Context& context, const TensorView& boxes,
                                                       const AnchorGrid& grid, const TensorView& flags) {
  clear_tensor(context, flags);
  dispatch_floating(boxes.dtype, [&]<class T>() {
    launch(context, anchor_response_flags_forward_kernel<T>, thread_per_item(boxes.sizes[0] * grid.num_base_anchors),
           boxes, grid, flags.as<uint8_t>());
  });
}

}  // namespace driveops::gpu
