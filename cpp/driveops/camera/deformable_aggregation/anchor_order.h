// The order in which the CPU kernels of both passes visit the anchors.
#pragma once

#include <cstdint>

#include "driveops/camera/deformable_aggregation/anchor_samples.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {

// Each batch element's anchors, ordered by where a camera first sees them. Neighbours then find each other's rows in
// the L2 cache. The order depends on that element's locations alone.
class AnchorOrder {
 public:
  template <class Real>
  AnchorOrder(const Workers& workers, const AnchorSamples<Real>& samples)
      : order_(workers.context(), samples.sizes().num_anchors < kFewest ? 0 : samples.num_anchors()) {
    if (samples.sizes().num_anchors < kFewest) return;
    const AggregationSizes& sizes = samples.sizes();
    const Scratch<uint8_t> keys(workers.context(), samples.num_anchors());
    workers.run_ranges(samples.num_anchors(), [&](Range anchors, int) {
      for (int64_t anchor = anchors.begin; anchor < anchors.end; ++anchor) {
        keys[anchor] = 0;
        prefetch(samples.location((anchor + 8) * samples.pairs_per_anchor()));
        samples.for_each_in_view(anchor, [&](int64_t pair) DRIVEOPS_INLINE_LAMBDA {
          const Real across = static_cast<Real>(pair % sizes.num_cameras) + *samples.location(pair);
          keys[anchor] = static_cast<uint8_t>(across / static_cast<Real>(sizes.num_cameras) * (kKeys - 1));
          return false;
        });
      }
    });
    const Partition windows{sizes.num_anchors, kWindow};
    workers.run(sizes.batch_size * windows.count(), [&](int64_t task, int) {
      const Range window = windows[task % windows.count()];
      const int64_t first = (task / windows.count() * sizes.num_anchors) + window.begin;
      int16_t starts[kKeys + 1] = {};
      for (int64_t anchor = first; anchor < first + window.size(); ++anchor) ++starts[keys[anchor] + 1];
      for (int key = 0; key < kKeys; ++key) starts[key + 1] = static_cast<int16_t>(starts[key + 1] + starts[key]);
      for (int64_t anchor = first; anchor < first + window.size(); ++anchor) {
        order_[first + starts[keys[anchor]]++] = anchor;
      }
    });
  }

  DRIVEOPS_INLINE int64_t operator[](int64_t position) const {
    return order_.data() == nullptr ? position : order_[position];
  }

 private:
  static constexpr int kKeys = 128;
  static constexpr int64_t kFewest = 64;    // anchors that are worth ordering
  static constexpr int64_t kWindow = 4096;  // anchors that one task sorts

  Scratch<int64_t> order_;
};

}  // namespace driveops::DRIVEOPS_ISA
