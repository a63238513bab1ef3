// Runs the threads of one block, each on a fiber, and stops the process if they break CUDA's rules.
#pragma once

#include <functional>
#include <span>

namespace emulator {

// `thread_order` lists the threads warp by warp, in the order in which they take turns. A warp runs all the way
// to the next barrier before another starts, which is the skew that a missing barrier survives least.
void run_block(std::span<const unsigned> thread_order, const std::function<void()>& kernel);

[[noreturn]] void fail(const char* problem);

}  // namespace emulator
