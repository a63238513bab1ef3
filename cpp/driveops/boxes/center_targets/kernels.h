// The kernels' arguments, and the geometry that both devices share.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "driveops/boxes/center_targets/center_targets.h"
#include "driveops/core/any_array.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/context.h"
#include "driveops/core/cuda_library.h"
#include "driveops/core/isa.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

inline constexpr int kMaxCenterTasks = 64;
inline constexpr int64_t kMaxCenterCells = int64_t{1} << 30;  // where cells and radii saturate
inline constexpr int32_t kNoRadius = -1;

// CenterNet's radius for a footprint in cells. It takes the least of three expressions, which is always this one. That
// is not the root of its quadratic, but training recipes rely on it. Each product is in the order of mmdetection3d's,
// because the result is truncated.
template <class Real>
DRIVEOPS_INLINE Real gaussian_radius(Real along_x, Real along_y, double min_overlap) {
  const Real linear = static_cast<Real>(-2 * min_overlap) * (along_x + along_y);
  const Real constant = static_cast<Real>(min_overlap - 1) * along_x * along_y;
  return (linear + std::sqrt((linear * linear) - (static_cast<Real>(16 * min_overlap) * constant))) / 2;
}

struct SineAndCosine {
  DRIVEOPS_INLINE explicit SineAndCosine(double angle) {
#ifdef __CUDA_ARCH__  // where sin and cos keep a table on the stack
    sincospi(angle * std::numbers::inv_pi, &sine, &cosine);
#else
    sine = std::sin(angle);
    cosine = std::cos(angle);
#endif
  }

  double sine = 0;
  double cosine = 0;
};

// Writes the slots, and lists the Gaussians to draw. Slots are numbered through the batch and the tasks.
struct CenterEncoder {
  static constexpr int kPeakFields = 4;  // column, row, radius and label

  // The task that has this label, or -1.
  [[nodiscard]] DRIVEOPS_INLINE int task_of(int64_t label) const {
    if (!in_range(label, task_ends[num_tasks - 1])) return -1;
    int task = 0;
    while (label >= task_ends[task]) ++task;
    return task;
  }

  [[nodiscard]] DRIVEOPS_INLINE int32_t* peak_of(int64_t sample, int64_t box) const {
    return peaks + (((sample * num_boxes) + box) * kPeakFields);
  }

  DRIVEOPS_INLINE void leave_undrawn(int64_t sample, int64_t box) const { peak_of(sample, box)[3] = -1; }

  DRIVEOPS_INLINE void clear_slot(int64_t slot) const {
    clear_targets(slot);
    box_indices[slot] = -1;
    cells[2 * slot] = cells[(2 * slot) + 1] = 0;
    radii[slot] = kNoRadius;
  }

  DRIVEOPS_INLINE void clear_targets(int64_t slot) const {
    for (int64_t column = 0; column < num_targets; ++column) regression.set((slot * num_targets) + column, 0.0F);
    indices[slot] = 0;
    mask[slot] = false;
  }

  template <class Real>
  DRIVEOPS_INLINE void fill_slot(int64_t slot, int64_t sample, int64_t box) const {
    const auto value = [&](int64_t column) DRIVEOPS_INLINE_LAMBDA { return boxes.real_at<Real>(sample, box, column); };
    // Two divisions, as in the libraries: any other form moves centres that lie on a cell's border.
    const auto in_cells = [&](Real length, int axis) DRIVEOPS_INLINE_LAMBDA {
      return length / static_cast<Real>(voxel_size[axis]) / static_cast<Real>(stride);
    };
    const auto saturated = [](Real number) DRIVEOPS_INLINE_LAMBDA {
      return static_cast<int32_t>(clamp_value(number, Real{-kMaxCenterCells}, Real{kMaxCenterCells}));
    };
    const Real x = in_cells(value(0) - static_cast<Real>(origin[0]), 0);
    const Real y = in_cells(value(1) - static_cast<Real>(origin[1]), 1);
    const Real along_x = in_cells(value(3), 0);
    const Real along_y = in_cells(value(4), 1);
    const Real reach = gaussian_radius(along_x, along_y, min_overlap);
    const bool is_finite = magnitude(x) < kInf<Real> && magnitude(y) < kInf<Real> && reach < kInf<Real>;
    const int32_t radius = is_finite && along_x > 0 && along_y > 0 ? maximum(saturated(reach), min_radius) : kNoRadius;
    const int32_t column = saturated(truncate ? x : round_down(x));
    const int32_t row = saturated(truncate ? y : round_down(y));
    box_indices[slot] = box;
    cells[2 * slot] = column;
    cells[(2 * slot) + 1] = row;
    radii[slot] = radius;
    if (radius == kNoRadius || !in_range(column, width) || !in_range(row, height)) {
      clear_targets(slot);
      leave_undrawn(sample, box);
      return;
    }

    int32_t* peak = peak_of(sample, box);
    peak[0] = column;
    peak[1] = row;
    peak[2] = radius;
    peak[3] = static_cast<int32_t>(labels.integer_at(sample, box));
    indices[slot] = (row * width) + column;
    mask[slot] = true;

    const int64_t first = slot * num_targets;
    const SineAndCosine heading(value(6));
    regression.set(first, x - static_cast<Real>(column));
    regression.set(first + 1, y - static_cast<Real>(row));
    regression.set(first + 2, value(2));
    for (int axis = 3; axis < 6; ++axis) regression.set(first + axis, log_sizes ? std::log(value(axis)) : value(axis));
    regression.set(first + 6, heading.sine);
    regression.set(first + 7, heading.cosine);
    for (int64_t extra = 8; extra < num_targets; ++extra) regression.set(first + extra, value(extra - 1));
  }

  AnyTensor<3> boxes;
  AnyTensor<2> labels;
  int64_t batch_size;
  int64_t num_boxes;  // per sample
  int64_t num_slots;  // per sample and task
  int64_t num_targets;
  int64_t height;
  int64_t width;
  double origin[2];
  double voxel_size[2];
  double stride;
  double min_overlap;
  int32_t min_radius;
  bool log_sizes;
  bool truncate;

  AnyArray regression;
  int64_t* indices;
  bool* mask;
  int64_t* box_indices;
  int32_t* cells;
  int32_t* radii;
  int32_t* peaks;  // [B, M, kPeakFields]. Of a box that is not drawn, only the label is written

  int num_tasks = 0;
  int32_t task_ends[kMaxCenterTasks] = {};  // one past each task's last label
};

DRIVEOPS_DECLARE_CPU_KERNELS(void center_targets_cpu(Context& context, const CenterEncoder& encoder);)

DRIVEOPS_CUDA_LAUNCHER void center_targets_cuda(Context& context, const CenterEncoder& encoder);

}  // namespace driveops
