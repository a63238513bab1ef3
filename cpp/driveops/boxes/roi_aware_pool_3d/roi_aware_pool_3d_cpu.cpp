// A segment reduction over each box's points, sorted by cell. The backward pass recomputes the segments and the argmax,
// which costs less than saving them.
#include <algorithm>
#include <cstring>

#include "driveops/boxes/point_blocks.h"
#include "driveops/boxes/roi_aware_pool_3d/kernels.h"
#include "driveops/core/cpu/copy.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

struct CellPoint {
  int32_t cell;
  int32_t point;
};

// Calls `visit(cell, members, count)` for each cell of a box that has points. `members` is scratch for all points.
// `fetch(cell)` is called well before, for prefetching.
template <class Fetch, class Visit>
DRIVEOPS_INLINE void for_each_cell(const RoiAwareProblem& problem, const PointBlocks& point_blocks, int64_t batch,
                                   int64_t box, CellPoint* members, const Fetch& fetch, const Visit& visit) {
  if (problem.max_points == 0) return;
  CellPoint* end = members;
  point_blocks.for_each_inside(batch, box, {0, point_blocks.num_blocks()},
                               [&](int64_t point, const LocalPoint<double>& local) DRIVEOPS_INLINE_LAMBDA {
                                 const OrientedBox& obb = point_blocks.oriented_box(batch, box);
                                 if (problem.takes(obb, local))
                                   *end++ = {problem.cells.cell_of(obb, local), static_cast<int32_t>(point)};
                                 return true;
                               });
  for (const CellPoint* member = members; member != end; ++member) fetch(member->cell);
  std::sort(members, end, [](const CellPoint& first, const CellPoint& second) {
    return first.cell != second.cell ? first.cell < second.cell : first.point < second.point;
  });
  for (CellPoint* next = members; members != end; members = next) {
    while (next != end && next->cell == members->cell) ++next;
    visit(members->cell, members, minimum<int64_t>(next - members, problem.max_points));
  }
}

template <class T>
void pool_forward(Context& context, const RoiAwareProblem& problem, const TensorView& features, T* output) {
  const PointBlocks point_blocks(context, problem.scene);
  const int64_t num_boxes = problem.scene.num_boxes();
  const int64_t num_channels = features.sizes[2];
  const int64_t box_elements = problem.cells.count() * num_channels;
  const int64_t total_boxes = problem.scene.batch_size() * num_boxes;
  const Workers workers = Workers(context, point_blocks.operations() + static_cast<double>(total_boxes * box_elements))
                              .limited_to(total_boxes);
  const PerWorker<CellPoint> lists(workers, problem.scene.num_points());
  workers.run_ranges(total_boxes, [&](Range boxes, int worker) {
    for (int64_t box = boxes.begin; box < boxes.end; ++box) {
      T* cells = output + (box * box_elements);
      std::memset(static_cast<void*>(cells), 0, box_elements * sizeof(T));
      for_each_cell(
          problem, point_blocks, box / num_boxes, box % num_boxes, lists[worker], [](int32_t) {},
          [&](int32_t cell, const CellPoint* members, int64_t count) {
            const T* rows = features.as<T>() + (box / num_boxes * features.strides[0]);
            for_each_vector<T>(num_channels, [&](int64_t first, auto lanes) DRIVEOPS_INLINE_LAMBDA {
              Vec<T> result = load(rows + (members[0].point * features.strides[1]) + first, lanes);
              for (int64_t index = 1; index < count; ++index) {
                const Vec<T> values = load(rows + (members[index].point * features.strides[1]) + first, lanes);
                result = problem.mode == Reduction::kMean ? result + values
                         : greater_or_nan(values, result) ? values
                                                          : result;
              }
              store(cells + (cell * num_channels) + first,
                    problem.mode == Reduction::kMean ? result / static_cast<RealOf<T>>(count) : result, lanes);
            });
          });
    }
  });
}

// The points of a sample whose x is in [begin, end).
struct Slab {
  float begin;
  float end;

  [[nodiscard]] bool intersects(float low, float high) const { return high >= begin && !(low >= end); }
};

// Cuts a sample into slabs with about as many boxes each. `centres` is scratch for its boxes.
void cut_slabs(const PointBlocks& point_blocks, int64_t batch, int64_t num_boxes, float* centres, int64_t num_slabs,
               Slab* slabs) {
  slabs[0].begin = -__builtin_inff();
  slabs[num_slabs - 1].end = __builtin_nanf("");
  if (num_slabs == 1) return;
  for (int64_t box = 0; box < num_boxes; ++box) {
    const OrientedBox& obb = point_blocks.oriented_box(batch, box);
    centres[box] = obb.low[0] <= obb.high[0] ? static_cast<float>(obb.centre[0]) : 0;
  }
  std::sort(centres, centres + num_boxes, [](float first, float second) { return first < second; });
  for (int64_t slab = 1; slab < num_slabs; ++slab)
    slabs[slab - 1].end = slabs[slab].begin = centres[num_boxes * slab / num_slabs];
}

// A scatter-add without atomics. Boxes share points, so a task owns a slab of points, and visits each box that
// intersects it. `sums` is [B, N, C] and starts as zeros.
template <class T, class Real = RealOf<T>>
void pool_backward(Context& context, const RoiAwareProblem& problem, const TensorView& features,
                   const TensorView& grad_output, Real* sums) {
  const int64_t batch_size = problem.scene.batch_size();
  const int64_t num_boxes = problem.scene.num_boxes();
  if (batch_size * num_boxes == 0) return;
  const PointBlocks point_blocks(context, problem.scene);
  const int64_t num_channels = features.sizes[2];
  const Workers workers = Workers(context, point_blocks.operations()).limited_to(batch_size * num_boxes);
  const int64_t num_slabs = ceil_div(workers.count(), batch_size);
  const Scratch<Slab> slabs(context, batch_size * num_slabs);
  const Scratch<float> centres(context, num_boxes);
  for (int64_t batch = 0; batch < batch_size; ++batch)
    cut_slabs(point_blocks, batch, num_boxes, centres.data(), num_slabs, &slabs[batch * num_slabs]);

  const PerWorker<CellPoint> lists(workers, problem.scene.num_points());
  workers.run(batch_size * num_slabs, [&](int64_t task, int worker) {
    const int64_t batch = task / num_slabs;
    const Slab slab = slabs[task];
    const T* rows = features.as<T>() + (batch * features.strides[0]);
    Real* sample = sums + (batch * features.sizes[1] * num_channels);
    for (int64_t box = 0; box < num_boxes; ++box) {
      if (!slab.intersects(point_blocks.oriented_box(batch, box).low[0], point_blocks.oriented_box(batch, box).high[0]))
        continue;
      const auto row_of = [&](int32_t cell) {
        return grad_output.as<T>() + problem.cells.offset_of(grad_output.strides, batch, box, cell);
      };
      const auto fetch = [&](int32_t cell) { prefetch(row_of(cell)); };
      for_each_cell(problem, point_blocks, batch, box, lists[worker], fetch,
                    [&](int32_t cell, const CellPoint* members, int64_t count) {
                      const T* upstream = row_of(cell);
                      for_each_vector<T>(num_channels, [&](int64_t first, auto lanes) DRIVEOPS_INLINE_LAMBDA {
                        const int64_t stride = grad_output.strides[5];
                        Vec<T> gradient = stride == 1 ? load(upstream + first, lanes)
                                                      : load_strided(upstream + (first * stride), stride, lanes);
                        Mask<T> argmax{};
                        if (problem.mode == Reduction::kMean) {
                          gradient /= static_cast<Real>(count);
                        } else {
                          Vec<T> maxima = load(rows + (members[0].point * features.strides[1]) + first, lanes);
                          for (int index = 1; index < count; ++index) {
                            const Vec<T> values =
                                load(rows + (members[index].point * features.strides[1]) + first, lanes);
                            argmax = greater_or_nan(values, maxima) ? splat<Mask<T>>(index) : argmax;
                            maxima = greater_or_nan(values, maxima) ? values : maxima;
                          }
                        }
                        for (int index = 0; index < count; ++index) {
                          const float x = point_blocks.x_of(batch, members[index].point);
                          if (!slab.intersects(x, x)) continue;
                          Real* sum = sample + (members[index].point * num_channels) + first;
                          store(sum,
                                load(sum, lanes) + (problem.mode == Reduction::kMean ? gradient
                                                    : argmax == index                ? gradient
                                                                                     : Vec<T>{}),
                                lanes);
                        }
                      });
                    });
    }
  });
}

}  // namespace

void roi_aware_pool_3d_cpu(Context& context, const RoiAwareProblem& problem, const TensorView& output) {
  const DenseRows features(context, problem.features);
  dispatch_floating(output.dtype, [&]<class T>() { pool_forward(context, problem, features.view(), output.as<T>()); });
}

void roi_aware_pool_3d_backward_cpu(Context& context, const RoiAwareProblem& problem, const TensorView& grad_output,
                                    const TensorView& grad_features) {
  const DenseRows features(context, problem.features);
  const DenseStandIn sums(context, grad_features, real_dtype(grad_features.dtype), Layout::kContiguous);
  clear_tensor(context, sums.view());
  dispatch_floating(grad_features.dtype, [&]<class T>() {
    pool_backward<T>(context, problem, features.view(), grad_output, sums.view().as<RealOf<T>>());
  });
  if (sums.is_scratch()) copy_tensor(context, grad_features, sums.view());
}

}  // namespace driveops::DRIVEOPS_ISA
