#pragma once

#include "driveops/core/inline.h"

namespace driveops {

template <class Signature>
class FunctionRef;

// Borrows a callable, for passing a lambda to a function that is not a template. Never allocates.
template <class... Arguments>
class FunctionRef<void(Arguments...)> {
 public:
  template <class Callable>
  DRIVEOPS_HOST_INLINE FunctionRef(const Callable& callable)  // NOLINT(google-explicit-constructor)
      : callable_(&callable), invoke_([](const void* target, Arguments... arguments) {
          (*static_cast<const Callable*>(target))(arguments...);
        }) {}

  DRIVEOPS_HOST_INLINE void operator()(Arguments... arguments) const { invoke_(callable_, arguments...); }

 private:
  const void* callable_;
  void (*invoke_)(const void*, Arguments...);
};

}  // namespace driveops
