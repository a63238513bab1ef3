#pragma once

#include "driveops/boxes/oriented_box.h"
#include "driveops/core/cuda_library.h"

namespace driveops {

DRIVEOPS_DECLARE_CPU_KERNELS(
    void points_in_boxes_cpu(Context& context, const PointsAndBoxes& scene, const TensorView& first_boxes);
    void points_in_boxes_mask_cpu(Context& context, const PointsAndBoxes& scene, const TensorView& mask);
    void sample_points_in_boxes_cpu(Context& context, const PointsAndBoxes& scene, const TensorView& samples);)

DRIVEOPS_CUDA_LAUNCHER void points_in_boxes_cuda(Context& context, const PointsAndBoxes& scene,
                                                 const TensorView& first_boxes);
DRIVEOPS_CUDA_LAUNCHER void points_in_boxes_mask_cuda(Context& context, const PointsAndBoxes& scene,
                                                      const TensorView& mask);
DRIVEOPS_CUDA_LAUNCHER void sample_points_in_boxes_cuda(Context& context, const PointsAndBoxes& scene,
                                                        const TensorView& samples);

}  // namespace driveops
