// A task walks whole rays. For the densities' gradient, a chunk of rays lists its terms in parallel, in buckets by
// voxel. A task then owns a bucket, and adds its terms in the order of the rays.
#include <bit>
#include <utility>

#include "driveops/core/cpu/binned_terms.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/workers.h"
#include "driveops/points/rays/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// The room for one worker's terms in a chunk. It stays in L2, and no sum depends on it.
constexpr int64_t kTermsPerWorker = int64_t{1} << 15;

// The grid is cut into stripes, which go to the buckets in turn, since rays crowd around their origin.
constexpr int64_t kStripesPerBucket = 4;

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

// It is small, since it travels between cores.
template <class Real>
struct Term {
  uint32_t voxel;  // within its stripe
  Real value;
};

// Consecutive terms in one stripe, where a ray stays for a while.
struct Run {
  int64_t stripe;
  Range terms;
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

// The terms of a chunk of rays, in buckets by voxel.
template <class T, class Real = RealOf<T>>
class ChunkTerms {
 public:
  // One task adds as fast as three list, and keeps the sums in its own cache.
  ChunkTerms(const Workers& workers, const RenderBackward<T>& backward, Partition parts)
      : backward_(backward),
        parts_(parts),
        num_buckets_(workers.count() <= 4 ? 1 : std::bit_ceil(static_cast<unsigned>(workers.count()))),
        stripe_bits_(minimum<int>(32, std::bit_width(static_cast<uint64_t>(backward.rays.grid_voxels() /
                                                                           (2 * kStripesPerBucket * num_buckets_))))),
        terms_(workers.context(), parts.total * backward.rays.max_voxels()),
        runs_(workers.context(), parts.count(), num_buckets_, parts.total * backward.rays.max_voxels()) {}

  [[nodiscard]] int64_t num_buckets() const { return num_buckets_; }

  // `unsorted` has room for one more than the part's terms.
  void list(Range chunk, int64_t part, RenderStep* steps, Run* unsorted) const {
    const int64_t first = parts_[part].begin * backward_.rays.max_voxels();
    Run* end = unsorted;
    int64_t next = first;
    int64_t stripe = -1;
    const auto append = [&, bits = stripe_bits_, terms = terms_.data()](int64_t voxel,
                                                                        double value) DRIVEOPS_INLINE_LAMBDA {
      const int64_t previous = std::exchange(stripe, voxel >> bits);
      end->stripe = stripe;
      end->terms.begin = next;
      end += stripe != previous ? 1 : 0;
      terms[next++] = {static_cast<uint32_t>(voxel - (stripe << bits)), static_cast<Real>(value)};
    };
    for (int64_t slot = parts_[part].begin; slot < minimum(parts_[part].end, chunk.size()); ++slot)
      differentiate(backward_, chunk.begin + slot, steps, append);
    end->terms.begin = next;
    runs_.fill(part, first, [&](const auto& emit) DRIVEOPS_INLINE_LAMBDA {
      for (const Run* run = unsorted; run != end; ++run)
        emit(run->stripe & (num_buckets_ - 1), Run{run->stripe, {run->terms.begin, run[1].terms.begin}});
    });
  }

  void add(int64_t bucket, Real* sums) const {
    runs_.for_each({0, parts_.count()}, bucket, [&, terms = terms_.data()](const Run* run, const Run* last) {
      for (; run != last; ++run) {
        Real* own = sums + (run->stripe << stripe_bits_);
        for (auto [term, end] = run->terms; term < end; ++term) own[terms[term].voxel] += terms[term].value;
      }
    });
  }

 private:
  const RenderBackward<T>& backward_;
  Partition parts_;  // of a whole chunk
  int64_t num_buckets_;
  int stripe_bits_;
  Scratch<Term<Real>> terms_;
  BinnedTerms<Run> runs_;
};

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
  using Real = RealOf<T>;
  if (workers.count() == 1) {
    const auto add = [sums](int64_t voxel, double value)
                         DRIVEOPS_INLINE_LAMBDA { sums[voxel] += static_cast<Real>(value); };
    for (int64_t ray = 0; ray < count; ++ray) differentiate(backward, ray, steps[0], add);
    return;
  }
  const Partition chunks{count, clamp_value<int64_t>(workers.count() * ceil_div(kTermsPerWorker, pitch), 1, count)};
  const Partition parts = workers.split(chunks.step);
  const PerWorker<Run> unsorted(workers, (parts.step * pitch) + 1);
  const ChunkTerms<T> lists[2] = {{workers, backward, parts}, {workers, backward, parts}};
  // While one chunk is listed, the one before it is added.
  for (int64_t chunk = 0; chunk <= chunks.count(); ++chunk) {
    const int64_t num_adding = chunk > 0 ? lists[0].num_buckets() : 0;
    workers.run(num_adding + (chunk < chunks.count() ? parts.count() : 0), [&](int64_t task, int worker) {
      if (task < num_adding) return lists[(chunk - 1) % 2].add(task, sums);
      lists[chunk % 2].list(chunks[chunk], task - num_adding, steps[worker], unsorted[worker]);
    });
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
