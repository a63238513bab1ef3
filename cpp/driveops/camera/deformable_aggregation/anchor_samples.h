// What the CPU kernels of both passes read of the anchors.
#pragma once

#include <cstdint>

#include "driveops/camera/deformable_aggregation/kernels.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"

namespace driveops::DRIVEOPS_ISA {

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
    prefetch_row_to_l1(location(anchor * pairs_per_anchor()), 2 * pairs_per_anchor());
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

}  // namespace driveops::DRIVEOPS_ISA
