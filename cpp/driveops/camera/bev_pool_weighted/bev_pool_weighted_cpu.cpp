// Weighted BEV pooling as scatter-adds: of rows of feats for the result, and of rows of the result's gradient for that
// of feats. The gradient of depth is a dot product per point.
#include "driveops/camera/bev_pool_weighted/kernels.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/scatter_add.h"
#include "driveops/core/cpu/transpose.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileBytes = 256 << 10;
constexpr const char* kBackward = "bev_pool_weighted_backward";

// Whether a point counts.
DRIVEOPS_INLINE bool is_kept(const WeightedPoint& point, const char* operator_name, const WeightedPoolInputs& inputs,
                             int64_t num_cells, int64_t index) {
  if (!point.valid && point.kept) refuse_point(operator_name, inputs, num_cells, index);
  return point.valid;
}

// `target` is [batch, rows, C], and `sources` are `stride` apart. `route(point, weight, emit)` emits a point's term.
template <class T, class Route>
void scatter_add(const Workers& workers, const char* operator_name, const WeightedPoolInputs& inputs,
                 const WeightedPoints points, const T* sources, int64_t stride, const TensorView& target,
                 const Route route) {
  using Real = RealOf<T>;
  const int64_t num_channels = target.sizes[2];
  // A term holds its weight's address, so that prefetching it overlaps with the sums.
  const DenseTensor dense_depth(workers.context(), inputs.depth, kDTypeOf<Real>);
  const Real* depth = dense_depth.view().as<Real>();
  const auto list_terms = [=, &inputs](int64_t index, const auto& emit) DRIVEOPS_INLINE_LAMBDA {
    const WeightedPoint point = points[index];
    if (is_kept(point, operator_name, inputs, points.num_cells(), index)) route(point, depth + point.depth, emit);
  };
  const auto add = [=](auto term, auto upcoming, Real* sum) DRIVEOPS_INLINE_LAMBDA {
    const T* row = sources + (term.source * stride);
    const T* upcoming_row = sources + (upcoming.source * stride);
    const Vec<T> weight = broadcast(*term.weight);
    prefetch(upcoming.weight);
    for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      prefetch(upcoming_row + first);
      accumulate(sum + first, weight, load(row + first, count));
    });
  };
  RowScatterAdd<T, const Real*>(workers, target, kTileBytes).run(points.count(), list_terms, add, points.count());
}

// `dots` gets the gradient that each point sends to its element of depth, with room for whole vectors.
template <class T>
void dot_rows(const Workers& workers, const WeightedPoolInputs& inputs, const WeightedPoints points,
              const T* grid /* [cells, C] */, RealOf<T>* dots) {
  const DenseRows dense_feats(workers.context(), inputs.feats);
  const Partition groups{points.count(), kLanes<T>};
  workers.run_ranges(groups.count(), [&, points, grid](Range own, int) {
    const int64_t num_channels = inputs.feats.sizes[1];
    const T* feats = dense_feats.view().as<T>();
    const int64_t stride = dense_feats.view().strides[0];
    for (int64_t group = own.begin; group < own.end; ++group) {
      Vec<T> products[kLanes<T>];
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        const int64_t index = std::min((group * kLanes<T>)+lane, points.count() - 1);
        Vec<T> dot{};
        if (const WeightedPoint point = points[index]; is_kept(point, kBackward, inputs, points.num_cells(), index)) {
          for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
            dot = multiply_add(load(feats + (point.feat * stride) + first, count),
                               load(grid + (point.cell * num_channels) + first, count), dot);
          });
        }
        products[lane] = dot;
      }
      store(dots + (group * kLanes<T>), reduce_sum_each(products));
    }
  });
}

// A task owns elements of depth, which several points may name. It looks through all points for its own.
template <class T>
void backward_depth(const Workers& workers, const WeightedPoolInputs& inputs, const WeightedPoints points,
                    const T* grid, const TensorView& grad_depth) {
  const Scratch<RealOf<T>> dots(workers.context(), round_up(points.count(), kLanes<T>));
  dot_rows(workers, inputs, points, grid, dots.data());
  const Accumulator accumulator(workers.context(), grad_depth, Layout::kContiguous, kDTypeOf<RealOf<T>>);
  const Partition parts{grad_depth.numel(), ceil_div(grad_depth.numel(), workers.count())};
  workers.run(parts.count(), [&](int64_t part, int) {
    const Range own = parts[part];
    const AnyTensor<1> elements(inputs.depth_index);
    auto* sums = accumulator.view().as<RealOf<T>>();
    for (int64_t index = 0; index < points.count(); ++index) {
      const int64_t element = elements.integer_at(index);
      if (element >= own.begin && element < own.end) sums[element] += dots[index];
    }
  });
  accumulator.finish();
}

Workers workers_for(Context& context, const WeightedPoints& points, const TensorView& grid) {
  return {context, (static_cast<double>(points.count()) * static_cast<double>(grid.sizes[1] + 16)) +
                       static_cast<double>(grid.numel())};
}

}  // namespace

void bev_pool_weighted_cpu(Context& context, const WeightedPoolInputs& inputs, const TensorView& output) {
  const WeightedPoints points(inputs, output);
  const DenseRows feats(context, inputs.feats);
  const TensorView grid = output.flattened(2).permuted({0, 2, 1});
  const Workers workers = workers_for(context, points, output);
  workers.map_pages(output);
  dispatch_floating(output.dtype, [&]<class T>() {
    scatter_add(workers, "bev_pool_weighted", inputs, points, feats.view().as<T>(), feats.view().strides[0], grid,
                [cells = grid.sizes[1], per_cell = 1 / static_cast<double>(grid.sizes[1])](
                    const WeightedPoint& point, auto weight, const auto& emit) DRIVEOPS_INLINE_LAMBDA {
                  // Exact below 2^48 cells, and several times quicker than a division.
                  const auto batch = static_cast<int64_t>((static_cast<double>(point.cell) + 0.5) * per_cell);
                  emit(batch, point.cell - (batch * cells), point.feat, weight);
                });
  });
}

void bev_pool_weighted_backward_cpu(Context& context, const WeightedPoolInputs& inputs, const TensorView& grad_output,
                                    const WeightedPoolGradients& gradients) {
  const WeightedPoints points(inputs, grad_output);
  const DenseTensor grid(context, grad_output, grad_output.dtype, Layout::kChannelsLast);
  const Workers workers = workers_for(context, points, grad_output);
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    if (gradients.depth.numel() > 0) backward_depth(workers, inputs, points, grid.view().as<T>(), gradients.depth);
    if (gradients.feats.numel() == 0) return;
    const Dims sizes{1, gradients.feats.sizes[0], gradients.feats.sizes[1]};
    scatter_add(workers, kBackward, inputs, points, grid.view().as<T>(), sizes[2],
                {gradients.feats.data, gradients.feats.dtype, sizes, dense_strides(sizes)},
                [](const WeightedPoint& point, auto weight, const auto& emit)
                    DRIVEOPS_INLINE_LAMBDA { emit(0, point.feat, point.cell, weight); });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
