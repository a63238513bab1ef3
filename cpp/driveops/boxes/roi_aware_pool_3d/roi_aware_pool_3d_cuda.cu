// A segment reduction with a block per box, which takes its points in order, a tile at a time. The backward pass reruns
// the forward kernel for each cell's count or argmax, and a warp per point then gathers from its boxes. Neither pass
// needs atomics.
#include "driveops/boxes/prepared.cuh"
#include "driveops/boxes/roi_aware_pool_3d/filter.h"
#include "driveops/core/cuda/copy.cuh"

namespace driveops::gpu {
namespace {

// The points that a cell has pooled so far.
struct alignas(8) CellCount {
  int32_t count;
  int32_t last_point;
};

struct CellPoint {
  int32_t cell;
  int32_t point;
};

// The points in the box among the block's last kBlockSize. Those of one cell form a linked list, headed by the first.
struct PointTile {
  BlockList<CellPoint, kBlockSize> list;
  int16_t next[kBlockSize];
  int16_t taken[kBlockSize];  // how many of its list are pooled, or 0 if it heads none
  bool is_new[kBlockSize];    // whether its cell had no points before
};

// What to write for each cell and channel, [boxes, cells, C]. At most one is not null.
template <class Real>
struct PoolOutputs {
  Real* values;
  int32_t* argmax;
};

// kOutsideBox if the box does not pool the point, which is `rounded` in float32.
__device__ __forceinline__ int32_t cell_in(const RoiAwareProblem& problem, const FilteredOrientedBox& box,
                                           const Points& points, int64_t batch, int64_t point,
                                           const Points::Point<float>& rounded) {
  if (!box.may_contain(rounded.x, rounded.y, rounded.z)) return kOutsideBox;
  if (points.filters() && problem.cells.count() <= kMaxFilteredCells) {
    const std::optional<int32_t> cell = filtered_cell(problem.cells, box, rounded.x, rounded.y, rounded.z);
    if (cell.has_value()) return *cell;
  }
  const LocalPoint<double> local = points.local_in_double(box, batch, point);
  return box.contains(local) && problem.takes(box, local) ? problem.cells.cell_of(box, local) : kOutsideBox;
}

__device__ __forceinline__ void link_cell_list(PointTile& tile, int count, int32_t max_points, CellCount* cell_counts) {
  const int own = thread_index();
  const CellPoint* members = tile.list.entries;
  bool is_head = true;
  int next = count;
  for (int other = count - 1; other >= 0; --other) {
    if (members[other].cell != members[own].cell) continue;
    is_head = other >= own;
    next = other > own ? other : next;
  }
  tile.next[own] = next;
  tile.taken[own] = 0;
  if (!is_head) return;
  CellCount cell_count = cell_counts[members[own].cell];
  const int32_t before = cell_count.count;
  for (int other = own; other < count && cell_count.count < max_points; ++other) {
    if (members[other].cell == members[own].cell) cell_count = {cell_count.count + 1, members[other].point};
  }
  cell_counts[members[own].cell] = cell_count;
  tile.taken[own] = cell_count.count - before;
  tile.is_new[own] = before == 0;
}

// Reduces one channel of the list headed by `member` into element `at` of the outputs.
template <class T, class Real>
__device__ __forceinline__ void reduce_cell_list(const PointTile& tile, int member, const T* channel,
                                                 int64_t row_stride, Reduction mode, const PoolOutputs<Real>& outputs,
                                                 int64_t at) {
  const auto value_of = [&](int32_t point) { return widen(channel[point * row_stride]); };
  bool is_empty = tile.is_new[member];
  int32_t best_point = is_empty || outputs.argmax == nullptr ? 0 : outputs.argmax[at];
  Real result = is_empty ? 0 : outputs.argmax == nullptr ? outputs.values[at] : value_of(best_point);
  for (int remaining = tile.taken[member]; remaining > 0; --remaining, member = tile.next[member], is_empty = false) {
    const int32_t point = tile.list.entries[member].point;
    const Real value = value_of(point);
    if (mode == Reduction::kMean) {
      result += value;
    } else if (is_empty || greater_or_nan(value, result)) {
      result = value;
      best_point = point;
    }
  }
  if (outputs.argmax == nullptr) {
    outputs.values[at] = result;
  } else {
    outputs.argmax[at] = best_point;
  }
}

// A thread per cell of one box. Few have more than one point.
template <class Real>
__device__ __forceinline__ void divide_sums(const CellCount* cell_counts, int64_t num_cells, int64_t num_channels,
                                            Real* sums) {
  for (int64_t cell = thread_index(); cell < num_cells; cell += kBlockSize) {
    const int32_t count = cell_counts[cell].count;
    for (int64_t channel = 0; count > 1 && channel < num_channels; ++channel)
      sums[(cell * num_channels) + channel] /= count;
  }
}

// A block per box. `cell_counts` is [boxes, cells]. The block clears its own, ahead of the list's barriers.
template <class T, class Real = RealOf<T>>
__global__ void __launch_bounds__(kBlockSize, 2)
    roi_aware_pool_3d_forward_kernel(RoiAwareProblem problem, Points points, const FilteredOrientedBox* boxes,
                                     CellCount* cell_counts, PoolOutputs<Real> outputs) {
  auto& tile = shared<PointTile>();
  const TensorView& features = problem.features;
  const int64_t num_channels = outputs.values == nullptr && outputs.argmax == nullptr ? 0 : features.sizes[2];
  const int64_t batch = blockIdx.x / problem.scene.num_boxes();
  const int64_t first_cell = blockIdx.x * problem.cells.count();
  for (int64_t cell = thread_index(); cell < problem.cells.count(); cell += kBlockSize)
    cell_counts[first_cell + cell] = {};
  for (int64_t first = 0; first < problem.scene.num_points(); first += kBlockSize) {
    const int64_t point = first + thread_index();
    const int32_t cell = point < problem.scene.num_points()
                             ? cell_in(problem, boxes[blockIdx.x], points, batch, point, points.at<float>(batch, point))
                             : kOutsideBox;
    const int count =
        tile.list.refill(cell != kOutsideBox, [&]() { return CellPoint{cell, static_cast<int32_t>(point)}; });
    if (count == 0) continue;
    if (thread_index() < count) link_cell_list(tile, count, problem.max_points, cell_counts + first_cell);
    __syncthreads();
    for (int64_t item = thread_index(); item < count * num_channels; item += kBlockSize) {
      const int member = item / num_channels;
      const int64_t channel = item - (member * num_channels);
      if (tile.taken[member] == 0) continue;
      reduce_cell_list(tile, member, features.as<T>() + (batch * features.strides[0]) + (channel * features.strides[2]),
                       features.strides[1], problem.mode, outputs,
                       ((first_cell + tile.list.entries[member].cell) * num_channels) + channel);
    }
  }
  if (problem.mode != Reduction::kMean || outputs.values == nullptr) return;
  __syncthreads();
  divide_sums(cell_counts + first_cell, problem.cells.count(), num_channels,
              outputs.values + (first_cell * num_channels));
}

// A warp per point and 32 channels. Its lanes test a box each, and then take a channel each.
template <class T, class Real = RealOf<T>>
__global__ void __launch_bounds__(kBlockSize, 2)
    roi_aware_pool_3d_backward_kernel(RoiAwareProblem problem, Points points, const FilteredOrientedBox* boxes,
                                      const CellCount* cell_counts, const int32_t* argmax, TensorView grad_output,
                                      T* grad_features) {
  const int64_t num_channels = problem.features.sizes[2];
  const int64_t num_boxes = problem.scene.num_boxes();
  const int64_t warps_per_point = ceil_div(num_channels, kWarpSize);
  const int64_t flat_index = thread_item() / kWarpSize / warps_per_point;
  const int64_t batch = flat_index / problem.scene.num_points();
  if (batch >= problem.scene.batch_size()) return;
  const int64_t point = flat_index - (batch * problem.scene.num_points());
  const int64_t channel = thread_item() - (flat_index * warps_per_point * kWarpSize);
  const auto rounded = points.at<float>(batch, point);
  boxes += batch * num_boxes;

  Real sum = 0;
  for (int64_t first = 0; first < num_boxes; first += kWarpSize) {
    const int64_t own = first + (thread_index() % kWarpSize);
    const int32_t own_cell =
        own < num_boxes ? cell_in(problem, boxes[own], points, batch, point, rounded) : kOutsideBox;
    for (unsigned lanes = __ballot_sync(kFullWarpMask, own_cell != kOutsideBox); lanes != 0; lanes &= lanes - 1) {
      const int lane = __popc(~lanes & (lanes - 1));
      const int32_t cell = __shfl_sync(kFullWarpMask, own_cell, lane);
      const int64_t cell_index = (((batch * num_boxes) + first + lane) * problem.cells.count()) + cell;
      const CellCount cell_count = cell_counts[cell_index];
      if (channel >= num_channels || cell_count.count == 0 || point > cell_count.last_point) continue;
      const Real gradient =
          widen(grad_output.as<T>()[problem.cells.offset_of(grad_output.strides, batch, first + lane, cell) +
                                    (channel * grad_output.strides[5])]);
      if (argmax == nullptr) {
        sum += gradient / cell_count.count;
      } else if (argmax[(cell_index * num_channels) + channel] == point) {
        sum += gradient;
      }
    }
  }
  if (channel < num_channels) grad_features[(flat_index * num_channels) + channel] = narrow<T>(sum);
}

// The boxes, and the counts of their cells.
class Pooling {
 public:
  Pooling(Context& context, const RoiAwareProblem& problem)
      : context_(context), problem_(problem), boxes_(context, problem.scene), cell_counts_(context, num_cells()) {}

  template <class T>
  void run(const PoolOutputs<RealOf<T>>& outputs) const {
    launch(context_, roi_aware_pool_3d_forward_kernel<T>, {num_boxes()}, problem_, Points(problem_.scene), boxes(),
           cell_counts_.data(), outputs);
  }

  [[nodiscard]] int64_t num_boxes() const { return problem_.scene.batch_size() * problem_.scene.num_boxes(); }
  [[nodiscard]] int64_t num_cells() const { return num_boxes() * problem_.cells.count(); }
  [[nodiscard]] const FilteredOrientedBox* boxes() const { return boxes_.data(); }
  [[nodiscard]] const CellCount* cell_counts() const { return cell_counts_.data(); }

 private:
  Context& context_;
  const RoiAwareProblem& problem_;
  PreparedOrientedBoxes boxes_;
  Scratch<CellCount> cell_counts_;
};

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void roi_aware_pool_3d_cuda(Context& context, const RoiAwareProblem& problem,
                                                   const TensorView& output) {
  const Pooling pooling(context, problem);
  const Accumulator values(context, output, Layout::kContiguous);
  dispatch_floating(output.dtype,
                    [&]<class T>() { pooling.run<T>(PoolOutputs<RealOf<T>>{values.view().as<RealOf<T>>(), nullptr}); });
  values.finish();
}

DRIVEOPS_CUDA_LAUNCHER void roi_aware_pool_3d_backward_cuda(Context& context, const RoiAwareProblem& problem,
                                                            const TensorView& grad_output,
                                                            const TensorView& grad_features) {
  const Pooling pooling(context, problem);
  const Scratch<int32_t> argmax(context, problem.mode == Reduction::kMax ? grad_output.numel() : 0);
  const int64_t num_threads =
      grad_features.sizes[0] * grad_features.sizes[1] * round_up(grad_features.sizes[2], kWarpSize);
  dispatch_floating(grad_features.dtype, [&]<class T>() {
    pooling.run<T>(PoolOutputs<RealOf<T>>{nullptr, argmax.data()});
    launch(context, roi_aware_pool_3d_backward_kernel<T>, thread_per_item(num_threads), problem, Points(problem.scene),
           pooling.boxes(), pooling.cell_counts(), argmax.data(), grad_output, grad_features.as<T>());
  });
}

}  // namespace driveops::gpu
