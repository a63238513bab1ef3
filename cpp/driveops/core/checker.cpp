#include "driveops/core/checker.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <stdexcept>

namespace driveops {
namespace {

std::string shape_text(std::initializer_list<Axis> shape) {
  std::string text;
  for (const Axis& axis : shape) {
    text += text.empty() ? "" : ", ";
    text += axis.name == nullptr ? "" : axis.name;
    if (axis.size != Axis::kAnySize) text.append(axis.name == nullptr ? "" : "=").append(std::to_string(axis.size));
  }
  return "[" + text + "]";
}

std::string range_text(int64_t low, int64_t high) {
  if (high == Checker::kNoLimit) return "at least " + std::to_string(low);
  return "from " + std::to_string(low) + " to " + std::to_string(high);
}

}  // namespace

void Checker::fail(std::string_view argument, std::string_view expectation, std::string_view fact) const {
  std::string message = operator_name_;
  message.append(": ").append(argument).append(" must be ").append(expectation).append(", got ").append(fact);
  throw std::invalid_argument(message);
}

void Checker::shape(const char* argument, const TensorView& tensor, std::initializer_list<Axis> expected) const {
  const auto fits = [](const Axis& axis, int64_t size) { return axis.size == Axis::kAnySize || axis.size == size; };
  if (tensor.sizes.rank() != std::ssize(expected) ||
      !std::equal(expected.begin(), expected.end(), tensor.sizes.data(), fits)) {
    fail(argument, shape_text(expected), tensor.sizes.to_string());
  }
}

void Checker::floating(const char* argument, const TensorView& tensor, std::initializer_list<Axis> shape) const {
  this->shape(argument, tensor, shape);
  if (tensor.dtype > DType::kFloat64) {
    fail(argument, "float16, bfloat16, float32 or float64", dtype_name(tensor.dtype));
  }
}

void Checker::indices(const char* argument, const TensorView& tensor, std::initializer_list<Axis> shape) const {
  this->shape(argument, tensor, shape);
  if (tensor.dtype != DType::kInt32 && tensor.dtype != DType::kInt64) {
    fail(argument, "int32 or int64", dtype_name(tensor.dtype));
  }
}

void Checker::same_dtype(const char* argument, const TensorView& tensor, const char* other, DType dtype) const {
  if (tensor.dtype != dtype) {
    fail(argument, std::string(dtype_name(dtype)) + " like " + other, dtype_name(tensor.dtype));
  }
}

void Checker::integer(const char* argument, int64_t value, int64_t low, int64_t high) const {
  if (value < low || value > high) fail(argument, range_text(low, high), std::to_string(value));
}

void Checker::integers(const char* argument, const Dims& values, int count, int64_t low, int64_t high) const {
  const auto fits = [&](int64_t value) { return value >= low && value <= high; };
  if (values.rank() != count || !std::all_of(values.data(), values.data() + count, fits)) {
    fail(argument, std::to_string(count) + " integers, each " + range_text(low, high), values.to_string());
  }
}

void Checker::point_range(std::span<const double> range) const {
  const auto spans = [&](int axis) {
    return range[axis] < range[axis + 3] && std::isfinite(range[axis + 3] - range[axis]);
  };
  if (range.size() != 6 || !spans(0) || !spans(1) || !spans(2)) {
    fail("point_range", "6 finite numbers: the min x, y and z, and then a greater max for each", numbers_text(range));
  }
}

void Checker::addressable(const char* argument, const Dims& result_sizes) const {
  double elements = 1;
  for (int axis = 0; axis < result_sizes.rank(); ++axis) {
    elements *= static_cast<double>(std::max<int64_t>(result_sizes[axis], 1));
  }
  if (elements >= 0x1p48) {
    fail(argument, "small enough for a result of under 2^48 elements", "a result of " + result_sizes.to_string());
  }
}

std::string number_text(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::general, 7).ptr};
}

std::string numbers_text(std::span<const double> values) {
  std::string text;
  for (const double value : values.first(std::min<size_t>(values.size(), 8)))
    text += (text.empty() ? "" : ", ") + number_text(value);
  return "[" + text + "]";
}

}  // namespace driveops
