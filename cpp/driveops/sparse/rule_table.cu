#include "driveops/core/any_array.h"
#include "driveops/core/cuda/launch.cuh"
#include "driveops/sparse/rule_table.h"

namespace driveops::gpu {
namespace {

__global__ void __launch_bounds__(kBlockSize)
    narrow_entries(AnyTensor<2> rules, int64_t count, int64_t num_outputs, int32_t* narrowed) {
  const int64_t entry = thread_item();
  if (entry < count) narrowed[entry] = narrowed_row(rules.integer_at(entry / num_outputs, entry % num_outputs));
}

// An entry past the end spoils its share of the rows, so that a table full of them spoils every row.
__global__ void __launch_bounds__(kBlockSize) invert_entries(Rules rules, int32_t* inverse) {
  const int64_t tap = thread_item() / rules.num_outputs;
  if (tap >= rules.num_taps) return;
  const auto output = static_cast<int32_t>(thread_item() - (tap * rules.num_outputs));
  const int64_t input = rules.of_tap(tap)[output];
  if (input < 0) return;
  int32_t* of_tap = inverse + (tap * rules.num_inputs);
  if (input < rules.num_inputs) {
    if (atomicCAS(of_tap + input, kNoRow, output) != kNoRow) of_tap[input] = kBadRow;
    return;
  }
  const int64_t num_entries = rules.num_taps * rules.num_outputs;
  for (int64_t row = thread_item() % rules.num_inputs; row < rules.num_inputs; row += num_entries)
    of_tap[row] = kBadRow;
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void narrow_rules_cuda(const Context& context, const TensorView& rules, int32_t* narrowed) {
  launch(context, narrow_entries, thread_per_item(rules.numel()), AnyTensor<2>(rules), rules.numel(), rules.sizes[1],
         narrowed);
}

DRIVEOPS_CUDA_LAUNCHER void invert_rules_cuda(const Context& context, const Rules& rules, int32_t* inverse) {
  if (rules.num_inputs == 0) return;
  fill_bytes(context, inverse, rules.num_taps * rules.num_inputs * dtype_bytes(DType::kInt32), 0xff);
  launch(context, invert_entries, thread_per_item(rules.num_taps * rules.num_outputs), rules, inverse);
}

}  // namespace driveops::gpu
