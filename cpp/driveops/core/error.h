// The kinds of error that an operator throws. A binding maps each to its framework's own, and never reads the message.
#pragma once

#include <cstdint>
#include <exception>
#include <new>
#include <stdexcept>

namespace driveops {

// The numbers reach Python: see `ErrorKind` in src/driveops/_native.py.
enum class ErrorKind : uint8_t {
  kInvalidArgument = 1,  // std::invalid_argument: the caller's mistake
  kOutOfMemory = 2,      // OutOfMemory or std::bad_alloc
  kRuntime = 3,          // all others, such as a CUDA error or a missing library
};

// Unlike std::bad_alloc, it can say which operator asked for how much.
class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline ErrorKind kind_of(const std::exception& error) {
  if (dynamic_cast<const std::invalid_argument*>(&error) != nullptr) return ErrorKind::kInvalidArgument;
  const bool out_of_memory =
      dynamic_cast<const OutOfMemory*>(&error) != nullptr || dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  return out_of_memory ? ErrorKind::kOutOfMemory : ErrorKind::kRuntime;
}

}  // namespace driveops
