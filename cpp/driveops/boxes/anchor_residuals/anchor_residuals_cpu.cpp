#include "driveops/boxes/anchor_residuals/kernels.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {

// Few anchors have a box, so clearing the result is the bulk of the work.
void anchor_residuals_cpu(Context& context, const ResidualJob& job, const TensorView& residuals) {
  clear_tensor(context, residuals);
  const AnyArray target(residuals);
  const int64_t num_anchors = residuals.sizes[1];
  const int64_t num_columns = residuals.sizes[2];
  Workers(context, static_cast<double>(residuals.numel())).run_ranges(num_anchors, [&](Range range, int /*worker*/) {
    const AnyTensor<2> matches = job.matches;  // a copy, which stays in registers
    for (int64_t sample = 0; sample < residuals.sizes[0]; ++sample) {
      for (int64_t anchor = range.begin; anchor < range.end; ++anchor) {
        const int64_t box = matches.integer_at(sample, anchor);
        if (box < 0) continue;
        if (box >= job.num_boxes) refuse_anchor_match(box, job.num_boxes);
        for (int64_t column = 0; column < num_columns; ++column) {
          target.set((((sample * num_anchors) + anchor) * num_columns) + column,
                     residuals.dtype == DType::kFloat64 ? job.residual<double>(sample, anchor, box, column)
                                                        : job.residual<float>(sample, anchor, box, column));
        }
      }
    }
  });
}

}  // namespace driveops::DRIVEOPS_ISA
