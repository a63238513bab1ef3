// Needs none of CUDA's headers or libraries.
#include <driveops/core/cuda_context.h>

#include <cstdio>

int main() try { const driveops::CudaContext gpu; } catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
