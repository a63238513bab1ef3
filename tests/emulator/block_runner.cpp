#include "block_runner.h"

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "fiber.h"

namespace emulator {
namespace {

constexpr size_t kWarpSize = 32;

enum class State : uint8_t { kReady, kAtShuffle, kAtBarrier, kDone };

struct Thread {
  State state = State::kReady;
  Site site;                     // where it waits
  uint64_t given = 0;            // to the shuffle
  std::unique_ptr<Fiber> fiber;  // only from its start to its end, so threads that never wait share one
};

std::array<Thread, 1024> threads;
std::array<uint64_t, kWarpSize> exchanged;
std::vector<std::unique_ptr<Fiber>> idle_fibers;
const std::function<void()>* running_kernel = nullptr;
std::string dropped_file;
unsigned dropped_line = 0;
int64_t num_exchanges = 0;

void wait(State state, const Site& site) {
  Thread& thread = threads[threadIdx.x];
  thread.state = state;
  thread.site = site;
  thread.fiber->yield();
}

void run_thread_after_thread() {
  while (true) {
    (*running_kernel)();
    wait(State::kDone, {});
  }
}

void advance(unsigned index) {
  Thread& thread = threads[index];
  if (thread.fiber == nullptr) {
    if (idle_fibers.empty()) idle_fibers.push_back(std::make_unique<Fiber>(run_thread_after_thread));
    thread.fiber = std::move(idle_fibers.back());
    idle_fibers.pop_back();
  }
  threadIdx = {index, 0, 0};
  thread.fiber->resume();
  if (thread.state == State::kDone) idle_fibers.push_back(std::move(thread.fiber));
}

// Whether the threads all wait in this state. If only some do, or in different places, a GPU may hang.
bool all_wait(std::span<const unsigned> indices, State state, const char* problem) {
  const auto waiting = std::ranges::find(indices, state, [](unsigned index) { return threads[index].state; });
  if (waiting == indices.end()) return false;
  const Site& site = threads[*waiting].site;
  for (const unsigned index : indices) {
    if (threads[index].state == state && threads[index].site.line() == site.line()) continue;
    std::fprintf(stderr, "%s:%u: thread %u is elsewhere\n", site.file_name(), site.line(), index);
    fail(problem);
  }
  return true;
}

void run_warp(std::span<const unsigned> lanes) {
  while (true) {
    for (const unsigned index : lanes) advance(index);
    if (!all_wait(lanes, State::kAtShuffle, "not all lanes of a warp reach a shuffle")) return;
    ++num_exchanges;
    for (const unsigned index : lanes) exchanged[index % kWarpSize] = threads[index].given;
  }
}

}  // namespace

void fail(const char* problem) {
  std::fprintf(stderr, "CUDA emulator: %s, in block %u\n", problem, blockIdx.x);
  std::abort();
}

void wait_for_block(const Site& site) {
  if (site.line() != dropped_line || !std::string_view(site.file_name()).ends_with(dropped_file))
    wait(State::kAtBarrier, site);
}

// Plants a fault: from now on, the barrier on this line of a file with this ending does nothing.
extern "C" [[gnu::visibility("default")]] void emulator_drop_barrier(const char* file, unsigned line) {
  dropped_file = file;
  dropped_line = line;
}

// The shuffles and ballots of all warps so far: a measure of work that does not depend on the machine.
extern "C" [[gnu::visibility("default")]] int64_t emulator_count_exchanges() { return num_exchanges; }

const uint64_t* exchange_in_warp(unsigned mask, uint64_t value, const Site& site) {
  if (mask != 0xffffffffU) fail("only shuffles of a whole warp are emulated");
  threads[threadIdx.x].given = value;
  wait(State::kAtShuffle, site);
  return exchanged.data();
}

void run_block(std::span<const unsigned> thread_order, const std::function<void()>& kernel) {
  running_kernel = &kernel;
  do {
    for (size_t first = 0; first < thread_order.size(); first += kWarpSize)
      run_warp(thread_order.subspan(first, kWarpSize));
  } while (all_wait(thread_order, State::kAtBarrier, "not all threads of a block reach a barrier"));
}

}  // namespace emulator
