// Numbers as the oracles see them, and the same numbers in memory as the operators do.
#pragma once

#include <initializer_list>
#include <limits>
#include <vector>

#include "driveops/core/tensor_view.h"
#include "support/poisoned_memory.h"

namespace driveops::testing {

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The nearest value of a floating-point type.
double rounded(DType dtype, double value);

// Row-major doubles that stand for elements of `dtype`.
struct Array {
  Array(DType dtype, const Dims& sizes);  // zeros
  Array(DType dtype, const Dims& sizes, std::vector<double> values);
  explicit Array(const TensorView& tensor);

  [[nodiscard]] int64_t position(std::initializer_list<int64_t> index) const;
  double& operator[](std::initializer_list<int64_t> index) { return values[position(index)]; }
  double operator[](std::initializer_list<int64_t> index) const { return values[position(index)]; }

  DType dtype;
  Dims sizes;
  std::vector<double> values;
};

// `array` with NaN wherever `reads` is 0, which a kernel that masks by multiplying would let through.
Array with_unread_poisoned(Array array, const Array& reads);

enum class Strides : uint8_t {
  kContiguous,
  kChannelsLast,
  kReversed,  // the first axis is innermost
  kCropped,   // contiguous rows with a gap after each axis
  kGapped,    // every other element
  kExpanded,  // the last axis has a stride of 0, and so keeps only its last value
};

int64_t storage_elements(const Dims& sizes, const Dims& strides);

// Its storage ends with its last element, and its gaps are poisoned. Integers saturate.
class Tensor : public TensorView {
 public:
  explicit Tensor(const Array& array, Strides order = Strides::kContiguous);

 private:
  Memory storage_;
};

}  // namespace driveops::testing
