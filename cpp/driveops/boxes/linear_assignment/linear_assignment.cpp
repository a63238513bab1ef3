#include "driveops/boxes/linear_assignment/linear_assignment.h"

#include <algorithm>
#include <string>

#include "driveops/boxes/linear_assignment/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {

void refuse_cost_matrix(const TensorView& cost, int64_t matrix, int64_t count) {
  const Checker check("linear_assignment");
  const std::string place = " in matrix " + std::to_string(matrix);
  if (!in_range(count, cost.sizes[2] + 1)) {
    check.fail("counts", "from 0 to " + std::to_string(cost.sizes[2]), std::to_string(count) + place);
  }
  bool has_huge_cost = false;
  for (int64_t row = 0; row < cost.sizes[1]; ++row) {
    for (int64_t column = 0; column < count; ++column) {
      const double value = cost.real_at({matrix, row, column});
      if (!is_valid_cost(value)) {
        check.fail("cost", "finite or +inf", number_text(value) + " at " + Dims{row, column}.to_string() + place);
      }
      has_huge_cost |= value < kInf<double> && magnitude(value) > kMaxPathLength / (4 * kMaxShortSide);
    }
  }
  if (has_huge_cost) check.fail("cost", "feasible with sums within 1e300", "no such assignment" + place);
  check.fail("cost", "feasible", "+inf in every assignment" + place);
}

TensorView linear_assignment(Context& context, const TensorView& cost, const std::optional<TensorView>& counts) {
  const Checker check("linear_assignment");
  check.floating("cost", cost, {"B", "R", "C"});
  if (counts) check.indices("counts", *counts, {{"B", cost.sizes[0]}});
  const int64_t rows = cost.sizes[1];
  const int64_t columns = cost.sizes[2];
  if (std::min(rows, columns) > kMaxShortSide || std::max(rows, columns) > kMaxLongSide) {
    check.fail("cost", "matrices of at most 4096 by 32768, either way round", cost.sizes.to_string());
  }
  check.addressable("cost", {cost.sizes[0], rows});
  const TensorView result = new_output(context, DType::kInt64, {cost.sizes[0], rows});
  if (result.numel() > 0) {
    const ColumnCounts column_counts{AnyTensor<1>(counts.value_or(TensorView{})), counts.has_value(), columns};
    DRIVEOPS_KERNEL(context, linear_assignment)(context, cost, column_counts, result.as<int64_t>());
  }
  return result;
}

}  // namespace driveops
