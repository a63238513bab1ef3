// A block owns a box, and takes its points in their order. The backward pass does so again, to learn each cell's
// count or winners, and a warp per point then collects from its boxes. Neither needs an atomic.
#include "driveops/boxes/prepared.cuh"
#include "driveops/boxes/roi_aware_pool_3d/filter.h"
#include "driveops/core/cuda/copy.cuh"

namespace driveops::gpu {
namespace {

// What a cell has taken so far.
struct alignas(8) Tally {
  int32_t count;
  int32_t last_point;
};

struct Member {
  int32_t cell;
  int32_t point;
};

// The members that a block has found among its last kBlockSize points. The first of each cell leads a chain of them.
struct Round {
  BlockList<Member, kBlockSize> list;
  int16_t next[kBlockSize];
  int16_t taken[kBlockSize];  // of its chain, or 0 if it leads none
  bool is_new[kBlockSize];    // whether its cell had no points before
};

// What to keep for each cell and channel, [boxes, cells, C]. At most one is not null.
template <class Real>
struct Records {
  Real* values;
  int32_t* winners;
};

// kOutsideBox if the box does not take the point, which is `rounded` in float32.
__device__ __forceinline__ int32_t cell_in(const RoiAwareProblem& problem, const FilteredContainer& box,
                                           const Points& points, int64_t batch, int64_t point,
                                           const Points::Point<float>& rounded) {
  if (!box.may_hold(rounded.x, rounded.y, rounded.z)) return kOutsideBox;
  if (points.filters() && problem.cells.count() <= kMostFilteredCells) {
    const std::optional<int32_t> cell = filtered_cell(problem.cells, box, rounded.x, rounded.y, rounded.z);
    if (cell.has_value()) return *cell;
  }
  const LocalPoint<double> local = points.exactly(box, batch, point);
  return box.holds(local) && problem.takes(box, local) ? problem.cells.cell_of(box, local) : kOutsideBox;
}

__device__ __forceinline__ void link_member(Round& round, int count, int32_t max_points, Tally* tallies) {
  const int own = thread_index();
  const Member* members = round.list.entries;
  bool leads = true;
  int next = count;
  for (int other = count - 1; other >= 0; --other) {
    if (members[other].cell != members[own].cell) continue;
    leads = other >= own;
    next = other > own ? other : next;
  }
  round.next[own] = next;
  round.taken[own] = 0;
  if (!leads) return;
  Tally tally = tallies[members[own].cell];
  const int32_t before = tally.count;
  for (int other = own; other < count && tally.count < max_points; ++other) {
    if (members[other].cell == members[own].cell) tally = {tally.count + 1, members[other].point};
  }
  tallies[members[own].cell] = tally;
  round.taken[own] = tally.count - before;
  round.is_new[own] = before == 0;
}

// Takes one channel of the chain from `member` into record `at`.
template <class T, class Real>
__device__ __forceinline__ void reduce_chain(const Round& round, int member, const T* channel, int64_t row_stride,
                                             Reduction mode, const Records<Real>& records, int64_t at) {
  const auto value_of = [&](int32_t point) { return widen(channel[point * row_stride]); };
  bool is_empty = round.is_new[member];
  int32_t winner = is_empty || records.winners == nullptr ? 0 : records.winners[at];
  Real result = is_empty ? 0 : records.winners == nullptr ? records.values[at] : value_of(winner);
  for (int left = round.taken[member]; left > 0; --left, member = round.next[member], is_empty = false) {
    const int32_t point = round.list.entries[member].point;
    const Real value = value_of(point);
    if (mode == Reduction::kMean) {
      result += value;
    } else if (is_empty || exceeds(value, result)) {
      result = value;
      winner = point;
    }
  }
  if (records.winners == nullptr) {
    records.values[at] = result;
  } else {
    records.winners[at] = winner;
  }
}

// A thread per cell of one box. Few have more than one point.
template <class Real>
__device__ __forceinline__ void divide_sums(const Tally* tallies, int64_t num_cells, int64_t num_channels, Real* sums) {
  for (int64_t cell = thread_index(); cell < num_cells; cell += kBlockSize) {
    const int32_t count = tallies[cell].count;
    for (int64_t channel = 0; count > 1 && channel < num_channels; ++channel)
      sums[(cell * num_channels) + channel] /= count;
  }
}

// `tallies` is [boxes, cells]. The block clears its own, ahead of the list's barriers.
template <class T, class Real = RealOf<T>>
__global__ void __launch_bounds__(kBlockSize, 2)
    pool_boxes(RoiAwareProblem problem, Points points, const FilteredContainer* boxes, Tally* tallies,
               Records<Real> records) {
  auto& round = shared<Round>();
  const TensorView& features = problem.features;
  const int64_t num_channels = records.values == nullptr && records.winners == nullptr ? 0 : features.sizes[2];
  const int64_t batch = blockIdx.x / problem.scene.num_boxes();
  const int64_t first_cell = blockIdx.x * problem.cells.count();
  for (int64_t cell = thread_index(); cell < problem.cells.count(); cell += kBlockSize) tallies[first_cell + cell] = {};
  for (int64_t first = 0; first < problem.scene.num_points(); first += kBlockSize) {
    const int64_t point = first + thread_index();
    const int32_t cell = point < problem.scene.num_points()
                             ? cell_in(problem, boxes[blockIdx.x], points, batch, point, points.at<float>(batch, point))
                             : kOutsideBox;
    const int count =
        round.list.refill(cell != kOutsideBox, [&]() { return Member{cell, static_cast<int32_t>(point)}; });
    if (count == 0) continue;
    if (thread_index() < count) link_member(round, count, problem.max_points, tallies + first_cell);
    __syncthreads();
    for (int64_t item = thread_index(); item < count * num_channels; item += kBlockSize) {
      const int member = item / num_channels;
      const int64_t channel = item - (member * num_channels);
      if (round.taken[member] == 0) continue;
      reduce_chain(round, member, features.as<T>() + (batch * features.strides[0]) + (channel * features.strides[2]),
                   features.strides[1], problem.mode, records,
                   ((first_cell + round.list.entries[member].cell) * num_channels) + channel);
    }
  }
  if (problem.mode != Reduction::kMean || records.values == nullptr) return;
  __syncthreads();
  divide_sums(tallies + first_cell, problem.cells.count(), num_channels, records.values + (first_cell * num_channels));
}

// A warp per point and 32 channels. Its lanes test a box each, and then take a channel each.
template <class T, class Real = RealOf<T>>
__global__ void __launch_bounds__(kBlockSize, 2)
    collect_gradients(RoiAwareProblem problem, Points points, const FilteredContainer* boxes, const Tally* tallies,
                      const int32_t* winners, TensorView grad_output, T* grad_features) {
  const int64_t num_channels = problem.features.sizes[2];
  const int64_t num_boxes = problem.scene.num_boxes();
  const int64_t warps_per_point = ceil_div(num_channels, kWarpSize);
  const int64_t number = thread_item() / kWarpSize / warps_per_point;
  const int64_t batch = number / problem.scene.num_points();
  if (batch >= problem.scene.batch_size()) return;
  const int64_t point = number - (batch * problem.scene.num_points());
  const int64_t channel = thread_item() - (number * warps_per_point * kWarpSize);
  const auto rounded = points.at<float>(batch, point);
  boxes += batch * num_boxes;

  Real sum = 0;
  for (int64_t first = 0; first < num_boxes; first += kWarpSize) {
    const int64_t own = first + (thread_index() % kWarpSize);
    const int32_t own_cell =
        own < num_boxes ? cell_in(problem, boxes[own], points, batch, point, rounded) : kOutsideBox;
    for (unsigned lanes = __ballot_sync(kWholeWarp, own_cell != kOutsideBox); lanes != 0; lanes &= lanes - 1) {
      const int lane = __popc(~lanes & (lanes - 1));
      const int32_t cell = __shfl_sync(kWholeWarp, own_cell, lane);
      const int64_t record = (((batch * num_boxes) + first + lane) * problem.cells.count()) + cell;
      const Tally tally = tallies[record];
      if (channel >= num_channels || tally.count == 0 || point > tally.last_point) continue;
      const Real gradient =
          widen(grad_output.as<T>()[problem.cells.offset_of(grad_output.strides, batch, first + lane, cell) +
                                    (channel * grad_output.strides[5])]);
      if (winners == nullptr) {
        sum += gradient / tally.count;
      } else if (winners[(record * num_channels) + channel] == point) {
        sum += gradient;
      }
    }
  }
  if (channel < num_channels) grad_features[(number * num_channels) + channel] = narrow<T>(sum);
}

// The boxes, and what their cells have taken.
class Pooling {
 public:
  Pooling(Context& context, const RoiAwareProblem& problem)
      : context_(context), problem_(problem), boxes_(context, problem.scene), tallies_(context, num_cells()) {}

  template <class T>
  void run(const Records<RealOf<T>>& records) const {
    launch(context_, pool_boxes<T>, {num_boxes()}, problem_, Points(problem_.scene), boxes(), tallies_.data(), records);
  }

  [[nodiscard]] int64_t num_boxes() const { return problem_.scene.batch_size() * problem_.scene.num_boxes(); }
  [[nodiscard]] int64_t num_cells() const { return num_boxes() * problem_.cells.count(); }
  [[nodiscard]] const FilteredContainer* boxes() const { return boxes_.data(); }
  [[nodiscard]] const Tally* tallies() const { return tallies_.data(); }

 private:
  Context& context_;
  const RoiAwareProblem& problem_;
  Containers boxes_;
  Scratch<Tally> tallies_;
};

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void roi_aware_pool_3d_cuda(Context& context, const RoiAwareProblem& problem,
                                                   const TensorView& output) {
  const Pooling pooling(context, problem);
  const Accumulator values(context, output, Layout::kContiguous);
  dispatch_floating(output.dtype,
                    [&]<class T>() { pooling.run<T>(Records<RealOf<T>>{values.view().as<RealOf<T>>(), nullptr}); });
  values.finish();
}

DRIVEOPS_CUDA_LAUNCHER void roi_aware_pool_3d_backward_cuda(Context& context, const RoiAwareProblem& problem,
                                                            const TensorView& grad_output,
                                                            const TensorView& grad_features) {
  const Pooling pooling(context, problem);
  const Scratch<int32_t> winners(context, problem.mode == Reduction::kMax ? grad_output.numel() : 0);
  const int64_t num_threads =
      grad_features.sizes[0] * grad_features.sizes[1] * round_up(grad_features.sizes[2], kWarpSize);
  dispatch_floating(grad_features.dtype, [&]<class T>() {
    pooling.run<T>(Records<RealOf<T>>{nullptr, winners.data()});
    launch(context, collect_gradients<T>, thread_per_item(num_threads), problem, Points(problem.scene), pooling.boxes(),
           pooling.tallies(), winners.data(), grad_output, grad_features.as<T>());
  });
}

}  // namespace driveops::gpu
