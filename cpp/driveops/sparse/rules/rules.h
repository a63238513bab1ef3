// Rules are a [K, M] table of int32 or int64: the input row that each output reads through each tap of a kernel. Taps
// are numbered as in a dense kernel, the last axis fastest. A negative entry is no row. One past the input's rows is
// refused on the CPU, and gives NaN on CUDA.
#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// The active cells of a batch of grids with D axes, from 1 to 3.
struct Sites {
  TensorView coords;  // [N, 1 + D], int32 or int64: the batch element, then the axes. Distinct, and within the grid
  Dims spatial_shape;
  int64_t batch_size = 1;
};

// Each has D numbers.
struct SparseWindow {
  Dims kernel_size;
  Dims stride;
  Dims padding;
  Dims dilation;
};

// [K, N] int32: through tap k, site p reads the site at p + (k - kernel_size / 2) * dilation. On CUDA a site that is
// repeated or outside the grid is no error, and leaves entries of 2^31 - 1.
TensorView submanifold_rules(Context& context, const Sites& sites, const Dims& kernel_size, const Dims& dilation);

struct StridedRules {
  TensorView coords;  // [M, 1 + D] int32, ascending: the outputs of the dense operator that read an active site
  TensorView rules;   // [K, M] int32: through tap k, output p reads the site at p * stride - padding + k * dilation
};

// It waits for a GPU, and refuses bad sites there too.
StridedRules strided_rules(Context& context, const Sites& sites, const SparseWindow& window);

// [K, num_inputs] int32: the output that reads each input through each tap.
TensorView inverse_rules(Context& context, const TensorView& rules, int64_t num_inputs);

}  // namespace driveops
