// Both passes list a box's points by cell. The backward pass does so again, which costs less than keeping the lists.
#include <algorithm>
#include <cstring>

#include "driveops/boxes/point_scan.h"
#include "driveops/boxes/roi_aware_pool_3d/kernels.h"
#include "driveops/core/cpu/copy.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

struct Member {
  int32_t cell;
  int32_t point;
};

// Calls `visit(cell, members, count)` for each cell of a box that takes points. `members` has room for all points.
// `fetch(cell)` is called well before.
template <class Fetch, class Visit>
DRIVEOPS_INLINE void for_each_cell(const RoiAwareProblem& problem, const PointScan& scan, int64_t batch, int64_t box,
                                   Member* members, const Fetch& fetch, const Visit& visit) {
  if (problem.max_points == 0) return;
  Member* end = members;
  scan.for_each_inside(batch, box, {0, scan.num_blocks()},
                       [&](int64_t point, const LocalPoint& local) DRIVEOPS_INLINE_LAMBDA {
                         const Container& held = scan.container(batch, box);
                         if (problem.takes(held, local))
                           *end++ = {problem.cells.cell_of(held, local), static_cast<int32_t>(point)};
                         return true;
                       });
  for (const Member* member = members; member != end; ++member) fetch(member->cell);
  std::sort(members, end, [](const Member& first, const Member& second) {
    return first.cell != second.cell ? first.cell < second.cell : first.point < second.point;
  });
  for (Member* next = members; members != end; members = next) {
    while (next != end && next->cell == members->cell) ++next;
    visit(members->cell, members, minimum<int64_t>(next - members, problem.max_points));
  }
}

template <class T>
void pool(Context& context, const RoiAwareProblem& problem, const TensorView& features, T* output) {
  const PointScan scan(context, problem.scene);
  const int64_t num_boxes = problem.scene.num_boxes();
  const int64_t num_channels = features.sizes[2];
  const int64_t box_elements = problem.cells.count() * num_channels;
  const int64_t total_boxes = problem.scene.batch_size() * num_boxes;
  const Workers workers =
      Workers(context, scan.operations() + static_cast<double>(total_boxes * box_elements)).limited_to(total_boxes);
  const PerWorker<Member> lists(workers, problem.scene.num_points());
  workers.run_ranges(total_boxes, [&](Range boxes, int worker) {
    for (int64_t box = boxes.begin; box < boxes.end; ++box) {
      T* cells = output + (box * box_elements);
      std::memset(static_cast<void*>(cells), 0, box_elements * sizeof(T));
      for_each_cell(
          problem, scan, box / num_boxes, box % num_boxes, lists[worker], [](int32_t) {},
          [&](int32_t cell, const Member* members, int64_t count) {
            const T* rows = features.as<T>() + (box / num_boxes * features.strides[0]);
            for_each_vector<T>(num_channels, [&](int64_t first, auto lanes) DRIVEOPS_INLINE_LAMBDA {
              Vec<T> result = load(rows + (members[0].point * features.strides[1]) + first, lanes);
              for (int64_t index = 1; index < count; ++index) {
                const Vec<T> values = load(rows + (members[index].point * features.strides[1]) + first, lanes);
                result = problem.mode == Reduction::kMean ? result + values : exceeds(values, result) ? values : result;
              }
              store(cells + (cell * num_channels) + first,
                    problem.mode == Reduction::kMean ? result / static_cast<RealOf<T>>(count) : result, lanes);
            });
          });
    }
  });
}

// Boxes share points, so a task owns a range of channels of one sample. `sums` is [B, N, C] and starts as zeros.
template <class T, class Real = RealOf<T>>
void spread(Context& context, const RoiAwareProblem& problem, const TensorView& features, const TensorView& grad_output,
            Real* sums) {
  const PointScan scan(context, problem.scene);
  const int64_t num_channels = features.sizes[2];
  const Partition channels{num_channels, 64};
  const int64_t num_tasks = problem.scene.batch_size() * channels.count();
  const Workers workers = Workers(context, scan.operations()).limited_to(num_tasks);
  const PerWorker<Member> lists(workers, problem.scene.num_points());
  workers.run(num_tasks, [&](int64_t task, int worker) {
    const int64_t batch = task / channels.count();
    const Range owned = channels[task % channels.count()];
    const T* rows = features.as<T>() + (batch * features.strides[0]);
    Real* sample = sums + (batch * features.sizes[1] * num_channels);
    for (int64_t box = 0; box < problem.scene.num_boxes(); ++box) {
      const auto row_of = [&](int32_t cell) {
        return grad_output.as<T>() + problem.cells.offset_of(grad_output.strides, batch, box, cell);
      };
      const auto fetch = [&](int32_t cell) { prefetch(row_of(cell) + (owned.begin * grad_output.strides[5])); };
      for_each_cell(
          problem, scan, batch, box, lists[worker], fetch, [&](int32_t cell, const Member* members, int64_t count) {
            const T* upstream = row_of(cell);
            for_each_vector<T>(owned.size(), [&](int64_t offset, auto lanes) DRIVEOPS_INLINE_LAMBDA {
              const int64_t first = owned.begin + offset;
              const int64_t stride = grad_output.strides[5];
              Vec<T> gradient = stride == 1 ? load(upstream + first, lanes)
                                            : load_strided(upstream + (first * stride), stride, lanes);
              Mask<T> winner{};
              if (problem.mode == Reduction::kMean) {
                gradient /= static_cast<Real>(count);
              } else {
                Vec<T> most = load(rows + (members[0].point * features.strides[1]) + first, lanes);
                for (int index = 1; index < count; ++index) {
                  const Vec<T> values = load(rows + (members[index].point * features.strides[1]) + first, lanes);
                  winner = exceeds(values, most) ? splat<Mask<T>>(index) : winner;
                  most = exceeds(values, most) ? values : most;
                }
              }
              for (int index = 0; index < count; ++index) {
                Real* sum = sample + (members[index].point * num_channels) + first;
                store(sum,
                      load(sum, lanes) + (problem.mode == Reduction::kMean ? gradient
                                          : winner == index                ? gradient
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
  dispatch_floating(output.dtype, [&]<class T>() { pool(context, problem, features.view(), output.as<T>()); });
}

void roi_aware_pool_3d_backward_cpu(Context& context, const RoiAwareProblem& problem, const TensorView& grad_output,
                                    const TensorView& grad_features) {
  const DenseRows features(context, problem.features);
  const DenseStandIn sums(context, grad_features, real_dtype(grad_features.dtype), Layout::kContiguous);
  clear_tensor(context, sums.view());
  dispatch_floating(grad_features.dtype, [&]<class T>() {
    spread<T>(context, problem, features.view(), grad_output, sums.view().as<RealOf<T>>());
  });
  if (sums.is_scratch()) copy_tensor(context, grad_features, sums.view());
}

}  // namespace driveops::DRIVEOPS_ISA
