#include "support/tensor.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "driveops/core/conversions.h"
#include "support/harness.h"

namespace driveops::testing {
namespace {

Dims strides_of(const Dims& sizes, Strides order) {
  std::vector<int> innermost_first(sizes.rank());
  std::iota(innermost_first.rbegin(), innermost_first.rend(), 0);
  if (order == Strides::kReversed) std::ranges::reverse(innermost_first);
  if (order == Strides::kChannelsLast && sizes.rank() > 2) {
    std::rotate(innermost_first.begin(), innermost_first.end() - 2, innermost_first.end() - 1);
  }
  Dims strides = sizes;
  int64_t stride = order == Strides::kGapped ? 2 : 1;
  for (const int axis : innermost_first) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(sizes[axis], 1);
    if (order == Strides::kCropped) ++stride;
  }
  if (order == Strides::kExpanded) strides[sizes.rank() - 1] = 0;
  return strides;
}

// Of each element, in row-major order.
std::vector<int64_t> offsets_of(const TensorView& tensor) {
  std::vector<int64_t> offsets{0};
  for (int axis = 0; axis < tensor.sizes.rank(); ++axis) {
    for (const int64_t outer : std::exchange(offsets, {})) {
      for (int64_t index = 0; index < tensor.sizes[axis]; ++index) {
        offsets.push_back(outer + (index * tensor.strides[axis]));
      }
    }
  }
  return offsets;
}

template <class Index>
Index saturated(double value) {
  using Limits = std::numeric_limits<Index>;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return value <= static_cast<double>(Limits::min()) ? Limits::min() : static_cast<Index>(value);
}

void store(const TensorView& tensor, int64_t offset, double value) {
  if (tensor.dtype == DType::kInt32 || tensor.dtype == DType::kInt64) {
    dispatch_index(tensor.dtype, [&]<class Index>() { tensor.as<Index>()[offset] = saturated<Index>(value); });
  } else {
    dispatch_floating(tensor.dtype,
                      [&]<class T>() { tensor.as<T>()[offset] = narrow<T>(static_cast<RealOf<T>>(value)); });
  }
}

double load(const TensorView& tensor, int64_t offset) {
  if (tensor.dtype == DType::kInt64) return static_cast<double>(tensor.as<int64_t>()[offset]);
  if (tensor.dtype == DType::kInt32) return tensor.as<int32_t>()[offset];
  if (tensor.dtype == DType::kUInt8 || tensor.dtype == DType::kBool) return tensor.as<uint8_t>()[offset];
  return dispatch_floating(tensor.dtype, [&]<class T>() -> double { return widen(tensor.as<T>()[offset]); });
}

}  // namespace

double rounded(DType dtype, double value) {
  return dispatch_floating(dtype, [&]<class T>() -> double { return widen(narrow<T>(static_cast<RealOf<T>>(value))); });
}

Array::Array(DType dtype, const Dims& sizes) : dtype(dtype), sizes(sizes), values(sizes.product()) {}

Array::Array(DType dtype, const Dims& sizes, std::vector<double> values)
    : dtype(dtype), sizes(sizes), values(std::move(values)) {
  EXPECT(std::ssize(this->values) == sizes.product());
}

Array::Array(const TensorView& tensor) : dtype(tensor.dtype), sizes(tensor.sizes) {
  for (const int64_t offset : offsets_of(tensor)) values.push_back(load(tensor, offset));
}

int64_t Array::position(std::initializer_list<int64_t> index) const {
  int64_t flat = 0;
  const int64_t* size = sizes.data();
  for (const int64_t along : index) flat = (flat * *size++) + along;
  return flat;
}

Array with_unread_poisoned(Array array, const Array& reads) {
  for (size_t index = 0; index < array.values.size(); ++index) {
    if (reads.values[index] == 0) array.values[index] = kNan;
  }
  return array;
}

int64_t storage_elements(const Dims& sizes, const Dims& strides) {
  if (sizes.product() == 0) return 0;
  int64_t last = 0;
  for (int axis = 0; axis < sizes.rank(); ++axis) last += (sizes[axis] - 1) * strides[axis];
  return last + 1;
}

Tensor::Tensor(const Array& array, Strides order)
    : TensorView{nullptr, array.dtype, array.sizes, strides_of(array.sizes, order)} {
  const int64_t skipped = order == Strides::kCropped ? 1 : 0;  // as in a slice, no vector is aligned
  storage_ = poisoned_memory((skipped + storage_elements(sizes, strides)) * dtype_bytes(dtype));
  data = static_cast<char*>(storage_.get()) + (skipped * dtype_bytes(dtype));
  const double* value = array.values.data();
  for (const int64_t offset : offsets_of(*this)) store(*this, offset, *value++);
}

}  // namespace driveops::testing
