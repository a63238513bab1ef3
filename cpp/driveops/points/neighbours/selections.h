// Ways for a search on the CPU to keep the k least points. Each says by `bound()` which can still matter, takes a
// leaf's candidates by `add`, and after `finish()` gives them in order.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

#include "driveops/points/neighbours/regions.h"
#include "driveops/points/tree/kd_forest.h"

namespace driveops::DRIVEOPS_ISA {

template <class Real>
struct Candidate {
  Real rank = kInfinite<Real>;
  RowFor<Real> row = -1;  // with that rank, nothing that counts precedes it
};

// For a small k: vectors that stay sorted, into which a point is shifted without a branch.
template <class Real>
class SortedVectors {
 public:
  static constexpr int kMostVectors = 8;
  static constexpr int64_t kCapacity = kMostVectors * kLanes<Real>;

  explicit SortedVectors(int64_t k) : last_(k - 1), num_vectors_(ceil_div(k, kLanes<Real>)) {}

  DRIVEOPS_INLINE void start() {
    for (int vector = 0; vector < num_vectors_; ++vector) {
      ranks_[vector] = broadcast(kInfinite<Real>);
      rows_[vector] = ~Mask<Real>{};
    }
  }

  [[nodiscard]] DRIVEOPS_INLINE Candidate<Real> bound() const { return (*this)[last_]; }

  // Each of `places` goes through one vector after the other, and pushes the greatest out into the next.
  DRIVEOPS_INLINE void add(const Real* ranks, const RowFor<Real>* rows, unsigned places) {
    Vec<Real> first_ranks = ranks_[0];
    Mask<Real> first_rows = rows_[0];
    for (; places != 0; places &= places - 1) {
      const Entries given{broadcast(ranks[std::countr_zero(places)]),
                          splat<Mask<Real>>(rows[std::countr_zero(places)])};
      Entries pushed = insert(given, given, first_ranks, first_rows);
      for (int vector = 1; vector < num_vectors_; ++vector)
        pushed = insert(given, pushed, ranks_[vector], rows_[vector]);
    }
    ranks_[0] = first_ranks;
    rows_[0] = first_rows;
  }

  // Returns how many may be read. Of those, the missing ones have a row of -1.
  [[nodiscard]] DRIVEOPS_INLINE int64_t finish() const { return last_ + 1; }

  DRIVEOPS_INLINE Candidate<Real> operator[](int64_t place) const {
    Candidate<Real> candidate;
    std::memcpy(&candidate.rank, reinterpret_cast<const char*>(ranks_) + (place * sizeof(Real)), sizeof(Real));
    std::memcpy(&candidate.row, reinterpret_cast<const char*>(rows_) + (place * sizeof(Real)), sizeof(Real));
    return candidate;
  }

 private:
  struct Entries {
    Vec<Real> ranks;
    Mask<Real> rows;
  };

  struct OneLaneOn {
    static constexpr int source(int lane, int lanes) { return lane + lanes - 1; }
  };

  // A lane that `given` precedes takes the greater of `given` and the lane before. Returns those greater ones.
  DRIVEOPS_INLINE static Entries insert(const Entries& given, const Entries& before, Vec<Real>& ranks,
                                        Mask<Real>& rows) {
    const Mask<Real> moves = precedes(given.ranks, given.rows, ranks, rows);
    const Entries greater{maximum(ranks, given.ranks), moves ? rows : given.rows};
    ranks = minimum(ranks, shuffle<OneLaneOn>(before.ranks, greater.ranks));
    rows = moves ? shuffle<OneLaneOn>(before.rows, greater.rows) : rows;
    return greater;
  }

  Vec<Real> ranks_[kMostVectors];
  Mask<Real> rows_[kMostVectors];
  int64_t last_;
  int num_vectors_;
};

// For any k: a pile that is cut back to its k least whenever it has twice as many.
template <class Real>
class Pile {
 public:
  static constexpr int64_t capacity_for(int64_t k) { return (2 * k) + kTreeWidth; }

  Pile(int64_t k, Candidate<Real>* memory) : k_(k), entries_(memory) {}

  void start() {
    size_ = 0;
    bound_ = {};
  }

  [[nodiscard]] DRIVEOPS_INLINE Candidate<Real> bound() const { return bound_; }

  DRIVEOPS_INLINE void add(const Real* ranks, const RowFor<Real>* rows, unsigned places) {
    for (; places != 0; places &= places - 1)
      entries_[size_++] = {ranks[std::countr_zero(places)], rows[std::countr_zero(places)]};
    if (size_ >= (bound_.row < 0 ? k_ : 2 * k_)) cut();
  }

  int64_t finish() {
    if (size_ > k_) cut();
    std::sort(entries_, entries_ + size_, InOrder{});
    return size_;
  }

  DRIVEOPS_INLINE Candidate<Real> operator[](int64_t place) const { return entries_[place]; }

 private:
  struct InOrder {
    bool operator()(const Candidate<Real>& first, const Candidate<Real>& second) const {
      return precedes(first.rank, first.row, second.rank, second.row);
    }
  };

  void cut() {
    std::nth_element(entries_, entries_ + k_ - 1, entries_ + size_, InOrder{});
    size_ = k_;
    bound_ = entries_[k_ - 1];
  }

  int64_t k_;
  Candidate<Real>* entries_;
  int64_t size_ = 0;
  Candidate<Real> bound_;
};

// Only counts, up to k.
template <class Real>
struct Tally {
  int64_t k;
  int64_t count = 0;

  [[nodiscard]] DRIVEOPS_INLINE Candidate<Real> bound() const { return {count < k ? kInfinite<Real> : 0, -1}; }

  DRIVEOPS_INLINE void add(const Real* /*ranks*/, const RowFor<Real>* /*rows*/, unsigned places) {
    count = minimum<int64_t>(count + std::popcount(places), k);
  }
};

}  // namespace driveops::DRIVEOPS_ISA
