// Average pooling as a gather through the rulebook. The backward pass gathers too, through the inverse rulebook.
#include "driveops/core/cpu/copy.h"
#include "driveops/sparse/gather_cpu.h"
#include "driveops/sparse/sparse_avg_pool/kernels.h"

namespace driveops::DRIVEOPS_ISA {

void sparse_avg_pool_cpu(Context& context, const TensorView& features, const Rulebook& rules, const TensorView& means) {
  const DenseTensor dense(context, features, features.dtype);
  const int64_t num_channels = features.sizes[1];
  dispatch_floating(features.dtype, [&]<class T>() {
    const T* inputs = dense.view().as<T>();
    T* results = means.as<T>();
    const auto pool = [=](int64_t offset, int64_t first, auto count, const RuleEntry* entries, int num_entries)
                          DRIVEOPS_INLINE_LAMBDA {
                            Vec<T> sum{};
                            for (const RuleEntry* entry = entries; entry < entries + num_entries; ++entry)
                              sum += load(inputs + (entry->row * num_channels) + first, count);
                            store(results + offset, sum / static_cast<RealOf<T>>(maximum(num_entries, 1)), count);
                          };
    const auto fetch = [=](int64_t row)
                           DRIVEOPS_INLINE_LAMBDA { prefetch_row(inputs + (row * num_channels), num_channels); };
    for_each_result<T>(context, rules, num_channels, pool, fetch);
  });
}

void sparse_avg_pool_backward_cpu(Context& context, const TensorView& grad_output, const Rulebook& rules,
                                  const Rulebook& inverse, const TensorView& grad_features) {
  const DenseTensor dense(context, grad_output, grad_output.dtype);
  const int64_t num_channels = grad_output.sizes[1];
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    const Scratch<RealOf<T>> all_shares(context, rules.num_outputs);
    RealOf<T>* shares = all_shares.data();
    const Workers workers(context, 2 * static_cast<double>(rules.kernel_volume * rules.num_outputs));
    workers.run_ranges(rules.num_outputs, [&](Range outputs, int) {
      for (int64_t output = outputs.begin; output < outputs.end; ++output)
        shares[output] = share_of<RealOf<T>>(rules, output);
    });
    const T* gradient = dense.view().as<T>();
    T* results = grad_features.as<T>();
    const auto gather_gradient = [=](int64_t offset, int64_t first, auto count, const RuleEntry* entries,
                                     int num_entries) DRIVEOPS_INLINE_LAMBDA {
      Vec<T> sum{};
      for (const RuleEntry* entry = entries; entry < entries + num_entries; ++entry)
        sum += shares[entry->row] * load(gradient + (entry->row * num_channels) + first, count);
      store(results + offset, sum, count);
    };
    const auto fetch = [=](int64_t row) DRIVEOPS_INLINE_LAMBDA {
      prefetch(shares + row);
      prefetch_row(gradient + (row * num_channels), num_channels);
    };
    for_each_result<T>(context, inverse, num_channels, gather_gradient, fetch);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
