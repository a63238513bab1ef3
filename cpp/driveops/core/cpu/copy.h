// Copies that change strides and floating-point type on the way.
#pragma once

#include <cstdint>

#include "driveops/core/dense.h"
#include "driveops/core/dtype.h"
#include "driveops/core/inline.h"
#include "driveops/core/memory.h"
#include "driveops/core/tensor_view.h"

namespace driveops::DRIVEOPS_ISA {

struct MatrixView {
  template <class T>
  DRIVEOPS_INLINE MatrixView(const T* data, int64_t row_stride, int64_t column_stride)
      : MatrixView(data, kDTypeOf<T>, row_stride, column_stride) {}
  DRIVEOPS_INLINE MatrixView(const void* data, DType dtype, int64_t row_stride, int64_t column_stride)
      : data(const_cast<void*>(data)), dtype(dtype), row_stride(row_stride), column_stride(column_stride) {}

  void* data;
  DType dtype;
  int64_t row_stride;
  int64_t column_stride;
};

// On the calling thread. It runs on vectors where each side has a stride of 1, transposing if their axes differ.
void copy_matrix(MatrixView target, MatrixView source, int64_t rows, int64_t columns);

// Sets a matrix to zero, on the calling thread.
void clear_matrix(MatrixView target, int64_t rows, int64_t columns);

// Between tensors of equal sizes, on all threads.
void copy_tensor(Context& context, const TensorView& target, const TensorView& source);

// Sets a dense tensor to zero, on all threads.
void clear_tensor(Context& context, const TensorView& target);

using DenseTensor = BasicDenseTensor<copy_tensor>;
using DenseRows = BasicDenseRows<copy_tensor>;

}  // namespace driveops::DRIVEOPS_ISA
