// The kernels' declarations, their checked arguments, and the geometry that they share.
#pragma once

#include <cstdint>

#include "driveops/core/arithmetic.h"
#include "driveops/core/context.h"
#include "driveops/core/cuda_library.h"
#include "driveops/core/isa.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

struct BevCell {
  bool inside;
  int64_t batch;
  int64_t index;  // (d * H + h) * W + w
};

// Reads the cell of each row of `coords`.
template <class Index>
class BevCells {
 public:
  // `grid_sizes` is [B, C, D, H, W].
  DRIVEOPS_HOST_INLINE BevCells(const TensorView& coords, const Dims& grid_sizes)
      : coords_(coords.as<Index>()),
        row_stride_(coords.strides[0]),
        column_stride_(coords.strides[1]),
        batch_size_(grid_sizes[0]),
        depth_(grid_sizes[2]),
        height_(grid_sizes[3]),
        width_(grid_sizes[4]) {}

  DRIVEOPS_INLINE BevCell operator[](int64_t row) const {
    const Index* at = coords_ + (row * row_stride_);
    const int64_t h = at[0];
    const int64_t w = at[column_stride_];
    const int64_t d = at[2 * column_stride_];
    const int64_t b = at[3 * column_stride_];
    // Every axis is checked before flattening, or a column past the edge would land in the next row.
    if (in_range(h, height_) && in_range(w, width_) && in_range(d, depth_) && in_range(b, batch_size_)) {
      return {true, b, (((d * height_) + h) * width_) + w};
    }
    return {false, 0, 0};
  }

 private:
  const Index* coords_;
  int64_t row_stride_;
  int64_t column_stride_;
  int64_t batch_size_;
  int64_t depth_;
  int64_t height_;
  int64_t width_;
};

// Copying the grid to channels last pays once the rows read a fair part of it.
DRIVEOPS_HOST_INLINE Layout layout_to_gather_from(const TensorView& grad_output, const TensorView& grad_feats,
                                                  int64_t grid_ratio = 8) {
  const bool few_rows =
      grad_feats.numel() * grid_ratio < grad_output.numel() && !grad_output.is_dense(Layout::kChannelsLast);
  return few_rows ? Layout::kContiguous : Layout::kChannelsLast;
}

DRIVEOPS_DECLARE_CPU_KERNELS(void bev_pool_cpu(Context& context, const TensorView& feats, const TensorView& coords,
                                               const TensorView& output);
                             void bev_pool_backward_cpu(Context& context, const TensorView& grad_output,
                                                        const TensorView& coords, const TensorView& grad_feats);)

DRIVEOPS_CUDA_LAUNCHER void bev_pool_cuda(Context& context, const TensorView& feats, const TensorView& coords,
                                          const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void bev_pool_backward_cuda(Context& context, const TensorView& grad_output,
                                                   const TensorView& coords, const TensorView& grad_feats);

}  // namespace driveops
