// Ways for a search on the CPU to keep the k least points. Each says by `bound()` which can still matter, takes a
// leaf's candidates by `add`, and after `finish()` gives them in order.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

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

  DRIVEOPS_INLINE explicit SortedVectors(int64_t k) : last_(k - 1), num_vectors_(ceil_div(k, kLanes<Real>)) {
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

// For any k, by distance: a pile that is cut back to its k least whenever it has twice as many.
template <class Real>
class Pile {
 public:
  using Element = Candidate<Real>;

  static int64_t memory_for(int64_t k, int64_t /*most_points*/) { return (2 * k) + kTreeWidth; }

  Pile(int64_t k, Range /*rows*/, Candidate<Real>* memory) : k_(k), entries_(memory) {}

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

// For any k, where all ranks are 0: a bit for each row of the cloud, which needs no sorting. Two more levels of bits
// say which words are in use. It is cut back like a Pile. Its memory is zeros before and after, but for the list at its
// start.
template <class Real>
class RowBits {
 public:
  using Element = uint64_t;

  static int64_t memory_for(int64_t k, int64_t most_points) {
    return k + words_on(0, most_points) + words_on(1, most_points) + words_on(2, most_points);
  }

  RowBits(int64_t k, Range rows, uint64_t* memory) : k_(k), rows_(rows), list_(memory) {
    words_[0] = memory + k;
    for (int level = 1; level < 3; ++level) words_[level] = words_[level - 1] + words_on(level - 1, rows.size());
  }

  [[nodiscard]] DRIVEOPS_INLINE Candidate<Real> bound() const { return bound_; }

  DRIVEOPS_INLINE void add(const Real* /*ranks*/, const RowFor<Real>* rows, unsigned places) {
    size_ += std::popcount(places);
    for (const int64_t first = rows_.begin; places != 0; places &= places - 1)
      insert(rows[std::countr_zero(places)] - first);
    if (size_ >= 2 * k_) cut();
  }

  // Moves the first k into the list, and clears all bits.
  int64_t finish() {
    int64_t count = 0;
    const auto drain = [&](int level, int64_t word, const auto& body) DRIVEOPS_INLINE_LAMBDA {
      for (uint64_t bits = std::exchange(words_[level][word], 0); bits != 0; bits &= bits - 1)
        body((word * 64) + std::countr_zero(bits));
    };
    const auto keep = [&count, k = k_, list = list_](int64_t row) DRIVEOPS_INLINE_LAMBDA {
      if (count < k) list[count++] = row;
    };
    for (int64_t top = 0; top < words_on(2, rows_.size()); ++top) {
      drain(2, top, [&](int64_t middle) DRIVEOPS_INLINE_LAMBDA {
        drain(1, middle, [&](int64_t word) DRIVEOPS_INLINE_LAMBDA { drain(0, word, keep); });
      });
    }
    return count;
  }

  DRIVEOPS_INLINE Candidate<Real> operator[](int64_t place) const {
    return {0, static_cast<RowFor<Real>>(rows_.begin + list_[place])};
  }

 private:
  DRIVEOPS_INLINE static int64_t words_on(int level, int64_t num_rows) { return (num_rows >> (6 * (level + 1))) + 1; }

  DRIVEOPS_INLINE void insert(uint64_t row) {
    for (int level = 0; level < 3; ++level, row /= 64) {
      uint64_t& word = words_[level][row / 64];
      if (std::exchange(word, word | (uint64_t{1} << (row % 64))) != 0) return;
    }
  }

  void cut() {
    size_ = finish();
    for (int64_t place = 0; place < size_; ++place) insert(list_[place]);
    bound_ = (*this)[size_ - 1];
  }

  int64_t k_;
  Range rows_;
  uint64_t* list_;
  uint64_t* words_[3] = {};
  int64_t size_ = 0;
  Candidate<Real> bound_;
};

// For any k, where all ranks are 0 and the points come by rising row.
template <class Real>
class RowList {
 public:
  // `memory` has room for a leaf more than k.
  RowList(int64_t k, RowFor<Real>* memory) : k_(k), list_(memory) {}

  [[nodiscard]] DRIVEOPS_INLINE Candidate<Real> bound() const { return {size_ < k_ ? kInfinite<Real> : 0, -1}; }

  DRIVEOPS_INLINE void add(const Real* /*ranks*/, const RowFor<Real>* rows, unsigned places) {
    for_each_part<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
      size_ += store_chosen(list_ + size_, load_rows<Real>(rows + first), places >> first);
    });
  }

  [[nodiscard]] int64_t finish() const { return std::min(size_, k_); }

  DRIVEOPS_INLINE Candidate<Real> operator[](int64_t place) const { return {0, list_[place]}; }

 private:
  int64_t k_;
  RowFor<Real>* list_;
  int64_t size_ = 0;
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
