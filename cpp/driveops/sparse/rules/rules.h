// `rules` is the rulebook of a sparse convolution, also called its kernel map: a [K, M] table of int32 or int64 with
// the input row that each output reads at each kernel offset. The K offsets, which error messages call taps, are
// numbered as in a dense kernel, the last axis fastest. A negative entry means no input. One past the input's rows is
// an error on the CPU, and gives NaN on CUDA.
#pragma once

#include <cstdint>
#include <limits>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// What CUDA writes into a rulebook where the CPU would throw. Both are past any input's rows.
inline constexpr int32_t kBadRow = std::numeric_limits<int32_t>::max();  // for a site that is repeated or outside
inline constexpr int32_t kOverflowRow = kBadRow - 1;                     // for too small a capacity

// The active sites of a batch of grids with D axes, from 1 to 4.
struct Sites {
  TensorView coords;  // [N, 1 + D], int32 or int64: the batch element, then the axes. Distinct, and within the grid
  Dims spatial_shape;
  int64_t batch_size = 1;
  bool padded = false;  // whether a row whose batch element is -1 is padding, which reads nothing and is never read
};

// Each has D numbers.
struct SparseWindow {
  Dims kernel_size;
  Dims stride;
  Dims padding;
  Dims dilation;
};

// [K, N] int32: at kernel offset k, site p reads the site at p + (k - kernel_size / 2) * dilation. On CUDA a site that
// is repeated or outside the grid is no error, and leaves entries of kBadRow.
TensorView submanifold_rules(Context& context, const Sites& sites, const Dims& kernel_size, const Dims& dilation);

struct StridedRules {
  TensorView coords;  // [M, 1 + D] int32, ascending: the outputs of the dense operator that read an active site
  TensorView rules;   // [K, M] int32: at offset k, output p reads the site at p * stride - padding + k * dilation
};

// Without a capacity it synchronizes with a GPU, and rejects bad sites there too. With one, that is M, and padding
// comes last with coords and rules of -1. More outputs are then an error on the CPU. CUDA does not synchronize, and
// makes all entries kOverflowRow or kBadRow. Without a capacity, a plan's M is N times
// the windows that a site can be in, which is 8 for a 3-D kernel of 3 with a stride of 2, or the cells of the grid.
StridedRules strided_rules(Context& context, const Sites& sites, const SparseWindow& window,
                           int64_t capacity = kUnlimited);

// As `strided_rules`, for a transposed convolution: at offset k, site p reaches the output at p * stride - padding +
// k * dilation. `output_padding` adds to the far end of each axis of the outputs' grid, or crops it if negative.
StridedRules transposed_rules(Context& context, const Sites& sites, const SparseWindow& window,
                              const Dims& output_padding, int64_t capacity = kUnlimited);

// [K + 1, M] int32: the columns of `rules` in the order in which this device multiplies them fastest, above the index
// of each. CUDA sorts them by their mask of valid kernel offsets, and the CPU leaves them as they are.
TensorView group_rules(Context& context, const TensorView& rules);

// [K, num_inputs] int32: the output that reads each input at each kernel offset.
TensorView inverse_rules(Context& context, const TensorView& rules, int64_t num_inputs);

}  // namespace driveops
