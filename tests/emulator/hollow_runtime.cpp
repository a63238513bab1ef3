// A stub of NVIDIA's runtime and driver. Preloaded, it shows torch two GPUs whose memory is the host's. Torch can then
// allocate, copy, and switch devices and streams, though its own kernels do not run. Ours run on the emulator.
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

constexpr int kSuccess = 0;
constexpr int kNumDevices = 2;

thread_local int current_device = 0;
char streams[1024];  // only their addresses are used
int num_streams = 0;

template <class T>
int answer(T* place, T value) {
  *place = value;
  return kSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
#pragma GCC visibility push(default)
extern "C" {

int cudaGetDeviceCount(int* count) { return answer(count, kNumDevices); }
int cudaGetDevice(int* device) { return answer(device, current_device); }
int cudaSetDevice(int device) { return answer(&current_device, device); }
int cudaGetLastError() { return kSuccess; }
int cudaDeviceSynchronize() { return kSuccess; }

int cudaGetDeviceProperties(char* properties, int /*device*/) {
  constexpr char kName[600] = "Hollow GPU";  // and zeros for the rest
  std::memcpy(properties, kName, sizeof(kName));
  return kSuccess;
}

// CUDA 12's names.
int cudaGetDeviceProperties_v2(char* properties, int device) { return cudaGetDeviceProperties(properties, device); }
int cudaStreamGetCaptureInfo_v2(void* /*stream*/, int* status) { return answer(status, 0); }

int cudaMalloc(void** data, size_t bytes) { return posix_memalign(data, 256, bytes); }

int cudaFree(void* data) {
  std::free(data);
  return kSuccess;
}

// The first field is the kind of memory. torch asks whether a CPU tensor is pinned, and 0 says that it is not.
int cudaPointerGetAttributes(int* attributes, const void* /*data*/) { return answer(attributes, 0); }

int cudaMemcpyAsync(void* target, const void* source, size_t bytes, int /*kind*/, void* /*stream*/) {
  std::memcpy(target, source, bytes);
  return kSuccess;
}

int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return answer(least, 0) + answer(greatest, -1); }
int cudaStreamCreateWithPriority(void** stream, unsigned /*flags*/, int /*priority*/) {
  return answer<void*>(stream, &streams[num_streams++]);
}
int cudaStreamIsCapturing(void* /*stream*/, int* status) { return answer(status, 0); }
int cudaStreamGetCaptureInfo(void* /*stream*/, int* status) { return answer(status, 0); }
int cudaStreamSynchronize(void* /*stream*/) { return kSuccess; }
int cudaStreamWaitEvent(void* /*stream*/, void* /*event*/, unsigned /*flags*/) { return kSuccess; }
int cudaEventCreateWithFlags(void** event, unsigned /*flags*/) { return answer<void*>(event, streams); }
int cudaEventRecord(void* /*event*/, void* /*stream*/) { return kSuccess; }
int cudaEventRecordWithFlags(void* /*event*/, void* /*stream*/, unsigned /*flags*/) { return kSuccess; }
int cudaEventDestroy(void* /*event*/) { return kSuccess; }
int cudaThreadExchangeStreamCaptureMode(int* /*mode*/) { return kSuccess; }

int cuDevicePrimaryCtxGetState(int /*device*/, unsigned* flags, int* active) {
  return answer(flags, 0U) + answer(active, 1);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
