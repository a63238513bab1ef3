// Strided copies, which transpose and convert between floating-point types on the way.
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
using Accumulator = BasicAccumulator<copy_tensor, clear_tensor>;

}  // namespace driveops::gpu
