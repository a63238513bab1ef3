// Seeded test cases, which are the same with any standard library.
#pragma once

#include <initializer_list>

#include "driveops/core/function_ref.h"
#include "support/tensor.h"

namespace driveops::testing {

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  double real(double low, double high);
  int64_t integer(int64_t low, int64_t high);  // both included
  bool one_in(int64_t count) { return integer(1, count) == 1; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, std::ssize(choices) - 1)];
  }

  int64_t size(int64_t max_size);  // now and then 0
  int64_t channels();              // around the widths of vectors and of blocks
  DType floating_type();
  DType index_type();
  Layout layout();
  double hostile_value();  // NaN, infinite or huge

  // Values from -1 to 1 that `dtype` holds exactly.
  Array array(DType dtype, const Dims& sizes);

  // Short binary fractions, so that rounding moves no sample across a border and many lie exactly on one.
  // For float64 features some have all their digits.
  Array coordinates(DType dtype, const Dims& sizes, double low, double high, DType features);

  Tensor with_any_strides(const Array& array);

  // It may also be expanded, as the gradient of a sum is.
  Tensor gradient(DType dtype, const Dims& sizes);

 private:
  uint64_t state_;
};

// Calls `trial` with each seed below `count`, and names the seed in a failure.
void for_each_seed(int count, FunctionRef<void(Random&)> trial);

}  // namespace driveops::testing
