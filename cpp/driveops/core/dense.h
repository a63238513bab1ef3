// What the copies of every device share: when a tensor needs one, and along which axes it runs.
#pragma once

#include <cstdint>

#include "driveops/core/conversions.h"
#include "driveops/core/memory.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// The tensor itself if it has the dtype and layout that a kernel needs, and otherwise uninitialised scratch that has.
class DenseStandIn {
 public:
  // Dense, in this type and layout.
  DenseStandIn(Context& context, const TensorView& tensor, DType dtype, Layout layout);

  // With a stride of 1 on the last axis.
  DenseStandIn(Context& context, const TensorView& tensor);

  DenseStandIn(const DenseStandIn&) = delete;
  DenseStandIn& operator=(const DenseStandIn&) = delete;
  DRIVEOPS_HOST_INLINE ~DenseStandIn() = default;

  [[nodiscard]] DRIVEOPS_HOST_INLINE const TensorView& view() const { return view_; }
  [[nodiscard]] DRIVEOPS_HOST_INLINE bool is_scratch() const { return scratch_.data() != nullptr; }

 private:
  Buffer scratch_;
  TensorView view_;
};

// A tensor's elements in the given type and a dense layout: the tensor itself if it has them, otherwise a copy.
// `kCopy` is the `copy_tensor` of a device or an instruction set.
template <auto kCopy>
class BasicDenseTensor : public DenseStandIn {
 public:
  BasicDenseTensor(Context& context, const TensorView& tensor, DType dtype, Layout layout = Layout::kContiguous)
      : DenseStandIn(context, tensor, dtype, layout) {
    if (is_scratch()) kCopy(context, view(), tensor);
  }
};

// A tensor whose last axis has a stride of 1: the tensor itself if it does, otherwise a contiguous copy.
template <auto kCopy>
class BasicDenseRows : public DenseStandIn {
 public:
  BasicDenseRows(Context& context, const TensorView& tensor) : DenseStandIn(context, tensor) {
    if (is_scratch()) kCopy(context, view(), tensor);
  }
};

// A zeroed accumulation buffer in float32 or more, which `finish` copies to `target`. It is the target's own memory
// where dtype and layout allow.
template <auto kCopy, auto kClear>
class BasicAccumulator : public DenseStandIn {
 public:
  // For addends that are stored in the target's type.
  BasicAccumulator(Context& context, const TensorView& target, Layout layout = Layout::kContiguous)
      : BasicAccumulator(context, target, layout, real_dtype(target.dtype)) {}

  BasicAccumulator(Context& context, const TensorView& target, Layout layout, DType sums)
      : DenseStandIn(context, target, sums, layout), context_(context), target_(target) {
    kClear(context, view());
  }

  void finish() const {
    if (is_scratch()) kCopy(context_, target_, view());
  }

 private:
  Context& context_;
  TensorView target_;
};

struct CopyAxis {
  int64_t size = 1;
  int64_t target_stride = 0;
  int64_t source_stride = 0;
};

// A copy as a stack of matrices. Axis 0 is the target's densest and axis 1 the source's densest of the others.
struct CopyAxes {
  CopyAxis axes[Dims::kMaxRank];
  int rank = 0;
};

// For tensors of equal sizes. Axes that are contiguous with each other on both sides become one.
CopyAxes coalesce_axes(const TensorView& target, const TensorView& source);

}  // namespace driveops
