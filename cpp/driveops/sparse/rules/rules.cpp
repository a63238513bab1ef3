#include "driveops/sparse/rules/rules.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <string>

#include "driveops/sparse/rules/kernels.h"

namespace driveops {
namespace {

constexpr int64_t kMaxSize = std::numeric_limits<int32_t>::max();
constexpr int kMaxKeyBits = 62;

int bits_for(int64_t size) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max<int64_t>(size, 1) - 1)));
}

// Returns D.
int check_kernel(const Checker& check, const Sites& sites, const Dims& kernel_size, const Dims& dilation) {
  const int num_axes = sites.spatial_shape.rank();
  if (num_axes < 1 || num_axes > kNumAxes)
    check.fail("spatial_shape", "1 to 4 integers", sites.spatial_shape.to_string());
  check.integers("spatial_shape", sites.spatial_shape, num_axes, 0, kMaxSize);
  check.indices("coords", sites.coords, {"N", {1 + num_axes}});
  if (sites.coords.sizes[0] > kMaxSites) check.fail("coords", "of under 2^31 - 1 rows", sites.coords.sizes.to_string());
  check.integer("batch_size", sites.batch_size, 0, kMaxSize);
  check.integers("kernel_size", kernel_size, num_axes, 1, kMaxKernelVolume);
  if (kernel_size.product() > kMaxKernelVolume)
    check.fail("kernel_size", "of at most 2^15 taps", kernel_size.to_string());
  check.integers("dilation", dilation, num_axes, 1, kMaxSize);
  return num_axes;
}

int check_window(const Checker& check, const Sites& sites, const SparseWindow& window) {
  const int num_axes = check_kernel(check, sites, window.kernel_size, window.dilation);
  check.integers("stride", window.stride, num_axes, 1, kMaxSize);
  check.integers("padding", window.padding, num_axes, 0, kMaxSize);
  return num_axes;
}

// From a window's first corner to its last.
int64_t reach_of(const SparseWindow& window, int axis) {
  return (window.kernel_size[axis] - 1) * window.dilation[axis];
}

// With the `output_shape` of a transposed layer, or null.
RuleProblem checked_problem(const Checker& check, const Sites& sites, const SparseWindow& window,
                            const Dims* output_shape = nullptr) {
  const int num_axes = sites.spatial_shape.rank();
  SiteKeys keys{
      AnyTensor<2>(sites.coords), sites.coords.sizes[0], sites.batch_size, kNumAxes - num_axes, 0, 0, {}, sites.padded,
      output_shape != nullptr};
  const auto fail_size = [&] {
    check.fail("spatial_shape", "under 2^31 a side with its padding, and of at most 62 bits with batch_size",
               sites.spatial_shape.to_string() + (keys.transposed ? " spread by " + window.stride.to_string()
                                                                  : " padded by " + window.padding.to_string()));
  };
  for (int axis = num_axes - 1; axis >= 0; --axis) {
    const int64_t size = sites.spatial_shape[axis];
    const int64_t reach = reach_of(window, axis);
    const int64_t spacing = keys.transposed ? window.stride[axis] : 1;
    const int64_t padding = keys.transposed ? reach : window.padding[axis];
    const int64_t padded_size = (size == 0 ? 0 : ((size - 1) * spacing) + 1) + (2 * padding);
    if (padded_size > kMaxSize) fail_size();
    keys.axes[keys.first_axis + axis] = {
        .size = static_cast<int32_t>(size),
        .kernel_size = static_cast<int32_t>(window.kernel_size[axis]),
        .stride = static_cast<int32_t>(keys.transposed ? 1 : window.stride[axis]),
        .padding = static_cast<int32_t>(padding),
        .dilation = static_cast<int32_t>(window.dilation[axis]),
        .spacing = static_cast<int32_t>(spacing),
        .first_corner = static_cast<int32_t>(keys.transposed ? window.padding[axis] : 0),
        .corner_range = static_cast<int32_t>(output_shape != nullptr ? (*output_shape)[axis] : padded_size - reach),
        .shift = keys.batch_shift,
        .mask = (1U << bits_for(padded_size)) - 1};
    keys.batch_shift += bits_for(padded_size);
  }
  keys.num_bits = keys.batch_shift + bits_for(sites.batch_size);
  if (keys.num_bits > kMaxKeyBits) fail_size();
  return {check, sites, keys};
}

StridedRules build_outputs(Context& context, RuleProblem problem, int64_t capacity) {
  if (capacity != kUnlimited) problem.check.integer("capacity", capacity, 1, kMaxSites);
  problem.capacity = capacity;
  if (problem.keys.num_sites == 0 && capacity == kUnlimited) return problem.new_results(context, 0);
  const auto on_host = problem.keys.transposed ? transposed_rules_host : strided_rules_host;
  StridedRules results;
  (context.cuda() ? DRIVEOPS_CUDA_KERNEL(context, strided_rules_cuda) : on_host)(context, problem, results);
  return results;
}

}  // namespace

TensorView submanifold_rules(Context& context, const Sites& sites, const Dims& kernel_size, const Dims& dilation) {
  const Checker check("submanifold_rules");
  const int num_axes = check_kernel(check, sites, kernel_size, dilation);
  SparseWindow window{kernel_size, kernel_size, kernel_size, dilation};
  for (int axis = 0; axis < num_axes; ++axis) {
    window.stride[axis] = 1;
    window.padding[axis] = kernel_size[axis] / 2 * dilation[axis];
  }
  const RuleProblem problem = checked_problem(check, sites, window);
  const TensorView rules = new_output(context, DType::kInt32, {kernel_size.product(), problem.keys.num_sites});
  if (rules.numel() == 0) return rules;
  const auto kernel = context.cuda() ? DRIVEOPS_CUDA_KERNEL(context, submanifold_rules_cuda) : submanifold_rules_host;
  kernel(context, problem, rules.as<int32_t>());
  return rules;
}

StridedRules strided_rules(Context& context, const Sites& sites, const SparseWindow& window, int64_t capacity) {
  const Checker check("strided_rules");
  const int num_axes = check_window(check, sites, window);
  for (int axis = 0; axis < num_axes; ++axis) {
    if (reach_of(window, axis) >= sites.spatial_shape[axis] + (2 * window.padding[axis])) {
      check.fail("kernel_size", "within spatial_shape " + sites.spatial_shape.to_string() + " and its padding",
                 window.kernel_size.to_string() + " dilated by " + window.dilation.to_string());
    }
  }
  return build_outputs(context, checked_problem(check, sites, window), capacity);
}

StridedRules transposed_rules(Context& context, const Sites& sites, const SparseWindow& window,
                              const Dims& output_padding, int64_t capacity) {
  const Checker check("transposed_rules");
  const int num_axes = check_window(check, sites, window);
  check.integers("output_padding", output_padding, num_axes, -kMaxSize, kMaxSize);
  Dims output_shape = sites.spatial_shape;
  for (int axis = 0; axis < num_axes; ++axis) {
    output_shape[axis] = ((sites.spatial_shape[axis] - 1) * window.stride[axis]) - (2 * window.padding[axis]) +
                         reach_of(window, axis) + 1 + output_padding[axis];
  }
  check.integers("the outputs' spatial_shape", output_shape, num_axes, 1, kMaxSize);
  return build_outputs(context, checked_problem(check, sites, window, &output_shape), capacity);
}

TensorView group_rules(Context& context, const TensorView& rules) {
  check_rules(Checker("group_rules"), rules, "K", "rules", 0);
  const TensorView grouped = new_output(context, DType::kInt32, {rules.sizes[0] + 1, rules.sizes[1]});
  if (grouped.numel() == 0) return grouped;
  const ContiguousRulebook table(context, "group_rules", rules, 0);
  auto* row = grouped.as<int32_t>();
  if (context.cuda() != nullptr) {
    DRIVEOPS_CUDA_KERNEL(context, group_rules_cuda)(context, table.rules(), row);
  } else if (!context.is_planning()) {
    for (int64_t kernel_offset = 0; kernel_offset < rules.sizes[0]; ++kernel_offset)
      row = std::copy_n(table.rules().at_offset(kernel_offset), rules.sizes[1], row);
    std::iota(row, row + rules.sizes[1], 0);
  }
  return grouped;
}

TensorView inverse_rules(Context& context, const TensorView& rules, int64_t num_inputs) {
  const Checker check("inverse_rules");
  check.integer("num_inputs", num_inputs, 0, kMaxSites);
  check_rules(check, rules, "K", "num_inputs", num_inputs);
  const TensorView inverse = new_output(context, DType::kInt32, {rules.sizes[0], num_inputs});
  invert_rules(context, ContiguousRulebook(context, "inverse_rules", rules, num_inputs).rules(), inverse.as<int32_t>());
  return inverse;
}

}  // namespace driveops
