// How a warp keeps the least of the points that it meets. Lane i has the i-th place and every 32nd after it, so no
// memory passes between lanes. All lanes make each call, and `counts` only for a point that precedes `bound()`.
#pragma once

#include <cstdint>

#include "driveops/core/cuda/block.cuh"
#include "driveops/points/neighbours/regions.h"

namespace driveops::gpu {

template <class Real>
struct Candidate {
  Real rank = kInfinite<Real>;
  int32_t row = -1;  // with that rank, nothing that counts precedes it

  [[nodiscard]] __device__ __forceinline__ bool precedes(const Candidate& other) const {
    return driveops::precedes(rank, row, other.rank, other.row);
  }
  // Field by field, since a choice between two objects would put both on the stack.
  __device__ __forceinline__ static Candidate choose(bool takes_first, Candidate first, Candidate second) {
    return {takes_first ? first.rank : second.rank, takes_first ? first.row : second.row};
  }
  [[nodiscard]] __device__ __forceinline__ Candidate of_lane(int lane) const {
    return {__shfl_sync(kWholeWarp, rank, lane), __shfl_sync(kWholeWarp, row, lane)};
  }
};

// The k least so far, for a k above 0. `rows` has room for k, and so has `ranks` unless all that count are 0.
// Each point is inserted in its place, so the cost grows as k^2.
template <class Real>
class SortedLanes {
 public:
  __device__ __forceinline__ SortedLanes(int64_t k, int64_t* rows, Real* ranks) : k_(k), rows_(rows), ranks_(ranks) {}

  [[nodiscard]] __device__ __forceinline__ Candidate<Real> bound() const { return bound_; }

  __device__ __forceinline__ void add(const Candidate<Real>& own, bool counts) {
    for (unsigned lanes = __ballot_sync(kWholeWarp, counts); lanes != 0;) {
      const int lane = first_lane(lanes);
      insert(own.of_lane(lane));
      lanes = __ballot_sync(kWholeWarp, counts && lane_index() > lane && own.precedes(bound_));
    }
  }

  __device__ __forceinline__ static void finish() {}

  // `place` is one of this lane's.
  __device__ __forceinline__ Candidate<Real> operator[](int64_t place) const {
    if (place < kWarpSize) return first_;
    if (place >= size_) return {};
    return {ranks_ == nullptr ? 0 : ranks_[place], static_cast<int32_t>(rows_[place])};
  }

 private:
  // It goes through 32 places at a time, and each time pushes the greatest on.
  __device__ __forceinline__ void insert(Candidate<Real> given) {
    const int64_t size = minimum(size_ + 1, k_);
    for (int64_t first = 0; first < size; first += kWarpSize) {
      const int64_t place = first + lane_index();
      Candidate<Real> own = (*this)[place];
      const bool moves = given.precedes(own);
      const Candidate<Real> before =
          Candidate<Real>::choose(moves, own, given).of_lane((lane_index() + kWarpSize - 1) % kWarpSize);
      if (moves) own = Candidate<Real>::choose(lane_index() == 0, given, before);
      if (first == 0) {
        first_ = own;
      } else if (moves && place < size) {
        rows_[place] = own.row;
        if (ranks_ != nullptr) ranks_[place] = own.rank;
      }
      if (first + kWarpSize < size) {
        given = before.of_lane(0);
      } else if (size == k_) {
        bound_ = own.of_lane(static_cast<int>(k_ - 1 - first));
      }
    }
    size_ = size;
  }

  int64_t k_;
  int64_t* rows_;
  Real* ranks_;
  int64_t size_ = 0;
  Candidate<Real> first_;
  Candidate<Real> bound_;
};

// The same for a k of 32 or more, at a cost that grows as k log^2 k. It piles points up as they come, and when there is
// no more room it sorts them and keeps k. `capacity` is 2 k, or enough for all that can come. Without `kHasRanks`, all
// that count are 0.
template <class Real, bool kHasRanks>
class Pile {
 public:
  __device__ __forceinline__ Pile(int64_t k, int64_t capacity, int32_t* rows, Real* ranks)
      : k_(k), capacity_(capacity), rows_(rows), ranks_(ranks) {}

  [[nodiscard]] __device__ __forceinline__ Candidate<Real> bound() const { return bound_; }

  __device__ __forceinline__ void add(const Candidate<Real>& own, bool counts) {
    const unsigned lanes = __ballot_sync(kWholeWarp, counts);
    if (lanes == 0) return;
    if (size_ + __popc(lanes) > capacity_) {
      finish();
      bound_ = of_lane((*this)[((k_ - 1) / kWarpSize * kWarpSize) + lane_index()], (k_ - 1) % kWarpSize);
    }
    const auto turn = static_cast<int>((lane_index() - size_) & (kWarpSize - 1));
    const int64_t place = size_ + turn;
    size_ += __popc(lanes);
    store(place, of_lane(own, nth_lane(lanes, turn)));
  }

  // Leaves the k least in order. It is a bitonic sort whose steps all move the lesser point down, so the places past
  // the last need no memory.
  __device__ __forceinline__ void finish() {
    for (int64_t first = 0; first < size_; first += kWarpSize) {
      Candidate<Real> own = (*this)[first + lane_index()];
#pragma unroll 1
      for (int span = 2; span <= kWarpSize; span *= 2) own = merge_lanes(order_lanes(own, span - 1), span / 4);
      store(first + lane_index(), own);
    }
    for (int64_t half = kWarpSize; half < size_; half *= 2) {
      order_mirrored(half);
      for (int64_t distance = half / 2; distance >= kWarpSize; distance /= 2) order_apart(distance);
      for (int64_t first = 0; first < size_; first += kWarpSize)
        store(first + lane_index(), merge_lanes((*this)[first + lane_index()], kWarpSize / 2));
    }
    size_ = minimum(size_, k_);
  }

  // `place` is one of this lane's.
  __device__ __forceinline__ Candidate<Real> operator[](int64_t place) const {
    if (place >= size_) return {};
    return {kHasRanks ? ranks_[place] : 0, rows_[place]};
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
    if (kHasRanks) return own.of_lane(lane);
    const int32_t row = __shfl_sync(kWholeWarp, own.row, lane);
    return {row < 0 ? kInfinite<Real> : 0, row};
  }

  // Of two lanes that differ in these bits, the lower gets the lesser point.
  __device__ __forceinline__ static Candidate<Real> order_lanes(const Candidate<Real>& own, int bits) {
    const int partner = lane_index() ^ bits;
    const Candidate<Real> other = of_lane(own, partner);
    return Candidate<Real>::choose(own.precedes(other) == (lane_index() < partner), own, other);
  }

  // Sorts each bitonic run of 2 `distance` lanes.
  __device__ __forceinline__ static Candidate<Real> merge_lanes(Candidate<Real> own, int distance) {
    for (; distance > 0; distance /= 2) own = order_lanes(own, distance);
    return own;
  }

  // Orders the places that mirror each other in each run of 2 `half`.
  __device__ __forceinline__ void order_mirrored(int64_t half) {
    const int mirror = kWarpSize - 1 - lane_index();
    for (int64_t first = half; first < size_; first = (first + kWarpSize) | half) {
      const int64_t high_place = first + lane_index();
      const int64_t low_place = high_place ^ ((2 * half) - kWarpSize);
      const Candidate<Real> low = (*this)[low_place];
      const Candidate<Real> high = (*this)[high_place];
      const Candidate<Real> above = of_lane(high, mirror);
      const Candidate<Real> below = of_lane(low, mirror);
      if (above.precedes(low)) store(low_place, above);
      if (high.precedes(below)) store(high_place, below);
    }
  }

  // Orders the places that differ in the bit `distance`, which are the same lane's.
  __device__ __forceinline__ void order_apart(int64_t distance) {
    for (int64_t place = distance + lane_index(); place < size_; place = (place + kWarpSize) | distance) {
      const Candidate<Real> low = (*this)[place - distance];
      const Candidate<Real> high = (*this)[place];
      if (!high.precedes(low)) continue;
      store(place - distance, high);
      store(place, low);
    }
  }

  __device__ __forceinline__ void store(int64_t place, const Candidate<Real>& point) {
    if (place >= size_) return;
    rows_[place] = point.row;
    if (kHasRanks) ranks_[place] = point.rank;
  }

  int64_t k_;
  int64_t capacity_;
  int32_t* rows_;
  Real* ranks_;
  int64_t size_ = 0;
  Candidate<Real> bound_;
};

// Only counts, up to k.
template <class Real>
struct Tally {
  int64_t k;
  int64_t count = 0;

  [[nodiscard]] __device__ __forceinline__ Candidate<Real> bound() const {
    return {count < k ? kInfinite<Real> : 0, -1};
  }

  __device__ __forceinline__ void add(const Candidate<Real>& /*own*/, bool counts) {
    count = minimum<int64_t>(count + __popc(__ballot_sync(kWholeWarp, counts)), k);
  }
};

}  // namespace driveops::gpu
