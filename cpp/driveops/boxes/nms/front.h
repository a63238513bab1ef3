// The best boxes in play. One that meets none before it is sure to be kept, so all such can suppress at once.
#pragma once

#include <cstdint>

#include "driveops/boxes/nms/box_tree.h"
#include "driveops/core/cpu/simd.h"

namespace driveops::DRIVEOPS_ISA {

class Front {
 public:
  static constexpr int kCapacity = 256;

  [[nodiscard]] int size() const { return size_; }

  // In the order of rank.
  void add(int32_t rank, const BoxTree::Entry& entry) {
    for (int side = 0; side < 4; ++side) sides_[side][size_] = entry.sides[side];
    labels_[size_] = static_cast<float>(entry.label);  // labels that round alike only wait longer
    ranks_[size_++] = rank;
  }

  // Calls `take(rank)` for the sure ones, of which the first is always one.
  template <class Take>
  DRIVEOPS_INLINE void for_each_sure(const Take& take) const {
    for (int box = 0; box < size_; ++box) {
      if (!meets_earlier(box)) take(ranks_[box]);
    }
  }

  template <class IsInPlay>
  DRIVEOPS_INLINE void keep_only(const IsInPlay& is_in_play) {
    int count = 0;
    for (int box = 0; box < size_; ++box) {
      for (auto& side : sides_) side[count] = side[box];
      labels_[count] = labels_[box];
      ranks_[count] = ranks_[box];
      count += static_cast<int>(is_in_play(ranks_[box]));
    }
    size_ = count;
  }

 private:
  [[nodiscard]] DRIVEOPS_INLINE bool meets_earlier(int box) const {
    const Vec<float> label = broadcast(labels_[box]);
    for (int first = 0; first < box; first += kLanes<float>) {
      const auto meet_along = [&](int low) DRIVEOPS_INLINE_LAMBDA {
        return at_most(load(sides_[low] + first), broadcast(sides_[low + 1][box])) &
               at_most(broadcast(sides_[low][box]), load(sides_[low + 1] + first));
      };
      const Vec<float> labels = load(labels_ + first);
      const unsigned met = set_lanes(meet_along(0) & meet_along(2) & at_most(labels, label) & at_most(label, labels));
      if ((met & ((1U << minimum<int>(box - first, kLanes<float>)) - 1)) != 0) return true;
    }
    return false;
  }

  alignas(kVectorBytes) float sides_[4][kCapacity] = {};
  alignas(kVectorBytes) float labels_[kCapacity] = {};
  int32_t ranks_[kCapacity] = {};
  int size_ = 0;
};

}  // namespace driveops::DRIVEOPS_ISA
