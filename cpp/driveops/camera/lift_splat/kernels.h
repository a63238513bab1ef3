// The kernels' declarations and their checked arguments.
#pragma once

#include <cstdint>

#include "driveops/camera/lift_splat/frustum.h"
#include "driveops/core/cuda_library.h"

namespace driveops {

struct FrustumSizes {
  int64_t batch_size;
  int64_t num_cameras;
  int64_t num_depths;
  int64_t height;
  int64_t width;
  int64_t num_channels;
  int64_t num_cells;  // of one sample
  bool checks_cells = true;

  [[nodiscard]] DRIVEOPS_INLINE int64_t num_images() const { return batch_size * num_cameras; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_points() const { return num_images() * num_depths * height * width; }
  [[nodiscard]] DRIVEOPS_INLINE double operations() const {
    return static_cast<double>(num_points()) * static_cast<double>(num_channels + 16);
  }
};

struct FrustumProblem {
  FrustumSizes sizes;
  TensorView feats;  // [B, N, H, W, C], with any strides
  TensorView depth;
  TensorView cells;  // with the sizes of depth
};

// Whether a cell shows that its plan is for another grid, or from matrices that were refused.
DRIVEOPS_INLINE bool is_bad_cell(int64_t cell, const FrustumSizes& sizes) {
  return (sizes.checks_cells && cell >= sizes.num_cells) || cell == kBadCamera;
}

// For the CPU kernel that meets such a cell.
[[noreturn]] void refuse_cell(int64_t cell, int64_t num_cells);

DRIVEOPS_DECLARE_CPU_KERNELS(void frustum_cells_cpu(Context& context, const Rig& rig, const TensorView& cells);
                             void frustum_pool_cpu(Context& context, const FrustumProblem& problem,
                                                   const TensorView& output);
                             void frustum_pool_backward_cpu(Context& context, const FrustumProblem& problem,
                                                            const TensorView& grad_output,
                                                            const FrustumGradients& gradients);)

DRIVEOPS_CUDA_LAUNCHER void frustum_cells_cuda(Context& context, const Rig& rig, const TensorView& cells);
DRIVEOPS_CUDA_LAUNCHER void frustum_pool_cuda(Context& context, const FrustumProblem& problem,
                                              const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void frustum_pool_backward_cuda(Context& context, const FrustumProblem& problem,
                                                       const TensorView& grad_output,
                                                       const FrustumGradients& gradients);

}  // namespace driveops
