// Border align as max pooling over the samples of each edge.
#include "driveops/camera/bin_max_pool/bin_max_pool.cuh"
#include "driveops/camera/border_align/kernels.h"

namespace driveops::gpu {

DRIVEOPS_CUDA_LAUNCHER void border_align_cuda(Context& context, const BinMaxPoolProblem& problem,
                                              const BoxEdges& edges) {
  bin_max_pool_forward(context, problem, edges);
}

DRIVEOPS_CUDA_LAUNCHER void border_align_backward_cuda(Context& context, const BinMaxPoolProblem& problem,
                                                       const BoxEdges& edges) {
  bin_max_pool_backward(context, "border_align_backward", problem, edges);
}

}  // namespace driveops::gpu
