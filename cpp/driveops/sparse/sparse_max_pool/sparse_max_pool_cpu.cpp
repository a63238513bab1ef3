// Max pooling as a gather through the rulebook, with the argmax saved. The backward pass gathers too, through the
// inverse rulebook.
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/lanewise.h"
#include "driveops/sparse/gather_cpu.h"
#include "driveops/sparse/sparse_max_pool/kernels.h"

namespace driveops::DRIVEOPS_ISA {

void sparse_max_pool_cpu(Context& context, const TensorView& features, const Rulebook& rules,
                         const PooledSites& results) {
  const DenseTensor dense(context, features, features.dtype);
  const int64_t num_channels = features.sizes[1];
  dispatch_floating(features.dtype, [&]<class T>() {
    const T* inputs = dense.view().as<T>();
    const auto pool = [&, inputs](int64_t offset, int64_t first, auto count, const RuleEntry* entries, int num_entries)
                          DRIVEOPS_INLINE_LAMBDA {
                            Vec<T> maxima = broadcast<RealOf<T>>(num_entries > 0 ? -kInf<RealOf<T>> : 0);
                            auto argmax = splat<Mask<T>>(num_entries > 0 ? entries[0].kernel_offset : -1);
                            for (const RuleEntry* entry = entries; entry < entries + num_entries; ++entry) {
                              const Vec<T> own = load(inputs + (entry->row * num_channels) + first, count);
                              const Mask<T> is_greater = greater_or_nan(own, maxima);
                              argmax = is_greater ? splat<Mask<T>>(entry->kernel_offset) : argmax;
                              maxima = is_greater ? own : maxima;
                            }
                            store(results.features.as<T>() + offset, maxima, count);
                            store_ints<T>(results.winners.as<int32_t>() + offset, argmax, count);
                          };
    const auto fetch = [=](int64_t row)
                           DRIVEOPS_INLINE_LAMBDA { prefetch_row(inputs + (row * num_channels), num_channels); };
    for_each_result<T>(context, rules, num_channels, pool, fetch);
  });
}

void sparse_max_pool_backward_cpu(Context& context, const TensorView& grad_output, const Rulebook& inverse,
                                  const int32_t* argmax, const TensorView& grad_features) {
  const DenseTensor dense(context, grad_output, grad_output.dtype);
  const int64_t num_channels = grad_output.sizes[1];
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    const T* gradient = dense.view().as<T>();
    const auto gather_gradient = [&, gradient](int64_t offset, int64_t first, auto count, const RuleEntry* entries,
                                               int num_entries) DRIVEOPS_INLINE_LAMBDA {
      Vec<T> sum{};
      for (const RuleEntry* entry = entries; entry < entries + num_entries; ++entry) {
        const int64_t source = (entry->row * num_channels) + first;
        sum += load_ints<T>(argmax + source, count) == entry->kernel_offset ? load(gradient + source, count) : 0;
      }
      store(grad_features.as<T>() + offset, sum, count);
    };
    const auto fetch = [=](int64_t row) DRIVEOPS_INLINE_LAMBDA {
      prefetch_row(gradient + (row * num_channels), num_channels);
      prefetch_row(argmax + (row * num_channels), num_channels);
    };
    for_each_result<T>(context, inverse, num_channels, gather_gradient, fetch);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
