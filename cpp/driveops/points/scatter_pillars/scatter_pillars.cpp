#include "driveops/points/scatter_pillars/scatter_pillars.h"

#include <limits>

#include "driveops/core/checker.h"
#include "driveops/core/memory.h"
#include "driveops/points/scatter_pillars/kernels.h"

namespace driveops {
namespace {

void check_coords(const Checker& check, const TensorView& coords, const Axis& rows) {
  check.indices("coords", coords, {rows, 4});
  if (coords.sizes[0] > std::numeric_limits<int32_t>::max())
    check.fail("coords", "under 2^31 rows", coords.sizes.to_string());
}

}  // namespace

TensorView scatter_pillars(Context& context, const TensorView& features, const TensorView& coords,
                           const Dims& grid_size, Layout layout) {
  const Checker check("scatter_pillars");
  check.floating("features", features, {"N", "C"});
  check_coords(check, coords, {"N", features.sizes[0]});
  check.integers("grid_size", grid_size, 3, 0);
  const Dims sizes{grid_size[0], features.sizes[1], grid_size[1], grid_size[2]};
  check.addressable("grid_size", sizes);

  const TensorView canvas = new_output(context, features.dtype, sizes, layout);
  if (canvas.numel() > 0) DRIVEOPS_KERNEL(context, scatter_pillars)(context, features, coords, canvas);
  return canvas;
}

TensorView scatter_pillars_backward(Context& context, const TensorView& grad_output, const TensorView& coords) {
  const Checker check("scatter_pillars_backward");
  check.floating("grad_output", grad_output, {"B", "C", "H", "W"});
  check_coords(check, coords, "N");

  const TensorView grad_features = new_output(context, grad_output.dtype, {coords.sizes[0], grad_output.sizes[1]});
  if (grad_features.numel() > 0)
    DRIVEOPS_KERNEL(context, scatter_pillars_backward)(context, grad_output, coords, grad_features);
  return grad_features;
}

}  // namespace driveops
