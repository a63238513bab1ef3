// The adapter between torch's stable ABI and the core: tensors in, a Context, tensors out.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "bindings/torch/last_error.h"
#include "bindings/torch/plan_trial.h"
#include "driveops/core/context.h"

namespace driveops::torch_binding {

using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Integers = std::vector<int64_t>;
using Reals = std::vector<double>;

inline Layout layout_for(bool channels_last) { return channels_last ? Layout::kChannelsLast : Layout::kContiguous; }

// Serves one call of an operator with torch's threads and allocator, and on a GPU with its current stream.
class TorchContext final : public Context {
 public:
  // The call runs on the device of `first`. C++ cannot read torch's deterministic flag, so Python passes it.
  TorchContext(const char* operator_name, const Tensor& first, bool deterministic = false);

  // Valid while the tensor lives. Refuses one on another device.
  [[nodiscard]] TensorView view(const Tensor& tensor) const;
  [[nodiscard]] std::optional<TensorView> view(const OptionalTensor& tensor) const;

  [[nodiscard]] const CudaCall* cuda() const override { return cuda_.library == nullptr ? nullptr : &cuda_; }
  [[nodiscard]] int num_threads() const override;
  void run_concurrently(int count, FunctionRef<void(int)> work) override;
  Allocation allocate_scratch(int64_t bytes) override;
  void release_scratch(const Allocation& allocation) noexcept override;
  void* allocate_output(DType dtype, const Dims& sizes, const Dims& strides) override;
  void multiply_matrices(const TensorView& result, const TensorView& left, const TensorView& right) override;

  // The operator's results, in the order in which it returns them.
  [[nodiscard]] const Tensor& output(size_t index = 0) const { return outputs_.at(index); }

  template <size_t kCount>
  [[nodiscard]] auto outputs() const {
    return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return std::tuple(output(kIndex)...);
    }(std::make_index_sequence<kCount>());
  }

 private:
  struct Device {
    explicit Device(const Tensor& tensor);
    bool operator==(const Device&) const = default;
    [[nodiscard]] std::string name() const;

    int32_t type = aoti_torch_device_type_cpu();
    int32_t index = 0;
  };

  [[nodiscard]] AtenTensorHandle allocate(DType dtype, const Dims& sizes, const Dims& strides) const;
  [[nodiscard]] Tensor borrow(const TensorView& view) const;

  const char* operator_name_;
  Device device_;
  CudaCall cuda_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  std::vector<Tensor> outputs_;
  PlanTrial* trial_ = plan_trial();
};

}  // namespace driveops::torch_binding

// Starts a function body that registers kernels. The same ones serve both devices: the core tells them apart.
#define DRIVEOPS_REGISTER_KERNELS(library)                                          \
  static void register_kernels(torch::stable::detail::StableLibrary&);              \
  STABLE_TORCH_LIBRARY_IMPL(driveops, CPU, on_cpu) { register_kernels(on_cpu); }    \
  STABLE_TORCH_LIBRARY_IMPL(driveops, CUDA, on_cuda) { register_kernels(on_cuda); } \
  static void register_kernels(torch::stable::detail::StableLibrary&(library))
