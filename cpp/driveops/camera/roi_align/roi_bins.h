// Upright RoIs as a locator for bin_max_pool.
#pragma once

#include <cstdint>

#include "driveops/camera/bin_max_pool/sample_bin.h"
#include "driveops/camera/roi_align/roi_table.h"

namespace driveops {

// The maximum pixels of a map on which a bin's samples can be numbered in 31 bits.
inline constexpr int64_t kMaxSearchedPixels = int64_t{1} << 28;

class RoiBins {
 public:
  DRIVEOPS_HOST_INLINE RoiBins(const RoiTable& rois, const Dims& input_size, const Dims& output_size)
      : rois_(rois), height_(input_size[2]), width_(input_size[3]), bins_y_(output_size[0]), bins_x_(output_size[1]) {}

  [[nodiscard]] DRIVEOPS_INLINE SampleBin at(int64_t index, int64_t bin) const {
    const RoiRow roi = rois_[index];
    if (!rois_.is_valid(roi)) return {SampleBin::kBadImage, 0, {}, {}};
    const auto lattice = RoiLattice::along(1, 0, &roi.values[1], bins_x_, bins_y_, rois_.options());
    const PixelWindow window = PixelWindow::around({0, width_}, {0, height_});
    return {
        static_cast<int64_t>(roi.values[0]), 0,
        line(lattice.along_row, bin % bins_x_, lattice.centre_x, lattice.along_row.step_x, window.left, window.right),
        line(lattice.along_column, bin / bins_x_, lattice.centre_y, lattice.along_column.step_y, window.top,
             window.bottom)};
  }

  // An adaptive bin is taken to have 2 by 2.
  [[nodiscard]] DRIVEOPS_HOST_INLINE double usual_samples() const {
    const int64_t ratio = rois_.options().sampling_ratio;
    return ratio > 0 ? static_cast<double>(ratio * ratio) : 4;
  }

 private:
  // The samples off the map are all 0, so one on each side stands for them.
  DRIVEOPS_INLINE static SampleLine line(const LatticeAxis& axis, int64_t bin, double centre, double step, double low,
                                         double high) {
    if (axis.num_samples == 0) return {};
    const LatticeRun all = axis.in_bin(static_cast<int>(bin));
    if (all.count <= kMaxUnclippedSamples) return {centre, step, all.first, static_cast<int32_t>(all.count)};
    const LatticeRun near = clip_run(all, centre, step, low, high);
    const double first = maximum(all.first, near.first - 1);
    return {centre, step, first,
            static_cast<int32_t>(minimum(all.first + all.count, near.first + near.count + 1) - first)};
  }

  RoiTable rois_;
  int64_t height_;
  int64_t width_;
  int32_t bins_y_;
  int32_t bins_x_;
};

}  // namespace driveops
