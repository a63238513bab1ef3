#include "driveops/core/cuda_library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <stdexcept>

namespace driveops {
namespace {

[[noreturn]] void fail(const std::string& problem) {
  throw std::runtime_error("driveops: " + problem +
                           ". Reinstall driveops from source with nvcc 12 or 13, on the machine with the GPU or with "
                           "TORCH_CUDA_ARCH_LIST naming it. This says why if it cannot build them: "
                           "DRIVEOPS_CUDA=ON pip install --no-cache-dir --force-reinstall --no-deps SOURCE");
}

const char* loader_error() { return dlerror(); }  // NOLINT(concurrency-mt-unsafe): its state is per thread

}  // namespace

CudaLibrary::CudaLibrary(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ != nullptr) return;
  if (access(path.c_str(), F_OK) != 0) fail("this installation was built without CUDA kernels");
  fail(std::string("the CUDA kernels do not load (") + loader_error() + ")");
}

void* CudaLibrary::function(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail(std::string("the CUDA kernels are of another version (") + loader_error() + ")");
  return address;
}

const char* CudaLibrary::architectures() const {
  return reinterpret_cast<decltype(&architectures_cuda)>(function("architectures_cuda"))();
}

void CudaLibrary::check_driver() const {
  reinterpret_cast<decltype(&check_driver_cuda)>(function("check_driver_cuda"))();
}

}  // namespace driveops
