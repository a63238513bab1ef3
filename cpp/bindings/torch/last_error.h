// torch's stable ABI turns every C++ exception into a RuntimeError. So its kind is kept for the thread, as errno is.
#pragma once

#include <torch/csrc/stable/library.h>

#include <cstdint>
#include <exception>

namespace driveops::torch_binding {

void set_last_error(const std::exception& error);

// The boxed form of a kernel, for `library.impl`: TORCH_BOX, which also sets the last error.
template <auto kKernel>
void boxed(StableIValue* stack, uint64_t num_arguments, uint64_t num_results) {
  try {
    TORCH_BOX(kKernel)(stack, num_arguments, num_results);
  } catch (const std::exception& error) {
    set_last_error(error);
    throw;
  }
}

}  // namespace driveops::torch_binding
