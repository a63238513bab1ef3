// Max pooling as a gather through the rulebook, with the argmax saved. A task owns rows of the result, and compacts the
// valid entries of each. The backward pass gathers too, through the inverse rulebook.
#include <cstring>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/lanewise.h"
#include "driveops/core/workers.h"
#include "driveops/sparse/sparse_max_pool/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

struct RuleEntry {
  int32_t kernel_offset;
  int32_t row;
};

// Calls `body(offset, first, count, entries, num_entries)` for each vector of the result: `count` channels from `first`
// on, which lie at `offset`. `fetch(row)` prefetches the rows that later results need.
template <class T, class Body, class Fetch>
void for_each_result(Context& context, const Rulebook& rules, int64_t num_channels, const Body body,
                     const Fetch fetch) {
  constexpr int64_t kLookahead = 4;
  const Workers workers(context, static_cast<double>(rules.num_outputs * (rules.kernel_volume + 1)) *
                                     static_cast<double>(num_channels + 16) / 4);
  const PerWorker<RuleEntry> all_entries(workers, rules.kernel_volume);
  workers.run_ranges(rules.num_outputs, [&](Range outputs, int worker) {
    RuleEntry* entries = all_entries[worker];
    for (int64_t output = outputs.begin; output < outputs.end; ++output) {
      int num_entries = 0;
      for (int32_t kernel_offset = 0; output + kLookahead < outputs.end && kernel_offset < rules.kernel_volume;
           ++kernel_offset) {
        entries[num_entries].row = rules.at_offset(kernel_offset)[output + kLookahead];
        num_entries += static_cast<int>(in_range(entries[num_entries].row, rules.num_inputs));
      }
      while (num_entries > 0) fetch(entries[--num_entries].row);
      for (int32_t kernel_offset = 0; kernel_offset < rules.kernel_volume; ++kernel_offset) {
        const int32_t row = rules.at_offset(kernel_offset)[output];
        if (row >= rules.num_inputs) rules.fail_entry(row);
        entries[num_entries] = {kernel_offset, row};
        num_entries += static_cast<int>(row >= 0);
      }
      for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        body((output * num_channels) + first, first, count, entries, num_entries);
      });
    }
  });
}

}  // namespace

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
