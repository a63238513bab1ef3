#include "driveops/boxes/box_iou/kernels.h"
#include "driveops/boxes/prepared.cuh"
#include "driveops/core/cuda/divisor.cuh"

namespace driveops::gpu {
namespace {

// The geometry takes up to all the registers that a thread can have.
template <class Shape>
__global__ void __launch_bounds__(kBlockSize, 1)
    compare_paired(const Shape* firsts, const Shape* seconds, int64_t count, IouMode mode, AnyArray output) {
  const int64_t index = thread_item();
  if (index < count) output.set(index, iou_of(Shape(firsts[index]), Shape(seconds[index]), mode));
}

// A block per tile of pairs.
template <class Shape>
__global__ void __launch_bounds__(kBlockSize, 1)
    compare_all(const Shape* firsts, const Shape* seconds, int64_t num_rows, int64_t num_columns, Divisor column_tiles,
                IouMode mode, AnyArray output) {
  const int64_t first_row = int64_t{blockIdx.x / column_tiles} * kPairRows;
  const int64_t first_column = int64_t{blockIdx.x % column_tiles} * kPairColumns;
  firsts += first_row;
  seconds += first_column;
  const auto offset = [&](int row, int column) { return ((first_row + row) * num_columns) + first_column + column; };
  for_each_wanted_pair(
      minimum<int64_t>(kPairRows, num_rows - first_row), minimum<int64_t>(kPairColumns, num_columns - first_column),
      [&](int row, int column) {
        const bool near = firsts[row].bounds.is_near(seconds[column].bounds);
        if (!near) output.set(offset(row, column), 0.0F);
        return near;
      },
      [&](int row, int column) {
        output.set(offset(row, column), iou_of(Shape(firsts[row]), Shape(seconds[column]), mode));
      });
}

// A team of lanes per own box: a warp that shares all the others, or one lane for the one other if they are paired.
template <class Shape>
__global__ void __launch_bounds__(kBlockSize, 1)
    differentiate(IouSide side, const Shape* owns, const Shape* others, int64_t num_owns, int64_t num_others,
                  bool paired, AnyArray grad_output, AnyArray gradient) {
  const int team_size = paired ? 1 : kWarpSize;
  const int64_t box = thread_item() / team_size;
  if (box >= num_owns) return;
  const int lane = thread_index() % team_size;
  const Shape own = owns[box];
  double sums[Shape::kColumns] = {};
  for (int64_t other = paired ? box : lane; other < (paired ? box + 1 : num_others); other += team_size) {
    if (!own.bounds.is_near(others[other].bounds)) continue;
    const auto upstream = grad_output.real_at<double>((box * side.own_stride) + (other * side.other_stride));
    if (upstream != 0) side.add_gradient(own, Shape(others[other]), upstream, sums);
  }
#pragma unroll
  for (int column = 0; column < Shape::kColumns; ++column) {
    const double sum = sum_lanes(sums[column], team_size);
    if (lane == 0) gradient.set((box * Shape::kColumns) + column, sum);
  }
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void box_iou_cuda(Context& context, const IouProblem& problem, const TensorView& output) {
  dispatch_shape(problem.options.shape, [&]<template <class> class Kind>() {
    using Shape = Kind<double>;
    const Prepared<Shape> firsts(context, problem.boxes1);
    const Prepared<Shape> seconds(context, problem.boxes2);
    const int64_t num_rows = problem.boxes1.sizes[0];
    if (problem.options.paired) {
      launch(context, compare_paired<Shape>, thread_per_item(num_rows), firsts.data(), seconds.data(), num_rows,
             problem.options.mode, AnyArray(output));
      return;
    }
    const int64_t num_columns = problem.boxes2.sizes[0];
    const int64_t column_tiles = ceil_div(num_columns, kPairColumns);
    launch(context, compare_all<Shape>, {ceil_div(num_rows, kPairRows) * column_tiles}, firsts.data(), seconds.data(),
           num_rows, num_columns, Divisor(column_tiles), problem.options.mode, AnyArray(output));
  });
}

DRIVEOPS_CUDA_LAUNCHER void box_iou_backward_cuda(Context& context, const IouProblem& problem,
                                                  const TensorView& grad_output, const IouGradients& gradients) {
  dispatch_shape(problem.options.shape, [&]<template <class> class Kind>() {
    using Shape = Kind<double>;
    const Prepared<Shape> firsts(context, problem.boxes1);
    const Prepared<Shape> seconds(context, problem.boxes2);
    const bool paired = problem.options.paired;
    for (const bool is_first : {true, false}) {
      const TensorView& gradient = is_first ? gradients.boxes1 : gradients.boxes2;
      const int64_t num_owns = gradient.sizes[0];  // 0 if it is not needed
      launch(context, differentiate<Shape>, thread_per_item(num_owns * (paired ? 1 : kWarpSize)),
             IouSide(problem.options, grad_output, is_first), (is_first ? firsts : seconds).data(),
             (is_first ? seconds : firsts).data(), num_owns, (is_first ? problem.boxes2 : problem.boxes1).sizes[0],
             paired, AnyArray(grad_output), AnyArray(gradient));
    }
  });
}

}  // namespace driveops::gpu
