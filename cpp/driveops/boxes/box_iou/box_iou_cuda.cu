// Pairwise IoU in tiles. A block rejects pairs by their AABBs, compacts the rest in shared memory and clips those. The
// backward pass is a reduction over the other list, with a warp per box and no atomics. Where float64 is slow, a
// floating-point filter (filter.h) comes first.
#include <optional>

#include "driveops/boxes/box_iou/filter.h"
#include "driveops/boxes/prepared.cuh"
#include "driveops/core/cuda/divisor.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

template <class Shape>
__device__ __forceinline__ void store_iou(const Shape& first, const Shape& second, IouMode mode, AnyArray output,
                                          int64_t offset) {
  output.set(offset, iou_of(Shape(first), Shape(second), mode));
}

template <class Shape>
__device__ __forceinline__ void store_iou(const Filtered<Shape, FloatPair>& first,
                                          const Filtered<Shape, FloatPair>& second, IouMode mode, AnyArray output,
                                          int64_t offset) {
  const std::optional<float> value = filtered_iou(first, second, mode);
  if (value.has_value()) return output.set(offset, *value);
  store_iou(first.exact, second.exact, mode, output, offset);
}

// A thread per pair. The geometry takes up to all the registers that a thread can have.
template <class Shape>
__global__ void __launch_bounds__(kBlockSize, 1)
    box_iou_forward_paired_kernel(const Shape* firsts, const Shape* seconds, int64_t count, IouMode mode,
                                  AnyArray output) {
  const int64_t index = thread_item();
  if (index < count) store_iou(firsts[index], seconds[index], mode, output, index);
}

// A block per tile of the [M, N] matrix.
template <class Shape>
__global__ void __launch_bounds__(kBlockSize, 1)
    box_iou_forward_matrix_kernel(const Shape* firsts, const Shape* seconds, int64_t num_rows, int64_t num_columns,
                                  FastDivisor column_tiles, IouMode mode, AnyArray output) {
  const int64_t first_row = int64_t{blockIdx.x / column_tiles} * kPairRows;
  const int64_t first_column = int64_t{blockIdx.x % column_tiles} * kPairColumns;
  firsts += first_row;
  seconds += first_column;
  const auto offset = [&](int row, int column) { return ((first_row + row) * num_columns) + first_column + column; };
  for_each_candidate_pair(
      minimum<int64_t>(kPairRows, num_rows - first_row), minimum<int64_t>(kPairColumns, num_columns - first_column),
      [&](int row, int column) {
        const bool near = firsts[row].bounds.is_near(seconds[column].bounds);
        if (!near) output.set(offset(row, column), 0.0F);
        return near;
      },
      [&](int row, int column) { store_iou(firsts[row], seconds[column], mode, output, offset(row, column)); });
}

// One lane's partial sums of a box's gradient.
template <class Shape>
class GradientSums {
 public:
  __device__ __forceinline__ explicit GradientSums(const Shape& own) : own_(own) {}

  __device__ __forceinline__ void add(const IouSide& side, const Shape& other, AnyArray grad_output, int64_t offset) {
    if (!own_.bounds.is_near(other.bounds)) return;
    const auto upstream = grad_output.real_at<double>(offset);
    if (upstream != 0) side.add_gradient(own_, Shape(other), upstream, sums_);
  }

  // Reduces over the team, all of whose lanes call it.
  __device__ __forceinline__ void write(int team_size, AnyArray gradient, int64_t box) const {
#pragma unroll
    for (int column = 0; column < Shape::kColumns; ++column) {
      const double sum = warp_reduce_sum(sums_[column], team_size);
      if (thread_index() % team_size == 0) gradient.set((box * Shape::kColumns) + column, sum);
    }
  }

 private:
  Shape own_;
  double sums_[Shape::kColumns] = {};
};

// Pairs that fall back to float64 may be out of FloatPair's range. They have accumulators of their own, in shared
// memory, since registers are short.
template <class Shape>
class GradientSums<Filtered<Shape, FloatPair>> {
 public:
  using Box = Filtered<Shape, FloatPair>;

  __device__ __forceinline__ explicit GradientSums(const Box& own) : own_(own) {
#pragma unroll
    for (int column = 0; column < Shape::kColumns; ++column) exact_sum(column) = 0;
  }

  __device__ __forceinline__ void add(const IouSide& side, const Box& other, AnyArray grad_output, int64_t offset) {
    if (!own_.bounds.is_near(other.bounds)) return;
    const auto upstream = grad_output.real_at<float>(offset);
    if (upstream == 0 || add_filtered_gradient(side, own_, other, upstream, sums_)) return;
    double gradient[Shape::kColumns] = {};
    side.add_gradient(Shape(own_.exact), Shape(other.exact), double{upstream}, gradient);
#pragma unroll
    for (int column = 0; column < Shape::kColumns; ++column) exact_sum(column) += gradient[column];
    has_exact_sums_ = true;
  }

  __device__ __forceinline__ void write(int team_size, AnyArray gradient, int64_t box) const {
    const bool has_exact_sums = warp_reduce_sum(has_exact_sums_ ? 1 : 0, team_size) > 0;
    const bool writes = thread_index() % team_size == 0;
#pragma unroll
    for (int column = 0; column < Shape::kColumns; ++column) {
      FloatPair sum = sums_[column];
      for (int distance = team_size / 2; distance > 0; distance /= 2)
        sum += FloatPair(__shfl_xor_sync(kFullWarpMask, sum.high, distance),
                         __shfl_xor_sync(kFullWarpMask, sum.low, distance));
      if (has_exact_sums) sum.high = static_cast<float>(sum.widened() + warp_reduce_sum(exact_sum(column), team_size));
      if (writes) gradient.set((box * Shape::kColumns) + column, sum.high);
    }
  }

 private:
  struct ExactSums {
    double columns[Shape::kColumns][kBlockSize];
  };

  __device__ __forceinline__ static double& exact_sum(int column) {
    return shared<ExactSums>().columns[column][thread_index()];
  }

  const Box& own_;
  FloatPair sums_[Shape::kColumns] = {};
  bool has_exact_sums_ = false;
};

// The gradient of one list.
template <class Shape>
struct GradientJob {
  IouSide side;
  const Shape* owns;
  const Shape* others;
  int64_t num_owns;  // 0 if it is not needed
  int64_t num_others;
  AnyArray gradient;
};

// A team of lanes per box of both lists: a warp that strides over the other list, or one lane if the boxes are paired.
template <class Shape>
__global__ void __launch_bounds__(kBlockSize, 1)
    box_iou_backward_kernel(GradientJob<Shape> first, GradientJob<Shape> second, bool paired, AnyArray grad_output) {
  const int team_size = paired ? 1 : kWarpSize;
  const int64_t team = thread_item() / team_size;
  const bool is_first = team < first.num_owns;
  const GradientJob<Shape> job = is_first ? GradientJob<Shape>(first) : GradientJob<Shape>(second);
  const int64_t box = is_first ? team : team - first.num_owns;
  if (box >= job.num_owns) return;
  GradientSums<Shape> sums(job.owns[box]);
  const int64_t end = paired ? box + 1 : job.num_others;
  for (int64_t other = paired ? box : lane_index(); other < end; other += team_size)
    sums.add(job.side, job.others[other], grad_output, (box * job.side.own_stride) + (other * job.side.other_stride));
  sums.write(team_size, job.gradient, box);
}

// Calls `body.template operator()<Shape>()` with a shape of doubles, or a Filtered one.
template <class Body>
void dispatch_prepared(IouShape shape, bool filters, const Body& body) {
  dispatch_shape(shape, [&]<template <class> class Kind>() {
    if (filters) return body.template operator()<Filtered<Kind<double>, FloatPair>>();
    body.template operator()<Kind<double>>();
  });
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void box_iou_cuda(Context& context, const IouProblem& problem, const TensorView& output) {
  const bool filters =
      float64_slowdown() >= tuned("iou_filter_min_slowdown") && fit_float32(problem.boxes1, problem.boxes2);
  dispatch_prepared(problem.options.shape, filters, [&]<class Shape>() {
    const Prepared<Shape> shapes(context, problem.boxes1, problem.boxes2);
    const int64_t num_rows = problem.boxes1.sizes[0];
    const Shape* firsts = shapes.data();
    const Shape* seconds = firsts + num_rows;
    if (problem.options.paired) {
      launch(context, box_iou_forward_paired_kernel<Shape>, thread_per_item(num_rows), firsts, seconds, num_rows,
             problem.options.mode, AnyArray(output));
      return;
    }
    const int64_t num_columns = problem.boxes2.sizes[0];
    const int64_t column_tiles = ceil_div(num_columns, kPairColumns);
    launch(context, box_iou_forward_matrix_kernel<Shape>, {ceil_div(num_rows, kPairRows) * column_tiles}, firsts,
           seconds, num_rows, num_columns, FastDivisor(column_tiles), problem.options.mode, AnyArray(output));
  });
}

DRIVEOPS_CUDA_LAUNCHER void box_iou_backward_cuda(Context& context, const IouProblem& problem,
                                                  const TensorView& grad_output, const IouGradients& gradients) {
  const IouOptions& options = problem.options;
  const bool filters = float64_slowdown() >= tuned("iou_gradient_filter_min_slowdown") &&
                       fit_float32(problem.boxes1, problem.boxes2, grad_output);
  dispatch_prepared(options.shape, filters, [&]<class Shape>() {
    const Prepared<Shape> shapes(context, problem.boxes1, problem.boxes2);
    const Shape* firsts = shapes.data();
    const Shape* seconds = firsts + problem.boxes1.sizes[0];
    const GradientJob<Shape> first{
        IouSide(options, grad_output, true), firsts, seconds, gradients.boxes1.sizes[0], problem.boxes2.sizes[0],
        AnyArray(gradients.boxes1)};
    const GradientJob<Shape> second{IouSide(options, grad_output, false),
                                    seconds,
                                    firsts,
                                    gradients.boxes2.sizes[0],
                                    problem.boxes1.sizes[0],
                                    AnyArray(gradients.boxes2)};
    launch(context, box_iou_backward_kernel<Shape>,
           thread_per_item((first.num_owns + second.num_owns) * (options.paired ? 1 : kWarpSize)), first, second,
           options.paired, AnyArray(grad_output));
  });
}

}  // namespace driveops::gpu
