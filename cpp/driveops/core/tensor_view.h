// A tensor as the core sees it: memory that somebody else owns, with a type, sizes and strides.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "driveops/core/dtype.h"
#include "driveops/core/inline.h"

namespace driveops {

// In place of a maximum number of rows for a result.
inline constexpr int64_t kUnlimited = -1;

// One number per axis. Of more than kMaxRank it keeps the count and the first few: enough to refuse them.
class Dims {
 public:
  static constexpr int kMaxRank = 8;

  Dims() = default;
  Dims(std::initializer_list<int64_t> values);
  explicit Dims(std::span<const int64_t> values);

  [[nodiscard]] DRIVEOPS_INLINE int rank() const { return rank_; }
  [[nodiscard]] DRIVEOPS_INLINE const int64_t* data() const { return values_.data(); }
  DRIVEOPS_INLINE int64_t operator[](int axis) const { return values_[axis]; }
  DRIVEOPS_INLINE int64_t& operator[](int axis) { return values_[axis]; }
  bool operator==(const Dims&) const = default;

  [[nodiscard]] int64_t product() const;
  [[nodiscard]] std::string to_string() const;  // "[2, 3]"

 private:
  std::array<int64_t, kMaxRank> values_{};
  int rank_ = 0;
};

// The order of axes in memory. Axis 1 holds the channels.
enum class Layout : uint8_t { kContiguous, kChannelsLast };

Dims dense_strides(const Dims& sizes, Layout layout = Layout::kContiguous);

struct TensorView {
  void* data = nullptr;
  DType dtype = DType::kOther;
  Dims sizes;
  Dims strides;  // in elements, never negative

  template <class T>
  [[nodiscard]] DRIVEOPS_INLINE T* as() const {
    return static_cast<T*>(data);
  }

  [[nodiscard]] int64_t numel() const;
  [[nodiscard]] bool is_dense(Layout layout = Layout::kContiguous) const;

  // The same elements with axis `order[i]` as axis i.
  [[nodiscard]] TensorView permuted(const Dims& order) const;

  // The same elements with the axes from `first` on as one. Those axes must be evenly spaced together.
  [[nodiscard]] TensorView flattened(int first) const;

  // One element of any floating-point or index type, for tables; too slow for a kernel's inner loop.
  [[nodiscard]] double real_at(std::initializer_list<int64_t> index) const;
  [[nodiscard]] int64_t integer_at(std::initializer_list<int64_t> index) const;
};

// Of row-major elements. Throws std::invalid_argument for a negative size, or more than Dims::kMaxRank axes.
TensorView view_of(const void* data, DType dtype, const Dims& sizes);

template <class T>
  requires(kDTypeOf<T> != DType::kOther)
TensorView view_of(const T* data, const Dims& sizes) {
  return view_of(data, kDTypeOf<T>, sizes);
}

}  // namespace driveops
