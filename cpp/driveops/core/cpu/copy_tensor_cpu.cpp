#include <algorithm>
#include <cstring>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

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

CopyAxes arrange_axes(const TensorView& target, const TensorView& source) {
  CopyAxes sorted;
  for (int axis = 0; axis < target.sizes.rank(); ++axis) {
    if (target.sizes[axis] == 1) continue;
    int place = sorted.rank++;
    for (; place > 0 && sorted.axes[place - 1].target_stride > target.strides[axis]; --place) {
      sorted.axes[place] = sorted.axes[place - 1];
    }
    sorted.axes[place] = {target.sizes[axis], target.strides[axis], source.strides[axis]};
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

bool has_dense_rows(const TensorView& tensor) {
  const int last = tensor.sizes.rank() - 1;
  return tensor.strides[last] == 1 || tensor.sizes[last] <= 1;
}

TensorView copy_into(Context& context, const Buffer& buffer, const TensorView& tensor, DType dtype, Layout layout) {
  const TensorView copy{buffer.data(), dtype, tensor.sizes, dense_strides(tensor.sizes, layout)};
  copy_tensor(context, copy, tensor);
  return copy;
}

}  // namespace

void copy_tensor(Context& context, const TensorView& target, const TensorView& source) {
  if (target.numel() == 0) return;
  constexpr int64_t kTileElements = 16384;
  constexpr int64_t kTileSide = 128;
  const CopyAxes copy = arrange_axes(target, source);
  const CopyAxis& inner = copy.axes[0];
  const CopyAxis& outer = copy.axes[1];
  const Partition columns{inner.size, std::min(inner.size, kTileElements / std::min(outer.size, kTileSide))};
  const Partition rows{outer.size, round_up(kTileElements / columns.step, 16)};
  const int64_t num_tiles = target.numel() / inner.size / outer.size * rows.count() * columns.count();

  Workers(context, static_cast<double>(target.numel())).run(num_tiles, [&](int64_t tile, int) {
    const Range column = columns[tile % columns.count()];
    const Range row = rows[tile / columns.count() % rows.count()];
    int64_t target_offset = (row.begin * outer.target_stride) + (column.begin * inner.target_stride);
    int64_t source_offset = (row.begin * outer.source_stride) + (column.begin * inner.source_stride);
    int64_t matrix = tile / columns.count() / rows.count();
    for (int axis = 2; axis < copy.rank; matrix /= copy.axes[axis++].size) {
      target_offset += matrix % copy.axes[axis].size * copy.axes[axis].target_stride;
      source_offset += matrix % copy.axes[axis].size * copy.axes[axis].source_stride;
    }
    const char* to = target.as<char>() + (target_offset * dtype_bytes(target.dtype));
    const char* from = source.as<char>() + (source_offset * dtype_bytes(source.dtype));
    copy_matrix({to, target.dtype, outer.target_stride, inner.target_stride},
                {from, source.dtype, outer.source_stride, inner.source_stride}, row.size(), column.size());
  });
}

void clear_tensor(Context& context, const TensorView& target) {
  const int64_t bytes = target.numel() * dtype_bytes(target.dtype);
  Workers(context, static_cast<double>(bytes) / 8).run_ranges(bytes, [&](Range range, int) {
    std::memset(target.as<char>() + range.begin, 0, range.size());
  });
}

DenseTensor::DenseTensor(Context& context, const TensorView& tensor, DType dtype, Layout layout)
    : copy_(context, tensor.dtype == dtype && tensor.is_dense(layout) ? 0 : tensor.numel(), dtype_bytes(dtype)),
      view_(copy_.data() == nullptr ? TensorView{tensor.data, dtype, tensor.sizes, dense_strides(tensor.sizes, layout)}
                                    : copy_into(context, copy_, tensor, dtype, layout)) {}

DenseRows::DenseRows(Context& context, const TensorView& tensor)
    : copy_(context, has_dense_rows(tensor) ? 0 : tensor.numel(), dtype_bytes(tensor.dtype)),
      view_(copy_.data() == nullptr ? tensor : copy_into(context, copy_, tensor, tensor.dtype, Layout::kContiguous)) {}

}  // namespace driveops::DRIVEOPS_ISA
