// RoI align's maximum mode, as max pooling over the samples of each bin.
#include "driveops/camera/bin_max_pool/bin_max_pool.h"
#include "driveops/camera/roi_align/kernels.h"

namespace driveops::DRIVEOPS_ISA {

void roi_align_max_cpu(Context& context, const BinMaxPoolProblem& problem, const RoiBins& bins) {
  bin_max_pool_forward(context, problem, bins.usual_samples(), locator_of(bins));
}

void roi_align_max_backward_cpu(Context& context, const BinMaxPoolProblem& problem, const RoiBins& bins) {
  bin_max_pool_backward(context, problem, locator_of(bins));
}

}  // namespace driveops::DRIVEOPS_ISA
