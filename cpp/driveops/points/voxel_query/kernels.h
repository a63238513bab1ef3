#pragma once

#include <cstdint>
#include <limits>

#include "driveops/core/any_array.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/cuda_library.h"
#include "driveops/points/bvh/distance.h"
#include "driveops/points/voxel_query/voxel_query.h"

namespace driveops {

inline constexpr int64_t kMaxQueryRange = std::numeric_limits<int32_t>::max();

struct VoxelQueryProblem {
  VoxelQueryInputs inputs;
  DType real;  // of the distances
  Dims query_range;
  double radius;
};

// The voxels that a query visits. All of them are in the grid.
struct VoxelWindow {
  int64_t batch;
  Range z;
  Range y;
  Range x;
  bool is_empty;
};

// Where each query looks, and which of the points there it takes.
template <class Real>
class VoxelSearch {
 public:
  // `points` and `queries` are dense.
  DRIVEOPS_HOST_INLINE VoxelSearch(const VoxelQueryProblem& problem, const Real* points, const Real* queries)
      : points_(points),
        queries_(queries),
        coords_(problem.inputs.query_coords),
        num_points_(problem.inputs.points.sizes[0]),
        num_batches_(problem.inputs.index_grid.sizes[0]) {
    for (int axis = 0; axis < 3; ++axis) {
      sizes_[axis] = problem.inputs.index_grid.sizes[axis + 1];
      query_range_[axis] = problem.query_range[axis];
    }
    // It stays finite, so that even an infinite radius holds no infinite point.
    constexpr Real kLargest = std::numeric_limits<Real>::max();
    const auto radius = static_cast<Real>(minimum<double>(problem.radius, kLargest));
    squared_radius_ = minimum(radius * radius, kLargest);
  }

  [[nodiscard]] DRIVEOPS_INLINE VoxelWindow window_of(int64_t query) const {
    const auto along = [&](int axis) DRIVEOPS_INLINE_LAMBDA {
      constexpr int64_t kFar = int64_t{1} << 62;  // from which no step overflows
      const int64_t centre = clamp_value(coords_.integer_at(query, axis + 1), -kFar, kFar);
      return Range{maximum<int64_t>(centre - query_range_[axis], 0),
                   minimum(centre + query_range_[axis] + 1, sizes_[axis])};
    };
    const int64_t batch = coords_.integer_at(query, 0);
    const Range z = along(0);
    const Range y = along(1);
    const Range x = along(2);
    return {batch, z, y, x, !in_range(batch, num_batches_) || z.size() <= 0 || y.size() <= 0 || x.size() <= 0};
  }

  [[nodiscard]] DRIVEOPS_INLINE Position<Real> centre_of(int64_t query) const {
    return position_of(queries_, 3, query);
  }

  [[nodiscard]] DRIVEOPS_INLINE int64_t num_points() const { return num_points_; }
  [[nodiscard]] DRIVEOPS_INLINE Position<Real> point_at(int64_t row) const { return position_of(points_, 3, row); }

  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE ConditionOf<Value> is_near(const Position<Real>& centre,
                                                           const Position<Value>& point) const {
    return squared_distance(centre, point) <= squared_radius_;
  }

 private:
  const Real* points_;
  const Real* queries_;
  AnyTensor<2> coords_;
  int64_t num_points_;
  int64_t num_batches_;
  int64_t sizes_[3];  // z, y and x
  int64_t query_range_[3];
  Real squared_radius_;
};

[[noreturn]] void fail_voxel_row(int64_t row, int64_t num_points);

// `indices` is [M, num_samples], and not empty.
DRIVEOPS_DECLARE_CPU_KERNELS(void voxel_query_cpu(Context& context, const VoxelQueryProblem& problem,
                                                  const TensorView& indices);)

DRIVEOPS_CUDA_LAUNCHER void voxel_query_cuda(Context& context, const VoxelQueryProblem& problem,
                                             const TensorView& indices);

}  // namespace driveops
