#include "driveops/boxes/anchor_response_flags/anchor_response_flags.h"

#include "driveops/boxes/anchor_response_flags/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {

TensorView anchor_response_flags(Context& context, const TensorView& boxes, const Dims& featmap_size,
                                 const Dims& stride, int64_t num_base_anchors) {
  const Checker check("anchor_response_flags");
  check.floating("boxes", boxes, {"N", 4});
  check.integers("featmap_size", featmap_size, 2, 0);
  check.integers("stride", stride, 2, 1);
  check.integer("num_base_anchors", num_base_anchors, 0);
  const AnchorGrid grid{featmap_size[0], featmap_size[1], stride[0], stride[1], num_base_anchors};
  check.addressable("featmap_size", {grid.height, grid.width, num_base_anchors});

  const TensorView flags = new_output(context, DType::kUInt8, {grid.height * grid.width * num_base_anchors});
  if (flags.numel() > 0) DRIVEOPS_KERNEL(context, anchor_response_flags)(context, boxes, grid, flags);
  return flags;
}

}  // namespace driveops
