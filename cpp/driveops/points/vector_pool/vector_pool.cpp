#include "driveops/points/vector_pool/vector_pool.h"

#include <algorithm>
#include <string>

#include "driveops/points/cloud_rows.h"
#include "driveops/points/vector_pool/kernels.h"

namespace driveops {
namespace {

VectorPoolProblem checked_problem(const char* name, const Neighbourhoods& given, const Axis& points, CellPooling mode) {
  const Checker check(name);
  check.floating("points", given.points, {points, 3});
  check.floating("queries", given.queries, {"M", 3});
  check.indices("pairs", given.pairs, {2, "E"});
  if (given.cells) check.indices("cells", *given.cells, {{"E", given.pairs.sizes[1]}});
  // So that float32 holds the side of the cube and that of a cell.
  const bool is_usable = given.half_size >= 1e-30 && given.half_size <= 1e30;
  if (!is_usable) check.fail("half_size", "from 1e-30 to 1e30", number_text(given.half_size));
  check.integers("grid_size", given.grid_size, 3, 1, kMaxCellsPerQuery);
  check.integer("mode", static_cast<int64_t>(mode), 0, static_cast<int64_t>(CellPooling::kFirst));
  const int64_t num_cells = given.grid_size.product();
  if (num_cells > kMaxCellsPerQuery) check.fail("grid_size", "of at most 2^20 cells", given.grid_size.to_string());
  if (given.points.sizes[0] > kMaxRows) check.fail("points", "under 2^31 - 1 points", given.points.sizes.to_string());
  if (given.pairs.sizes[1] > kMaxRows) check.fail("pairs", "under 2^31 - 1 pairs", given.pairs.sizes.to_string());
  if (given.queries.sizes[0] > kMaxRows / num_cells) {
    check.fail("grid_size", "small enough for under 2^31 - 1 cells in all",
               given.grid_size.to_string() + " for " + std::to_string(given.queries.sizes[0]) + " queries");
  }
  const DType real = std::max(real_dtype(given.points.dtype), real_dtype(given.queries.dtype));
  return {given, name, mode, real, num_cells, given.cells.value_or(TensorView{nullptr, DType::kInt32, {0}, {1}})};
}

}  // namespace

void fail_pair(const VectorPoolProblem& problem, const char* what, int64_t index, int64_t size) {
  Checker(problem.operator_name).fail(what, "from -1 to " + std::to_string(size - 1), std::to_string(index));
}

PooledCells vector_pool(Context& context, const TensorView& features, const Neighbourhoods& neighbourhoods,
                        CellPooling mode) {
  const Checker check("vector_pool");
  check.floating("features", features, {"N", "C"});
  const VectorPoolProblem problem = checked_problem("vector_pool", neighbourhoods, {"N", features.sizes[0]}, mode);
  const int64_t num_queries = problem.queries.sizes[0];
  const Dims sizes{num_queries, problem.num_cells, features.sizes[1]};
  check.addressable("grid_size", sizes);
  const PooledCells results{new_output(context, "features", features.dtype, sizes),
                            new_output(context, "offsets", features.dtype, {num_queries, problem.num_cells, 3}),
                            new_output(context, "counts", DType::kInt32, {num_queries, problem.num_cells}),
                            new_output(context, "cells", DType::kInt32, {problem.pairs.sizes[1]})};
  DRIVEOPS_KERNEL(context, vector_pool)(context, problem, features, results);
  return results;
}

TensorView vector_pool_backward(Context& context, const TensorView& grad_output, const Neighbourhoods& neighbourhoods,
                                CellPooling mode) {
  const char* name = "vector_pool_backward";
  const Checker check(name);
  const VectorPoolProblem problem = checked_problem(name, neighbourhoods, "N", mode);
  check.floating("grad_output", grad_output, {{"M", problem.queries.sizes[0]}, {"G", problem.num_cells}, "C"});
  const Dims sizes{problem.points.sizes[0], grad_output.sizes[2]};
  check.addressable("points", sizes);
  const TensorView gradient = new_output(context, grad_output.dtype, sizes);
  if (gradient.numel() > 0) DRIVEOPS_KERNEL(context, vector_pool_backward)(context, problem, grad_output, gradient);
  return gradient;
}

}  // namespace driveops
