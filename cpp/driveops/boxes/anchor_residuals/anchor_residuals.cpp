#include "driveops/boxes/anchor_residuals/anchor_residuals.h"

#include <string>

#include "driveops/boxes/anchor_residuals/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {

void refuse_anchor_match(int64_t found, int64_t num_boxes) {
  Checker("anchor_residuals").fail("matches", "below M=" + std::to_string(num_boxes), std::to_string(found));
}

TensorView anchor_residuals(Context& context, const TensorView& anchors, const TensorView& boxes,
                            const TensorView& matches, bool from_bottom) {
  const Checker check("anchor_residuals");
  check.floating("anchors", anchors, {"A", "D"});
  const int64_t num_columns = anchors.sizes[1];
  if (num_columns < 7) check.fail("anchors", "[A, D] with D at least 7", anchors.sizes.to_string());
  check.floating("boxes", boxes, {"B", "M", {"D", num_columns}});
  check.indices("matches", matches, {{"B", boxes.sizes[0]}, {"A", anchors.sizes[0]}});
  const Dims sizes{boxes.sizes[0], anchors.sizes[0], num_columns};
  check.addressable("anchors", sizes);

  const TensorView residuals = new_output(context, anchors.dtype, sizes);
  const ResidualJob job{AnyTensor<2>(anchors), AnyTensor<3>(boxes), AnyTensor<2>(matches), boxes.sizes[1], from_bottom};
  if (residuals.numel() > 0) DRIVEOPS_KERNEL(context, anchor_residuals)(context, job, residuals);
  return residuals;
}

}  // namespace driveops
