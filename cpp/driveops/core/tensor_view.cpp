#include "driveops/core/tensor_view.h"

#include <algorithm>
#include <numeric>

#include "driveops/core/checker.h"
#include "driveops/core/conversions.h"

namespace driveops {
namespace {

int64_t offset_of(std::initializer_list<int64_t> index, const Dims& strides) {
  return std::inner_product(index.begin(), index.end(), strides.data(), int64_t{0});
}

}  // namespace

Dims::Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}

Dims::Dims(std::span<const int64_t> values) : rank_(static_cast<int>(values.size())) {
  std::copy_n(values.begin(), std::min(rank_, kMaxRank), values_.begin());
}

int64_t Dims::product() const {
  // Unsigned, because the other sizes of an empty tensor may overflow before the zero is reached.
  uint64_t product = 1;
  for (int axis = 0; axis < std::min(rank_, kMaxRank); ++axis) product *= static_cast<uint64_t>(values_[axis]);
  return static_cast<int64_t>(product);
}

std::string Dims::to_string() const {
  std::string text = "[";
  for (int axis = 0; axis < std::min(rank_, kMaxRank); ++axis) {
    text += (axis == 0 ? "" : ", ") + std::to_string(values_[axis]);
  }
  return text + (rank_ > kMaxRank ? ", ...]" : "]");
}

Dims dense_strides(const Dims& sizes, Layout layout) {
  Dims strides = sizes;
  int64_t stride = 1;
  const auto place = [&](int axis) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(sizes[axis], 1);
  };
  const bool channels_last = layout == Layout::kChannelsLast && sizes.rank() > 1;
  if (channels_last) place(1);
  for (int axis = sizes.rank() - 1; axis >= 0; --axis) {
    if (!channels_last || axis != 1) place(axis);
  }
  return strides;
}

TensorView view_of(const void* data, DType dtype, const Dims& sizes) {
  const Checker check("view_of");
  check.integer("the number of axes", sizes.rank(), 0, Dims::kMaxRank);
  check.integers("sizes", sizes, sizes.rank(), 0);
  return {const_cast<void*>(data), dtype, sizes, dense_strides(sizes)};  // no operator writes an input
}

int64_t TensorView::numel() const { return sizes.product(); }

bool TensorView::is_dense(Layout layout) const {
  if (numel() == 0) return true;
  const Dims expected = dense_strides(sizes, layout);
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    if (sizes[axis] != 1 && strides[axis] != expected[axis]) return false;
  }
  return true;
}

TensorView TensorView::permuted(const Dims& order) const {
  TensorView view = *this;
  for (int axis = 0; axis < order.rank(); ++axis) {
    view.sizes[axis] = sizes[static_cast<int>(order[axis])];
    view.strides[axis] = strides[static_cast<int>(order[axis])];
  }
  return view;
}

TensorView TensorView::flattened(int first) const {
  const auto kept = static_cast<size_t>(first) + 1;
  TensorView view{data, dtype, Dims(std::span(sizes.data(), kept)), Dims(std::span(strides.data(), kept))};
  for (int axis = first + 1; axis < sizes.rank(); ++axis) {
    view.sizes[first] *= sizes[axis];
    if (sizes[axis] != 1) view.strides[first] = strides[axis];
  }
  return view;
}

double TensorView::real_at(std::initializer_list<int64_t> index) const {
  return dispatch_floating(dtype, [&]<class T>() -> double { return widen(as<T>()[offset_of(index, strides)]); });
}

int64_t TensorView::integer_at(std::initializer_list<int64_t> index) const {
  return dispatch_index(dtype, [&]<class Index>() -> int64_t { return as<Index>()[offset_of(index, strides)]; });
}

}  // namespace driveops
