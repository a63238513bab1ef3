// Copies that change strides and floating-point type on the way.
#pragma once

#include "driveops/core/dense.h"
#include "driveops/core/tensor_view.h"

namespace driveops::gpu {

// Between tensors of equal sizes.
void copy_tensor(const Context& context, const TensorView& target, const TensorView& source);

// Sets a dense tensor to zero.
void clear_tensor(const Context& context, const TensorView& target);

// A tensor's elements in the given type and a dense layout: the tensor itself if it has them, otherwise a copy.
class DenseTensor : public DenseStandIn {
 public:
  DenseTensor(Context& context, const TensorView& tensor, DType dtype, Layout layout = Layout::kContiguous)
      : DenseStandIn(context, tensor, dtype, layout) {
    if (is_scratch()) copy_tensor(context, view(), tensor);
  }
};

// A tensor whose last axis has a stride of 1: the tensor itself if it does, otherwise a contiguous copy.
class DenseRows : public DenseStandIn {
 public:
  DenseRows(Context& context, const TensorView& tensor) : DenseStandIn(context, tensor) {
    if (is_scratch()) copy_tensor(context, view(), tensor);
  }
};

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
