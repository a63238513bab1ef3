// Points of more than three columns on the CPU: the choice of the tree's columns, and the leaves with all of theirs.
#pragma once

#include <cstdint>

#include "driveops/core/workers.h"
#include "driveops/points/neighbours/regions.h"
#include "driveops/points/neighbours/tree_columns.h"
#include "driveops/points/tree/kd_forest.h"

namespace driveops::DRIVEOPS_ISA {

template <class Real>
void keep_tree_columns(Context& context, const PairSample<Real>& sample, const NarrowedRows<Real>& rows) {
  const Scratch<float> worths(context, sample.num_columns());
  TreeColumns chosen;
  for (int turn = 0; turn < 3; ++turn) {
    for (int64_t column = 0; column < sample.num_columns(); ++column)
      worths[column] = chosen.has(column) ? -kInfinite<float> : 0;
    for (int64_t index = 0; index < sample.size(); ++index) {
      const auto pair = sample[index];
      const float need = sample.need(pair, chosen);
      for (int64_t column = 0; column < sample.num_columns(); ++column)
        worths[column] += need * sample.parting(pair, column);
    }
    int64_t best = 0;
    for (int64_t column = 1; column < sample.num_columns(); ++column)
      best = worths[column] > worths[best] ? column : best;
    chosen.add(best);
  }
  Workers(context, 10.0 * static_cast<double>(rows.size())).run_ranges(rows.size(), [&](Range part, int) {
    for (int64_t row = part.begin; row < part.end; ++row) rows.write(row, chosen);
  });
}

// [leaves, columns, places], so that a vector confirms several points. It is empty for up to three columns.
template <class Real>
class WideLeaves {
 public:
  WideLeaves(Context& context, const KdForest<Real>& forest, const Queries<Real>& queries)
      : leaves_(forest.leaves),
        num_columns_(queries.num_columns),
        values_(context, num_columns_ > 3 ? forest.num_slots(0) * num_columns_ * kTreeWidth : 0) {
    if (values_.data() == nullptr) return;
    const Workers workers(context, 4.0 * static_cast<double>(forest.clouds.num_rows * num_columns_));
    workers.run(forest.clouds.num_clouds, [&](int64_t cloud, int) {
      const Tree<Real> tree(forest, cloud);
      for (int64_t leaf = 0; leaf < forest.num_blocks(cloud, 0); ++leaf) {
        const bool exists = tree.nodes[1][leaf / kTreeWidth].first_rows[leaf % kTreeWidth] != kPastAllRows;
        if (exists) fill(tree.leaves[leaf], queries.points);
      }
    });
  }

  // A bit for each place.
  [[nodiscard]] DRIVEOPS_INLINE unsigned confirmed(const Ball<Real>& ball, const Leaf<Real, kTreeWidth>& leaf) const {
    const Real* values = values_of(leaf);
    unsigned places = 0;
    for_each_part<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
      const auto value_in = [&](int64_t column)
                                DRIVEOPS_INLINE_LAMBDA { return load(values + (column * kTreeWidth) + first); };
      places |= set_lanes(ball.confirms(value_in)) << first;
    });
    return places;
  }

 private:
  [[nodiscard]] DRIVEOPS_INLINE Real* values_of(const Leaf<Real, kTreeWidth>& leaf) const {
    return values_.data() + ((&leaf - leaves_) * num_columns_ * kTreeWidth);
  }

  void fill(const Leaf<Real, kTreeWidth>& leaf, const Real* points) const {
    Real* values = values_of(leaf);
    for (int place = 0; place < kTreeWidth; ++place) {
      const int64_t row = leaf.rows[place];
      for (int64_t column = 0; column < num_columns_; ++column)
        values[(column * kTreeWidth) + place] = row == kPastAllRows ? 0 : points[(row * num_columns_) + column];
    }
  }

  const Leaf<Real, kTreeWidth>* leaves_;
  int64_t num_columns_;
  Scratch<Real> values_;
};

}  // namespace driveops::DRIVEOPS_ISA
