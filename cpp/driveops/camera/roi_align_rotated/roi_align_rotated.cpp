#include "driveops/camera/roi_align_rotated/roi_align_rotated.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <string>
#include <tuple>
#include <vector>

#include "driveops/camera/interpolation.h"
#include "driveops/camera/roi_align_rotated/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

constexpr int64_t kMaxOutputSide = 4096;  // offsets of bins have 32 bits
constexpr int64_t kMaxSamplingRatio = 1024;

void check_settings(const Checker& check, const Dims& input_size, const Dims& output_size,
                    const RoiAlignOptions& options) {
  if (std::max(input_size[2], input_size[3]) > kMaxExactSide) {
    check.fail("input", "at most " + std::to_string(kMaxExactSide) + " pixels a side", input_size.to_string());
  }
  check.integers("output_size", output_size, 2, 1, kMaxOutputSide);
  if (!std::isfinite(options.spatial_scale) || options.spatial_scale <= 0) {
    check.fail("spatial_scale", "positive and finite", number_text(options.spatial_scale));
  }
  if (options.sampling_ratio > kMaxSamplingRatio) {
    check.fail("sampling_ratio", "at most " + std::to_string(kMaxSamplingRatio),
               std::to_string(options.sampling_ratio));
  }
}

std::array<double, 6> checked_roi(const Checker& check, const TensorView& rois, int64_t index, int64_t batch_size,
                                  double spatial_scale) {
  std::array<double, 6> roi{};
  for (int column = 0; column < 6; ++column) {
    roi[column] = rois.real_at({index, column});
    const double scaled = scaled_column(roi[column], column, spatial_scale);
    if (!std::isfinite(scaled)) {
      check.fail("rois", "finite", number_text(scaled) + " at " + Dims{index, column}.to_string());
    }
  }
  if (roi[0] < 0 || roi[0] >= static_cast<double>(batch_size)) {
    check.fail("rois", "in one of the " + std::to_string(batch_size) + " images of input",
               "image " + number_text(roi[0]) + " in row " + std::to_string(index));
  }
  return roi;
}

// Checks the RoIs and owns what a RoiProblem points to.
class RoiPlan {
 public:
  RoiPlan(const Checker& check, const TensorView& rois, const Dims& input_size, const Dims& output_size,
          const RoiAlignOptions& options)
      : image_starts_(input_size[0] + 1) {
    // Adaptive samples lie over half a pixel apart, unless each bin has only one.
    const double most_adaptive =
        (4 * static_cast<double>(input_size[2] * input_size[3])) + static_cast<double>(output_size.product());
    rois_.reserve(rois.sizes[0]);
    for (int64_t index = 0; index < rois.sizes[0]; ++index) {
      const auto roi = checked_roi(check, rois, index, input_size[0], options.spatial_scale);
      const auto lattice = RoiLattice::of(&roi[1], output_size[1], output_size[0], options);
      const PlacedRoi& placed =
          rois_.emplace_back(PlacedRoi{index, static_cast<int64_t>(roi[0]), lattice.rows_read(input_size[2]), lattice});
      ++image_starts_[placed.image + 1];
      max_rows_ = std::max(max_rows_, placed.rows.size());
      num_samples_ += std::min(lattice.along_row.num_samples * lattice.along_column.num_samples, most_adaptive);
    }
    std::partial_sum(image_starts_.begin(), image_starts_.end(), image_starts_.begin());
    std::ranges::sort(rois_, {}, [](const PlacedRoi& roi) { return std::tuple(roi.image, roi.rows.begin, roi.index); });
  }

  [[nodiscard]] RoiProblem between(const TensorView& map, const TensorView& crops) const {
    return {map, crops, rois_.data(), image_starts_.data(), max_rows_, num_samples_};
  }

 private:
  std::vector<PlacedRoi> rois_;
  std::vector<int64_t> image_starts_;
  int64_t max_rows_ = 1;
  double num_samples_ = 0;
};

}  // namespace

TensorView roi_align_rotated(Context& context, const TensorView& input, const TensorView& rois, const Dims& output_size,
                             const RoiAlignOptions& options) {
  const Checker check("roi_align_rotated");
  check.floating("input", input, {"B", "C", "H", "W"});
  check.floating("rois", rois, {"R", 6});
  check_settings(check, input.sizes, output_size, options);
  const Dims sizes{rois.sizes[0], input.sizes[1], output_size[0], output_size[1]};
  check.addressable("output_size", sizes);

  const TensorView output = new_output(context, input.dtype, sizes);
  if (context.cuda() == nullptr) {
    const RoiPlan plan(check, rois, input.sizes, output_size, options);
    if (output.numel() > 0) DRIVEOPS_CPU_KERNEL(roi_align_rotated_cpu)(context, plan.between(input, output));
  } else if (output.numel() > 0) {
    DRIVEOPS_CUDA_KERNEL(context, roi_align_rotated_cuda)(context, {input, output, rois, options});
  }
  return output;
}

TensorView roi_align_rotated_backward(Context& context, const TensorView& grad_output, const TensorView& rois,
                                      const Dims& input_size, const RoiAlignOptions& options, Layout layout) {
  const Checker check("roi_align_rotated_backward");
  check.integers("input_size", input_size, 4, 0);
  check.addressable("input_size", input_size);
  check.floating("rois", rois, {"R", 6});
  check.floating("grad_output", grad_output, {{"R", rois.sizes[0]}, {"C", input_size[1]}, "h", "w"});
  const Dims output_size{grad_output.sizes[2], grad_output.sizes[3]};
  check_settings(check, input_size, output_size, options);

  const TensorView grad_input = new_output(context, grad_output.dtype, input_size, layout);
  if (context.cuda() == nullptr) {
    const RoiPlan plan(check, rois, input_size, output_size, options);
    if (grad_input.numel() > 0) {
      DRIVEOPS_CPU_KERNEL(roi_align_rotated_backward_cpu)(context, plan.between(grad_input, grad_output));
    }
  } else if (grad_input.numel() > 0) {
    DRIVEOPS_CUDA_KERNEL(context, roi_align_rotated_backward_cuda)(context, {grad_input, grad_output, rois, options});
  }
  return grad_input;
}

}  // namespace driveops
