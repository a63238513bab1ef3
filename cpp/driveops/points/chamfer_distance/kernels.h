// The kernels' declarations, and how they read the two sides: the points, and the targets.
#pragma once

#include <cstdint>

#include "driveops/core/any_array.h"
#include "driveops/core/cuda_library.h"
#include "driveops/points/chamfer_distance/chamfer_distance.h"
#include "driveops/points/cloud_rows.h"
#include "driveops/points/neighbours/regions.h"

namespace driveops {

template <class Real>
struct Side {
  [[nodiscard]] DRIVEOPS_INLINE const Real* row(int64_t index) const { return values + (index * num_columns); }

  const Real* values;
  CloudRows clouds;
  int64_t num_columns;
  int64_t first;  // in the lists that have both sides' rows
  int index;      // in the result's last axis
};

// From one side to the other.
template <class Real>
struct Direction {
  // Whether the row counts. A finite distance shows that without reading it.
  [[nodiscard]] DRIVEOPS_INLINE bool is_point(const Real* squared_distances, int64_t row) const {
    return squared_distances[from.first + row] < kInf<Real> || is_finite(from.row(row), from.num_columns);
  }

  // The nearest row of the other side, or -1.
  [[nodiscard]] DRIVEOPS_INLINE int64_t nearest(const AnyTensor<1>& argmax, int64_t cloud, int64_t row) const {
    const Range others = to.clouds[cloud];
    const int64_t index = argmax.integer_at(from.first + row);
    const int64_t lowest = to.clouds.index_of(cloud, others.begin);
    return index >= lowest && index - lowest < others.size() ? others.begin + (index - lowest) : -1;
  }

  Side<Real> from;
  Side<Real> to;
};

// Owns what the sides point to. `Dense` and `Table` are those of a device.
template <class Real, class Dense, class Table>
class BasicSides {
 public:
  BasicSides(Context& context, const ChamferInputs& inputs)
      : points_(context, inputs.points.points, kDTypeOf<Real>),
        targets_(context, inputs.targets.points, kDTypeOf<Real>),
        point_table_(context, inputs.points),
        target_table_(context, inputs.targets),
        num_columns_(inputs.points.num_columns()) {}

  [[nodiscard]] Direction<Real> from(int64_t side) const {
    const Side<Real> points{points_.view().template as<Real>(), point_table_.rows(), num_columns_, 0, 0};
    const Side<Real> targets{targets_.view().template as<Real>(), target_table_.rows(), num_columns_,
                             points.clouds.num_rows, 1};
    return side == 0 ? Direction<Real>{points, targets} : Direction<Real>{targets, points};
  }

 private:
  Dense points_;
  Dense targets_;
  Table point_table_;
  Table target_table_;
  int64_t num_columns_;
};

// There is at least one cloud. `squared_distances` lists both sides' rows, and `grad_output` is [B, 2].
DRIVEOPS_DECLARE_CPU_KERNELS(void chamfer_distance_cpu(Context& context, const ChamferInputs& inputs,
                                                       const TensorView& squared_distances, const TensorView& output);
                             void chamfer_distance_backward_cpu(Context& context, const ChamferInputs& inputs,
                                                                DType real, const TensorView& grad_output,
                                                                const TensorView& argmax,
                                                                const ChamferGradients& gradients);)

DRIVEOPS_CUDA_LAUNCHER void chamfer_distance_cuda(Context& context, const ChamferInputs& inputs,
                                                  const TensorView& squared_distances, const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void chamfer_distance_backward_cuda(Context& context, const ChamferInputs& inputs, DType real,
                                                           const TensorView& grad_output, const TensorView& argmax,
                                                           const ChamferGradients& gradients);

}  // namespace driveops
