// Reads RoIs of either form, on any device.
#pragma once

#include <cmath>
#include <cstdint>

#include "driveops/camera/roi_align/lattice.h"
#include "driveops/core/any_array.h"

namespace driveops {

// Image, centre x, centre y, width, height and angle.
struct RoiRow {
  double values[6];
};

class RoiTable {
 public:
  // `rois` has those six columns, or five: image, x1, y1, x2, y2.
  DRIVEOPS_HOST_INLINE RoiTable(const TensorView& rois, int64_t batch_size, const RoiAlignOptions& options)
      : rois_(rois),
        count_(rois.sizes[0]),
        is_rotated_(rois.sizes[1] == 6),
        batch_size_(batch_size),
        options_(options) {}

  [[nodiscard]] DRIVEOPS_INLINE int64_t count() const { return count_; }
  [[nodiscard]] DRIVEOPS_INLINE const RoiAlignOptions& options() const { return options_; }

  DRIVEOPS_INLINE RoiRow operator[](int64_t index) const {
    const auto at = [&](int column) DRIVEOPS_INLINE_LAMBDA { return rois_.real_at<double>(index, column); };
    if (is_rotated_) return {{at(0), at(1), at(2), at(3), at(4), at(5)}};
    // A side that is raised to one pixel keeps its first corner, not its centre.
    const auto centre = [&](double first, double side) DRIVEOPS_INLINE_LAMBDA {
      return first + ((options_.aligned ? side : maximum(side, 1 / options_.spatial_scale)) / 2);
    };
    const double width = at(3) - at(1);
    const double height = at(4) - at(2);
    return {{at(0), centre(at(1), width), centre(at(2), height), width, height, 0}};
  }

  [[nodiscard]] DRIVEOPS_INLINE bool is_finite(const RoiRow& roi) const {
    bool finite = true;
    DRIVEOPS_UNROLL(6)
    for (int column = 0; column < 6; ++column) {
      finite = finite && std::isfinite(scaled_column(roi.values[column], column, options_.spatial_scale));
    }
    return finite;
  }

  [[nodiscard]] DRIVEOPS_INLINE bool is_valid(const RoiRow& roi) const {
    return is_finite(roi) && roi.values[0] >= 0 && roi.values[0] < static_cast<double>(batch_size_);
  }

 private:
  AnyTensor<2> rois_;
  int64_t count_;
  bool is_rotated_;
  int64_t batch_size_;
  RoiAlignOptions options_;
};

}  // namespace driveops
