// The adapter between torch's stable ABI and the core: tensors in, a Context, tensors out.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <cstdint>
#include <vector>

#include "driveops/core/context.h"

namespace driveops::torch_binding {

using torch::stable::Tensor;
using Integers = std::vector<int64_t>;

// Valid while the tensor lives.
TensorView view_of(const Tensor& tensor);

// Serves one call of an operator with torch's threads and allocator.
class TorchContext final : public Context {
 public:
  explicit TorchContext(const char* operator_name) : operator_name_(operator_name) {}

  [[nodiscard]] int num_threads() const override;
  void run_concurrently(int count, FunctionRef<void(int)> work) override;
  Allocation allocate_scratch(int64_t bytes) override;
  void release_scratch(const Allocation& allocation) noexcept override;
  void* allocate_output(DType dtype, const Dims& sizes, const Dims& strides) override;

  // The operator's results, in the order in which it returns them.
  [[nodiscard]] const Tensor& output(size_t index = 0) const { return outputs_.at(index); }

 private:
  [[nodiscard]] AtenTensorHandle allocate(DType dtype, const Dims& sizes, const Dims& strides) const;

  const char* operator_name_;
  std::vector<Tensor> outputs_;
};

}  // namespace driveops::torch_binding
