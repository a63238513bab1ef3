// Warp-level top-k selection: the k smallest points by key and then by row. Lane i owns slot i and every 32nd after it,
// so lanes exchange only by shuffles. All lanes make each call. `is_hit` may be true only for a point of the region
// that precedes `threshold()`.
#pragma once

#include <cstdint>

#include "driveops/core/cuda/block.cuh"
#include "driveops/points/neighbours/regions.h"

namespace driveops::gpu {

template <class Real>
struct Candidate {
  Real key = kInf<Real>;
  int32_t row = -1;  // with that key, no point of the region precedes it

  [[nodiscard]] __device__ __forceinline__ bool precedes(const Candidate& other) const {
    return driveops::precedes(key, row, other.key, other.row);
  }
  // Field by field, since a choice between two objects would put both in local memory.
  __device__ __forceinline__ static Candidate choose(bool takes_first, Candidate first, Candidate second) {
    return {takes_first ? first.key : second.key, takes_first ? first.row : second.row};
  }
  [[nodiscard]] __device__ __forceinline__ Candidate of_lane(int lane) const {
    return {__shfl_sync(kFullWarpMask, key, lane), __shfl_sync(kFullWarpMask, row, lane)};
  }
};

// An insertion sort across the lanes, for a k above 0, whose cost grows as k^2. `rows` holds k, and so does `keys`
// unless all keys are 0.
template <class Real>
class InsertionTopK {
 public:
  __device__ __forceinline__ InsertionTopK(int64_t k, int64_t* rows, Real* keys) : k_(k), rows_(rows), keys_(keys) {}

  [[nodiscard]] __device__ __forceinline__ Candidate<Real> threshold() const { return threshold_; }

  __device__ __forceinline__ void add(const Candidate<Real>& own, bool is_hit) {
    for (unsigned lanes = __ballot_sync(kFullWarpMask, is_hit); lanes != 0;) {
      const int lane = first_lane(lanes);
      insert(own.of_lane(lane));
      lanes = __ballot_sync(kFullWarpMask, is_hit && lane_index() > lane && own.precedes(threshold_));
    }
  }

  __device__ __forceinline__ static void finish() {}

  // `slot` is one of this lane's.
  __device__ __forceinline__ Candidate<Real> operator[](int64_t slot) const {
    if (slot < kWarpSize) return first_;
    if (slot >= size_) return {};
    return {keys_ == nullptr ? 0 : keys_[slot], static_cast<int32_t>(rows_[slot])};
  }

 private:
  // It goes through 32 slots at a time, and each time pushes the largest entry on.
  __device__ __forceinline__ void insert(Candidate<Real> given) {
    const int64_t size = minimum(size_ + 1, k_);
    for (int64_t first = 0; first < size; first += kWarpSize) {
      const int64_t slot = first + lane_index();
      Candidate<Real> own = (*this)[slot];
      const bool moves = given.precedes(own);
      const Candidate<Real> before =
          Candidate<Real>::choose(moves, own, given).of_lane((lane_index() + kWarpSize - 1) % kWarpSize);
      if (moves) own = Candidate<Real>::choose(lane_index() == 0, given, before);
      if (first == 0) {
        first_ = own;
      } else if (moves && slot < size) {
        rows_[slot] = own.row;
        if (keys_ != nullptr) keys_[slot] = own.key;
      }
      if (first + kWarpSize < size) {
        given = before.of_lane(0);
      } else if (size == k_) {
        threshold_ = own.of_lane(static_cast<int>(k_ - 1 - first));
      }
    }
    size_ = size;
  }

  int64_t k_;
  int64_t* rows_;
  Real* keys_;
  int64_t size_ = 0;
  Candidate<Real> first_;
  Candidate<Real> threshold_;
};

// For a k of 32 or more, at a cost that grows as k log^2 k. It appends points to a buffer, and when that is full a
// bitonic sort keeps k. `capacity` is 2 k, or enough for all that can come. Without `kHasKeys`, all keys are 0.
template <class Real, bool kHasKeys>
class BufferedTopK {
 public:
  __device__ __forceinline__ BufferedTopK(int64_t k, int64_t capacity, int32_t* rows, Real* keys)
      : k_(k), capacity_(capacity), rows_(rows), keys_(keys) {}

  [[nodiscard]] __device__ __forceinline__ Candidate<Real> threshold() const { return threshold_; }

  __device__ __forceinline__ void add(const Candidate<Real>& own, bool is_hit) {
    const unsigned lanes = __ballot_sync(kFullWarpMask, is_hit);
    if (lanes == 0) return;
    if (size_ + __popc(lanes) > capacity_) {
      finish();
      threshold_ = of_lane((*this)[((k_ - 1) / kWarpSize * kWarpSize) + lane_index()], (k_ - 1) % kWarpSize);
    }
    const auto lane_offset = static_cast<int>((lane_index() - size_) & (kWarpSize - 1));
    const int64_t slot = size_ + lane_offset;
    size_ += __popc(lanes);
    store(slot, of_lane(own, nth_lane(lanes, lane_offset)));
  }

  // Leaves the k smallest in order. All steps of this bitonic network move the smaller point down, so the slots past
  // the last need no memory.
  __device__ __forceinline__ void finish() {
    for (int64_t first = 0; first < size_; first += kWarpSize) {
      Candidate<Real> own = (*this)[first + lane_index()];
#pragma unroll 1
      for (int span = 2; span <= kWarpSize; span *= 2) own = merge_lanes(compare_exchange(own, span - 1), span / 4);
      store(first + lane_index(), own);
    }
    for (int64_t half = kWarpSize; half < size_; half *= 2) {
      compare_mirrored(half);
      for (int64_t distance = half / 2; distance >= kWarpSize; distance /= 2) compare_strided(distance);
      for (int64_t first = 0; first < size_; first += kWarpSize)
        store(first + lane_index(), merge_lanes((*this)[first + lane_index()], kWarpSize / 2));
    }
    size_ = minimum(size_, k_);
  }

  // `slot` is one of this lane's.
  __device__ __forceinline__ Candidate<Real> operator[](int64_t slot) const {
    if (slot >= size_) return {};
    return {kHasKeys ? keys_[slot] : 0, rows_[slot]};
  }

 private:
  // The lane of a ballot that has `count` lower ones in it. Any lane if there is none.
  __device__ __forceinline__ static int nth_lane(unsigned ballot, int count) {
    int lane = 0;
#pragma unroll
    for (int step = kWarpSize / 2; step > 0; step /= 2)
      lane += __popc(ballot & ((1U << (lane + step)) - 1)) <= count ? step : 0;
    return lane;
  }

  __device__ __forceinline__ static Candidate<Real> of_lane(const Candidate<Real>& own, int lane) {
    if (kHasKeys) return own.of_lane(lane);
    const int32_t row = __shfl_sync(kFullWarpMask, own.row, lane);
    return {row < 0 ? kInf<Real> : 0, row};
  }

  // Of two lanes that differ in these bits, the lower gets the smaller point.
  __device__ __forceinline__ static Candidate<Real> compare_exchange(const Candidate<Real>& own, int bits) {
    const int partner = lane_index() ^ bits;
    const Candidate<Real> other = of_lane(own, partner);
    return Candidate<Real>::choose(own.precedes(other) == (lane_index() < partner), own, other);
  }

  // Sorts each bitonic run of 2 `distance` lanes.
  __device__ __forceinline__ static Candidate<Real> merge_lanes(Candidate<Real> own, int distance) {
    for (; distance > 0; distance /= 2) own = compare_exchange(own, distance);
    return own;
  }

  // Compare-exchange of the slots that mirror each other in each run of 2 `half`.
  __device__ __forceinline__ void compare_mirrored(int64_t half) {
    const int mirror = kWarpSize - 1 - lane_index();
    for (int64_t first = half; first < size_; first = (first + kWarpSize) | half) {
      const int64_t high_slot = first + lane_index();
      const int64_t low_slot = high_slot ^ ((2 * half) - kWarpSize);
      const Candidate<Real> low = (*this)[low_slot];
      const Candidate<Real> high = (*this)[high_slot];
      const Candidate<Real> above = of_lane(high, mirror);
      const Candidate<Real> below = of_lane(low, mirror);
      if (above.precedes(low)) store(low_slot, above);
      if (high.precedes(below)) store(high_slot, below);
    }
  }

  // Compare-exchange of the slots that differ in the bit `distance`, which are the same lane's.
  __device__ __forceinline__ void compare_strided(int64_t distance) {
    for (int64_t slot = distance + lane_index(); slot < size_; slot = (slot + kWarpSize) | distance) {
      const Candidate<Real> low = (*this)[slot - distance];
      const Candidate<Real> high = (*this)[slot];
      if (!high.precedes(low)) continue;
      store(slot - distance, high);
      store(slot, low);
    }
  }

  __device__ __forceinline__ void store(int64_t slot, const Candidate<Real>& point) {
    if (slot >= size_) return;
    rows_[slot] = point.row;
    if (kHasKeys) keys_[slot] = point.key;
  }

  int64_t k_;
  int64_t capacity_;
  int32_t* rows_;
  Real* keys_;
  int64_t size_ = 0;
  Candidate<Real> threshold_;
};

// Only counts, up to k.
template <class Real>
struct HitCounter {
  int64_t k;
  int64_t count = 0;

  [[nodiscard]] __device__ __forceinline__ Candidate<Real> threshold() const {
    return {count < k ? kInf<Real> : 0, -1};
  }

  __device__ __forceinline__ void add(const Candidate<Real>& /*own*/, bool is_hit) {
    count = minimum<int64_t>(count + __popc(__ballot_sync(kFullWarpMask, is_hit)), k);
  }
};

}  // namespace driveops::gpu
