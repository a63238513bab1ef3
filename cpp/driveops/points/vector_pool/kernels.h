// The kernels' arguments, and the cell of a pair.
#pragma once

#include <cstdint>

#include "driveops/core/any_array.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/cuda_library.h"
#include "driveops/points/vector_pool/vector_pool.h"

namespace driveops {

inline constexpr int32_t kMaxGridSize = 1024;  // along one axis

// Points, pairs and the cells of all queries together are under 2^31 each.
struct VectorPoolProblem : Neighbourhoods {
  const char* operator_name;
  CellPooling mode;
  DType real;  // of the positions' arithmetic
  int64_t num_cells;
  TensorView given_cells;  // `cells`, or empty
};

// A problem as a kernel reads it. The positions are dense, in Real.
template <class Real>
struct PairTable {
  DRIVEOPS_HOST_INLINE PairTable(const VectorPoolProblem& problem, const TensorView& points, const TensorView& queries)
      : points(points.as<Real>()),
        queries(queries.as<Real>()),
        pairs(problem.pairs),
        given_cells(problem.given_cells),
        num_points(points.sizes[0]),
        num_queries(queries.sizes[0]),
        num_pairs(problem.pairs.sizes[1]),
        num_cells(problem.num_cells),
        half_size(static_cast<Real>(problem.half_size)) {
    for (int axis = 0; axis < 3; ++axis) {
      grid_size[axis] = static_cast<int32_t>(problem.grid_size[axis]);
      cell_size[axis] = 2 * half_size / static_cast<Real>(grid_size[axis]);
    }
  }

  [[nodiscard]] DRIVEOPS_INLINE int64_t query(int64_t pair) const { return pairs.integer_at(0, pair); }
  [[nodiscard]] DRIVEOPS_INLINE int64_t point(int64_t pair) const { return pairs.integer_at(1, pair); }
  [[nodiscard]] DRIVEOPS_INLINE bool has_given_cells() const { return given_cells.array.data != nullptr; }

  // Subtracted in the wider of the two types.
  template <class Sum>
  [[nodiscard]] DRIVEOPS_INLINE Sum offset(int64_t query, int64_t point, int axis) const {
    using Wide = decltype(Real{} + Sum{});
    return static_cast<Sum>(Wide{points[(3 * point) + axis]} - Wide{queries[(3 * query) + axis]});
  }

  // -1 if it is outside the cube, or NaN.
  [[nodiscard]] DRIVEOPS_INLINE int32_t cell_at(int64_t query, int64_t point) const {
    int32_t cell = 0;
    bool is_inside = true;
    DRIVEOPS_UNROLL(3)
    for (int axis = 0; axis < 3; ++axis) {
      const Real along = offset<Real>(query, point, axis);
      const auto steps =
          static_cast<int32_t>(clamp_value<Real>((along + half_size) / cell_size[axis], 0, kMaxGridSize));
      cell = (cell * grid_size[axis]) + minimum(steps, grid_size[axis] - 1);
      is_inside = both(is_inside, magnitude(along) <= half_size);
    }
    return is_inside ? cell : -1;
  }

  const Real* points;
  const Real* queries;
  AnyTensor<2> pairs;
  AnyTensor<1> given_cells;
  int64_t num_points;
  int64_t num_queries;
  int64_t num_pairs;
  int64_t num_cells;
  Real half_size;
  Real cell_size[3] = {};
  int32_t grid_size[3] = {};
};

// For an index that is neither -1 nor below `size`.
[[noreturn]] void fail_pair(const VectorPoolProblem& problem, const char* what, int64_t index, int64_t size);

// The results are contiguous. The gradient is not empty.
DRIVEOPS_DECLARE_CPU_KERNELS(void vector_pool_cpu(Context& context, const VectorPoolProblem& problem,
                                                  const TensorView& features, const PooledCells& results);
                             void vector_pool_backward_cpu(Context& context, const VectorPoolProblem& problem,
                                                           const TensorView& grad_output,
                                                           const TensorView& grad_features);)

DRIVEOPS_CUDA_LAUNCHER void vector_pool_cuda(Context& context, const VectorPoolProblem& problem,
                                             const TensorView& features, const PooledCells& results);
DRIVEOPS_CUDA_LAUNCHER void vector_pool_backward_cuda(Context& context, const VectorPoolProblem& problem,
                                                      const TensorView& grad_output, const TensorView& grad_features);

}  // namespace driveops
