#include "support/compare.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "support/harness.h"

namespace driveops::testing {
namespace {

std::string describe(const Array& array) {
  return std::string(dtype_name(array.dtype)) + " " + array.sizes.to_string();
}

void expect_within(const char* name, const Array& actual, const Array& expected, double relative, double absolute) {
  if (actual.dtype != expected.dtype || actual.sizes != expected.sizes) {
    fail(std::string(name) + " is " + describe(actual) + ", expected " + describe(expected));
  }
  for (size_t index = 0; index < actual.values.size(); ++index) {
    const double got = actual.values[index];
    const double wanted = expected.values[index];
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    if (std::abs(got - wanted) < absolute + (relative * std::abs(wanted))) continue;
    char text[100];
    std::snprintf(text, sizeof(text), " has %.17g at %zu, expected %.17g", got, index, wanted);
    fail(std::string(name) + " " + describe(actual) + text);
  }
}

double rounding_error(DType dtype) {
  if (dtype == DType::kFloat16) return 0x1p-11;
  if (dtype == DType::kBFloat16) return 0x1p-8;
  return dtype == DType::kFloat32 ? 0x1p-24 : 0x1p-53;
}

}  // namespace

void expect_equal(const char* name, const Array& actual, const Array& expected) {
  expect_within(name, actual, expected, 0, 0);
}

void expect_close(const char* name, const Array& actual, const Array& expected, DType features) {
  double scale = 1;
  for (const double value : expected.values) scale = std::max(scale, std::abs(value));
  const double arithmetic = scale * (features == DType::kFloat64 ? 1e-12 : 2e-5);
  const double underflow = expected.dtype == DType::kFloat16 ? 0x1p-25 : 0;
  // The factor is for a float64 that reaches half precision by way of float32.
  expect_within(name, actual, expected, 1.001 * rounding_error(expected.dtype), arithmetic + underflow);
}

void expect_gradient(const char* name, bool needed, const Array& actual, const Array& expected, DType features) {
  expect_close(name, actual, needed ? expected : Array(expected.dtype, {0}), features);
}

void expect_finite(const char* name, const Array& actual) {
  expect_within(name, actual, Array(actual.dtype, actual.sizes), 0, kInfinity);
}

}  // namespace driveops::testing
