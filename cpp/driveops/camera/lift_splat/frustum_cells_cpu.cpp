// Unprojects each pixel and depth to its cell in float64. A task owns some depths of one camera.
#include "driveops/camera/lift_splat/kernels.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {

void frustum_cells_cpu(Context& context, const Rig& rig, const TensorView& cells) {
  const int64_t num_depths = cells.sizes[2];
  const auto height = static_cast<int32_t>(cells.sizes[3]);
  const auto width = static_cast<int32_t>(cells.sizes[4]);
  const Workers workers(context, 8 * static_cast<double>(cells.numel()));
  const Partition depths = workers.split(num_depths, cells.sizes[0] * cells.sizes[1]);
  workers.run(cells.sizes[0] * cells.sizes[1] * depths.count(), [&](int64_t task, int) {
    const int64_t camera = task / depths.count();
    const Range bins = depths[task % depths.count()];
    const CameraFrustum<double> frustum = rig.frustum(camera);
    int32_t* row = cells.as<int32_t>() + (((camera * num_depths) + bins.begin) * height * width);
    for (int64_t bin = bins.begin; bin < bins.end; ++bin) {
      const double depth = rig.depth(bin);
      for (int32_t y = 0; y < height; ++y, row += width) {
        const int32_t count = width;  // which no cell can then overwrite, so that the loop runs on vectors
        for (int32_t x = 0; x < count; ++x) row[x] = frustum.cell(rig.u(x), rig.v(y), depth);
      }
    }
  });
}

}  // namespace driveops::DRIVEOPS_ISA
