#include <cstring>

#include "driveops/boxes/anchor_response_flags/kernels.h"
#include "driveops/core/cpu/copy.h"

namespace driveops::DRIVEOPS_ISA {

// Clearing the map is the bulk of the work. An image has too few boxes to repay a second thread.
void anchor_response_flags_cpu(Context& context, const TensorView& boxes, const AnchorGrid& grid,
                               const TensorView& flags) {
  clear_tensor(context, flags);
  dispatch_floating(boxes.dtype, [&]<class T>() {
    for (int64_t box = 0; box < boxes.sizes[0]; ++box) {
      const auto edge = [&](int column) {
        return widen(boxes.as<T>()[(box * boxes.strides[0]) + (column * boxes.strides[1])]);
      };
      const int64_t x = centre_cell(edge(0), edge(2), grid.stride_x, grid.width);
      const int64_t y = centre_cell(edge(1), edge(3), grid.stride_y, grid.height);
      if (!in_range(x, grid.width) || !in_range(y, grid.height)) continue;
      std::memset(flags.as<uint8_t>() + (((y * grid.width) + x) * grid.num_base_anchors), 1, grid.num_base_anchors);
    }
  });
}

}  // namespace driveops::DRIVEOPS_ISA
