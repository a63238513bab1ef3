// Points of more than three columns on the CPU: the selection of the BVH's columns, and leaves with all columns.
#pragma once

#include <cstdint>

#include "driveops/core/workers.h"
#include "driveops/points/bvh/kd_bvh.h"
#include "driveops/points/neighbours/bvh_columns.h"
#include "driveops/points/neighbours/regions.h"

namespace driveops::DRIVEOPS_ISA {

template <class Real>
void project_to_bvh_columns(Context& context, const PairSample<Real>& sample, const ProjectedRows<Real>& rows) {
  const Scratch<float> scores(context, sample.num_columns());
  if (context.is_planning()) return;
  BvhColumns chosen;
  for (int step = 0; step < 3; ++step) {
    for (int64_t column = 0; column < sample.num_columns(); ++column)
      scores[column] = chosen.has(column) ? -kInf<float> : 0;
    for (int64_t index = 0; index < sample.size(); ++index) {
      const auto pair = sample[index];
      const float residual = sample.residual(pair, chosen);
      for (int64_t column = 0; column < sample.num_columns(); ++column)
        scores[column] += residual * sample.separation(pair, column);
    }
    int64_t best = 0;
    for (int64_t column = 1; column < sample.num_columns(); ++column)
      best = scores[column] > scores[best] ? column : best;
    chosen.add(best);
  }
  Workers(context, 10.0 * static_cast<double>(rows.size())).run_ranges(rows.size(), [&](Range part, int) {
    for (int64_t row = part.begin; row < part.end; ++row) rows.write(row, chosen);
  });
}

// [leaves, columns, slots], so that a SIMD vector confirms several points. It is empty for up to three columns.
template <class Real>
class FullLeaves {
 public:
  FullLeaves(Context& context, const KdBvh<Real>& bvh, const Queries<Real>& queries)
      : leaves_(bvh.leaves),
        num_columns_(queries.num_columns),
        values_(context, num_columns_ > 3 ? bvh.total_blocks(0) * num_columns_ * kBvhWidth : 0) {
    if (values_.data() == nullptr) return;
    const Workers workers(context, 4.0 * static_cast<double>(bvh.clouds.num_rows * num_columns_));
    workers.run(bvh.clouds.num_clouds, [&](int64_t cloud, int) {
      const CloudBvh<Real> tree(bvh, cloud);
      for (int64_t leaf = 0; leaf < bvh.num_blocks(cloud, 0); ++leaf) {
        const bool exists = tree.nodes[1][leaf / kBvhWidth].min_rows[leaf % kBvhWidth] != kSentinelRow;
        if (exists) fill(tree.leaves[leaf], queries.points);
      }
    });
  }

  // Of a vector of slots.
  [[nodiscard]] DRIVEOPS_INLINE Vec<Real> keys(const WideNearest<Real>& nearest, const Leaf<Real, kBvhWidth>& leaf,
                                               int first) const {
    const Real* values = values_of(leaf) + first;
    return nearest.full_key([&](int64_t column) DRIVEOPS_INLINE_LAMBDA { return load(values + (column * kBvhWidth)); });
  }

  // A bit for each slot.
  [[nodiscard]] DRIVEOPS_INLINE unsigned confirmed(const Ball<Real>& ball, const Leaf<Real, kBvhWidth>& leaf) const {
    const Real* values = values_of(leaf);
    unsigned slots = 0;
    for_each_slot_vector<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
      const auto value_in = [&](int64_t column)
                                DRIVEOPS_INLINE_LAMBDA { return load(values + (column * kBvhWidth) + first); };
      slots |= movemask(ball.confirms(value_in)) << first;
    });
    return slots;
  }

 private:
  [[nodiscard]] DRIVEOPS_INLINE Real* values_of(const Leaf<Real, kBvhWidth>& leaf) const {
    return values_.data() + ((&leaf - leaves_) * num_columns_ * kBvhWidth);
  }

  void fill(const Leaf<Real, kBvhWidth>& leaf, const Real* points) const {
    Real* values = values_of(leaf);
    for (int slot = 0; slot < kBvhWidth; ++slot) {
      const int64_t row = leaf.rows[slot];
      for (int64_t column = 0; column < num_columns_; ++column)
        values[(column * kBvhWidth) + slot] = row == kSentinelRow ? kNaN<Real> : points[(row * num_columns_) + column];
    }
  }

  const Leaf<Real, kBvhWidth>* leaves_;
  int64_t num_columns_;
  Scratch<Real> values_;
};

}  // namespace driveops::DRIVEOPS_ISA
