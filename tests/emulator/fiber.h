#pragma once

#include <cstddef>
#include <memory>

namespace emulator {

// A stack to run a function on, and to leave and come back to. The switch is a dozen instructions, because
// swapcontext makes a system call each time.
class Fiber {
 public:
  // The fiber's first `resume` calls `body`, which never returns.
  explicit Fiber(void (*body)());

  // From the scheduler. Returns when the fiber yields.
  void resume();

  // From the fiber itself.
  void yield();

 private:
  static constexpr size_t kStackBytes = 128 << 10;

  std::unique_ptr<std::byte[]> stack_;
  void* own_top_;
  void* scheduler_top_ = nullptr;
};

}  // namespace emulator
