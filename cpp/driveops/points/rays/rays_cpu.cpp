// A task walks whole rays. For the densities' gradient, a chunk of rays lists its terms in parallel, and they are then
// added in the order of the rays.
#include "driveops/core/cpu/copy.h"
#include "driveops/core/workers.h"
#include "driveops/points/rays/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// The room for one worker's terms in a chunk. It stays in L2, and no sum depends on it.
constexpr int64_t kTermsPerWorker = int64_t{1} << 16;

template <class T>
Workers workers_for(Context& context, const Rays<T>& rays) {
  return {context, static_cast<double>(rays.count()) * (200 + (5 * static_cast<double>(rays.max_voxels())))};
}

template <class T, class Body>
void for_each_ray(Context& context, const Rays<T>& rays, const Body& body) {
  workers_for(context, rays).run_ranges(rays.count(), [&](Range part, int) {
    for (int64_t ray = part.begin; ray < part.end; ++ray) body(ray);
  });
}

struct Term {
  int64_t voxel;
  double value;
};

// One walk, whose steps are kept in `steps`.
template <class T, class Add>
DRIVEOPS_INLINE void differentiate(const RenderBackward<T>& backward, int64_t ray, RenderStep* steps, const Add& add) {
  RenderStep* end = steps;
  const Rendering whole =
      render(backward.rays, ray, [&](const RenderStep& step) DRIVEOPS_INLINE_LAMBDA { *end++ = step; });
  const auto replay = [&](const auto& visit) DRIVEOPS_INLINE_LAMBDA {
    for (const RenderStep* step = steps; step != end; ++step) visit(*step);
  };
  backward(ray, whole, replay, add);
}

// There is at least one ray. `sums` is null if the densities need no gradient.
template <class T>
void differentiate_all(Context& context, const RenderBackward<T>& backward, RealOf<T>* sums) {
  const Workers workers = workers_for(context, backward.rays);
  const int64_t count = backward.rays.count();
  const int64_t pitch = backward.rays.max_voxels();
  const PerWorker<RenderStep> steps(workers, pitch);
  if (sums == nullptr) {
    return workers.run_ranges(count, [&](Range part, int worker) {
      for (int64_t ray = part.begin; ray < part.end; ++ray) differentiate(backward, ray, steps[worker], Ignore{});
    });
  }
  const Partition chunks{count, clamp_value<int64_t>(workers.count() * ceil_div(kTermsPerWorker, pitch), 1, count)};
  const Scratch<Term> terms(context, chunks.step * pitch);
  const Scratch<Term*> ends(context, chunks.step);
  for (int64_t chunk = 0; chunk < chunks.count(); ++chunk) {
    const Range own = chunks[chunk];
    workers.run_ranges(own.size(), [&](Range part, int worker) {
      for (int64_t slot = part.begin; slot < part.end; ++slot) {
        Term* next = &terms[slot * pitch];
        differentiate(backward, own.begin + slot, steps[worker],
                      [&](int64_t voxel, double value) DRIVEOPS_INLINE_LAMBDA { *next++ = {voxel, value}; });
        ends[slot] = next;
      }
    });
    for (int64_t slot = 0; slot < own.size(); ++slot) {
      for (const Term* term = &terms[slot * pitch]; term != ends[slot]; ++term)
        sums[term->voxel] += static_cast<RealOf<T>>(term->value);
    }
  }
}

}  // namespace

void cast_rays_cpu(Context& context, const RayInputs& inputs, double threshold, const RayHits& results) {
  dispatch_rays<DenseTensor>(context, inputs, [&]<class T>(const Rays<T>& rays) {
    for_each_ray(context, rays, CastForward<T>(rays, threshold, results));
  });
}

void cast_rays_backward_cpu(Context& context, const CastBackward& backward) {
  const int64_t count = backward.rays.count();
  Workers(context, 200 * static_cast<double>(count)).run_ranges(count, [&](Range part, int) {
    for (int64_t ray = part.begin; ray < part.end; ++ray) backward(ray);
  });
}

void render_rays_cpu(Context& context, const RayInputs& inputs, const TensorView& output) {
  dispatch_rays<DenseTensor>(context, inputs, [&]<class T>(const Rays<T>& rays) {
    for_each_ray(context, rays, RenderForward<T>{rays, AnyArray(output)});
  });
}

void render_rays_backward_cpu(Context& context, const RayInputs& inputs, const TensorView& grad_output,
                              const RayGradients& gradients) {
  dispatch_rays<DenseTensor>(context, inputs, [&]<class T>(const Rays<T>& rays) {
    const RenderBackward<T> backward{rays, AnyTensor<2>(grad_output), RayGradientWriter(gradients)};
    if (gradients.grid.numel() == 0) return differentiate_all(context, backward, nullptr);
    const Accumulator sums(context, gradients.grid);
    if (rays.count() > 0) differentiate_all(context, backward, sums.view().as<RealOf<T>>());
    sums.finish();
  });
}

}  // namespace driveops::DRIVEOPS_ISA
