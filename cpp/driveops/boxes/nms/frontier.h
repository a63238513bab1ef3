// The frontier of parallel greedy NMS: the active boxes with the highest scores. A box is isolated if its AABB
// intersects no earlier one of its label. It is then certain to be kept, so all isolated boxes can suppress at once.
#pragma once

#include <cstdint>

#include "driveops/boxes/nms/box_bvh.h"
#include "driveops/core/cpu/simd.h"

namespace driveops::DRIVEOPS_ISA {

class Frontier {
 public:
  static constexpr int kCapacity = 256;

  [[nodiscard]] int size() const { return size_; }

  // In the order of rank.
  void add(int32_t rank, const BoxBvh::Entry& entry) {
    for (int side = 0; side < 4; ++side) sides_[side][size_] = entry.sides[side];
    labels_[size_] = static_cast<float>(entry.label);  // labels that round alike only wait longer
    ranks_[size_++] = rank;
  }

  // Calls `take(rank)` for the isolated boxes, which always include the first.
  template <class Take>
  DRIVEOPS_INLINE void for_each_isolated(const Take& take) const {
    for (int box = 0; box < size_; ++box) {
      if (!intersects_earlier(box)) take(ranks_[box]);
    }
  }

  template <class IsActive>
  DRIVEOPS_INLINE void keep_only(const IsActive& is_active) {
    int count = 0;
    for (int box = 0; box < size_; ++box) {
      for (auto& side : sides_) side[count] = side[box];
      labels_[count] = labels_[box];
      ranks_[count] = ranks_[box];
      count += static_cast<int>(is_active(ranks_[box]));
    }
    size_ = count;
  }

 private:
  [[nodiscard]] DRIVEOPS_INLINE bool intersects_earlier(int box) const {
    const Vec<float> label = broadcast(labels_[box]);
    for (int first = 0; first < box; first += kLanes<float>) {
      const auto intersects_along = [&](int low) DRIVEOPS_INLINE_LAMBDA {
        return less_equal(load(sides_[low] + first), broadcast(sides_[low + 1][box])) &
               less_equal(broadcast(sides_[low][box]), load(sides_[low + 1] + first));
      };
      const Vec<float> labels = load(labels_ + first);
      const unsigned hits =
          movemask(intersects_along(0) & intersects_along(2) & less_equal(labels, label) & less_equal(label, labels));
      if ((hits & ((1U << minimum<int>(box - first, kLanes<float>)) - 1)) != 0) return true;
    }
    return false;
  }

  alignas(kVectorBytes) float sides_[4][kCapacity] = {};
  alignas(kVectorBytes) float labels_[kCapacity] = {};
  int32_t ranks_[kCapacity] = {};
  int size_ = 0;
};

}  // namespace driveops::DRIVEOPS_ISA
