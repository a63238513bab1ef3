// The CPU's bilinear sampler: its forward and backward passes over whole tensors.
#pragma once

#include <cstdint>

#include "driveops/camera/sampling/sample_list.h"

namespace driveops::DRIVEOPS_ISA {

// The samples of some rows of one batch element, with all their points.
struct SampleBlock {
  int64_t batch;
  Range queries;
  Range heads;
  Range levels;
};

template <class Real>
struct Sampler {
  Context& context;
  SamplingShape shape;
  int num_corners;
  FunctionRef<void(const SampleBlock&, SampleList<Real>&)> list;  // appends a block's samples in order

  // `output` is contiguous and not empty.
  void forward(const Maps& maps, const TensorView& output) const;

  void backward(const Maps& maps, const TensorView& grad_output, const SamplingGradients& gradients) const;
};

}  // namespace driveops::DRIVEOPS_ISA
