// An anchor's samples as terms: the distinct rows of features that they read, each with one weight for each group.
// An anchor's points lie close together, so on coarse maps most of their corners coincide.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "driveops/camera/deformable_aggregation/anchor_samples.h"

namespace driveops::DRIVEOPS_ISA {

inline constexpr int64_t kOutside = -1;  // the row of a corner outside its map
inline constexpr int kSpareRows = 12;    // so that readers can go past an anchor's last term

// The pairs of an anchor that are in view, their samples, and the terms that those make. One for each worker.
template <class Real>
class AnchorTerms {
 public:
  struct Pair {
    int64_t index;
    const FeatureLevel* levels;
  };

  struct Sample {
    Real fraction_x;
    Real fraction_y;
    Real bilinear[4];
  };

  [[nodiscard]] static int64_t bytes(const AnchorSamples<Real>& inputs) {
    return static_cast<int64_t>((inputs.pairs_per_anchor() * sizeof(Pair)) +
                                (inputs.samples_per_anchor() * (sizeof(Sample) + (8 * sizeof(int64_t)))) +
                                (kSpareRows * sizeof(int64_t)));
  }

  // `memory` has that many bytes.
  AnchorTerms(const AnchorSamples<Real>& inputs, char* memory)
      : pairs(reinterpret_cast<Pair*>(memory)),
        samples(reinterpret_cast<Sample*>(pairs + inputs.pairs_per_anchor())),
        corners(reinterpret_cast<int64_t*>(samples + inputs.samples_per_anchor())),
        rows(corners + (4 * inputs.samples_per_anchor())),
        inputs_(inputs) {
    for (uint64_t& entry : table_) entry = kEmpty;
  }

  void list(int64_t anchor) {
    const AggregationSizes sizes = inputs_.sizes();
    Pair* end = pairs;
    inputs_.for_each_in_view(anchor, [&](int64_t pair) DRIVEOPS_INLINE_LAMBDA {
      prefetch_row_to_l1(inputs_.weights(pair), sizes.num_levels * sizes.num_groups);
      *end++ = {pair, inputs_.levels(pair % sizes.num_cameras)};
      return true;
    });
    num_pairs = end - pairs;
    Sample* sample = samples;
    int64_t* corner_rows = corners;
    for (const Pair* pair = pairs; pair != end; ++pair) {
      const Real x = inputs_.location(pair->index)[0];
      const Real y = inputs_.location(pair->index)[1];
      for (int64_t level = 0; level < sizes.num_levels; ++level, ++sample, corner_rows += 4) {
        locate(pair->levels[level], x, y, *sample, corner_rows);
      }
    }
    merge(corner_rows - corners);
  }

  // Writes [num_terms, pitch]. The pitch is G rounded up to whole vectors.
  void sum_weights(Real* term_weights, int64_t pitch) const {
    const AggregationSizes sizes = inputs_.sizes();
    std::memset(term_weights, 0, num_terms * pitch * sizeof(Real));
    for_each_vector<Real>(sizes.num_groups, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      const Sample* sample = samples;
      const int64_t* terms = corners;
      for (const Pair *pair = pairs, *end = pairs + num_pairs; pair != end; ++pair) {
        const Real* weights = inputs_.weights(pair->index) + first;
        for (int64_t level = 0; level < sizes.num_levels; ++level, ++sample, terms += 4) {
          const Vec<Real> weight = load(weights + (level * sizes.num_groups), count);
#pragma GCC unroll 4
          for (int corner = 0; corner < 4; ++corner) {
            accumulate(term_weights + (terms[corner] * pitch) + first, broadcast(sample->bilinear[corner]), weight);
          }
        }
      }
    });
  }

  // For a sum that reads a row of zeros outside the maps, which would turn an infinite weight into NaN.
  void clear_outside_weights(Real* term_weights, int64_t pitch) const {
    if (!may_reach_outside_) return;
    const int64_t* const end = rows + num_terms;
    for (const int64_t* row = rows; (row = std::find(row, end, kOutside)) != end; ++row) {
      std::fill_n(term_weights + ((row - rows) * pitch), pitch, Real{0});
    }
  }

  Pair* pairs;
  Sample* samples;   // [num_pairs, L]
  int64_t* corners;  // [num_pairs, L, 4]: the term of each
  int64_t* rows;     // of each term, then kSpareRows outside
  int64_t num_pairs = 0;
  int64_t num_terms = 0;

 private:
  static constexpr int64_t kEntries = 1024;
  static constexpr uint64_t kEmpty = uint64_t{1} << 63;

  // LevelSample for a location in view, with a lane for each corner.
  DRIVEOPS_INLINE static void locate(const FeatureLevel level, Real x, Real y, Sample& sample, int64_t* rows) {
    using Four = VectorOf<Real, 4>;
    using Flags = decltype(Four{} < Four{});
    const auto width = static_cast<Real>(level.width);
    const auto height = static_cast<Real>(level.height);
    const Four sides{width, width, height, height};
    const Four position = (Four{x, x, y, y} * sides) - Real{0.5};
    const auto lower = to_ints(position) + to_ints(position < 0);  // since it is above -1
    const Four fraction = position - __builtin_convertvector(lower, Four);
    const Four pixel = __builtin_convertvector(lower, Four) + Four{0, 1, 0, 1};
    const Four weight = Four{0, 1, 0, 1} != 0 ? fraction : 1 - fraction;  // left, right, upper, lower
    const Flags outside = (pixel < 0) | (pixel >= sides);
    const Four bilinear =
        Four{weight[0], weight[1], weight[0], weight[1]} * Four{weight[2], weight[2], weight[3], weight[3]};
    const int64_t first = level.start + (lower[2] * level.width) + lower[0];
    const auto corner_rows =
        (first + VectorOf<int64_t, 4>{0, 1, 0, 1} + (VectorOf<int64_t, 4>{0, 0, -1, -1} & level.width)) |
        __builtin_convertvector(Flags{outside[0], outside[1], outside[0], outside[1]} |
                                    Flags{outside[2], outside[2], outside[3], outside[3]},
                                VectorOf<int64_t, 4>);
    std::memcpy(rows, &corner_rows, sizeof(corner_rows));
    std::memcpy(sample.bilinear, &bilinear, sizeof(bilinear));
    sample.fraction_x = fraction[0];
    sample.fraction_y = fraction[2];
  }

  // Replaces each corner's row by its term. A direct-mapped table holds (row << 24) + term, so that subtracting the
  // row leaves a known term, or else a huge number. A row that was displaced just gets a second term.
  void merge(int64_t num_corners) {
    int64_t* const terms = corners;
    int64_t* const distinct = rows;
    uint64_t count = 0;
    for (int64_t corner = 0; corner < num_corners; ++corner) {
      const int64_t row = terms[corner];
      const uint64_t tag = static_cast<uint64_t>(row) << 24;
      uint64_t& entry = table_[row & (kEntries - 1)];
      const uint64_t known = entry - tag;
      const uint64_t term = minimum(known, count);
      entry = tag + term;
      terms[corner] = static_cast<int64_t>(term);
      distinct[count] = row;
      count += known >= count ? 1 : 0;
    }
    may_reach_outside_ = table_[kOutside & (kEntries - 1)] != kEmpty;
#pragma GCC unroll 4
    for (uint64_t term = 0; term < count; ++term) table_[distinct[term] & (kEntries - 1)] = kEmpty;
    for (int spare = 0; spare < kSpareRows; ++spare) distinct[count + spare] = kOutside;
    num_terms = static_cast<int64_t>(count);
  }

  uint64_t table_[kEntries];
  bool may_reach_outside_ = false;
  const AnchorSamples<Real>& inputs_;
};

}  // namespace driveops::DRIVEOPS_ISA
