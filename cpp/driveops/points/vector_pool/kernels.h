// The kernels' arguments, and the cell of a pair.
#pragma once

#include <cstdint>

#include "driveops/core/any_array.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/cuda_library.h"
#include "driveops/points/vector_pool/vector_pool.h"

namespace driveops {

inline constexpr int64_t kMaxCellsPerQuery = 1 << 20;  // float32 holds their numbers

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
      grid_size[axis] = static_cast<Real>(problem.grid_size[axis]);
      cell_size[axis] = 2 * half_size / grid_size[axis];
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

  // The number of an offset's cell. It is -1 outside the cube, and for NaN.
  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value cell_at(Value x, Value y, Value z) const {
    const auto along = [&](Value offset, int axis) DRIVEOPS_INLINE_LAMBDA {
      return integer_part(clamp_value((offset + half_size) / cell_size[axis], 0, grid_size[axis] - 1));
    };
    const Value cell = (((along(x, 0) * grid_size[1]) + along(y, 1)) * grid_size[2]) + along(z, 2);
    const auto is_inside = both(magnitude(x) <= half_size, both(magnitude(y) <= half_size, magnitude(z) <= half_size));
    return is_inside ? cell : splat<Value>(-1);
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
  Real grid_size[3] = {};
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
