// What follows the searches. A task owns one side of one cloud, and sums in the order of the rows.
#include "driveops/core/cpu/copy.h"
#include "driveops/core/workers.h"
#include "driveops/points/chamfer_distance/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

template <class Real>
using Sides = BasicSides<Real, DenseTensor, CloudTable>;

Workers workers_for(Context& context, const ChamferInputs& inputs) {
  return {context, 4.0 * static_cast<double>(inputs.points.points.numel() + inputs.targets.points.numel())};
}

// Adds one cloud's terms of one direction to the gradient of the side that it comes from, or that it goes to.
template <class Real>
void add_terms(const Direction<Real>& direction, const AnyTensor<2>& grad_output, const AnyTensor<1>& argmax,
               int64_t cloud, bool to_other_side, Real* gradient) {
  const Range rows = direction.from.clouds[cloud];
  const int64_t num_columns = direction.from.num_columns;
  int64_t count = 0;
  for (int64_t row = rows.begin; row < rows.end; ++row) count += direction.nearest(argmax, cloud, row) >= 0 ? 1 : 0;
  const Real factor = (to_other_side ? -2 : 2) * grad_output.real_at<Real>(cloud, direction.from.index) /
                      static_cast<Real>(maximum<int64_t>(count, 1));
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t nearest = direction.nearest(argmax, cloud, row);
    if (nearest < 0) continue;
    Real* sums = gradient + ((to_other_side ? nearest : row) * num_columns);
    for (int64_t column = 0; column < num_columns; ++column)
      sums[column] += factor * (direction.from.row(row)[column] - direction.to.row(nearest)[column]);
  }
}

}  // namespace

void chamfer_distance_cpu(Context& context, const ChamferInputs& inputs, const TensorView& squared_distances,
                          const TensorView& output) {
  dispatch_real(squared_distances.dtype, [&]<class Real>() {
    const Sides<Real> sides(context, inputs);
    const Real* distances = squared_distances.as<Real>();
    const AnyArray means(output);
    workers_for(context, inputs).run(output.numel(), [&](int64_t task, int) {
      const Direction<Real> direction = sides.from(task % 2);
      const Range rows = direction.from.clouds[task / 2];
      double sum = 0;
      int64_t count = 0;
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        if (!direction.is_point(distances, row)) continue;
        sum += distances[direction.from.first + row];
        ++count;
      }
      means.set(task, sum / static_cast<double>(maximum<int64_t>(count, 1)));
    });
  });
}

void chamfer_distance_backward_cpu(Context& context, const ChamferInputs& inputs, DType real,
                                   const TensorView& grad_output, const TensorView& argmax,
                                   const ChamferGradients& gradients) {
  dispatch_real(real, [&]<class Real>() {
    const Sides<Real> sides(context, inputs);
    const AnyTensor<2> upstream(grad_output);
    const AnyTensor<1> nearest(argmax);
    for (int side = 0; side < 2; ++side) {
      const TensorView& gradient = side == 0 ? gradients.points : gradients.targets;
      if (gradient.numel() == 0) continue;
      const Accumulator sums(context, gradient, Layout::kContiguous, real);
      workers_for(context, inputs).run(inputs.points.num_clouds(), [&](int64_t cloud, int) {
        add_terms(sides.from(side), upstream, nearest, cloud, false, sums.view().as<Real>());
        add_terms(sides.from(1 - side), upstream, nearest, cloud, true, sums.view().as<Real>());
      });
      sums.finish();
    }
  });
}

}  // namespace driveops::DRIVEOPS_ISA
