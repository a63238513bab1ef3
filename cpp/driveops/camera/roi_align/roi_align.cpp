#include "driveops/camera/roi_align/roi_align.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <string>
#include <tuple>

#include "driveops/camera/feature_level.h"
#include "driveops/camera/roi_align/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

constexpr int64_t kMaxOutputSide = 4096;  // offsets of bins have 32 bits
constexpr int64_t kMaxSamplingRatio = 1024;
constexpr int64_t kMaxSamplesPerSide = 8192;  // or the two limits together would allow hours for one RoI

void check_settings(const Checker& check, const Dims& input_size, const Dims& output_size,
                    const RoiAlignOptions& options) {
  check_exact_sides(check, "input", input_size, input_size[2], input_size[3]);
  check.integers("output_size", output_size, 2, 1, kMaxOutputSide);
  if (!std::isfinite(options.spatial_scale) || options.spatial_scale <= 0) {
    check.fail("spatial_scale", "positive and finite", number_text(options.spatial_scale));
  }
  if (options.sampling_ratio > kMaxSamplingRatio) {
    check.fail("sampling_ratio", "at most " + std::to_string(kMaxSamplingRatio),
               std::to_string(options.sampling_ratio));
  }
  if (std::max(output_size[0], output_size[1]) * std::max<int64_t>(options.sampling_ratio, 0) > kMaxSamplesPerSide) {
    check.fail("sampling_ratio",
               "such that a side of a crop has at most " + std::to_string(kMaxSamplesPerSide) + " samples",
               std::to_string(options.sampling_ratio) + " for " + output_size.to_string() + " bins");
  }
}

// Not for CUDA, where reading them would wait for the GPU.
void check_rois(const Checker& check, const TensorView& rois, const RoiTable& table, int64_t batch_size) {
  for (int64_t index = 0; index < table.count(); ++index) {
    const RoiRow roi = table[index];
    if (table.is_valid(roi)) continue;
    for (int column = 0; column < rois.sizes[1]; ++column) {
      const double scaled = scaled_column(rois.real_at({index, column}), column, table.options().spatial_scale);
      if (!std::isfinite(scaled))
        check.fail("rois", "finite", number_text(scaled) + " at " + Dims{index, column}.to_string());
    }
    if (!table.is_finite(roi)) check.fail("rois", "finite", "an infinite side in row " + std::to_string(index));
    check.fail("rois", "in one of the " + std::to_string(batch_size) + " images of input",
               "image " + number_text(roi.values[0]) + " in row " + std::to_string(index));
  }
}

RoiTable checked_table(const Context& context, const Checker& check, const TensorView& rois, const Dims& input_size,
                       const Dims& output_size, const RoiAlignOptions& options) {
  check_settings(check, input_size, output_size, options);
  check.addressable("output_size", {rois.sizes[0], input_size[1], output_size[0], output_size[1]});
  const RoiTable table(rois, input_size[0], options);
  if (context.host_can_read()) check_rois(check, rois, table, input_size[0]);
  return table;
}

RoiTable checked_forward(const Context& context, const Checker& check, const TensorView& input, const TensorView& rois,
                         int num_columns, const Dims& output_size, const RoiAlignOptions& options) {
  check.floating("input", input, {"B", "C", "H", "W"});
  check.floating("rois", rois, {"R", num_columns});
  return checked_table(context, check, rois, input.sizes, output_size, options);
}

RoiTable checked_backward(const Context& context, const Checker& check, const TensorView& grad_output,
                          const TensorView& rois, int num_columns, const Dims& input_size,
                          const RoiAlignOptions& options) {
  check.integers("input_size", input_size, 4, 0);
  check.addressable("input_size", input_size);
  check.floating("rois", rois, {"R", num_columns});
  check.floating("grad_output", grad_output, {{"R", rois.sizes[0]}, {"C", input_size[1]}, "h", "w"});
  return checked_table(context, check, rois, input_size, {grad_output.sizes[2], grad_output.sizes[3]}, options);
}

void check_mode(const Checker& check, Reduction mode, const Dims& input_size) {
  check.integer("mode", static_cast<int64_t>(mode), 0, 1);
  if (mode == Reduction::kMax && input_size[2] * input_size[3] > kMaxSearchedPixels) {
    check.fail("input", "of at most 2^28 pixels for a maximum", input_size.to_string());
  }
}

// Owns what a RoiProblem points to. While the context is planning it has no RoIs, and a bound for their samples.
class RoiPlan {
 public:
  RoiPlan(Context& context, const RoiTable& table, const Dims& input_size, const Dims& output_size,
          int64_t Range::* sort_by)
      : rois_(context, table.count()), image_starts_(context, input_size[0] + 1) {
    // Adaptive samples lie over half a pixel apart, unless each bin has only one.
    const double max_adaptive =
        (4 * static_cast<double>(input_size[2] * input_size[3])) + static_cast<double>(output_size.product());
    if (context.is_planning()) {
      const int64_t ratio = table.options().sampling_ratio;
      const double most = ratio > 0 ? static_cast<double>(ratio * ratio * output_size.product()) : max_adaptive;
      num_samples_ = static_cast<double>(table.count()) * std::min(most, max_adaptive);
      return;
    }
    const std::span starts(image_starts_.data(), input_size[0] + 1);
    std::ranges::fill(starts, 0);
    for (int64_t index = 0; index < table.count(); ++index) {
      const RoiRow roi = table[index];
      const auto lattice = RoiLattice::of(&roi.values[1], output_size[1], output_size[0], table.options());
      const PlacedRoi& placed =
          rois_[index] = {index, static_cast<int64_t>(roi.values[0]), lattice.rows_read(input_size[2]), 0, lattice};
      ++starts[placed.image + 1];
      lists_whole_bins_ =
          lists_whole_bins_ && has_short_strips(lattice) &&
          std::max(lattice.along_row.samples_per_bin, lattice.along_column.samples_per_bin) <= kMaxUnclippedSamples;
      max_rows_ = std::max(max_rows_, placed.rows.size());
      num_samples_ += std::min(lattice.along_row.num_samples * lattice.along_column.num_samples, max_adaptive);
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::ranges::sort(std::span(rois_.data(), table.count()), {},
                      [&](const PlacedRoi& roi) { return std::tuple(roi.image, roi.rows.*sort_by, roi.index); });
    for (int64_t index = table.count() - 1; index >= 0; --index) {
      PlacedRoi& roi = rois_[index];
      const bool is_last = index + 1 == starts[roi.image + 1];
      roi.first_live_row = is_last ? roi.rows.begin : std::min(roi.rows.begin, rois_[index + 1].first_live_row);
    }
  }

  [[nodiscard]] RoiProblem between(const TensorView& map, const TensorView& crops,
                                   const TensorView* argmax = nullptr) const {
    return {map, crops, argmax, rois_.data(), image_starts_.data(), max_rows_, num_samples_};
  }

  // Whether the CPU's walk over the lattices numbers each bin's samples as RoiBins does.
  [[nodiscard]] bool lists_whole_bins() const { return lists_whole_bins_; }

 private:
  Scratch<PlacedRoi> rois_;
  Scratch<int64_t> image_starts_;
  int64_t max_rows_ = 1;
  double num_samples_ = 0;
  bool lists_whole_bins_ = true;
};

TensorView new_crops(Context& context, const char* name, DType dtype, const TensorView& input, const RoiTable& rois,
                     const Dims& output_size) {
  return new_output(context, name, dtype, {rois.count(), input.sizes[1], output_size[0], output_size[1]});
}

TensorView average_forward(Context& context, const char* name, const TensorView& input, const RoiTable& rois,
                           const Dims& output_size) {
  const TensorView crops = new_crops(context, name, input.dtype, input, rois, output_size);
  if (crops.numel() == 0) return crops;
  if (context.cuda() == nullptr) {
    const RoiPlan plan(context, rois, input.sizes, output_size, &Range::end);
    DRIVEOPS_CPU_KERNEL(roi_align_cpu)(context, plan.between(input, crops));
  } else {
    DRIVEOPS_CUDA_KERNEL(context, roi_align_cuda)(context, {input, crops, rois});
  }
  return crops;
}

// NOLINTNEXTLINE(misc-const-correctness): it does not see into the calls
void average_backward(Context& context, const TensorView& grad_crops, const RoiTable& rois,
                      const TensorView& grad_input) {
  if (grad_input.numel() == 0) return;
  if (context.cuda() == nullptr) {
    const RoiPlan plan(context, rois, grad_input.sizes, {grad_crops.sizes[2], grad_crops.sizes[3]}, &Range::begin);
    DRIVEOPS_CPU_KERNEL(roi_align_backward_cpu)(context, plan.between(grad_input, grad_crops));
  } else {
    DRIVEOPS_CUDA_KERNEL(context, roi_align_backward_cuda)(context, {grad_input, grad_crops, rois});
  }
}

// NOLINTNEXTLINE(misc-const-correctness): it does not see into the calls
void max_backward(Context& context, const RoiCrops& grad_output, const RoiTable& rois, const TensorView& grad_input) {
  if (grad_input.numel() == 0) return;
  const Dims output_size{grad_output.crops.sizes[2], grad_output.crops.sizes[3]};
  if (context.cuda() == nullptr) {
    const RoiPlan plan(context, rois, grad_input.sizes, output_size, &Range::begin);
    if (plan.lists_whole_bins()) {
      DRIVEOPS_CPU_KERNEL(roi_align_backward_cpu)(context,
                                                  plan.between(grad_input, grad_output.crops, &grad_output.winners));
      return;
    }
  }
  DRIVEOPS_KERNEL(context, roi_align_max_backward)(context, {grad_input, grad_output.crops, grad_output.winners},
                                                   {rois, grad_input.sizes, output_size});
}

}  // namespace

TensorView roi_align_rotated(Context& context, const TensorView& input, const TensorView& rois, const Dims& output_size,
                             const RoiAlignOptions& options) {
  const RoiTable table = checked_forward(context, Checker("roi_align_rotated"), input, rois, 6, output_size, options);
  return average_forward(context, kOnlyResult, input, table, output_size);
}

TensorView roi_align_rotated_backward(Context& context, const TensorView& grad_output, const TensorView& rois,
                                      const Dims& input_size, const RoiAlignOptions& options, Layout layout) {
  const RoiTable table =
      checked_backward(context, Checker("roi_align_rotated_backward"), grad_output, rois, 6, input_size, options);
  const TensorView grad_input = new_output(context, grad_output.dtype, input_size, layout);
  average_backward(context, grad_output, table, grad_input);
  return grad_input;
}

RoiCrops roi_align(Context& context, const TensorView& input, const TensorView& rois, const Dims& output_size,
                   const RoiAlignOptions& options, Reduction mode) {
  const Checker check("roi_align");
  const RoiTable table = checked_forward(context, check, input, rois, 5, output_size, options);
  check_mode(check, mode, input.sizes);
  if (mode == Reduction::kMean) {
    return {average_forward(context, "crops", input, table, output_size),
            new_output(context, "winners", DType::kInt32, {0})};
  }

  const RoiCrops result{new_crops(context, "crops", input.dtype, input, table, output_size),
                        new_crops(context, "winners", DType::kInt32, input, table, output_size)};
  if (result.crops.numel() > 0) {
    DRIVEOPS_KERNEL(context, roi_align_max)(context, {input, result.crops, result.winners},
                                            {table, input.sizes, output_size});
  }
  return result;
}

TensorView roi_align_backward(Context& context, const RoiCrops& grad_output, const TensorView& rois,
                              const Dims& input_size, const RoiAlignOptions& options, Reduction mode, Layout layout) {
  const Checker check("roi_align_backward");
  const RoiTable table = checked_backward(context, check, grad_output.crops, rois, 5, input_size, options);
  check_mode(check, mode, input_size);
  const Dims& sizes = grad_output.crops.sizes;
  if (mode == Reduction::kMax) {
    check.indices("argmax", grad_output.winners, {{"R", sizes[0]}, {"C", sizes[1]}, {"h", sizes[2]}, {"w", sizes[3]}});
    check.same_dtype("argmax", grad_output.winners, "that of the forward pass", DType::kInt32);
  }

  const TensorView grad_input = new_output(context, grad_output.crops.dtype, input_size, layout);
  if (mode == Reduction::kMean) {
    average_backward(context, grad_output.crops, table, grad_input);
  } else {
    max_backward(context, grad_output, table, grad_input);
  }
  return grad_input;
}

}  // namespace driveops
