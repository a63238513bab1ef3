#include "driveops/boxes/center_targets/center_targets.h"

#include <cmath>
#include <numeric>
#include <string>

#include "driveops/boxes/center_targets/kernels.h"
#include "driveops/boxes/draw_heatmaps/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

constexpr int64_t kMaxClassesPerTask = int64_t{1} << 24;  // so that all labels fit in int32

bool is_positive(double number) { return number > 0 && std::isfinite(number); }

void check_options(const Checker& check, const CenterTargetOptions& options) {
  if (options.num_classes.empty() || std::ssize(options.num_classes) > kMaxCenterTasks) {
    check.fail("num_classes", "for 1 to " + std::to_string(kMaxCenterTasks) + " tasks",
               std::to_string(options.num_classes.size()));
  }
  for (const int64_t count : options.num_classes) check.integer("num_classes", count, 0, kMaxClassesPerTask);
  check.integers("map_size", options.map_size, 2, 0, kMaxHeatmapSide);
  const auto voxel = options.voxel_size;
  if ((voxel.size() != 2 && voxel.size() != 3) || !is_positive(voxel[0]) || !is_positive(voxel[1]))
    check.fail("voxel_size", "2 or 3 numbers, with a finite and positive x and y", numbers_text(voxel));
  const auto range = options.point_range;
  if ((range.size() != 2 && range.size() != 6) || !std::isfinite(range[0]) || !std::isfinite(range[1]))
    check.fail("point_range", "2 or 6 numbers, with a finite min x and y first", numbers_text(range));
  if (!is_positive(options.stride)) check.fail("stride", "finite and positive", number_text(options.stride));
  check.integer("max_boxes", options.max_boxes, kUnlimited);
  if (std::isnan(options.min_overlap) || options.min_overlap < 0 || options.min_overlap > 1)
    check.fail("min_overlap", "from 0 to 1", number_text(options.min_overlap));
  check.integer("min_radius", options.min_radius, 0, kMaxCenterCells);
}

// The encoder's list [B, M, kPeakFields], as draw_heatmaps reads it.
Peaks peaks_in(const TensorView& list) {
  const auto field = [&](int first) {
    return TensorView{list.numel() > 0 ? list.as<int32_t>() + first : nullptr,
                      list.dtype,
                      {list.sizes[0], list.sizes[1]},
                      {list.strides[0], list.strides[1]}};
  };
  return {list, field(2), field(3)};
}

}  // namespace

CenterTargets center_targets(Context& context, const TensorView& boxes, const TensorView& labels,
                             const CenterTargetOptions& options) {
  const Checker check("center_targets");
  check.floating("boxes", boxes, {"B", "M", "7 + E"});
  if (boxes.sizes[2] < 7) check.fail("boxes", "[B, M, 7 + E]", boxes.sizes.to_string());
  const int64_t batch_size = boxes.sizes[0];
  const int64_t num_boxes = boxes.sizes[1];
  check.indices("labels", labels, {{"B", batch_size}, {"M", num_boxes}});
  check_options(check, options);
  const int64_t num_tasks = std::ssize(options.num_classes);
  const int64_t num_slots = options.max_boxes == kUnlimited ? num_boxes : options.max_boxes;
  const Dims maps{batch_size, std::reduce(options.num_classes.begin(), options.num_classes.end()), options.map_size[0],
                  options.map_size[1]};
  const Dims slots{batch_size, num_tasks, num_slots};
  const Dims rows{batch_size, num_tasks, num_slots, boxes.sizes[2] + 1};
  check.addressable("map_size", maps);
  check.addressable("max_boxes", rows);

  const CenterTargets targets{new_output(context, "heatmaps", boxes.dtype, maps),
                              new_output(context, "regression", boxes.dtype, rows),
                              new_output(context, "indices", DType::kInt64, slots),
                              new_output(context, "mask", DType::kBool, slots),
                              new_output(context, "box_indices", DType::kInt64, slots),
                              new_output(context, "cells", DType::kInt32, {batch_size, num_tasks, num_slots, 2}),
                              new_output(context, "radii", DType::kInt32, slots)};
  const ScratchTensor peaks(context, DType::kInt32, {batch_size, num_boxes, CenterEncoder::kPeakFields});
  CenterEncoder encoder{.boxes = AnyTensor<3>(boxes),
                        .labels = AnyTensor<2>(labels),
                        .batch_size = batch_size,
                        .num_boxes = num_boxes,
                        .num_slots = num_slots,
                        .num_targets = rows[3],
                        .height = maps[2],
                        .width = maps[3],
                        .origin = {options.point_range[0], options.point_range[1]},
                        .voxel_size = {options.voxel_size[0], options.voxel_size[1]},
                        .stride = options.stride,
                        .min_overlap = options.min_overlap,
                        .min_radius = static_cast<int32_t>(options.min_radius),
                        .log_sizes = options.log_sizes,
                        .truncate = options.truncate,
                        .regression = AnyArray(targets.regression),
                        .indices = targets.indices.as<int64_t>(),
                        .mask = targets.mask.as<bool>(),
                        .box_indices = targets.box_indices.as<int64_t>(),
                        .cells = targets.cells.as<int32_t>(),
                        .radii = targets.radii.as<int32_t>(),
                        .peaks = peaks.view().as<int32_t>()};
  int32_t end = 0;
  for (const int64_t count : options.num_classes) {
    end += static_cast<int32_t>(count);
    encoder.task_ends[encoder.num_tasks++] = end;
  }

  if (batch_size > 0) DRIVEOPS_KERNEL(context, center_targets)(context, encoder);
  if (targets.heatmaps.numel() > 0)
    DRIVEOPS_KERNEL(context, draw_heatmaps)(context, peaks_in(peaks.view()), targets.heatmaps);
  return targets;
}

}  // namespace driveops
