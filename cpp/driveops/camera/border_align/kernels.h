// The kernels' declarations, and the locator for bin_max_pool.
#pragma once

#include <cstdint>

#include "driveops/camera/bin_max_pool/sample_bin.h"
#include "driveops/camera/border_align/border_align.h"
#include "driveops/core/any_array.h"
#include "driveops/core/cuda_library.h"

namespace driveops {

// A list is an image, and a bin is an edge.
struct BoxEdges {
  [[nodiscard]] DRIVEOPS_INLINE SampleBin at(int64_t image, int64_t bin) const {
    const int64_t edge = bin % 4;
    const auto line = [&](int axis) DRIVEOPS_INLINE_LAMBDA {
      const auto from = boxes.real_at<double>(image, bin / 4, edge < 2 ? axis : axis + 2);
      const auto to = boxes.real_at<double>(image, bin / 4, edge < 2 ? axis + 2 : axis);
      return edge % 2 == axis ? SampleLine{from, (to - from) / pool_size, 0, pool_size + 1} : SampleLine{from, 0, 0, 1};
    };
    return {image, edge * num_channels, line(0), line(1)};
  }

  AnyTensor<3> boxes;
  int64_t num_channels;  // of an edge
  int32_t pool_size;
};

DRIVEOPS_DECLARE_CPU_KERNELS(void border_align_cpu(Context& context, const BinMaxPoolProblem& problem,
                                                   const BoxEdges& edges);
                             void border_align_backward_cpu(Context& context, const BinMaxPoolProblem& problem,
                                                            const BoxEdges& edges);)

DRIVEOPS_CUDA_LAUNCHER void border_align_cuda(Context& context, const BinMaxPoolProblem& problem,
                                              const BoxEdges& edges);
DRIVEOPS_CUDA_LAUNCHER void border_align_backward_cuda(Context& context, const BinMaxPoolProblem& problem,
                                                       const BoxEdges& edges);

}  // namespace driveops
