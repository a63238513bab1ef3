#include <cstring>

#include "driveops/boxes/anchor_response_flags/kernels.h"
#include "driveops/core/cpu/copy.h"

namespace driveops::DRIVEOPS_ISA {

// Single-threaded: clearing the map is the bulk of the work, and an image has few boxes.
void anchor_response_flags_cpu(Context& context, const TensorView& boxes, const AnchorGrid& grid,
                               const TensorView& flags) {
  if (context.is_planning()) return;
  clear_tensor(context, flags);
  dispatch_floating(boxes.dtype, [&]<class T>() {
    for (int64_t box = 0; box < boxes.sizes[0]; ++box) {
      const int64_t first = first_anchor<T>(boxes, box, grid);
      if (first != kOutOfBounds) std::memset(flags.as<uint8_t>() + first, 1, grid.num_base_anchors);
    }
  });
}

}  // namespace driveops::DRIVEOPS_ISA
