// Strided copies, which transpose and convert between floating-point types on the way.
#pragma once

#include <cstdint>

#include "driveops/core/conversions.h"
#include "driveops/core/dense.h"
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

// The same two with non-temporal stores, for a part of a result of kMinStreamedBytes or more. The target's runs
// should be several cache lines long. Both end with `finish_streaming`.
void stream_matrix(MatrixView target, MatrixView source, int64_t rows, int64_t columns);
void stream_zero_matrix(MatrixView target, int64_t rows, int64_t columns);

// `streams` chooses non-temporal stores, here and in the next.
void clear_bytes(char* target, int64_t bytes, bool streams);

// Writes `count` rows of `row_bytes` one after another, on the calling thread. A null source gives zeros.
void gather_rows(char* target, const char* const* sources, int64_t count, int64_t row_bytes, bool streams);

// Writes `count` values to a contiguous tensor from its element `first` on, unless the tensor is empty.
template <class Real>
void store_elements(const TensorView& target, int64_t first, const Real* values, int64_t count) {
  if (target.numel() == 0) return;
  copy_matrix({target.as<char>() + (first * dtype_bytes(target.dtype)), target.dtype, 0, 1}, {values, 0, 1}, 1, count);
}

// Between tensors of equal sizes, on all threads. Indices keep their type.
void copy_tensor(Context& context, const TensorView& target, const TensorView& source);

// Sets a dense tensor to zero, on all threads.
void clear_tensor(Context& context, const TensorView& target);

using DenseTensor = BasicDenseTensor<copy_tensor>;
using DenseRows = BasicDenseRows<copy_tensor>;
using Accumulator = BasicAccumulator<copy_tensor, clear_tensor>;

}  // namespace driveops::DRIVEOPS_ISA
