// A scatter of rows into a cleared result, since few anchors have a box.
#include "driveops/boxes/anchor_residuals/kernels.h"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/launch.cuh"

namespace driveops::gpu {
namespace {

// A thread per sample and anchor.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    anchor_residuals_forward_kernel(ResidualJob job, int64_t batch_size, int64_t num_anchors, int64_t num_columns,
                                    AnyArray residuals) {
  const int64_t sample = thread_item() / num_anchors;
  const int64_t anchor = thread_item() % num_anchors;
  const int64_t box = sample < batch_size ? job.matches.integer_at(sample, anchor) : -1;
  if (box < 0) return;
  for (int64_t column = 0; column < num_columns; ++column) {
    residuals.set((thread_item() * num_columns) + column,
                  box < job.num_boxes ? job.residual<Real>(sample, anchor, box, column) : kNaN<Real>);
  }
}

}  // namespace

// NOLINTNEXTLINE(misc-const-correctness): the CPU kernel's signature
DRIVEOPS_CUDA_LAUNCHER void anchor_residuals_cuda(Context& context, const ResidualJob& job,
                                                  const TensorView& residuals) {
  clear_tensor(context, residuals);
  const Dims& sizes = residuals.sizes;
  launch(context,
         residuals.dtype == DType::kFloat64 ? anchor_residuals_forward_kernel<double>
                                            : anchor_residuals_forward_kernel<float>,
         thread_per_item(sizes[0] * sizes[1]), job, sizes[0], sizes[1], sizes[2], AnyArray(residuals));
}

}  // namespace driveops::gpu
