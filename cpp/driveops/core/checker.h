// Argument checks. Each failure is a std::invalid_argument of the form
// "<operator>: <argument> must be <expectation>, got <fact>".
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <span>
#include <string>
#include <string_view>

#include "driveops/core/tensor_view.h"

namespace driveops {

// One axis of an expected shape: {"N"} takes any size, {"N", 6} and {4} take only that one.
struct Axis {
  static constexpr int64_t kAnySize = -1;

  // NOLINTBEGIN(google-explicit-constructor): a shape reads like its documentation
  Axis(const char* name, int64_t size = kAnySize) : name(name), size(size) {}
  Axis(int size) : size(size) {}
  // NOLINTEND(google-explicit-constructor)

  const char* name = nullptr;
  int64_t size;
};

class Checker {
 public:
  static constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

  explicit Checker(const char* operator_name) : operator_name_(operator_name) {}

  [[noreturn]] void fail(std::string_view argument, std::string_view expectation, std::string_view fact) const;

  // A tensor of this shape in float16, bfloat16, float32 or float64.
  void floating(const char* argument, const TensorView& tensor, std::initializer_list<Axis> shape) const;

  // A tensor of this shape in int32 or int64.
  void indices(const char* argument, const TensorView& tensor, std::initializer_list<Axis> shape) const;

  void same_dtype(const char* argument, const TensorView& tensor, const char* other, DType dtype) const;

  void integer(const char* argument, int64_t value, int64_t low, int64_t high = kNoLimit) const;

  // `count` integers, each from `low` to `high`.
  void integers(const char* argument, const Dims& values, int count, int64_t low, int64_t high = kNoLimit) const;

  // The minimum x, y and z, and then the maximum, which is greater. All are finite.
  void point_range(std::span<const double> range) const;

  // The sizes of a result that `argument` decides: no offset into it may overflow.
  void addressable(const char* argument, const Dims& result_sizes) const;

 private:
  void shape(const char* argument, const TensorView& tensor, std::initializer_list<Axis> expected) const;

  const char* operator_name_;
};

// A number as a person would write it: "0.25", "1e+30", "nan".
std::string number_text(double value);
std::string numbers_text(std::span<const double> values);  // "[0.25, 4]", of the first few

}  // namespace driveops
