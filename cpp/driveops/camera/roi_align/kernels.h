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
  Range rows;              // of the map: all that its samples read, and at least one if the map has any
  int64_t first_live_row;  // the first that this RoI or a later one of its image reads
  RoiLattice lattice;
};

// The CPU lists a lattice bin by bin if a row of its bins has at most this many samples.
inline constexpr int kMaxStripSamples = 256;

DRIVEOPS_INLINE bool has_short_strips(const RoiLattice& lattice) {
  return lattice.along_row.num_samples * lattice.along_column.samples_per_bin <= kMaxStripSamples;
}

// RoIs sorted by image and then by row, so that a kernel sweeps each map once from the top. That is their last row
// forward and their first row backward: the map is then read or written at an even pace.
struct RoiProblem {
  TensorView map;            // [B, C, H, W]: the input, or its gradient
  TensorView crops;          // [R, C, h, w]: the result, or its gradient
  const TensorView* argmax;  // like `crops`, for the gradient of maxima whose RoIs have short strips; or null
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
