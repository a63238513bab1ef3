#pragma once

#include "support/tensor.h"

namespace driveops::testing {

// The same type, sizes and values, with NaN equal to NaN.
void expect_equal(const char* name, const Array& actual, const Array& expected);

// Allows the error of computing on features of type `features`, and then one rounding to the result's type.
void expect_close(const char* name, const Array& actual, const Array& expected, DType features);

// The same for a gradient, which is empty unless it is needed.
void expect_gradient(const char* name, bool needed, const Array& actual, const Array& expected, DType features);

void expect_finite(const char* name, const Array& actual);

}  // namespace driveops::testing
