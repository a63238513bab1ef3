// Launches: their limits, the order of blocks and threads, and shared memory.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <string_view>
#include <vector>

#include "block_runner.h"
#include "driveops/core/cuda/shared_memory.cuh"

namespace emulator {
namespace {

constexpr size_t kMaxSharedBytes = 48 << 10;  // what every GPU gives a block without being asked for more

enum class Order : uint8_t { kRising, kFalling, kShuffled };

struct SharedObject {
  SharedObject(const void* identity, size_t size)
      : identity(identity), size(size), bytes(static_cast<char*>(operator new(size, kAlignment))) {
    poison();
  }

  void poison() const { std::fill_n(bytes.get(), size, -1); }

  static constexpr std::align_val_t kAlignment{32};
  struct Release {
    void operator()(char* bytes) const { operator delete(bytes, kAlignment); }
  };

  const void* identity;
  size_t size;
  std::unique_ptr<char, Release> bytes;
};

std::mutex one_launch;
Order order = Order::kRising;

std::vector<SharedObject> shared_objects;
void (*launch_observer)(cudaStream_t stream) = nullptr;

std::vector<unsigned> in_order(unsigned count) {
  static std::minstd_rand generator;  // NOLINT(bugprone-random-generator-seed): a failure should come again
  std::vector<unsigned> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (order == Order::kFalling) std::ranges::reverse(indices);
  if (order == Order::kShuffled) std::ranges::shuffle(indices, generator);
  return indices;
}

std::vector<unsigned> threads_in_order(unsigned block_size) {
  std::vector<unsigned> indices;
  for (const unsigned warp : in_order(block_size / 32)) {
    for (const unsigned lane : in_order(32)) indices.push_back((warp * 32) + lane);
  }
  return indices;
}

// One dimension and whole warps are all that the kernels use.
bool is_valid(const cudaLaunchConfig_t& config) {
  const auto is_line = [](const dim3& size, unsigned max_size) {
    return size.x >= 1 && size.x <= max_size && size.y == 1 && size.z == 1;
  };
  return is_line(config.gridDim, 0x7fffffffU) && is_line(config.blockDim, 1024) && config.blockDim.x % 32 == 0 &&
         config.dynamicSmemBytes <= kMaxSharedBytes;
}

}  // namespace

void* shared_object(const void* identity, size_t bytes) {
  size_t total = bytes;
  for (const SharedObject& object : shared_objects) {
    if (object.identity == identity) return object.bytes.get();
    total += object.size;
  }
  if (total > kMaxSharedBytes) fail("a block takes more than 48 KB of shared memory");
  return shared_objects.emplace_back(identity, bytes).bytes.get();
}

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
  if (!is_valid(config)) return cudaErrorInvalidConfiguration;
  const std::scoped_lock lock(one_launch);
  const OnDevice work(Work::kKernel, config.stream);
  if (launch_observer != nullptr) launch_observer(config.stream);
  shared_objects.clear();
  shared_object(nullptr, config.dynamicSmemBytes);
  const std::vector<unsigned> threads = threads_in_order(config.blockDim.x);
  for (const unsigned block : in_order(config.gridDim.x)) {
    blockIdx = {block, 0, 0};
    for (const SharedObject& object : shared_objects) object.poison();
    run_block(threads, kernel);
  }
  return cudaSuccess;
}

extern "C" {

// "rising", "falling", or "shuffled" anew for each launch.
[[gnu::visibility("default")]] void emulator_set_order(const char* name) {
  const std::string_view text = name;
  if (text != "rising" && text != "falling" && text != "shuffled") fail("there is no such order of threads");
  order = text == "rising" ? Order::kRising : text == "falling" ? Order::kFalling : Order::kShuffled;
}

// Null ends the observing.
[[gnu::visibility("default")]] void emulator_observe_launches(void (*observer)(cudaStream_t)) {
  launch_observer = observer;
}
}

}  // namespace emulator

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorInvalidConfiguration ? "invalid configuration argument" : "unknown error";
}
