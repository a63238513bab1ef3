// A thread walks a ray. The densities' gradient is added with atomics on the way. In deterministic mode a chunk of rays
// lists its terms for the scatter-add instead.
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/scatter_add.cuh"
#include "driveops/points/rays/kernels.h"

namespace driveops::gpu {
namespace {

template <class T>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<double>)
    cast_rays_forward_kernel(CastForward<T> forward) {
  if (thread_item() < forward.rays.count()) forward(thread_item());
}

__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<double>)
    cast_rays_backward_kernel(CastBackward backward) {
  if (thread_item() < backward.rays.count()) backward(thread_item());
}

template <class T>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<double>)
    render_rays_forward_kernel(RenderForward<T> forward) {
  if (thread_item() < forward.rays.count()) forward(thread_item());
}

// Two walks, since a thread has no room for the steps of one.
template <class T, class Add>
__device__ __forceinline__ void differentiate(const RenderBackward<T>& backward, int64_t ray, const Add& add) {
  const auto replay = [&](const auto& visit) { render(backward.rays, ray, visit); };
  backward(ray, render(backward.rays, ray, Ignore{}), replay, add);
}

// `sums` is null if the densities need no gradient.
template <class T>
__global__ void __launch_bounds__(kBlockSize, 1)
    render_rays_backward_kernel(RenderBackward<T> backward, RealOf<T>* sums) {
  if (thread_item() >= backward.rays.count()) return;
  differentiate(backward, thread_item(), [&](int64_t voxel, double term) {
    if (sums != nullptr && term != 0) atomicAdd(sums + voxel, static_cast<RealOf<T>>(term));
  });
}

// `voxels` and `terms` are [max_voxels, rays of the chunk], so that a warp writes together.
template <class T>
__global__ void __launch_bounds__(kBlockSize, 1)
    render_rays_backward_list_kernel(RenderBackward<T> backward, Range chunk, uint32_t* voxels, RealOf<T>* terms) {
  int64_t slot = thread_item();
  if (slot >= chunk.size()) return;
  differentiate(backward, chunk.begin + slot, [&](int64_t voxel, double term) {
    voxels[slot] = static_cast<uint32_t>(voxel);
    terms[slot] = static_cast<RealOf<T>>(term);
    slot += chunk.size();
  });
  for (; slot < backward.rays.max_voxels() * chunk.size(); slot += chunk.size()) voxels[slot] = kNoKey;
}

template <class T>
void add_in_order(Context& context, const RenderBackward<T>& backward, const TensorView& sums) {
  const int64_t max_voxels = backward.rays.max_voxels();
  const Partition chunks{backward.rays.count(), ceil_div(terms_per_chunk(), max_voxels)};
  for (int64_t chunk = 0; chunk < chunks.count(); ++chunk) {
    const Range own = chunks[chunk];
    const ScratchTensor terms(context, sums.dtype, {max_voxels * own.size(), 1});
    const RowScatterAdd scatter(context, "render_rays_backward", as_target(sums, 1), max_voxels * own.size(),
                                RowScatterAdd::Fields::kRowsOnly);
    launch(context, render_rays_backward_list_kernel<T>, thread_per_item(own.size()), backward, own, scatter.rows(),
           terms.view().as<RealOf<T>>());
    scatter.add(terms.view());
  }
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void cast_rays_cuda(Context& context, const RayInputs& inputs, double threshold,
                                           const RayHits& results) {
  dispatch_rays<DenseTensor>(context, inputs, [&]<class T>(const Rays<T>& rays) {
    launch(context, cast_rays_forward_kernel<T>, thread_per_item(rays.count()),
           CastForward<T>(rays, threshold, results));
  });
}

// NOLINTNEXTLINE(misc-const-correctness): it has the signature of the CPU kernel
DRIVEOPS_CUDA_LAUNCHER void cast_rays_backward_cuda(Context& context, const CastBackward& backward) {
  launch(context, cast_rays_backward_kernel, thread_per_item(backward.rays.count()), backward);
}

DRIVEOPS_CUDA_LAUNCHER void render_rays_cuda(Context& context, const RayInputs& inputs, const TensorView& output) {
  dispatch_rays<DenseTensor>(context, inputs, [&]<class T>(const Rays<T>& rays) {
    launch(context, render_rays_forward_kernel<T>, thread_per_item(rays.count()),
           RenderForward<T>{rays, AnyArray(output)});
  });
}

DRIVEOPS_CUDA_LAUNCHER void render_rays_backward_cuda(Context& context, const RayInputs& inputs,
                                                      const TensorView& grad_output, const RayGradients& gradients) {
  dispatch_rays<DenseTensor>(context, inputs, [&]<class T>(const Rays<T>& rays) {
    const RenderBackward<T> backward{rays, AnyTensor<2>(grad_output), RayGradientWriter(gradients)};
    const auto add_with_atomics = [&](RealOf<T>* sums) {
      launch(context, render_rays_backward_kernel<T>, thread_per_item(rays.count()), backward, sums);
    };
    if (gradients.grid.numel() == 0) return add_with_atomics(nullptr);
    const Accumulator sums(context, gradients.grid);
    if (context.cuda()->deterministic) {
      add_in_order(context, backward, sums.view());
    } else {
      add_with_atomics(sums.view().as<RealOf<T>>());
    }
    sums.finish();
  });
}

}  // namespace driveops::gpu
