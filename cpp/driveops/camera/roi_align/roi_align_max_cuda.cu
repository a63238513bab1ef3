// RoI align's maximum mode, as max pooling over the samples of each bin.
#include "driveops/camera/bin_max_pool/bin_max_pool.cuh"
#include "driveops/camera/roi_align/kernels.h"

namespace driveops::gpu {

DRIVEOPS_CUDA_LAUNCHER void roi_align_max_cuda(Context& context, const BinMaxPoolProblem& problem,
                                               const RoiBins& bins) {
  bin_max_pool_forward(context, problem, bins);
}

DRIVEOPS_CUDA_LAUNCHER void roi_align_max_backward_cuda(Context& context, const BinMaxPoolProblem& problem,
                                                        const RoiBins& bins) {
  bin_max_pool_backward(context, "roi_align_backward", problem, bins);
}

}  // namespace driveops::gpu
