#include "bindings/torch/cuda.h"

#include <optional>
#include <stdexcept>
#include <string>

#include "driveops/core/platform.h"

namespace driveops::torch_binding {
namespace {

using StreamFunction = int32_t (*)(int32_t device_index, void** stream);

// From a library that torch has loaded, or from one that that depends on. Null if there is none.
template <class Function>
Function find_function(const char* library_name, const char* name) {
  void* library = platform::find_loaded_library(library_name);
  return reinterpret_cast<Function>(library == nullptr ? nullptr : platform::find_symbol(library, name));
}

StreamFunction find_stream_function() {
  const auto function = find_function<StreamFunction>("libtorch_cuda.so", "aoti_torch_get_current_cuda_stream");
  if (function == nullptr) throw std::runtime_error("driveops: this torch is not a build for NVIDIA's CUDA");
  return function;
}

// torch.backends.cuda.matmul.allow_fp16_accumulation. The stable ABI cannot read it, and a schema has no place for it,
// so at::globalContext() and its getter are looked up by name. Where they are missing, it counts as set.
bool may_accumulate_in_float16() {
  static const auto settings = find_function<void* (*)()>("libtorch_cpu.so", "_ZN2at13globalContextEv");
  static const auto is_allowed =
      find_function<bool (*)(const void*)>("libtorch_cpu.so", "_ZNK2at7Context27allowFP16AccumulationCuBLASEv");
  return settings == nullptr || is_allowed == nullptr || is_allowed(settings());
}

// Of a GPU's compute capability, or 0 if torch's CUDA runtime does not say.
int major_version(int32_t device_index) {
  constexpr int kComputeCapabilityMajor = 75;  // a cudaDeviceAttr
  static const auto get_attribute =
      find_function<int (*)(int*, int, int)>("libtorch_cuda.so", "cudaDeviceGetAttribute");
  int major = 0;
  return get_attribute != nullptr && get_attribute(&major, kComputeCapabilityMajor, device_index) == 0 ? major : 0;
}

std::optional<CudaLibrary> emulated;

}  // namespace

const CudaLibrary& cuda_library() {
  if (emulated) return *emulated;
  static const CudaLibrary library(platform::own_folder() + "libdriveops_cuda.so");
  return library;
}

const CudaLibrary* emulated_cuda_library() { return emulated ? &*emulated : nullptr; }

void* current_cuda_stream(int32_t device_index) {
  static const StreamFunction get_stream = find_stream_function();
  void* stream = nullptr;
  if (get_stream(device_index, &stream) != 0) {
    throw std::runtime_error("driveops: torch has no stream for cuda:" + std::to_string(device_index));
  }
  return stream;
}

// torch refuses a float32 result for bfloat16 before sm_80, and for float16 while it may sum in float16.
bool supports_half_gemm(DType dtype, int32_t device_index) {
  if (dtype == DType::kFloat16) return !may_accumulate_in_float16();
  return dtype == DType::kBFloat16 && (emulated || major_version(device_index) >= 8);
}

// For ctypes: these concern no tensor, so they are no operators.
extern "C" {

// "" if there are no CUDA kernels.
DRIVEOPS_EXPORT const char* driveops_cuda_architectures() {
  try {
    return cuda_library().architectures();
  } catch (const std::runtime_error&) {
    return "";
  }
}

// "" if torch, the CUDA library and the driver are all fit for use. Valid until the thread's next call.
DRIVEOPS_EXPORT const char* driveops_cuda_problem() {
  thread_local std::string problem;
  try {
    find_stream_function();
    cuda_library().check_driver();
    problem.clear();
  } catch (const std::runtime_error& error) {
    problem = error.what();
  }
  return problem.c_str();
}

// For tests, while no operator runs. Returns whether the library loaded.
DRIVEOPS_EXPORT bool driveops_emulate_cuda(const char* path) {
  try {
    emulated.emplace(path);
  } catch (const std::runtime_error&) {
    return false;
  }
  return true;
}
}

}  // namespace driveops::torch_binding
