// The CUDA kernels are a library of their own, so that everything else builds and runs without CUDA.
// Its exported functions, the launchers, are named *_cuda and are looked up by that name.
#pragma once

#include <string>

#include "driveops/core/context.h"
#include "driveops/core/isa.h"

namespace driveops {

// Never unloaded: the CUDA runtime inside it has handlers that run at exit.
class CudaLibrary {
 public:
  // Throws std::runtime_error, with what to do, if the file is missing or does not load.
  explicit CudaLibrary(const std::string& path);

  [[nodiscard]] void* function(const char* name) const;

  // What it was compiled for, as in "sm_80 sm_90 compute_90".
  [[nodiscard]] const char* architectures() const;

  // Throws std::runtime_error, with what to do, unless a driver that is new enough finds a GPU.
  void check_driver() const;

 private:
  void* handle_;
};

}  // namespace driveops

// Stands before the declaration of a launcher, and before its definition in the namespace `gpu`.
#define DRIVEOPS_CUDA_LAUNCHER extern "C" __attribute__((visibility("default")))

// The launcher `name`, for a context that is on CUDA.
#define DRIVEOPS_CUDA_KERNEL(context, name) \
  reinterpret_cast<decltype(&(name))>((context).cuda()->library->function(#name))

// `name`_cuda or `name`_cpu, as the context says, where the two have one signature.
#define DRIVEOPS_KERNEL(context, name) \
  ((context).cuda() ? DRIVEOPS_CUDA_KERNEL(context, name##_cuda) : DRIVEOPS_CPU_KERNEL(name##_cpu))

namespace driveops {

DRIVEOPS_CUDA_LAUNCHER const char* architectures_cuda();
DRIVEOPS_CUDA_LAUNCHER void check_driver_cuda();

}  // namespace driveops
