// As much of CUDA as the kernels use, on the CPU. It has no call that allocates, which would break a graph's
// capture, and it counts the work of the others.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <source_location>
#include <tuple>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, modernize-macro-to-enum): CUDA's names
#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define CUDART_VERSION 0

struct dim3 {
  unsigned x;
  unsigned y;
  unsigned z;
};

struct alignas(8) uint2 {
  unsigned words[2];
};

struct alignas(16) uint4 {
  unsigned words[4];
};

// One launch runs at a time, on one thread of the host.
inline dim3 threadIdx;
inline dim3 blockIdx;

enum cudaError_t : uint8_t {
  cudaSuccess,
  cudaErrorInvalidConfiguration,
  cudaErrorInsufficientDriver,
  cudaErrorUnsupportedPtxVersion,
  cudaErrorNoKernelImageForDevice,
  cudaErrorMemoryAllocation,
};

enum cudaDeviceAttr : uint8_t { cudaDevAttrMultiProcessorCount, cudaDevAttrSingleToDoublePrecisionPerfRatio };

enum cudaMemcpyKind : uint8_t { cudaMemcpyDeviceToHost, cudaMemcpyDefault };

using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace emulator {

using Site = std::source_location;

// What a call puts on its stream. A sort or a scan of CUB's counts once, though it has several kernels.
enum class Work : uint8_t { kKernel, kFill, kCub, kWait, kCopy, kAllocation, kRelease };

// One piece of work, for as long as it takes.
struct OnDevice {
  OnDevice(Work work, cudaStream_t stream);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();
};

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& kernel);

void wait_for_block(const Site& site);

// Waits until all 32 lanes have come to the same place, and returns the value that each gave.
const uint64_t* exchange_in_warp(unsigned mask, uint64_t value, const Site& site);

}  // namespace emulator

inline cudaError_t cudaGetLastError() { return cudaSuccess; }

inline cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

// So few multiprocessors that small tests meet what only large jobs do on a GPU, and a consumer GPU's float64.
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = attribute == cudaDevAttrMultiProcessorCount ? 3 : 64;
  return cudaSuccess;
}

#pragma GCC visibility push(default)
const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaMemsetAsync(void* data, int value, size_t count, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t count, cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
#pragma GCC visibility pop

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...) && (sizeof(Parameters) + ...) <= 4096);
  const std::tuple<Parameters...> parameters(arguments...);
  return emulator::run_grid(*config, [&] { std::apply(kernel, parameters); });
}

inline void __syncthreads(const emulator::Site& site = emulator::Site::current()) { emulator::wait_for_block(site); }

inline unsigned __umulhi(unsigned first, unsigned second) { return (uint64_t{first} * second) >> 32; }

inline int __popc(unsigned bits) { return std::popcount(bits); }

inline unsigned __ballot_sync(unsigned mask, bool vote, const emulator::Site& site = emulator::Site::current()) {
  const uint64_t* votes = emulator::exchange_in_warp(mask, vote ? 1 : 0, site);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= static_cast<unsigned>(votes[lane]) << lane;
  return bits;
}

template <class T>
T __shfl_sync(unsigned mask, T value, unsigned lane, const emulator::Site& site = emulator::Site::current()) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  std::memcpy(&value, &emulator::exchange_in_warp(mask, bits, site)[lane % 32], sizeof(T));
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, const emulator::Site& site = emulator::Site::current()) {
  return __shfl_sync(mask, value, threadIdx.x ^ distance, site);
}

// Threads take turns only at barriers and shuffles, so a plain addition is atomic.
template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  const T before = *address;
  *address = before + value;
  return before;
}

template <class T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  const T before = *address;
  if (before == expected) *address = value;
  return before;
}

inline unsigned atomicMin(unsigned* address, unsigned value) {
  const unsigned before = *address;
  *address = value < before ? value : before;
  return before;
}

inline void atomicOr(unsigned* address, unsigned bits) { *address |= bits; }
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, modernize-macro-to-enum)
