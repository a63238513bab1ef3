// The library's entry point, which gives ONNX Runtime the kernels of each node.
#include <algorithm>
#include <deque>
#include <exception>
#include <string>
#include <vector>

#include "bindings/onnxruntime/node.h"
#include "driveops/core/error.h"
#include "driveops/core/platform.h"

namespace driveops::ort_binding {
namespace {

constexpr uint32_t kApiVersion = 17;  // the first that lends its threads
constexpr int kDomainVersion = 1;

// ONNX Runtime can only infer an output's type from a kernel that states it.
struct Kernel : OrtCustomOp {
  Kernel(const OrtApi& api, Node node, DType first_dtype);

  [[nodiscard]] ONNXTensorElementDataType input_type(size_t index) const {
    const DType dtype = index == 0 ? first_dtype : node.inputs[index].dtype;
    return dtype == kUnstated ? ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED : element_type(dtype);
  }

  OrtStatus* compute(OrtKernelContext* kernel_context) const {
    try {
      OrtContext context(*api, kernel_context, node.name, node.outputs);
      node.run(context);
      return nullptr;
    } catch (const std::exception& error) {
      const bool is_invalid = kind_of(error) == ErrorKind::kInvalidArgument;
      return api->CreateStatus(is_invalid ? ORT_INVALID_ARGUMENT : ORT_RUNTIME_EXCEPTION, error.what());
    }
  }

  const OrtApi* api;
  Node node;
  DType first_dtype;
};

const Kernel& kernel(const OrtCustomOp* op) { return *static_cast<const Kernel*>(op); }

Kernel::Kernel(const OrtApi& api, Node node, DType first_dtype)
    : OrtCustomOp{}, api(&api), node(std::move(node)), first_dtype(first_dtype) {
  for (Output& output : this->node.outputs) {
    if (output.dtype == kUnstated) output.dtype = first_dtype;
  }
  using Op = const OrtCustomOp*;
  version = kApiVersion;
  GetName = [](Op op) { return kernel(op).node.name; };
  GetStartVersion = GetEndVersion = [](Op) { return kDomainVersion; };
  GetExecutionProviderType = [](Op) { return "CPUExecutionProvider"; };
  GetInputTypeCount = [](Op op) { return kernel(op).node.inputs.size(); };
  GetInputType = [](Op op, size_t index) { return kernel(op).input_type(index); };
  GetInputCharacteristic = [](Op op, size_t index) {
    return kernel(op).node.inputs[index].is_optional ? INPUT_OUTPUT_OPTIONAL : INPUT_OUTPUT_REQUIRED;
  };
  GetInputMemoryType = [](Op, size_t) { return OrtMemTypeDefault; };
  GetOutputTypeCount = [](Op op) { return kernel(op).node.outputs.size(); };
  GetOutputType = [](Op op, size_t index) { return element_type(kernel(op).node.outputs[index].dtype); };
  GetOutputCharacteristic = [](Op, size_t) { return INPUT_OUTPUT_REQUIRED; };
  // A node has no state.
  CreateKernelV2 = [](Op op, const OrtApi*, const OrtKernelInfo*, void** instance) -> OrtStatus* {
    *instance = const_cast<OrtCustomOp*>(op);
    return nullptr;
  };
  KernelComputeV2 = [](void* instance, OrtKernelContext* context) {
    return kernel(static_cast<Op>(instance)).compute(context);
  };
  KernelDestroy = [](void*) {};
}

// One kernel serves all types, unless an output has that of the first input. Types that the operator refuses then get
// kernels too, so that the error is the operator's.
std::vector<DType> first_dtypes(const Node& node) {
  if (std::ranges::count(node.outputs, kUnstated, &Output::dtype) == 0) return {kUnstated};
  std::vector<DType> dtypes(static_cast<size_t>(DType::kOther));
  for (size_t index = 0; index < dtypes.size(); ++index) dtypes[index] = static_cast<DType>(index);
  return dtypes;
}

// Sessions only borrow it, and may outlive static objects, so it is never destroyed.
struct Domain {
  explicit Domain(const OrtApi& api) : failure(api.CreateCustomOpDomain("driveops", &domain)) {
    for (const auto& family : {camera_nodes(), box_nodes(), point_nodes(), sparse_nodes()}) {
      for (const Node& node : family) {
        for (const DType dtype : first_dtypes(node)) {
          if (failure == nullptr) failure = api.CustomOpDomain_Add(domain, &kernels.emplace_back(api, node, dtype));
        }
      }
    }
  }

  OrtCustomOpDomain* domain = nullptr;
  OrtStatus* failure;
  std::deque<Kernel> kernels;
};

}  // namespace
}  // namespace driveops::ort_binding

// NOLINTNEXTLINE(readability-identifier-naming): the name that ONNX Runtime looks for
extern "C" DRIVEOPS_EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  namespace binding = driveops::ort_binding;
  const OrtApi* api = base->GetApi(binding::kApiVersion);
  if (api == nullptr) {
    const auto message = std::string("driveops needs ONNX Runtime 1.17 or later, got ") + base->GetVersionString();
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  driveops::platform::pin_own_library();  // all sessions share one table of its nodes
  static const auto* const shared = new binding::Domain(*api);
  if (shared->failure != nullptr) return api->CreateStatus(ORT_FAIL, api->GetErrorMessage(shared->failure));
  return api->AddCustomOpDomain(options, shared->domain);
}
