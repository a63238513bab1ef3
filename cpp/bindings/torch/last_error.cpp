#include "bindings/torch/last_error.h"

#include <string>
#include <utility>

#include "driveops/core/error.h"
#include "driveops/core/platform.h"

namespace driveops::torch_binding {
namespace {

thread_local int last_kind = 0;
thread_local std::string last_message;

}  // namespace

void set_last_error(const std::exception& error) {
  last_message = error.what();
  last_kind = static_cast<int>(kind_of(error));
}

// For ctypes. Returns the ErrorKind of this thread's last error and forgets it, or returns 0.
// `message` is valid until the thread's next error.
extern "C" DRIVEOPS_EXPORT int driveops_take_last_error(const char** message) {
  *message = last_message.c_str();
  return std::exchange(last_kind, 0);
}

}  // namespace driveops::torch_binding
