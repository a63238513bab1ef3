// The adapter between ONNX Runtime's C interface and the core: inputs, a Context, outputs.
#pragma once

#include <onnxruntime_c_api.h>

#include <optional>
#include <span>

#include "driveops/core/context.h"

namespace driveops::ort_binding {

ONNXTensorElementDataType element_type(DType dtype);

struct Output {
  const char* name;  // of the operator's result
  DType dtype;
};

// Serves one run of a node with the session's threads and allocator.
class OrtContext final : public Context {
 public:
  OrtContext(const OrtApi& api, OrtKernelContext* kernel, const char* node_name, std::span<const Output> outputs);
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
  void* allocate_result(const Result& result) override;

 private:
  void check(OrtStatus* status) const;

  const OrtApi& api_;
  OrtKernelContext* kernel_;
  const char* node_name_;
  std::span<const Output> outputs_;
  OrtAllocator* allocator_ = nullptr;
};

}  // namespace driveops::ort_binding
