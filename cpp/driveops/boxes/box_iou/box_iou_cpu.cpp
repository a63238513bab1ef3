// Pairwise IoU with one pair per SIMD lane. For the full matrix, an AABB test rejects most pairs (broad phase), and
// only the rest are clipped (narrow phase).
#include <algorithm>
#include <bit>
#include <cstring>

#include "driveops/boxes/box_iou/kernels.h"
#include "driveops/boxes/shape_table.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/pairs.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileColumns = 4096;     // whose AABBs stay in cache
constexpr double kOperationsPerPair = 16;  // between a rejected pair and a clipped one

// Out of line: it is large, and most groups never reach it.
template <class Shape>
[[gnu::noinline]] Doubles iou_of_lanes(const Shape& first, const Shape& second, IouMode mode) {
  return iou_of(first, second, mode);
}

template <class Shape>
[[gnu::noinline]] void add_gradient_of_lanes(const IouSide& side, const Shape& own, const Shape& other,
                                             Doubles upstream, Doubles (&sums)[Shape::kColumns]) {
  side.add_gradient(own, other, upstream, sums);
}

// Writes a group's values to a row of `size`.
template <class Real>
DRIVEOPS_INLINE void store_group(Real* row, int64_t size, int64_t group, Doubles values) {
  const auto rounded = __builtin_convertvector(values, VectorOf<Real, kShapeLanes>);
  const int64_t first = group * kShapeLanes;
  if (first + kShapeLanes <= size) {
    std::memcpy(row + first, &rounded, sizeof(rounded));
  } else {
    for (int lane = 0; first + lane < size; ++lane) row[first + lane] = rounded[lane];
  }
}

// The AABBs of two groups in float32. Rounding is monotonic but may make numbers equal, so touching counts.
struct FloatBounds {
  static constexpr int kCount = kLanes<float>;

  FloatBounds() = default;
  DRIVEOPS_INLINE FloatBounds(const Bounds<Doubles>& first, const Bounds<Doubles>& second)
      : left(concatenate(first.left, second.left)),
        right(concatenate(first.right, second.right)),
        bottom(concatenate(first.bottom, second.bottom)),
        top(concatenate(first.top, second.top)) {}

  [[nodiscard]] DRIVEOPS_INLINE unsigned near_lanes(const FloatBounds& other) const {
    return movemask(less_equal(left, other.right) & less_equal(other.left, right) & less_equal(bottom, other.top) &
                    less_equal(other.bottom, top));
  }

  DRIVEOPS_INLINE static Vec<float> concatenate(Doubles first, Doubles second) {
    using Half = VectorOf<float, kShapeLanes>;
    const Half halves[2] = {__builtin_convertvector(first, Half), __builtin_convertvector(second, Half)};
    return load_word<Vec<float>>(halves);
  }

  Vec<float> left;
  Vec<float> right;
  Vec<float> bottom;
  Vec<float> top;
};

// Writes these `columns` of one row. Sparse candidates are queued until they fill a vector.
template <template <class> class Shape, class Real>
void iou_row(const Shape<Doubles>& first, const ShapeTable<Shape>& seconds, const FloatBounds* float_bounds,
             IouMode mode, Range columns, Real* row) {
  std::fill(row + columns.begin, row + columns.end, Real{0});
  const FloatBounds own(first.bounds, first.bounds);
  int64_t queue[2 * kShapeLanes] = {};
  int num_queued = 0;
  const auto flush_queue = [&](int count) {
    num_queued -= count;
    const Doubles values = iou_of_lanes(first, seconds.gathered(queue + num_queued), mode);
    for (int lane = 0; lane < count; ++lane) row[queue[num_queued + lane]] = static_cast<Real>(values[lane]);
  };
  for (int64_t column = columns.begin; column < columns.end; column += FloatBounds::kCount) {
    unsigned near = own.near_lanes(float_bounds[column / FloatBounds::kCount]);
    if (near == 0) continue;
    if (columns.end - column < FloatBounds::kCount) near &= (1U << (columns.end - column)) - 1;
    if (std::popcount(near) > kShapeLanes) {
      for (const int64_t group : {column / kShapeLanes, (column / kShapeLanes) + 1})
        store_group(row, columns.end, group, iou_of_lanes(first, seconds.group(group), mode));
      continue;
    }
    for (; near != 0; near &= near - 1) queue[num_queued++] = column + std::countr_zero(near);
    if (num_queued >= kShapeLanes) flush_queue(kShapeLanes);
  }
  if (num_queued > 0) flush_queue(num_queued);
}

template <template <class> class Shape, class Real>
void iou_forward(Context& context, const IouProblem& problem, Real* output) {
  const ShapeTable<Shape> firsts(context, problem.boxes1);
  const ShapeTable<Shape> seconds(context, problem.boxes2);
  const int64_t num_rows = problem.boxes1.sizes[0];
  const int64_t num_columns = problem.boxes2.sizes[0];
  const IouMode mode = problem.options.mode;
  if (problem.options.paired) {
    Workers(context, 100.0 * static_cast<double>(num_rows)).run_ranges(firsts.num_groups(), [&](Range groups, int) {
      for (int64_t group = groups.begin; group < groups.end; ++group) {
        store_group(output, num_rows, group, iou_of_lanes(firsts.group(group), seconds.group(group), mode));
      }
    });
    return;
  }
  const Workers workers(context, kOperationsPerPair * static_cast<double>(num_rows * num_columns));
  const Scratch<FloatBounds> float_bounds(context, ceil_div(num_columns, FloatBounds::kCount));
  if (context.is_planning()) return;
  for (int64_t group = 0; group < seconds.num_groups(); group += 2)
    float_bounds[group / 2] = {seconds.bounds(group), seconds.bounds(std::min(group + 1, seconds.num_groups() - 1))};
  const Partition tiles{num_columns, kTileColumns};
  const Partition rows = workers.split(num_rows, tiles.count());
  workers.run(rows.count() * tiles.count(), [&](int64_t task, int) {
    for (int64_t row = rows[task / tiles.count()].begin; row < rows[task / tiles.count()].end; ++row) {
      iou_row(firsts.repeated(row), seconds, float_bounds.data(), mode, tiles[task % tiles.count()],
              output + (row * num_columns));
    }
  });
}

// The elements of grad_output that lie `stride` apart from `offset` on, or 0 past `count`.
Doubles upstream_lanes(const TensorView& grad_output, int64_t offset, int64_t stride, int64_t count) {
  return dispatch_floating(grad_output.dtype, [&]<class T>() {
    return from_lanes<Doubles>(
        [&](int lane) -> double { return lane < count ? widen(grad_output.as<T>()[offset + (lane * stride)]) : 0; });
  });
}

// `gradient` is [own boxes, columns], contiguous.
template <template <class> class Shape>
void backward_paired(Context& context, const IouSide& side, const ShapeTable<Shape>& owns,
                     const ShapeTable<Shape>& others, const TensorView& grad_output, double* gradient) {
  constexpr int kColumns = Shape<double>::kColumns;
  const int64_t count = grad_output.sizes[0];
  Workers(context, 300.0 * static_cast<double>(count)).run_ranges(owns.num_groups(), [&](Range groups, int) {
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      const int64_t first = group * kShapeLanes;
      Doubles sums[kColumns] = {};
      add_gradient_of_lanes(side, owns.group(group), others.group(group),
                            upstream_lanes(grad_output, first * side.own_stride, side.own_stride, count - first), sums);
      for (int lane = 0; lane < kShapeLanes && first + lane < count; ++lane) {
        for (int column = 0; column < kColumns; ++column)
          gradient[((first + lane) * kColumns) + column] = sums[column][lane];
      }
    }
  });
}

template <template <class> class Shape>
void backward_matrix(Context& context, const IouSide& side, const ShapeTable<Shape>& owns,
                     const ShapeTable<Shape>& others, const TensorView& grad_output, double* gradient) {
  constexpr int kColumns = Shape<double>::kColumns;
  const int64_t num_others = grad_output.sizes[side.is_first ? 1 : 0];
  const Workers workers(context, kOperationsPerPair * static_cast<double>(grad_output.numel()));
  workers.run_ranges(grad_output.sizes[side.is_first ? 0 : 1], [&](Range boxes, int) {
    for (int64_t box = boxes.begin; box < boxes.end; ++box) {
      const Shape<Doubles> own = owns.repeated(box);
      const Bounds<Doubles> bounds = own.bounds;
      Doubles sums[kColumns] = {};
      for (int64_t group = 0; group < others.num_groups(); ++group) {
        if (movemask(bounds.is_near(others.bounds(group))) == 0) continue;
        const int64_t first = group * kShapeLanes;
        const Doubles upstream = upstream_lanes(grad_output, (box * side.own_stride) + (first * side.other_stride),
                                                side.other_stride, num_others - first);
        if (movemask(upstream != 0) != 0) add_gradient_of_lanes(side, own, others.group(group), upstream, sums);
      }
      for (int column = 0; column < kColumns; ++column) gradient[(box * kColumns) + column] = reduce_sum(sums[column]);
    }
  });
}

}  // namespace

void box_iou_cpu(Context& context, const IouProblem& problem, const TensorView& output) {
  const DenseStandIn values(context, output, real_dtype(output.dtype), Layout::kContiguous);
  dispatch_shape(problem.options.shape, [&]<template <class> class Shape>() {
    if (output.dtype == DType::kFloat64) return iou_forward<Shape>(context, problem, values.view().as<double>());
    return iou_forward<Shape>(context, problem, values.view().as<float>());
  });
  if (values.is_scratch()) copy_tensor(context, output, values.view());
}

void box_iou_backward_cpu(Context& context, const IouProblem& problem, const TensorView& grad_output,
                          const IouGradients& gradients) {
  dispatch_shape(problem.options.shape, [&]<template <class> class Shape>() {
    const ShapeTable<Shape> firsts(context, problem.boxes1);
    const ShapeTable<Shape> seconds(context, problem.boxes2);
    const auto backward = problem.options.paired ? backward_paired<Shape> : backward_matrix<Shape>;
    for (const bool is_first : {true, false}) {
      const TensorView& gradient = is_first ? gradients.boxes1 : gradients.boxes2;
      if (gradient.numel() == 0) continue;
      const DenseStandIn exact(context, gradient, DType::kFloat64, Layout::kContiguous);
      backward(context, {problem.options, grad_output, is_first}, is_first ? firsts : seconds,
               is_first ? seconds : firsts, grad_output, exact.view().as<double>());
      if (exact.is_scratch()) copy_tensor(context, gradient, exact.view());
    }
  });
}

}  // namespace driveops::DRIVEOPS_ISA
