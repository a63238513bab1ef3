// A RoI's lattice is its rotated grid of sampling points. This is the geometry of both passes.
#pragma once

#include <cmath>
#include <cstdint>

#include "driveops/camera/roi_align/roi_align.h"
#include "driveops/core/arithmetic.h"

namespace driveops {

// A column of a row of `rois` in the map's units. All six must be finite.
DRIVEOPS_INLINE double scaled_column(double value, int column, double spatial_scale) {
  return column == 0 || column == 5 ? value : value * spatial_scale;
}

// A rectangle of the map, in pixels.
struct PixelWindow {
  double left;
  double top;
  double right;
  double bottom;

  // Holds every sample that reads one of these pixels, with a pixel to spare for rounding.
  DRIVEOPS_INLINE static PixelWindow around(Range columns, Range rows) {
    return {static_cast<double>(columns.begin - 2), static_cast<double>(rows.begin - 2),
            static_cast<double>(columns.end + 1), static_cast<double>(rows.end + 1)};
  }
};

// A row of up to this many samples costs less than clipping it.
inline constexpr double kMaxUnclippedSamples = 32;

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
  [[nodiscard]] DRIVEOPS_INLINE LatticeRun in_bin(int bin) const {
    return {all().first + (bin * samples_per_bin), samples_per_bin};
  }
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
    return along(std::cos(roi[4]), options.clockwise ? -std::sin(roi[4]) : std::sin(roi[4]), roi, bins_x, bins_y,
                 options);
  }

  // The same with the angle's cosine and sine, anticlockwise on screen.
  DRIVEOPS_INLINE static RoiLattice along(double cosine, double sine, const double* roi, int64_t bins_x, int64_t bins_y,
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
    return {(roi[0] * options.spatial_scale) - shift, (roi[1] * options.spatial_scale) - shift,
            axis(roi[2], bins_x, cosine, -sine), axis(roi[3], bins_y, sine, cosine)};
  }

  [[nodiscard]] DRIVEOPS_INLINE double sample_weight() const {
    return 1 / along_row.samples_per_bin / along_column.samples_per_bin;
  }

  // The rows and columns of the map that the samples read, and at least one if it has any.
  [[nodiscard]] DRIVEOPS_INLINE Range rows_read(int64_t height) const {
    return pixels_read(centre_y, along_row.step_y, along_column.step_y, height);
  }
  [[nodiscard]] DRIVEOPS_INLINE Range columns_read(int64_t width) const {
    return pixels_read(centre_x, along_row.step_x, along_column.step_x, width);
  }

  // Of a run along one of the two axes, the part whose lines of samples, normal to that axis, may cross a window.
  [[nodiscard]] DRIVEOPS_INLINE LatticeRun lines_in(const PixelWindow& window, const LatticeAxis& axis,
                                                    LatticeRun run) const {
    const double step = std::abs(axis.step_x) + std::abs(axis.step_y);
    if (step == 0) return run;
    // Projects on the axis. Its direction need not have unit length.
    const double unit_x = axis.step_x / step;
    const double unit_y = axis.step_y / step;
    const double reach =
        (std::abs(unit_x) * (window.right - window.left) / 2) + (std::abs(unit_y) * (window.bottom - window.top) / 2);
    const double start = (unit_x * (centre_x - ((window.left + window.right) / 2))) +
                         (unit_y * (centre_y - ((window.top + window.bottom) / 2)));
    return clip_run(run, start, (unit_x * axis.step_x) + (unit_y * axis.step_y), -reach, reach);
  }

  // Of a run in the row whose middle is at (x, y), the samples that may lie in a window.
  [[nodiscard]] DRIVEOPS_INLINE LatticeRun samples_in(const PixelWindow& window, double x, double y,
                                                      LatticeRun run) const {
    const LatticeRun across = clip_run(run, x, along_row.step_x, window.left, window.right);
    return clip_run(across, y, along_row.step_y, window.top, window.bottom);
  }

 private:
  // With a pixel to spare on each side, for rounding.
  [[nodiscard]] DRIVEOPS_INLINE Range pixels_read(double centre, double row_step, double column_step,
                                                  int64_t size) const {
    const double reach = std::abs(along_row.all().first * row_step) + std::abs(along_column.all().first * column_step);
    const double last = size > 0 ? static_cast<double>(size - 1) : 0;
    const double first = clamp_value(centre - reach - 1, 0, last);
    return {static_cast<int64_t>(first), static_cast<int64_t>(clamp_value(centre + reach + 2, first, last)) + 1};
  }
};

}  // namespace driveops
