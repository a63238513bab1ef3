// Prepares the RoIs for either pass: checks each, and computes its sampling grid and its bounding box on the map.
#include "driveops/camera/roi_align/placed_rois.cuh"

namespace driveops::gpu {
namespace {

// A thread per RoI. The sine and the divisions are double, which most GPUs are slow at, so they are done only here.
__global__ void __launch_bounds__(kBlockSize)
    roi_align_prepare_rois_kernel(UncheckedRois problem, DeviceRoi* rois, uint32_t* image_keys) {
  const int64_t index = thread_item();
  if (index >= problem.rois.count()) return;
  const RoiRow row = problem.rois[index];
  const double* roi = row.values;
  const bool valid = problem.rois.is_valid(row);
  if (image_keys != nullptr) image_keys[index] = valid ? static_cast<uint32_t>(roi[0]) : kNoKey;
  if (!valid) {
    rois[index] = {{}, kBadRoi, 0, {0, 0, {1, 0, 0, 0}, {1, 0, 0, 0}}};
    return;
  }
  const auto lattice = RoiLattice::of(&roi[1], problem.crops.sizes[3], problem.crops.sizes[2], problem.rois.options());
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
    : rois_(context, problem.rois.count()) {
  launch(context, roi_align_prepare_rois_kernel, thread_per_item(problem.rois.count()), problem, rois_.data(),
         image_keys);
}

}  // namespace driveops::gpu
