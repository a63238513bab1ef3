#include "driveops/camera/bin_maxima/bin_maxima.cuh"
#include "driveops/camera/roi_align/kernels.h"

namespace driveops::gpu {

DRIVEOPS_CUDA_LAUNCHER void roi_maxima_cuda(Context& context, const BinMaxima& problem, const RoiBins& bins) {
  find_maxima(context, problem, bins);
}

DRIVEOPS_CUDA_LAUNCHER void roi_maxima_backward_cuda(Context& context, const BinMaxima& problem, const RoiBins& bins) {
  spread_to_winners(context, "roi_align_backward", problem, bins);
}

}  // namespace driveops::gpu
