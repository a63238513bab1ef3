// Deformable attention without atomics. For the result and the samples' gradients a task owns queries. For the gradient
// of `value` it owns heads of one batch element, or a band of their maps, and adds to them in the order of the queries.
// The backward pass gains nothing from joining the two: it then holds twice the rows in the cache.
#include <algorithm>

#include "driveops/camera/attention/deformable.h"
#include "driveops/camera/attention/run_kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Fewer of a query's samples than this would not repay a run's bookkeeping.
constexpr int64_t kMinTaskSamples = 16;
// A band skips so many queries at a time, if none of their samples reaches it.
constexpr int64_t kSkippedQueries = 64;

Workers workers_for(Context& context, const SamplingShape& shape) {
  return {context, static_cast<double>(shape.num_rows()) * static_cast<double>((4 * shape.samples_per_row()) + 1) *
                       static_cast<double>(shape.num_channels + 16)};
}

template <class Real>
RunShape run_shape(const DeformableLocator<Real>& locator, const SampleQueues<Real>& queues) {
  return {queues.heads_per_run(), locator.shape.samples_per_row(), locator.shape.num_channels, locator.pixel_pitch,
          queues.queries_ahead() * locator.pixel_pitch};
}

// Calls `visit(part, worker)` for parts with all heads.
template <class Real, class Visit>
void for_each_query_range(const Workers& workers, const SamplingShape& shape, const Visit& visit) {
  const Partition queries = workers.split(shape.num_queries, shape.batch_size);
  workers.run(shape.batch_size * queries.count(), [&](int64_t task, int worker) {
    visit(AttentionPart<Real>{task / queries.count(), queries[task % queries.count()], {0, shape.num_heads}}, worker);
  });
}

template <class T, class Real>
void interpolate(Context& context, const DeformableLocator<Real>& locator, const T* value, T* output) {
  const Workers workers =
      workers_for(context, locator.shape).limited_to(locator.shape.batch_size * locator.shape.num_queries);
  const SampleQueues<Real> queues(workers, locator, locator.shape.num_heads);
  const RunShape shape = run_shape(locator, queues);
  for_each_query_range<Real>(workers, locator.shape, [&](const AttentionPart<Real>& part, int worker) {
    queues.template for_each_run<true>(part, worker, [&](const QueuedRun<Real>& run, const QueuedRun<Real>& upcoming) {
      for_each_channel_span<Real>(shape.num_channels, [&](int64_t channel, auto span) {
        interpolate_run(shape, run, upcoming, span, value + channel, output + (run.row * shape.num_channels) + channel);
      });
    });
  });
}

// Each corner's dot products, for a vector of samples, from what `multiply_run` leaves.
template <class Real>
DRIVEOPS_INLINE void unpack_dots(const Vec<Real>* products, Vec<Real> (&dots)[4]) {
  constexpr int kParts = 4 / kPacked<Real>;
#pragma GCC unroll 2
  for (int part = 0; part < kParts; ++part) {
    Vec<Real> square[kLanes<Real>];
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes<Real>; ++lane) square[lane] = products[(lane * kParts) + part];
    transpose(square);
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes<Real>; ++lane) {
      Vec<Real>& dot = dots[(part * kPacked<Real>)+(lane % kPacked<Real>)];
      dot = lane < kPacked<Real> ? square[lane] : dot + square[lane];
    }
  }
}

// Of a run. `weights` and `locations` are null where they are not needed.
template <class Real>
[[gnu::noinline]] void store_sample_gradients(const DeformableLocator<Real>& locator, const SampleQueues<Real>& queues,
                                              const QueuedRun<Real>& given_run, const Vec<Real>* products,
                                              Real* weights, Real* locations) {
  const QueuedRun<Real> run = given_run;
  const Real* widths = &locator.widths[run.slot];
  const Real* heights = &locator.heights[run.slot];
  const int64_t first = run.row * locator.shape.samples_per_row();
  const int64_t ahead = queues.queries_ahead() * locator.num_slots;
  for_each_vector<Real>(queues.run_size(), [=](int64_t offset, auto count) DRIVEOPS_INLINE_LAMBDA {
    const Real* factors = run.factors + (4 * offset);
    const BilinearStencil<Vec<Real>> stencil{
        load_word<Mask<Real>>(run.corners + offset), load(factors),         load(factors + kLanes<Real>),
        load(factors + (2 * kLanes<Real>)),          load(widths + offset), load(heights + offset)};
    SampleGrad<Vec<Real>> grads{};
    if (movemask(stencil.inside != 0) != 0) {
      Vec<Real> dots[4];
      unpack_dots<Real>(products + (offset * (4 / kPacked<Real>)), dots);
      grads = stencil.gradients(dots);
    }
    const int64_t sample = first + offset;
    if (weights != nullptr) {
      prefetch_elements(weights, sample + ahead, 1);
      store(weights + sample, grads.weight, count);
    }
    if (locations == nullptr) return;
    prefetch_elements(locations, 2 * (sample + ahead), 2 * kLanes<Real>);
    if constexpr (std::is_same_v<decltype(count), AllLanes>) {
      store_interleaved(locations + (2 * sample), grads.x, grads.y);
    } else {
      for (int lane = 0; lane < count; ++lane) {
        locations[2 * (sample + lane)] = grads.x[lane];
        locations[(2 * (sample + lane)) + 1] = grads.y[lane];
      }
    }
  });
}

// One set of dot products gives both gradients, so needing only one of them saves just its write.
template <class T, class Real>
void backward_samples(Context& context, const DeformableLocator<Real>& locator, const T* value, const T* grad_output,
                      const SamplingGradients& gradients) {
  const DenseStandIn weights(context, gradients.weights, kDTypeOf<Real>, Layout::kContiguous);
  const DenseStandIn locations(context, gradients.positions, kDTypeOf<Real>, Layout::kContiguous);
  const auto data_of = [](const TensorView& view) { return view.numel() > 0 ? view.as<Real>() : nullptr; };
  Real* const grad_weights = data_of(weights.view());
  Real* const grad_locations = data_of(locations.view());
  const Workers workers =
      workers_for(context, locator.shape).limited_to(locator.shape.batch_size * locator.shape.num_queries);
  const SampleQueues<Real> queues(workers, locator, locator.shape.num_heads);
  const RunShape shape = run_shape(locator, queues);
  const int64_t num_products = 4 / kPacked<Real> * round_up(queues.run_size(), kLanes<Real>);
  const PerWorker<Vec<Real>> all_products(workers, num_products);
  for_each_query_range<Real>(workers, locator.shape, [&](const AttentionPart<Real>& part, int worker) {
    Vec<Real>* products = all_products[worker];
    std::memset(products, 0, num_products * sizeof(*products));  // those of samples outside are summed, though not used
    queues.template for_each_run<false>(part, worker, [&](const QueuedRun<Real>& run, const QueuedRun<Real>& upcoming) {
      for_each_channel_span<Real>(shape.num_channels, [&](int64_t channel, auto span) {
        multiply_run(shape, run, upcoming, span, value + channel,
                     grad_output + (run.row * shape.num_channels) + channel, channel > 0, products);
      });
      store_sample_gradients(locator, queues, run, products, grad_weights, grad_locations);
    });
  });
  if (weights.is_scratch()) copy_tensor(context, gradients.weights, weights.view());
  if (locations.is_scratch()) copy_tensor(context, gradients.positions, locations.view());
}

// Whether each map lies after the one before it. Otherwise two bands might hold the same pixel.
bool are_disjoint(const AttentionProblem& problem) {
  const HeadMaps maps(problem.inputs);
  for (int64_t level = 1; level < problem.shape.num_levels; ++level) {
    const FeatureLevel before = maps.level(level - 1);
    if (maps.level(level).start < before.start + (before.height * before.width)) return false;
  }
  return true;
}

// The least and the greatest y of `count` locations, but for NaN.
template <class Real>
Band<Real> extent_of(const Real* locations, int64_t count) {
  Vec<Real> least = broadcast(kInf<Real>);
  Vec<Real> negated_greatest = least;
  for_each_vector<Real>(2 * count, [&](int64_t first, auto lanes) {
    const Mask<Real> index = lane_indices<Real>();
    const auto size = static_cast<int>(std::min<int64_t>((2 * count) - first, kLanes<Real>));
    const Vec<Real> y = both((index & 1) != 0, index < size) ? load(locations + first, lanes) : kNaN<Real>;
    least = minimum(least, y);
    negated_greatest = minimum(negated_greatest, -y);
  });
  return {reduce_min(least)[0], -reduce_min(negated_greatest)[0]};
}

// Whether a corner of a location within `extent` may lie in the band. Rounding keeps the order of numbers.
template <class Real>
bool reaches(const DeformableLocator<Real>& locator, Band<Real> extent, Band<Real> band) {
  for (int64_t level = 0; level < locator.shape.num_levels; ++level) {
    const Real height = locator.heights[level * locator.shape.num_points];
    const Real top = round_down((extent.begin * height) - Real{0.5});
    const Real bottom = round_down((extent.end * height) - Real{0.5}) + 1;
    if (top < height * band.end && bottom >= height * band.begin) return true;
  }
  return false;
}

struct Cuts {
  Partition heads;  // into equal parts
  int64_t num_bands;
};

// As few as keep the workers busy, since each costs: heads share the cache lines of their locations, and bands locate
// the same samples. The first is between heads, which have even work wherever the samples lie.
Cuts cuts_for(const AttentionProblem& problem, int64_t num_workers) {
  const SamplingShape& shape = problem.shape;
  const bool is_even = shape.batch_size % num_workers == 0 || num_workers % shape.batch_size == 0;
  const int64_t parts = ceil_div((is_even ? 1 : 2) * num_workers, shape.batch_size);
  const bool has_bands = are_disjoint(problem);
  const int64_t fewest =
      has_bands ? std::min(ceil_div(kMinTaskSamples, shape.samples_per_row()), shape.num_heads / 2) : 0;
  Partition heads{shape.num_heads, clamp_value(std::max(shape.num_heads / parts, fewest), 1, shape.num_heads)};
  while (heads.total % heads.step != 0) --heads.step;
  return {heads, has_bands ? ceil_div(num_workers, shape.batch_size * heads.count()) : 1};
}

template <class T, class Real>
void backward_value(Context& context, const AttentionProblem& problem, const DeformableLocator<Real>& locator,
                    const T* grad_output, const TensorView& grad_value) {
  const SamplingShape& sizes = problem.shape;
  const Accumulator accumulator(context, grad_value);
  Real* const sums = accumulator.view().as<Real>();
  const Workers all = workers_for(context, sizes);
  const Cuts cuts = cuts_for(problem, all.count());
  const Partition heads = cuts.heads;
  const int64_t num_bands = cuts.num_bands;

  const Partition blocks{sizes.num_queries, num_bands > 1 ? kSkippedQueries : sizes.num_queries};
  const Scratch<Band<Real>> extents(context, sizes.batch_size * blocks.count());
  all.run_ranges(num_bands > 1 ? sizes.batch_size * blocks.count() : 0, [&](Range range, int) {
    for (int64_t index = range.begin; index < range.end; ++index) {
      const Range queries = blocks[index % blocks.count()];
      const int64_t first = ((index / blocks.count() * sizes.num_queries) + queries.begin) * locator.num_slots;
      extents[index] =
          extent_of(locator.locations.view().template as<Real>() + (2 * first), queries.size() * locator.num_slots);
    }
  });

  const int64_t num_tasks = sizes.batch_size * heads.count() * num_bands;
  const Workers workers = all.limited_to(num_tasks);
  const SampleQueues<Real> queues(workers, locator, heads.step);
  const RunShape shape = run_shape(locator, queues);
  const auto add = [&](const QueuedRun<Real>& run, const QueuedRun<Real>& upcoming) {
    if (run.is_empty && upcoming.is_empty) return;
    for_each_channel_span<Real>(shape.num_channels, [&](int64_t channel, auto span) {
      scatter_add_run(shape, run, upcoming, span, sums + channel,
                      grad_output + (run.row * shape.num_channels) + channel);
    });
  };
  workers.run(num_tasks, [&](int64_t task, int worker) {
    const int64_t batch = task / num_bands / heads.count();
    const auto edge = [&](int64_t band) { return static_cast<Real>(band) / static_cast<Real>(num_bands); };
    const Band<Real> band{edge(task % num_bands), edge((task % num_bands) + 1)};
    const auto is_needed = [&](int64_t block) {
      return block < blocks.count() &&
             (num_bands == 1 || reaches(locator, extents[(batch * blocks.count()) + block], band));
    };
    for (int64_t block = 0; block < blocks.count(); ++block) {
      if (!is_needed(block)) continue;
      const int64_t first = blocks[block].begin;
      while (is_needed(block + 1)) ++block;
      queues.template for_each_run<true>(
          {batch, {first, blocks[block].end}, heads[task / num_bands % heads.count()], band}, worker, add);
    }
  });
  accumulator.finish();
}

}  // namespace

void deformable_forward(Context& context, const AttentionProblem& problem, const TensorView& output) {
  const TensorView& given = problem.inputs.value;
  if (problem.shape.num_samples() == 0 || given.numel() == 0) return clear_tensor(context, output);
  const DenseTensor value(context, given, given.dtype);
  dispatch_floating(output.dtype, [&]<class T>() {
    const DeformableLocator<RealOf<T>> locator(context, problem);
    interpolate(context, locator, value.view().as<T>(), output.as<T>());
  });
}

void deformable_backward(Context& context, const AttentionProblem& problem, const TensorView& grad_output,
                         const SamplingGradients& gradients) {
  const TensorView& given = problem.inputs.value;
  if (problem.shape.num_samples() == 0 || given.numel() == 0) return gradients.clear<clear_tensor>(context);
  const DenseTensor upstream(context, grad_output, grad_output.dtype);
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    const DeformableLocator<RealOf<T>> locator(context, problem);
    if (gradients.weights.numel() > 0 || gradients.positions.numel() > 0) {
      const DenseTensor value(context, given, given.dtype);
      backward_samples<T>(context, locator, value.view().as<T>(), upstream.view().as<T>(), gradients);
    }
    const TensorView& grad_value = gradients.maps.views[0];
    if (grad_value.numel() > 0) backward_value<T>(context, problem, locator, upstream.view().as<T>(), grad_value);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
