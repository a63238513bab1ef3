#include "bindings/onnxruntime/ort_context.h"

#include <algorithm>
#include <array>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "driveops/core/checker.h"
#include "driveops/core/cpu_context.h"
#include "driveops/core/memory.h"

namespace driveops::ort_binding {
namespace {

// For each DType but the last, in order.
constexpr std::array kElementTypes{
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,  ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,   ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,     ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
};
static_assert(kElementTypes.size() == static_cast<size_t>(DType::kOther));

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

}  // namespace

ONNXTensorElementDataType element_type(DType dtype) { return kElementTypes.at(static_cast<size_t>(dtype)); }

OrtContext::OrtContext(const OrtApi& api, OrtKernelContext* kernel, const char* node_name,
                       std::span<const Output> outputs)
    : api_(api), kernel_(kernel), node_name_(node_name), outputs_(outputs) {}

OrtContext::~OrtContext() { api_.ReleaseAllocator(allocator_); }

void OrtContext::check(OrtStatus* status) const {
  const Owned<OrtStatus> owned(status, api_.ReleaseStatus);
  if (status != nullptr) throw std::runtime_error(api_.GetErrorMessage(status));
}

std::optional<TensorView> OrtContext::input(size_t index) const {
  size_t count = 0;
  check(api_.KernelContext_GetInputCount(kernel_, &count));
  if (index >= count) return std::nullopt;
  const OrtValue* value = nullptr;
  check(api_.KernelContext_GetInput(kernel_, index, &value));
  if (value == nullptr) return std::nullopt;

  OrtTensorTypeAndShapeInfo* description = nullptr;
  check(api_.GetTensorTypeAndShape(value, &description));
  const Owned<OrtTensorTypeAndShapeInfo> owned(description, api_.ReleaseTensorTypeAndShapeInfo);
  ONNXTensorElementDataType type{};
  check(api_.GetTensorElementType(description, &type));
  size_t rank = 0;
  check(api_.GetDimensionsCount(description, &rank));
  std::vector<int64_t> sizes(rank);
  check(api_.GetDimensions(description, sizes.data(), rank));
  void* data = nullptr;
  check(api_.GetTensorMutableData(const_cast<OrtValue*>(value), &data));  // version 17 has no getter for reading
  return view_of(data, static_cast<DType>(std::ranges::find(kElementTypes, type) - kElementTypes.begin()), Dims(sizes));
}

// The interface does not tell how many threads the session has. If they are fewer, each runs several workers in turn.
int OrtContext::num_threads() const {
  static const int count = available_processors();
  return count;
}

void OrtContext::run_concurrently(int count, FunctionRef<void(int)> work) {
  const auto call = [](void* target, size_t worker) {
    (*static_cast<decltype(work)*>(target))(static_cast<int>(worker));
  };
  check(api_.KernelContext_ParallelFor(kernel_, call, count, 0, &work));
}

Allocation OrtContext::allocate_scratch(int64_t bytes) {
  if (allocator_ == nullptr) {
    OrtMemoryInfo* host = nullptr;
    check(api_.CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &host));
    const Owned<OrtMemoryInfo> owned(host, api_.ReleaseMemoryInfo);
    check(api_.KernelContext_GetAllocator(kernel_, host, &allocator_));
  }
  // It promises no alignment.
  size_t space = static_cast<size_t>(bytes) + kCacheLineBytes;
  Allocation allocation;
  check(api_.AllocatorAlloc(allocator_, space, &allocation.handle));
  if (allocation.handle == nullptr) throw std::bad_alloc();
  allocation.data = allocation.handle;
  std::align(kCacheLineBytes, bytes, allocation.data, space);
  return allocation;
}

void OrtContext::release_scratch(const Allocation& allocation) noexcept {
  allocator_->Free(allocator_, allocation.handle);
}

void* OrtContext::allocate_output(DType dtype, const Dims& sizes, const Dims& strides) {
  return allocate_result({kOnlyResult, dtype, sizes, strides});
}

void* OrtContext::allocate_result(const Result& result) {
  const auto output = std::ranges::find(outputs_, std::string_view(result.name), &Output::name);
  if (output == outputs_.end() || result.strides != dense_strides(result.sizes))
    throw std::logic_error(std::string(node_name_) + ": the node has no contiguous output named " + result.name);
  // The output's type was fixed when the graph was loaded, and the operator would write past a narrower one.
  if (output->dtype != result.dtype) {
    Checker(node_name_)
        .fail("the first input of a node", std::string(dtype_name(result.dtype)) + " like its result",
              dtype_name(output->dtype));
  }
  OrtValue* value = nullptr;
  check(api_.KernelContext_GetOutput(kernel_, output - outputs_.begin(), result.sizes.data(), result.sizes.rank(),
                                     &value));
  if (value == nullptr) throw std::invalid_argument("driveops: a node must name all of its outputs");
  void* data = nullptr;
  check(api_.GetTensorMutableData(value, &data));
  return data;
}

}  // namespace driveops::ort_binding
