#include "driveops/camera/roi_align_rotated/placed_rois.cuh"
#include "driveops/core/cuda/elements.cuh"

namespace driveops::gpu {
namespace {

// A thread per RoI. The sine and the divisions are double, which most GPUs are slow at, so they are done only here.
__global__ void __launch_bounds__(kBlockSize)
    place_rois(UncheckedRois problem, AnyArray table, DeviceRoi* rois, uint32_t* image_keys) {
  const int64_t index = thread_item();
  if (index >= problem.rois.sizes[0]) return;
  double roi[6];
  bool valid = true;
#pragma unroll
  for (int column = 0; column < 6; ++column) {
    roi[column] = table.real_at<double>((index * problem.rois.strides[0]) + (column * problem.rois.strides[1]));
    valid = valid && std::isfinite(scaled_column(roi[column], column, problem.options.spatial_scale));
  }
  valid = valid && roi[0] >= 0 && roi[0] < static_cast<double>(problem.map.sizes[0]);
  if (image_keys != nullptr) image_keys[index] = valid ? static_cast<uint32_t>(roi[0]) : kNoKey;
  if (!valid) {
    rois[index] = {{}, kBadRoi, 0, {0, 0, {1, 0, 0, 0}, {1, 0, 0, 0}}};
    return;
  }
  const auto lattice = RoiLattice::of(&roi[1], problem.crops.sizes[3], problem.crops.sizes[2], problem.options);
  const Range columns = lattice.columns_read(problem.map.sizes[3]);
  const Range rows = lattice.rows_read(problem.map.sizes[2]);
  rois[index] = {{static_cast<int32_t>(columns.begin), static_cast<int32_t>(rows.begin),
                  static_cast<int32_t>(columns.end), static_cast<int32_t>(rows.end)},
                 static_cast<int64_t>(roi[0]),
                 lattice.sample_weight(),
                 lattice};
}

}  // namespace

DeviceRois::DeviceRois(Context& context, const UncheckedRois& problem, uint32_t* image_keys)
    : rois_(context, problem.rois.sizes[0]) {
  launch(context, place_rois, thread_per_item(problem.rois.sizes[0]), problem, AnyArray(problem.rois), rois_.data(),
         image_keys);
}

}  // namespace driveops::gpu
