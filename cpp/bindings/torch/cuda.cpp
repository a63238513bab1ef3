#include "bindings/torch/cuda.h"

#include <dlfcn.h>

#include <optional>
#include <stdexcept>
#include <string>

namespace driveops::torch_binding {
namespace {

using StreamFunction = int32_t (*)(int32_t device_index, void** stream);

StreamFunction find_stream_function() {
  void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  void* function = library == nullptr ? nullptr : dlsym(library, "aoti_torch_get_current_cuda_stream");
  if (function == nullptr) throw std::runtime_error("driveops: this torch is not a build for NVIDIA's CUDA");
  return reinterpret_cast<StreamFunction>(function);
}

std::string own_folder() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&own_folder), &own);
  const std::string path = own.dli_fname;
  return path.substr(0, path.rfind('/') + 1);
}

std::optional<CudaLibrary> emulated;

}  // namespace

const CudaLibrary& cuda_library() {
  if (emulated) return *emulated;
  static const CudaLibrary library(own_folder() + "libdriveops_cuda.so");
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

// For ctypes: these concern no tensor, so they are no operators.
extern "C" {

// "" if there are no CUDA kernels.
[[gnu::visibility("default")]] const char* driveops_cuda_architectures() {
  try {
    return cuda_library().architectures();
  } catch (const std::runtime_error&) {
    return "";
  }
}

// "" if torch, the CUDA library and the driver are all fit for use. Valid until the thread's next call.
[[gnu::visibility("default")]] const char* driveops_cuda_problem() {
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
[[gnu::visibility("default")]] bool driveops_emulate_cuda(const char* path) {
  try {
    emulated.emplace(path);
  } catch (const std::runtime_error&) {
    return false;
  }
  return true;
}
}

}  // namespace driveops::torch_binding
