// The kernels' declarations and their checked arguments.
#pragma once

#include <cstdint>

#include "driveops/camera/roi_align/roi_bins.h"
#include "driveops/core/cuda_library.h"
#include "driveops/core/isa.h"

namespace driveops {

struct PlacedRoi {
  int64_t index;  // in rois
  int64_t image;
  Range rows;  // of the map: all that its samples read, and at least one if the map has any
  RoiLattice lattice;
};

// RoIs sorted by image and then by first row, so that a kernel sweeps each map once from the top.
struct RoiProblem {
  TensorView map;    // [B, C, H, W]: the input, or its gradient
  TensorView crops;  // [R, C, h, w]: the result, or its gradient
  const PlacedRoi* rois;
  const int64_t* image_starts;  // [B + 1], into `rois`
  int64_t max_rows;             // the maximum number of rows that one RoI reads
  double num_samples;           // about how many the kernel will visit, per channel
};

DRIVEOPS_DECLARE_CPU_KERNELS(void roi_align_cpu(Context& context, const RoiProblem& problem);
                             void roi_align_backward_cpu(Context& context, const RoiProblem& problem);
                             void roi_align_max_cpu(Context& context, const BinMaxPoolProblem& problem,
                                                    const RoiBins& bins);
                             void roi_align_max_backward_cpu(Context& context, const BinMaxPoolProblem& problem,
                                                             const RoiBins& bins);)

// On CUDA the RoIs stay unread until a kernel reads them.
struct UncheckedRois {
  TensorView map;
  TensorView crops;
  RoiTable rois;
};

DRIVEOPS_CUDA_LAUNCHER void roi_align_cuda(Context& context, const UncheckedRois& problem);
DRIVEOPS_CUDA_LAUNCHER void roi_align_backward_cuda(Context& context, const UncheckedRois& problem);
DRIVEOPS_CUDA_LAUNCHER void roi_align_max_cuda(Context& context, const BinMaxPoolProblem& problem, const RoiBins& bins);
DRIVEOPS_CUDA_LAUNCHER void roi_align_max_backward_cuda(Context& context, const BinMaxPoolProblem& problem,
                                                        const RoiBins& bins);

}  // namespace driveops
