#include "driveops/camera/bin_maxima/bin_maxima.cuh"
#include "driveops/camera/border_align/kernels.h"

namespace driveops::gpu {

DRIVEOPS_CUDA_LAUNCHER void border_align_cuda(Context& context, const BinMaxima& problem, const BoxEdges& edges) {
  find_maxima(context, problem, edges);
}

DRIVEOPS_CUDA_LAUNCHER void border_align_backward_cuda(Context& context, const BinMaxima& problem,
                                                       const BoxEdges& edges) {
  spread_to_winners(context, "border_align_backward", problem, edges);
}

}  // namespace driveops::gpu
