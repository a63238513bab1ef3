#include "fiber.h"

#include <algorithm>

#ifndef __x86_64__
#error "The emulator switches stacks on x86-64 only"
#endif

// Pushes the registers that a callee must keep, stores the stack pointer in `*leave`, and pops them from `enter`.
extern "C" void emulator_switch_stacks(void** leave, void* enter);
asm(R"(
  .pushsection .text
  .hidden emulator_switch_stacks
  .globl emulator_switch_stacks
emulator_switch_stacks:
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  ret
  .popsection
)");

namespace emulator {

Fiber::Fiber(void (*body)()) : stack_(std::make_unique_for_overwrite<std::byte[]>(kStackBytes)) {
  // Six registers, the address that the first switch returns to, and a null one where `body` has its caller's.
  void** frame = reinterpret_cast<void**>(stack_.get() + kStackBytes) - 8;
  std::fill_n(frame, 8, nullptr);
  frame[6] = reinterpret_cast<void*>(body);
  own_top_ = static_cast<void*>(frame);
}

void Fiber::resume() { emulator_switch_stacks(&scheduler_top_, own_top_); }

void Fiber::yield() { emulator_switch_stacks(&own_top_, scheduler_top_); }

}  // namespace emulator
