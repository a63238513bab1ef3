// The kernels' arguments, and the geometry of cells that both devices share.
#pragma once

#include <cstdint>

#include "driveops/boxes/oriented_box.h"
#include "driveops/boxes/roi_aware_pool_3d/roi_aware_pool_3d.h"
#include "driveops/core/cuda_library.h"

namespace driveops {

struct BoxCells {
  int32_t sizes[3];

  [[nodiscard]] DRIVEOPS_INLINE int64_t count() const { return int64_t{sizes[0]} * sizes[1] * sizes[2]; }

  // The flat index of the cell of a point that the box contains.
  template <class Real>
  [[nodiscard]] DRIVEOPS_INLINE int32_t cell_of(const BoxFrame<Real>& box, const LocalPoint<Real>& point) const {
    const auto along = [&](int axis, Real position) {
      const Real cells = (position + box.half_sizes[axis]) * sizes[axis] / (2 * box.half_sizes[axis]);
      return static_cast<int32_t>(clamp_value(cells, 0, sizes[axis] - 1));
    };
    return (((along(0, point.along) * sizes[1]) + along(1, point.across)) * sizes[2]) + along(2, point.up);
  }

  // In a tensor [B, M, X, Y, Z, C] of these strides.
  [[nodiscard]] DRIVEOPS_INLINE int64_t offset_of(const Dims& strides, int64_t batch, int64_t box, int32_t cell) const {
    return (batch * strides[0]) + (box * strides[1]) + (cell / sizes[2] / sizes[1] * strides[2]) +
           (cell / sizes[2] % sizes[1] * strides[3]) + (cell % sizes[2] * strides[4]);
  }
};

struct RoiAwareProblem {
  TensorView features;
  PointsAndBoxes scene;
  BoxCells cells;
  Reduction mode;
  int32_t max_points;
  bool open_sides;

  // Whether a point that the box contains is pooled.
  [[nodiscard]] DRIVEOPS_INLINE bool takes(const OrientedBox& box, const LocalPoint<double>& point) const {
    return !open_sides || (std::abs(point.along) < box.half_sizes[0] && std::abs(point.across) < box.half_sizes[1]);
  }
};

DRIVEOPS_DECLARE_CPU_KERNELS(void roi_aware_pool_3d_cpu(Context& context, const RoiAwareProblem& problem,
                                                        const TensorView& output);
                             void roi_aware_pool_3d_backward_cpu(Context& context, const RoiAwareProblem& problem,
                                                                 const TensorView& grad_output,
                                                                 const TensorView& grad_features);)

DRIVEOPS_CUDA_LAUNCHER void roi_aware_pool_3d_cuda(Context& context, const RoiAwareProblem& problem,
                                                   const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void roi_aware_pool_3d_backward_cuda(Context& context, const RoiAwareProblem& problem,
                                                            const TensorView& grad_output,
                                                            const TensorView& grad_features);

}  // namespace driveops
