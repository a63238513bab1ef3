#include "driveops/camera/bev_pool/bev_pool.h"

#include "driveops/camera/bev_pool/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {

TensorView bev_pool(Context& context, const TensorView& feats, const TensorView& coords, const Dims& grid_size) {
  const Checker check("bev_pool");
  check.floating("feats", feats, {"N", "C"});
  check.indices("coords", coords, {{"N", feats.sizes[0]}, 4});
  check.integers("grid_size", grid_size, 4, 0);
  const Dims sizes{grid_size[0], feats.sizes[1], grid_size[1], grid_size[2], grid_size[3]};
  check.addressable("grid_size", sizes);

  const TensorView output = new_output(context, feats.dtype, sizes);
  if (output.numel() > 0) DRIVEOPS_KERNEL(context, bev_pool)(context, feats, coords, output);
  return output;
}

TensorView bev_pool_backward(Context& context, const TensorView& grad_output, const TensorView& coords) {
  const Checker check("bev_pool_backward");
  check.floating("grad_output", grad_output, {"B", "C", "D", "H", "W"});
  check.indices("coords", coords, {"N", 4});

  const TensorView grad_feats = new_output(context, grad_output.dtype, {coords.sizes[0], grad_output.sizes[1]});
  if (grad_feats.numel() > 0) DRIVEOPS_KERNEL(context, bev_pool_backward)(context, grad_output, coords, grad_feats);
  return grad_feats;
}

}  // namespace driveops
