// Border align as max pooling over the samples of each edge.
#include "driveops/camera/bin_max_pool/bin_max_pool.h"
#include "driveops/camera/border_align/kernels.h"

namespace driveops::DRIVEOPS_ISA {

void border_align_cpu(Context& context, const BinMaxPoolProblem& problem, const BoxEdges& edges) {
  bin_max_pool_forward(context, problem, edges.pool_size + 1, locator_of(edges));
}

void border_align_backward_cpu(Context& context, const BinMaxPoolProblem& problem, const BoxEdges& edges) {
  bin_max_pool_backward(context, problem, locator_of(edges));
}

}  // namespace driveops::DRIVEOPS_ISA
