#include "driveops/core/cuda_library.h"

#include <stdexcept>

#include "driveops/core/platform.h"

namespace driveops {
namespace {

[[noreturn]] void fail(const std::string& problem) {
  throw std::runtime_error("driveops: " + problem +
                           ". Reinstall driveops from source with nvcc 12 or 13, on the machine with the GPU or with "
                           "TORCH_CUDA_ARCH_LIST naming it. This says why if it cannot build them: "
                           "DRIVEOPS_CUDA=ON pip install --no-cache-dir --force-reinstall --no-deps SOURCE");
}

}  // namespace

CudaLibrary::CudaLibrary(const std::string& path) {
  std::string problem;
  handle_ = platform::load_library(path, problem);
  if (handle_ != nullptr) return;
  if (problem.empty()) fail("this installation was built without CUDA kernels");
  fail("the CUDA kernels do not load (" + problem + ")");
}

void* CudaLibrary::function(const char* name) const {
  void* address = platform::find_symbol(handle_, name);
  if (address == nullptr) fail(std::string("the CUDA kernels are of another version (they lack ") + name + ")");
  return address;
}

const char* CudaLibrary::architectures() const {
  return reinterpret_cast<decltype(&architectures_cuda)>(function("architectures_cuda"))();
}

void CudaLibrary::check_driver() const {
  reinterpret_cast<decltype(&check_driver_cuda)>(function("check_driver_cuda"))();
}

}  // namespace driveops
