// Copies that change strides and floating-point type on the way.
#pragma once

#include "driveops/core/dense.h"
#include "driveops/core/tensor_view.h"

namespace driveops::gpu {

// Between tensors of equal sizes.
void copy_tensor(const Context& context, const TensorView& target, const TensorView& source);

// Sets a dense tensor to zero.
void clear_tensor(const Context& context, const TensorView& target);

using DenseTensor = BasicDenseTensor<copy_tensor>;
using DenseRows = BasicDenseRows<copy_tensor>;

// Zeros in float32 or more for atomics to add to, which become `target`: in its own memory where that will do.
class Accumulator : public DenseStandIn {
 public:
  Accumulator(Context& context, const TensorView& target, Layout layout)
      : DenseStandIn(context, target, real_dtype(target.dtype), layout), context_(context), target_(target) {
    clear_tensor(context, view());
  }

  void finish() const {
    if (is_scratch()) copy_tensor(context_, target_, view());
  }

 private:
  const Context& context_;
  TensorView target_;
};

}  // namespace driveops::gpu
