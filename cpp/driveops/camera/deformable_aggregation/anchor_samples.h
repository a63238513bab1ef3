// What the CPU kernels of both passes share: the samples of an anchor, and their rows of features.
#pragma once

#include <cstdint>
#include <cstring>

#include "driveops/camera/deformable_aggregation/kernels.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/workers.h"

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

  // The G weights of a sample.
  [[nodiscard]] const Real* weights(int64_t sample) const {
    return weights_.view().as<Real>() + (sample * sizes_.num_groups);
  }

  // Calls `visit(pair, sample, level, corners)` for the samples of an anchor whose location is in view.
  template <class Visit>
  DRIVEOPS_INLINE void for_each(int64_t anchor, const Visit& visit) const {
    const Real* locations = locations_.view().as<Real>();
    int64_t pair = anchor * pairs_per_anchor();
    for (int64_t point = 0; point < sizes_.num_points; ++point) {
      for (int64_t camera = 0; camera < sizes_.num_cameras; ++camera, ++pair) {
        const Real x = locations[2 * pair];
        const Real y = locations[(2 * pair) + 1];
        if (!is_in_view(x, y)) continue;
        for (int64_t index = 0; index < sizes_.num_levels; ++index) {
          const FeatureLevel& level = levels_[(camera * sizes_.num_levels) + index];
          visit(pair, (pair * sizes_.num_levels) + index, level, LevelSample<Real>(level, x, y));
        }
      }
    }
  }

 private:
  AggregationSizes sizes_;
  const FeatureLevel* levels_;
  DenseTensor locations_;
  DenseTensor weights_;
};

// A sample with the rows of features that it reads.
template <class T>
struct SampleRows {
  const T* rows[4];
  int64_t pair;
  int64_t sample;
  const FeatureLevel* level;
  RealOf<T> fraction_x;
  RealOf<T> fraction_y;
  RealOf<T> weights[4];
};

// Lists an anchor's samples before any is read, so that each can prefetch for the next.
template <class T>
class SampleLister {
 public:
  SampleLister(const Workers& workers, const AnchorSamples<RealOf<T>>& samples, const TensorView& features)
      : samples_(samples),
        features_(workers.context(), features),
        zeros_(workers.context(), features.sizes[2]),
        lists_(workers, samples.samples_per_anchor()) {
    if (workers.context().is_planning()) return;
    for (int64_t channel = 0; channel < features.sizes[2]; ++channel) zeros_[channel] = T{};
  }

  // Calls `visit(sample, next)` for each sample of an anchor. The last is its own `next`.
  template <class Visit>
  DRIVEOPS_INLINE void for_each(int64_t anchor, int worker, const Visit& visit) const {
    const SampleRows<T>* list = lists_[worker];
    const int64_t count = fill(anchor, lists_[worker]);
    for (int64_t index = 0; index < count; ++index) visit(list[index], list[index + 1 < count ? index + 1 : index]);
  }

 private:
  int64_t fill(int64_t anchor, SampleRows<T>* list) const {
    const TensorView& features = features_.view();
    const T* first_row = features.as<T>() + (anchor / samples_.sizes().num_anchors * features.strides[0]);
    int64_t count = 0;
    samples_.for_each(anchor, [&](int64_t pair, int64_t sample, const FeatureLevel& level,
                                  const auto& corners) DRIVEOPS_INLINE_LAMBDA {
      SampleRows<T>& entry = list[count++];
      entry = {{}, pair, sample, &level, corners.column.fraction, corners.row.fraction, {}};
      prefetch(samples_.weights(sample));
      for (int corner = 0; corner < 4; ++corner) {
        entry.rows[corner] =
            corners.inside(corner) ? first_row + (corners.feature_row(corner) * features.strides[1]) : zeros_.data();
        entry.weights[corner] = corners.weight(corner);
      }
    });
    return count;
  }

  const AnchorSamples<RealOf<T>>& samples_;
  DenseRows features_;
  Scratch<T> zeros_;  // the row of a corner outside its map
  PerWorker<SampleRows<T>> lists_;
};

template <class T>
DRIVEOPS_INLINE void prefetch_corners(const SampleRows<T>& sample, int64_t channel) {
  for (const T* row : sample.rows) prefetch(row + channel);
}

// Calls `body(first, count, weight)` for each vector of a row, with the weight of each lane's group.
template <class Real, class Body>
DRIVEOPS_INLINE void for_each_weighted_vector(const Real* weights, int64_t num_groups, int64_t group_size,
                                              const Body& body) {
  if (group_size % kLanes<Real> == 0) {
    for (int64_t group = 0, first = 0; group < num_groups; ++group) {
      const Vec<Real> weight = broadcast(weights[group]);
      for (const int64_t end = first + group_size; first < end; first += kLanes<Real>) body(first, AllLanes{}, weight);
    }
    return;
  }
  int64_t group = 0;
  int64_t group_end = group_size;
  for_each_vector<Real>(num_groups * group_size, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
    Vec<Real> weight = broadcast(weights[group]);
    for (; group_end < first + kLanes<Real> && group + 1 < num_groups; group_end += group_size) {
      weight = lane_indices<Real>() >= static_cast<int>(group_end - first) ? broadcast(weights[++group]) : weight;
    }
    body(first, count, weight);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
