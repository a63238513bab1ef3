// What the CPU kernels of both passes read of the anchors, and in which order they visit them.
#pragma once

#include <cstdint>

#include "driveops/camera/deformable_aggregation/kernels.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {

template <class T>
DRIVEOPS_INLINE void prefetch_to_l1(const T* first, int64_t count) {
  constexpr int64_t kPerLine = kCacheLineBytes / sizeof(T);
  for (int64_t index = 0; index < minimum(count, 16 * kPerLine); index += kPerLine) __builtin_prefetch(first + index);
}

// Anchors are numbered through the batch, pairs (point, camera) through the anchors, and samples
// (pair, level) through the pairs. Those numbers index sampling_locations and weights directly.
template <class Real>
class AnchorSamples {
 public:
  AnchorSamples(Context& context, const AggregationProblem& problem)
      : sizes_(problem.sizes),
        levels_(problem.levels),
        locations_(context, problem.inputs.sampling_locations, kDTypeOf<Real>),
        weights_(context, problem.inputs.weights, kDTypeOf<Real>) {}

  [[nodiscard]] const AggregationSizes& sizes() const { return sizes_; }
  [[nodiscard]] int64_t num_anchors() const { return sizes_.batch_size * sizes_.num_anchors; }
  [[nodiscard]] int64_t pairs_per_anchor() const { return sizes_.num_points * sizes_.num_cameras; }
  [[nodiscard]] int64_t samples_per_anchor() const { return pairs_per_anchor() * sizes_.num_levels; }

  // About what one pass costs: of a surround rig's cameras, one or two see a point.
  [[nodiscard]] double operations() const {
    return static_cast<double>(num_anchors()) * static_cast<double>(samples_per_anchor() + 1) *
           static_cast<double>(sizes_.num_channels + 16);
  }

  [[nodiscard]] const FeatureLevel* levels(int64_t camera) const { return levels_ + (camera * sizes_.num_levels); }
  [[nodiscard]] const Real* location(int64_t pair) const { return locations_.view().as<Real>() + (2 * pair); }

  void prefetch_locations(int64_t anchor) const {
    prefetch_to_l1(location(anchor * pairs_per_anchor()), 2 * pairs_per_anchor());
  }

  // The [L, G] weights of a pair.
  [[nodiscard]] const Real* weights(int64_t pair) const {
    return weights_.view().as<Real>() + (pair * sizes_.num_levels * sizes_.num_groups);
  }

  // Calls `visit(pair)` for an anchor's pairs whose location is in view, until it returns false.
  template <class Visit>
  DRIVEOPS_INLINE void for_each_in_view(int64_t anchor, const Visit& visit) const {
    const int64_t first_pair = anchor * pairs_per_anchor();
    const int64_t size = 2 * pairs_per_anchor();
    const Real* locations = location(first_pair);
    for (int64_t first = 0; first < size; first += 64) {
      uint64_t inside = 0;
      for_each_vector<Real>(minimum<int64_t>(size - first, 64), [&](int64_t lane, auto count) DRIVEOPS_INLINE_LAMBDA {
        const Vec<Real> values = load(locations + first + lane, count);
        inside |= uint64_t{movemask(values > 0) & movemask(values < 1)} << lane;
      });
      for (inside &= (inside >> 1) & 0x5555555555555555U; inside != 0; inside &= inside - 1) {
        if (!visit(first_pair + ((first + __builtin_ctzll(inside)) / 2))) return;
      }
    }
  }

 private:
  AggregationSizes sizes_;
  const FeatureLevel* levels_;
  DenseTensor locations_;
  DenseTensor weights_;
};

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
