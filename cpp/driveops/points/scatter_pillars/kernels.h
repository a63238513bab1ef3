// The kernels' declarations, and the cell of a pillar.
#pragma once

#include <cstdint>

#include "driveops/core/any_array.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/context.h"
#include "driveops/core/cuda_library.h"
#include "driveops/core/isa.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

struct PillarCell {
  bool inside;
  int64_t sample;
  int64_t index;  // y * W + x
};

// Reads the cell of each row of `coords`.
class PillarCells {
 public:
  // `canvas_sizes` is [B, C, H, W].
  DRIVEOPS_HOST_INLINE PillarCells(const TensorView& coords, const Dims& canvas_sizes)
      : coords_(coords), batch_size_(canvas_sizes[0]), height_(canvas_sizes[2]), width_(canvas_sizes[3]) {}

  DRIVEOPS_INLINE PillarCell operator[](int64_t row) const {
    const int64_t sample = coords_.integer_at(row, 0);
    const int64_t y = coords_.integer_at(row, 2);
    const int64_t x = coords_.integer_at(row, 3);
    if (in_range(sample, batch_size_) && in_range(y, height_) && in_range(x, width_))
      return {true, sample, (y * width_) + x};
    return {false, 0, 0};
  }

  // A cell's index among those of the whole batch.
  [[nodiscard]] DRIVEOPS_INLINE int64_t in_batch(const PillarCell& cell) const {
    return (cell.sample * per_sample()) + cell.index;
  }

  [[nodiscard]] DRIVEOPS_INLINE int64_t per_sample() const { return height_ * width_; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t count() const { return batch_size_ * per_sample(); }

 private:
  AnyTensor<2> coords_;
  int64_t batch_size_;
  int64_t height_;
  int64_t width_;
};

// The dense layout that a canvas has, or else the one to copy it to.
DRIVEOPS_HOST_INLINE Layout layout_of_canvas(const TensorView& canvas) {
  return canvas.is_dense() ? Layout::kContiguous : Layout::kChannelsLast;
}

// A dense canvas as [B, C, cells], with the strides of its layout even on axes of one element.
DRIVEOPS_HOST_INLINE TensorView by_cell(const TensorView& canvas) {
  const Dims sizes{canvas.sizes[0], canvas.sizes[1], canvas.sizes[2] * canvas.sizes[3]};
  return {canvas.data, canvas.dtype, sizes, dense_strides(sizes, layout_of_canvas(canvas))};
}

DRIVEOPS_DECLARE_CPU_KERNELS(void scatter_pillars_cpu(Context& context, const TensorView& features,
                                                      const TensorView& coords, const TensorView& canvas);
                             void scatter_pillars_backward_cpu(Context& context, const TensorView& grad_output,
                                                               const TensorView& coords,
                                                               const TensorView& grad_features);)

DRIVEOPS_CUDA_LAUNCHER void scatter_pillars_cuda(Context& context, const TensorView& features, const TensorView& coords,
                                                 const TensorView& canvas);
DRIVEOPS_CUDA_LAUNCHER void scatter_pillars_backward_cuda(Context& context, const TensorView& grad_output,
                                                          const TensorView& coords, const TensorView& grad_features);

}  // namespace driveops
