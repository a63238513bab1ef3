// Conversion of a rulebook to int32, and its inversion by a scatter. Both have a thread per entry.
#include "driveops/core/any_array.h"
#include "driveops/core/cuda/launch.cuh"
#include "driveops/sparse/rulebook.h"

namespace driveops::gpu {
namespace {

__global__ void __launch_bounds__(kBlockSize)
    rulebook_to_int32_kernel(AnyTensor<2> rules, int64_t count, int64_t num_outputs, int32_t* narrowed) {
  const int64_t entry = thread_item();
  if (entry < count) narrowed[entry] = narrowed_row(rules.integer_at(entry / num_outputs, entry % num_outputs));
}

// A duplicate poisons its row with kBadRow. An entry that is out of range poisons a strided subset of the rows, so that
// a rulebook full of them poisons every row.
__global__ void __launch_bounds__(kBlockSize) rulebook_invert_kernel(Rulebook rules, int32_t* inverse) {
  const int64_t kernel_offset = thread_item() / rules.num_outputs;
  if (kernel_offset >= rules.kernel_volume) return;
  const auto output = static_cast<int32_t>(thread_item() - (kernel_offset * rules.num_outputs));
  const int64_t input = rules.at_offset(kernel_offset)[output];
  if (input < 0) return;
  int32_t* inverse_row = inverse + (kernel_offset * rules.num_inputs);
  if (input < rules.num_inputs) {
    if (atomicCAS(inverse_row + input, kNoRow, output) != kNoRow) inverse_row[input] = kBadRow;
    return;
  }
  const int64_t num_entries = rules.kernel_volume * rules.num_outputs;
  for (int64_t row = thread_item() % rules.num_inputs; row < rules.num_inputs; row += num_entries)
    inverse_row[row] = kBadRow;
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void narrow_rules_cuda(const Context& context, const TensorView& rules, int32_t* narrowed) {
  launch(context, rulebook_to_int32_kernel, thread_per_item(rules.numel()), AnyTensor<2>(rules), rules.numel(),
         rules.sizes[1], narrowed);
}

DRIVEOPS_CUDA_LAUNCHER void invert_rules_cuda(const Context& context, const Rulebook& rules, int32_t* inverse) {
  if (rules.num_inputs == 0) return;
  memset_async(context, inverse, rules.kernel_volume * rules.num_inputs * dtype_bytes(DType::kInt32), 0xff);
  launch(context, rulebook_invert_kernel, thread_per_item(rules.kernel_volume * rules.num_outputs), rules, inverse);
}

}  // namespace driveops::gpu
