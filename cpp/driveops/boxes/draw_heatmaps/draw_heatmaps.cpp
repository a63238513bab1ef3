#include "driveops/boxes/draw_heatmaps/draw_heatmaps.h"

#include "driveops/boxes/draw_heatmaps/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {

TensorView draw_heatmaps(Context& context, const TensorView& cells, const TensorView& radii, const TensorView& labels,
                         int64_t num_classes, const Dims& map_size) {
  const Checker check("draw_heatmaps");
  check.indices("cells", cells, {"B", "N", 2});
  check.indices("radii", radii, {{"B", cells.sizes[0]}, {"N", cells.sizes[1]}});
  check.indices("labels", labels, {{"B", cells.sizes[0]}, {"N", cells.sizes[1]}});
  check.integer("num_classes", num_classes, 0);
  check.integers("map_size", map_size, 2, 0, kMaxHeatmapSide);
  const Dims sizes{cells.sizes[0], num_classes, map_size[0], map_size[1]};
  check.addressable("map_size", sizes);

  const TensorView heatmaps = new_output(context, DType::kFloat32, sizes);
  if (heatmaps.numel() > 0) DRIVEOPS_KERNEL(context, draw_heatmaps)(context, Peaks(cells, radii, labels), heatmaps);
  return heatmaps;
}

}  // namespace driveops
