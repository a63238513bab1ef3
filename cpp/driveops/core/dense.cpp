#include "driveops/core/dense.h"

#include <algorithm>

namespace driveops {
namespace {

bool has_dense_rows(const TensorView& tensor) {
  const int last = tensor.sizes.rank() - 1;
  return tensor.strides[last] == 1 || tensor.sizes[last] <= 1;
}

}  // namespace

DenseStandIn::DenseStandIn(Context& context, const TensorView& tensor, DType dtype, Layout layout)
    : scratch_(context, tensor.dtype == dtype && tensor.is_dense(layout) ? 0 : tensor.numel(), dtype_bytes(dtype)),
      view_{is_scratch() ? scratch_.data() : tensor.data, dtype, tensor.sizes, dense_strides(tensor.sizes, layout)} {}

DenseStandIn::DenseStandIn(Context& context, const TensorView& tensor)
    : scratch_(context, has_dense_rows(tensor) ? 0 : tensor.numel(), dtype_bytes(tensor.dtype)),
      view_(is_scratch() ? TensorView{scratch_.data(), tensor.dtype, tensor.sizes, dense_strides(tensor.sizes)}
                         : tensor) {}

CopyAxes coalesce_axes(const TensorView& target, const TensorView& source) {
  CopyAxes sorted;
  for (int axis = 0; axis < target.sizes.rank(); ++axis) {
    if (target.sizes[axis] == 1) continue;
    int position = sorted.rank++;
    for (; position > 0 && sorted.axes[position - 1].target_stride > target.strides[axis]; --position) {
      sorted.axes[position] = sorted.axes[position - 1];
    }
    sorted.axes[position] = {target.sizes[axis], target.strides[axis], source.strides[axis]};
  }
  CopyAxes merged;
  for (int axis = 0; axis < sorted.rank; ++axis) {
    const CopyAxis& outer = sorted.axes[axis];
    CopyAxis& inner = merged.axes[std::max(merged.rank - 1, 0)];
    if (merged.rank > 0 && outer.target_stride == inner.target_stride * inner.size &&
        outer.source_stride == inner.source_stride * inner.size) {
      inner.size *= outer.size;
    } else {
      merged.axes[merged.rank++] = outer;
    }
  }
  for (int axis = 2; axis < merged.rank; ++axis) {
    if (merged.axes[axis].source_stride == 1) std::swap(merged.axes[1], merged.axes[axis]);
  }
  return merged;
}

}  // namespace driveops
