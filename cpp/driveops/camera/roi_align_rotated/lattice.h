// Where the samples of a rotated RoI lie: the geometry of both passes.
#pragma once

#include <cmath>
#include <cstdint>

#include "driveops/camera/roi_align_rotated/roi_align_rotated.h"
#include "driveops/core/arithmetic.h"

namespace driveops {

// A rectangle of the map, in pixels.
struct Window {
  double left;
  double top;
  double right;
  double bottom;
};

// `count` samples, from the one that lies `first` steps from the RoI's centre.
struct LatticeRun {
  double first;
  double count;
};

// One direction of a RoI. Counts are whole numbers up to 2^50, held as double like the positions they enter.
struct LatticeAxis {
  double samples_per_bin;
  double num_samples;
  double step_x;  // pixels from one sample to the next
  double step_y;

  [[nodiscard]] DRIVEOPS_INLINE LatticeRun all() const { return {(1 - num_samples) / 2, num_samples}; }
};

// The part of a run for which `start + step * steps` may lie from `low` to `high`. Its length is bounded
// by that interval's even where huge values round arbitrarily, and overflow leaves it empty.
DRIVEOPS_INLINE LatticeRun clip_run(LatticeRun run, double start, double step, double low, double high) {
  if (step == 0) return {run.first, start >= low && start <= high ? run.count : 0};
  const double entry = ((step > 0 ? low : high) - start) / step;
  const double exit = ((step > 0 ? high : low) - start) / step;
  const double skipped = clamp_value(std::ceil(entry - run.first), 0.0, run.count);
  const double reached = clamp_value(std::floor(exit - run.first) + 1, 0.0, run.count);
  return {run.first + skipped, clamp_value(reached - skipped, 0.0, std::floor((high - low) / std::abs(step)) + 2)};
}

// The sample `u` steps along a row and `v` steps along a column lies at centre + u * row step + v * column step.
struct RoiLattice {
  double centre_x;
  double centre_y;
  LatticeAxis along_row;
  LatticeAxis along_column;

  // `roi` is centre x, centre y, width, height, angle.
  DRIVEOPS_INLINE static RoiLattice of(const double* roi, int64_t bins_x, int64_t bins_y,
                                       const RoiAlignOptions& options) {
    const auto axis = [&](double side, int64_t bins, double unit_x, double unit_y) DRIVEOPS_INLINE_LAMBDA {
      const double scaled = side * options.spatial_scale;
      const double length = options.aligned || scaled > 1 ? scaled : 1;
      const double per_bin = options.sampling_ratio > 0 ? static_cast<double>(options.sampling_ratio)
                                                        : std::ceil(length / static_cast<double>(bins));
      const double count = per_bin * static_cast<double>(bins);
      // More samples than this cannot be numbered exactly, and the share of them on any map is negligible.
      if (per_bin < 1 || count > 0x1p50) return LatticeAxis{1, 0, 0, 0};
      return LatticeAxis{per_bin, count, length / count * unit_x, length / count * unit_y};
    };
    const double shift = options.aligned ? 0.5 : 0;
    const double cosine = std::cos(roi[4]);
    const double sine = options.clockwise ? -std::sin(roi[4]) : std::sin(roi[4]);
    return {(roi[0] * options.spatial_scale) - shift, (roi[1] * options.spatial_scale) - shift,
            axis(roi[2], bins_x, cosine, -sine), axis(roi[3], bins_y, sine, cosine)};
  }

  [[nodiscard]] DRIVEOPS_INLINE double sample_weight() const {
    return 1 / along_row.samples_per_bin / along_column.samples_per_bin;
  }

  // How far above and below the centre the samples reach.
  [[nodiscard]] DRIVEOPS_INLINE double reach_y() const {
    return std::abs(along_row.all().first * along_row.step_y) +
           std::abs(along_column.all().first * along_column.step_y);
  }

  // The rows of samples that may cross a window.
  [[nodiscard]] DRIVEOPS_INLINE LatticeRun rows_in(const Window& window) const {
    const double step = std::abs(along_column.step_x) + std::abs(along_column.step_y);
    if (step == 0) return along_column.all();
    // Projects on the columns' direction, which is normal to the rows. It need not have unit length.
    const double unit_x = along_column.step_x / step;
    const double unit_y = along_column.step_y / step;
    const double reach =
        (std::abs(unit_x) * (window.right - window.left) / 2) + (std::abs(unit_y) * (window.bottom - window.top) / 2);
    const double start = (unit_x * (centre_x - ((window.left + window.right) / 2))) +
                         (unit_y * (centre_y - ((window.top + window.bottom) / 2)));
    return clip_run(along_column.all(), start, (unit_x * along_column.step_x) + (unit_y * along_column.step_y), -reach,
                    reach);
  }

  // The samples that may lie in a window, of the row whose middle is at (x, y).
  [[nodiscard]] DRIVEOPS_INLINE LatticeRun columns_in(const Window& window, double x, double y) const {
    const LatticeRun across = clip_run(along_row.all(), x, along_row.step_x, window.left, window.right);
    return clip_run(across, y, along_row.step_y, window.top, window.bottom);
  }
};

}  // namespace driveops
