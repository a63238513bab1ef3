// The kernels' declarations, and how they read a point.
#pragma once

#include <cstdint>

#include "driveops/camera/bev_pool_weighted/bev_pool_weighted.h"
#include "driveops/core/any_array.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/cuda_library.h"

namespace driveops {

struct WeightedPoint {
  int64_t feat;
  int64_t depth;
  int64_t cell;
  bool kept;   // its cell does not drop it
  bool valid;  // and all three indices are in their tensors
};

class WeightedPoints {
 public:
  // `grid` is the result, or its gradient.
  DRIVEOPS_HOST_INLINE WeightedPoints(const WeightedPoolInputs& inputs, const TensorView& grid)
      : depth_(inputs.depth),
        feat_index_(inputs.feat_index),
        depth_index_(inputs.depth_index),
        cell_index_(inputs.cell_index),
        count_(inputs.cell_index.sizes[0]),
        num_feats_(inputs.feats.sizes[0]),
        num_depths_(inputs.depth.sizes[0]),
        num_cells_(grid.sizes[0] * grid.sizes[2] * grid.sizes[3] * grid.sizes[4]),
        checks_cells_(inputs.checks_cells) {}

  [[nodiscard]] DRIVEOPS_INLINE int64_t count() const { return count_; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_cells() const { return num_cells_; }

  DRIVEOPS_INLINE WeightedPoint operator[](int64_t index) const {
    const int64_t feat = feat_index_.integer_at(index);
    const int64_t depth = depth_index_.integer_at(index);
    const int64_t cell = cell_index_.integer_at(index);
    return {feat, depth, cell, cell >= 0 && (checks_cells_ || cell < num_cells_),
            in_range(cell, num_cells_) && in_range(feat, num_feats_) && in_range(depth, num_depths_)};
  }

  // Of a valid point.
  template <class Real>
  [[nodiscard]] DRIVEOPS_INLINE Real weight(const WeightedPoint& point) const {
    return depth_.real_at<Real>(point.depth);
  }

 private:
  AnyTensor<1> depth_;
  AnyTensor<1> feat_index_;
  AnyTensor<1> depth_index_;
  AnyTensor<1> cell_index_;
  int64_t count_;
  int64_t num_feats_;
  int64_t num_depths_;
  int64_t num_cells_;
  bool checks_cells_;
};

// For a CPU kernel that meets a point that is kept but not valid.
[[noreturn]] void refuse_point(const char* operator_name, const WeightedPoolInputs& inputs, int64_t num_cells,
                               int64_t index);

DRIVEOPS_DECLARE_CPU_KERNELS(void bev_pool_weighted_cpu(Context& context, const WeightedPoolInputs& inputs,
                                                        const TensorView& output);
                             void bev_pool_weighted_backward_cpu(Context& context, const WeightedPoolInputs& inputs,
                                                                 const TensorView& grad_output,
                                                                 const WeightedPoolGradients& gradients);)

DRIVEOPS_CUDA_LAUNCHER void bev_pool_weighted_cuda(Context& context, const WeightedPoolInputs& inputs,
                                                   const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void bev_pool_weighted_backward_cuda(Context& context, const WeightedPoolInputs& inputs,
                                                            const TensorView& grad_output,
                                                            const WeightedPoolGradients& gradients);

}  // namespace driveops
