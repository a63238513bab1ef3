// A task owns rows of the result, and lists for each the taps that name a row. The backward pass gathers too, through
// the inverse rules.
#include <cstring>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/lanewise.h"
#include "driveops/core/workers.h"
#include "driveops/sparse/sparse_max_pool/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

struct Link {
  int32_t tap;
  int32_t row;
};

// Calls `body(offset, first, count, links, num_links)` for each vector of the result: `count` channels from `first` on,
// which lie at `offset`. `fetch(row)` is called for the rows that later results need.
template <class T, class Body, class Fetch>
void for_each_result(Context& context, const Rules& rules, int64_t num_channels, const Body body, const Fetch fetch) {
  constexpr int64_t kLookahead = 4;
  const Workers workers(context, static_cast<double>(rules.num_outputs * (rules.num_taps + 1)) *
                                     static_cast<double>(num_channels + 16) / 4);
  const PerWorker<Link> all_links(workers, rules.num_taps);
  workers.run_ranges(rules.num_outputs, [&](Range outputs, int worker) {
    Link* links = all_links[worker];
    for (int64_t output = outputs.begin; output < outputs.end; ++output) {
      int num_links = 0;
      for (int32_t tap = 0; output + kLookahead < outputs.end && tap < rules.num_taps; ++tap) {
        links[num_links].row = rules.of_tap(tap)[output + kLookahead];
        num_links += static_cast<int>(in_range(links[num_links].row, rules.num_inputs));
      }
      while (num_links > 0) fetch(links[--num_links].row);
      for (int32_t tap = 0; tap < rules.num_taps; ++tap) {
        const int32_t row = rules.of_tap(tap)[output];
        if (row >= rules.num_inputs) rules.refuse(row);
        links[num_links] = {tap, row};
        num_links += static_cast<int>(row >= 0);
      }
      for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        body((output * num_channels) + first, first, count, links, num_links);
      });
    }
  });
}

}  // namespace

void sparse_max_pool_cpu(Context& context, const TensorView& features, const Rules& rules, const PooledSites& results) {
  const DenseTensor dense(context, features, features.dtype);
  const int64_t num_channels = features.sizes[1];
  dispatch_floating(features.dtype, [&]<class T>() {
    const T* inputs = dense.view().as<T>();
    const auto pool = [&, inputs](int64_t offset, int64_t first, auto count, const Link* links, int num_links)
                          DRIVEOPS_INLINE_LAMBDA {
                            Vec<T> maxima = broadcast<RealOf<T>>(num_links > 0 ? -kInfinite<RealOf<T>> : 0);
                            auto winners = splat<Mask<T>>(num_links > 0 ? links[0].tap : -1);
                            for (const Link* link = links; link < links + num_links; ++link) {
                              const Vec<T> own = load(inputs + (link->row * num_channels) + first, count);
                              const Mask<T> wins = exceeds(own, maxima);
                              winners = wins ? splat<Mask<T>>(link->tap) : winners;
                              maxima = wins ? own : maxima;
                            }
                            store(results.features.as<T>() + offset, maxima, count);
                            store_ints<T>(results.winners.as<int32_t>() + offset, winners, count);
                          };
    const auto fetch = [=](int64_t row)
                           DRIVEOPS_INLINE_LAMBDA { prefetch_row(inputs + (row * num_channels), num_channels); };
    for_each_result<T>(context, rules, num_channels, pool, fetch);
  });
}

void sparse_max_pool_backward_cpu(Context& context, const TensorView& grad_output, const Rules& inverse,
                                  const int32_t* winners, const TensorView& grad_features) {
  const DenseTensor dense(context, grad_output, grad_output.dtype);
  const int64_t num_channels = grad_output.sizes[1];
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    const T* gradient = dense.view().as<T>();
    const auto collect = [&, gradient](int64_t offset, int64_t first, auto count, const Link* links,
                                       int num_links) DRIVEOPS_INLINE_LAMBDA {
      Vec<T> sum{};
      for (const Link* link = links; link < links + num_links; ++link) {
        const int64_t source = (link->row * num_channels) + first;
        sum += load_ints<T>(winners + source, count) == link->tap ? load(gradient + source, count) : 0;
      }
      store(grad_features.as<T>() + offset, sum, count);
    };
    const auto fetch = [=](int64_t row) DRIVEOPS_INLINE_LAMBDA {
      prefetch_row(gradient + (row * num_channels), num_channels);
      prefetch_row(winners + (row * num_channels), num_channels);
    };
    for_each_result<T>(context, inverse, num_channels, collect, fetch);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
