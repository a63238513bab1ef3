// Depth-weighted attention, by the bilinear sampler. For the gradient of `depth` a task owns heads of one batch
// element, or a band of their pixels, and adds to them in the order of the samples.
#include "driveops/camera/depth_weighted_attention/sample_runs.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr double kOperationsPerSample = 100;

template <class Real>
using PerCorner = Real[4][kMaxRun];

// Appends four samples for each of a run. `read` has a bit per corner.
template <class Real, class Bits>
void append_corners(const SampleRun<Real>& run, int64_t num_heads, const Bits* read, const PerCorner<Real>& weights,
                    SampleList<Real>& list) {
  int32_t is_read[4 * kMaxRun];
  Real factors[4 * kMaxRun];
  int64_t rows[4 * kMaxRun];
  for (int64_t index = 0; index < run.count; ++index) {
    const int64_t down = run.widths[index] * num_heads;
    DRIVEOPS_UNROLL(4)
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t slot = (4 * index) + corner;
      is_read[slot] = static_cast<int32_t>(read[index] >> corner) & 1;
      factors[slot] = weights[corner][index];
      rows[slot] = run.value_rows[index] + (corner / 2 * down) + (corner % 2 * num_heads);
    }
  }
  list.template append<1>(4 * run.count, 0, [&](int64_t slot) DRIVEOPS_INLINE_LAMBDA {
    return corner_sample(is_read[slot], factors[slot], rows[slot]);
  });
}

template <class Real>
void append_weighted_corners(const SampleRun<Real>& run, int64_t num_heads, const Real* depth, SampleList<Real>& list) {
  const RunDepths<Real> depths(run, depth);
  LaneOf<Mask<Real>> read[kMaxRun];
  PerCorner<Real> weights;
  for (int64_t index = 0; index < run.count; index += kLanes<Real>) {
    const VolumeStencil<Vec<Real>> stencil = run.stencil(index);
    Mask<Real> contributes{};
    DRIVEOPS_UNROLL(4)
    for (int corner = 0; corner < 4; ++corner) {
      contributes |= stencil.pixels.contributes(corner) & (1 << corner);
      store(weights[corner] + index, stencil.share(corner) * stencil.score(depths.at(index, corner)));
    }
    std::memcpy(read + index, &contributes, sizeof(contributes));
  }
  append_corners(run, num_heads, read, weights, list);
}

// `all_dots` is [samples, 4].
template <class Real>
DRIVEOPS_INLINE void load_dots(const SampleRun<Real>& run, const Real* all_dots, PerCorner<Real>& dots) {
  const Real* own = all_dots + (4 * run.first);
  for (int64_t index = 0; index < run.count; ++index) {
    DRIVEOPS_UNROLL(4)
    for (int corner = 0; corner < 4; ++corner) dots[corner][index] = own[(4 * index) + corner];
  }
}

template <class Real>
void store_sample_gradients(const SampleRun<Real>& run, const Real* depth, const Real* all_dots,
                            const DepthAttentionGradients& gradients) {
  const RunDepths<Real> depths(run, depth);
  PerCorner<Real> dots;
  load_dots(run, all_dots, dots);
  Real weights[kMaxRun];
  Real axes[3][kMaxRun];
  for (int64_t index = 0; index < run.count; index += kLanes<Real>) {
    const VolumeGrad<Vec<Real>> grads = run.stencil(index).gradients(
        {load(dots[0] + index), load(dots[1] + index), load(dots[2] + index), load(dots[3] + index)},
        {depths.at(index, 0), depths.at(index, 1), depths.at(index, 2), depths.at(index, 3)}, run.num_bins);
    store(weights + index, grads.planar.weight);
    store(axes[0] + index, grads.planar.x);
    store(axes[1] + index, grads.planar.y);
    store(axes[2] + index, grads.z);
  }
  Real locations[3 * kMaxRun];
  for (int64_t index = 0; index < run.count; ++index) {
    DRIVEOPS_UNROLL(3)
    for (int axis = 0; axis < 3; ++axis) locations[(3 * index) + axis] = axes[axis][index];
  }
  store_elements(gradients.weights, run.first, weights, run.count);
  store_elements(gradients.sampling_locations, 3 * run.first, locations, 3 * run.count);
}

// Adds to the `owned` elements of `sums`, which are whole pixels.
template <class Real>
void scatter_add_depths(const SampleRun<Real>& run, const Real* all_dots, Range owned, Real* sums) {
  using Pair = VectorOf<Real, 2>;
  run.prefetch_depths(sums);
  PerCorner<Real> dots;
  load_dots(run, all_dots, dots);
  Real terms[4][2 * kMaxRun];
  for (int64_t index = 0; index < run.count; index += kLanes<Real>) {
    const VolumeStencil<Vec<Real>> stencil = run.stencil(index);
    DRIVEOPS_UNROLL(4)
    for (int corner = 0; corner < 4; ++corner) {
      const Vec<Real> grad_score = stencil.share(corner) * load(dots[corner] + index);
      const auto term = [&](int side) DRIVEOPS_INLINE_LAMBDA {
        const auto adds = both(stencil.pixels.contributes(corner), stencil.bin_contributes(side));
        return adds ? grad_score * stencil.bins.weight(side) : Vec<Real>{};
      };
      store_interleaved(terms[corner] + (2 * index), term(0), term(1));
    }
  }
  for (int64_t index = 0; index < run.count; ++index) {
    if (run.inside[index] == 0) continue;
    const bool owns_all =
        run.has_all(index) && run.depth_offset(index, 0) >= owned.begin && run.depth_offset(index, 3) < owned.end;
    DRIVEOPS_UNROLL(4)
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t offset = run.depth_offset(index, corner);
      const Real* pair = terms[corner] + (2 * index);
      if (owns_all) [[likely]] {
        const Pair sum = load_word<Pair>(sums + offset) + load_word<Pair>(pair);
        std::memcpy(sums + offset, &sum, sizeof(sum));
        continue;
      }
      for (int side = 0; side < 2; ++side) {
        const bool is_owned = in_range(offset + side - owned.begin, owned.size());
        if (is_owned && run.has(index, corner, side)) sums[offset + side] += pair[side];
      }
    }
  }
}

template <class Real>
class Passes {
 public:
  Passes(Context& context, const DepthAttentionProblem& problem)
      : context_(context),
        problem_(problem),
        runs_(context, problem),
        depth_(context, problem.inputs.depth, kDTypeOf<Real>) {}

  // Calls `body(sampler)`.
  template <class Body>
  void with_weighted_corners(const Body& body) const {
    const auto lister = [&](const SampleBlock& block, SampleList<Real>& list) {
      runs_.for_each(block, [&](const SampleRun<Real>& run) {
        append_weighted_corners(run, problem_.shape.num_heads, depth(), list);
      });
    };
    body(Sampler<Real>{context_, problem_.corners_shape(), 1, lister});
  }

  // Sets `dots`, [samples, 4].
  void corner_dots(const TensorView& grad_output, const TensorView& dots) const {
    static constexpr PerCorner<Real> kNoWeights{};
    const auto lister = [&](const SampleBlock& block, SampleList<Real>& list) {
      runs_.for_each(block, [&](const SampleRun<Real>& run) {
        append_corners(run, problem_.shape.num_heads, run.inside, kNoWeights, list);
      });
    };
    const Sampler<Real> sampler{context_, problem_.corners_shape(), 1, lister};
    sampler.backward({{problem_.inputs.value}}, grad_output, corner_gradients(no_gradient(), dots));
  }

  void sample_gradients(const Real* dots, const DepthAttentionGradients& gradients) const {
    const SamplingShape& shape = problem_.shape;
    workers().run_ranges(shape.batch_size * shape.num_queries, [&](Range all, int /*worker*/) {
      for (int64_t batch = all.begin / shape.num_queries; batch * shape.num_queries < all.end; ++batch) {
        const int64_t first = batch * shape.num_queries;
        const Range queries{std::max<int64_t>(all.begin - first, 0), std::min(all.end - first, shape.num_queries)};
        runs_.for_each({batch, queries, {0, shape.num_heads}, {0, shape.num_levels}},
                       [&](const SampleRun<Real>& run) { store_sample_gradients(run, depth(), dots, gradients); });
      }
    });
  }

  // Each band goes through all samples, so there are no more tasks than workers, unless the batch has.
  void depth_gradient(const Real* dots, const TensorView& grad_depth) const {
    const SamplingShape& shape = problem_.shape;
    const Accumulator sums(context_, grad_depth, Layout::kContiguous, kDTypeOf<Real>);
    const Workers all = workers();
    const int64_t parts = std::max<int64_t>(all.count() / shape.batch_size, 1);
    const Partition heads{shape.num_heads, ceil_div(shape.num_heads, std::min(parts, grad_depth.sizes[2]))};
    const Partition bands{grad_depth.sizes[1], ceil_div(grad_depth.sizes[1], parts / heads.count())};
    const int64_t per_pixel = grad_depth.sizes[2] * grad_depth.sizes[3];
    all.run(shape.batch_size * heads.count() * bands.count(), [&](int64_t task, int /*worker*/) {
      const int64_t batch = task / bands.count() / heads.count();
      const Range band = bands[task % bands.count()];
      const int64_t first = ((batch * bands.total) + band.begin) * per_pixel;
      const SampleBlock block{
          batch, {0, shape.num_queries}, heads[task / bands.count() % heads.count()], {0, shape.num_levels}};
      runs_.for_each(block, [&](const SampleRun<Real>& run) {
        scatter_add_depths(run, dots, {first, first + (band.size() * per_pixel)}, sums.view().as<Real>());
      });
    });
    sums.finish();
  }

 private:
  [[nodiscard]] Workers workers() const {
    return {context_, static_cast<double>(problem_.shape.num_samples()) * kOperationsPerSample};
  }

  [[nodiscard]] const Real* depth() const { return depth_.view().template as<Real>(); }

  Context& context_;
  const DepthAttentionProblem& problem_;
  SampleRuns<Real> runs_;
  DenseTensor depth_;
};

}  // namespace

void depth_weighted_attention_cpu(Context& context, const DepthAttentionProblem& problem, const TensorView& output) {
  dispatch_real(output.dtype, [&]<class Real>() {
    Passes<Real>(context, problem).with_weighted_corners([&](const Sampler<Real>& sampler) {
      sampler.forward({{problem.inputs.value}}, output);
    });
  });
}

void depth_weighted_attention_backward_cpu(Context& context, const DepthAttentionProblem& problem,
                                           const TensorView& grad_output, const DepthAttentionGradients& gradients) {
  dispatch_real(grad_output.dtype, [&]<class Real>() {
    const Passes<Real> passes(context, problem);
    if (gradients.value.numel() > 0) {
      passes.with_weighted_corners([&](const Sampler<Real>& sampler) {
        sampler.backward({{problem.inputs.value}}, grad_output, corner_gradients(gradients.value, no_gradient()));
      });
    }
    if (problem.shape.num_samples() == 0 || grad_output.numel() == 0) {
      return clear_all_but_value<clear_tensor>(context, gradients);
    }
    const bool for_samples = gradients.sampling_locations.numel() > 0 || gradients.weights.numel() > 0;
    if (!for_samples && gradients.depth.numel() == 0) return;
    const ScratchTensor dots(context, kDTypeOf<Real>, {problem.shape.num_samples(), 4});
    passes.corner_dots(grad_output, dots.view());
    if (for_samples) passes.sample_gradients(dots.view().as<Real>(), gradients);
    if (gradients.depth.numel() > 0) passes.depth_gradient(dots.view().as<Real>(), gradients.depth);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
