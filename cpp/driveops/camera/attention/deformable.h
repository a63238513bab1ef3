// The CPU's passes of deformable attention.
#pragma once

#include "driveops/camera/attention/kernels.h"

namespace driveops::DRIVEOPS_ISA {

// `output` is contiguous and not empty.
void deformable_forward(Context& context, const AttentionProblem& problem, const TensorView& output);

void deformable_backward(Context& context, const AttentionProblem& problem, const TensorView& grad_output,
                         const SamplingGradients& gradients);

}  // namespace driveops::DRIVEOPS_ISA
