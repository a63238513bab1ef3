#include <limits>
#include <map>
#include <stdexcept>
#include <string>

#include "driveops/core/cuda/launch.cuh"
#include "driveops/core/cuda_library.h"

namespace driveops {

const char* architectures_cuda() { return DRIVEOPS_CUDA_ARCHITECTURES; }

void check_driver_cuda() {
  int num_gpus = 0;
  gpu::check(cudaGetDeviceCount(&num_gpus));
}

namespace gpu {
namespace {

std::string advice_for(cudaError_t status) {
  const std::string major = std::to_string(CUDART_VERSION / 1000);
  const std::string toolkit = major + "." + std::to_string(CUDART_VERSION % 1000 / 10);
  switch (status) {
    // Compiled code runs on any driver of nvcc's major version, but PTX only on one as new as nvcc.
    case cudaErrorInsufficientDriver:
    case cudaErrorUnsupportedPtxVersion:
      return ". The kernels were built with CUDA " + toolkit + ": install an NVIDIA driver for CUDA " +
             (status == cudaErrorInsufficientDriver ? major : toolkit) +
             " or later, or reinstall driveops from source with the nvcc of your driver";
    case cudaErrorNoKernelImageForDevice:
      return std::string(". The kernels were built for the architectures ") + architectures_cuda() +
             ": reinstall driveops from source on this machine, or with this GPU in TORCH_CUDA_ARCH_LIST";
    default:
      return "";
  }
}

}  // namespace

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or CUB would report it again, in a later call
  throw std::runtime_error(std::string("driveops: CUDA error: ") + cudaGetErrorString(status) + advice_for(status));
}

int64_t num_multiprocessors() {
  int device = 0;
  int count = 0;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device));
  return count;
}

int64_t float64_slowdown() {
  // The driver may take a millisecond to answer.
  thread_local std::map<int, int> of_devices;
  int device = 0;
  check(cudaGetDevice(&device));
  int& ratio = of_devices[device];
  if (ratio == 0) check(cudaDeviceGetAttribute(&ratio, cudaDevAttrSingleToDoublePrecisionPerfRatio, device));
  return ratio;
}

cudaStream_t stream_of(const Context& context) { return static_cast<cudaStream_t>(context.cuda()->stream); }

uint32_t checked_count(int64_t count) {
  if (count > std::numeric_limits<int32_t>::max()) {
    throw std::invalid_argument(
        "driveops: a call on CUDA must be small enough for under 2^31 blocks and channels, got " +
        std::to_string(count));
  }
  return static_cast<uint32_t>(count);
}

cudaLaunchConfig_t launch_config(const Context& context, const Grid& grid) {
  cudaLaunchConfig_t config{};
  config.gridDim.x = checked_count(grid.num_blocks);
  config.gridDim.y = config.gridDim.z = 1;
  config.blockDim.x = grid.block_size;
  config.blockDim.y = config.blockDim.z = 1;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream_of(context);
  return config;
}

void memset_async(const Context& context, void* data, int64_t count, uint8_t value) {
  if (count > 0 && !context.is_planning()) check(cudaMemsetAsync(data, value, count, stream_of(context)));
}

int64_t copy_to_host(const Context& context, const int64_t* source, int64_t planned) {
  if (context.is_planning()) return planned;
  int64_t value = 0;
  check(cudaMemcpyAsync(&value, source, sizeof(value), cudaMemcpyDeviceToHost, stream_of(context)));
  check(cudaStreamSynchronize(stream_of(context)));
  return value;
}

}  // namespace gpu
}  // namespace driveops
