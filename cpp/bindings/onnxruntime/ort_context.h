// The adapter between ONNX Runtime's C interface and the core: inputs, a Context, outputs.
#pragma once

#include <onnxruntime_c_api.h>

#include <optional>
#include <span>

#include "driveops/core/context.h"

namespace driveops::ort_binding {

ONNXTensorElementDataType element_type(DType dtype);

// Serves one run of a node with the session's threads and allocator.
class OrtContext final : public Context {
 public:
  // `positions` has the node's output for each result, in the order in which the operator asks for them.
  OrtContext(const OrtApi& api, OrtKernelContext* kernel, std::span<const size_t> positions);
  OrtContext(const OrtContext&) = delete;
  OrtContext& operator=(const OrtContext&) = delete;
  ~OrtContext() override;

  // Nothing if the node leaves it out.
  [[nodiscard]] std::optional<TensorView> input(size_t index) const;

  [[nodiscard]] int num_threads() const override;
  void run_concurrently(int count, FunctionRef<void(int)> work) override;
  Allocation allocate_scratch(int64_t bytes) override;
  void release_scratch(const Allocation& allocation) noexcept override;
  void* allocate_output(DType dtype, const Dims& sizes, const Dims& strides) override;

 private:
  void check(OrtStatus* status) const;

  const OrtApi& api_;
  OrtKernelContext* kernel_;
  std::span<const size_t> positions_;
  size_t num_results_ = 0;
  OrtAllocator* allocator_ = nullptr;
};

}  // namespace driveops::ort_binding
