// Top-k selection on the CPU: the k smallest points by key and then by row. Each class gives by `threshold()` what a
// candidate must precede, takes a leaf's candidates by `add` as a mask of slots, and after `finish()` lists them.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

#include "driveops/points/bvh/kd_bvh.h"
#include "driveops/points/neighbours/regions.h"

namespace driveops::DRIVEOPS_ISA {

template <class Real>
struct Candidate {
  Real key = kInf<Real>;
  RowFor<Real> row = -1;  // with that key, no point of the region precedes it
};

// For a small k: a branchless insertion sort in SIMD vectors.
template <class Real>
class InsertionTopK {
 public:
  static constexpr int kMaxVectors = 8;
  static constexpr int64_t kCapacity = kMaxVectors * kLanes<Real>;

  DRIVEOPS_INLINE explicit InsertionTopK(int64_t k) : last_(k - 1), num_vectors_(ceil_div(k, kLanes<Real>)) {
    for (int vector = 0; vector < num_vectors_; ++vector) {
      keys_[vector] = broadcast(kInf<Real>);
      rows_[vector] = ~Mask<Real>{};
    }
  }

  [[nodiscard]] DRIVEOPS_INLINE Candidate<Real> threshold() const { return (*this)[last_]; }

  // Each of `slots` goes through one vector after the other, and pushes the largest entry out into the next.
  DRIVEOPS_INLINE void add(const Real* keys, const RowFor<Real>* rows, unsigned slots) {
    Vec<Real> first_keys = keys_[0];
    Mask<Real> min_rows = rows_[0];
    for (; slots != 0; slots &= slots - 1) {
      const Entries given{broadcast(keys[std::countr_zero(slots)]), splat<Mask<Real>>(rows[std::countr_zero(slots)])};
      Entries pushed = insert(given, given, first_keys, min_rows);
      for (int vector = 1; vector < num_vectors_; ++vector)
        pushed = insert(given, pushed, keys_[vector], rows_[vector]);
    }
    keys_[0] = first_keys;
    rows_[0] = min_rows;
  }

  // Returns how many may be read. Of those, the missing ones have a row of -1.
  [[nodiscard]] DRIVEOPS_INLINE int64_t finish() const { return last_ + 1; }

  DRIVEOPS_INLINE Candidate<Real> operator[](int64_t slot) const {
    Candidate<Real> candidate;
    std::memcpy(&candidate.key, reinterpret_cast<const char*>(keys_) + (slot * sizeof(Real)), sizeof(Real));
    std::memcpy(&candidate.row, reinterpret_cast<const char*>(rows_) + (slot * sizeof(Real)), sizeof(Real));
    return candidate;
  }

 private:
  struct Entries {
    Vec<Real> keys;
    Mask<Real> rows;
  };

  struct ShiftOneLane {
    static constexpr int source(int lane, int lanes) { return lane + lanes - 1; }
  };

  // A lane that `given` precedes takes the greater of `given` and the lane before. Returns those greater ones.
  DRIVEOPS_INLINE static Entries insert(const Entries& given, const Entries& before, Vec<Real>& keys,
                                        Mask<Real>& rows) {
    const Mask<Real> moves = precedes(given.keys, given.rows, keys, rows);
    const Entries greater{maximum(keys, given.keys), moves ? rows : given.rows};
    keys = minimum(keys, shuffle<ShiftOneLane>(before.keys, greater.keys));
    rows = moves ? shuffle<ShiftOneLane>(before.rows, greater.rows) : rows;
    return greater;
  }

  Vec<Real> keys_[kMaxVectors];
  Mask<Real> rows_[kMaxVectors];
  int64_t last_;
  int num_vectors_;
};

// For any k, by distance: an unsorted buffer that quickselect truncates to its k smallest whenever it holds 2 k.
template <class Real>
class BufferedTopK {
 public:
  using Element = Candidate<Real>;

  static int64_t memory_for(int64_t k, int64_t /*max_points*/) { return (2 * k) + kBvhWidth; }

  BufferedTopK(int64_t k, Range /*rows*/, Candidate<Real>* memory) : k_(k), entries_(memory) {}

  [[nodiscard]] DRIVEOPS_INLINE Candidate<Real> threshold() const { return threshold_; }

  DRIVEOPS_INLINE void add(const Real* keys, const RowFor<Real>* rows, unsigned slots) {
    for (; slots != 0; slots &= slots - 1)
      entries_[size_++] = {keys[std::countr_zero(slots)], rows[std::countr_zero(slots)]};
    if (size_ >= (threshold_.row < 0 ? k_ : 2 * k_)) truncate();
  }

  int64_t finish() {
    if (size_ > k_) truncate();
    std::sort(entries_, entries_ + size_, InOrder{});
    return size_;
  }

  DRIVEOPS_INLINE Candidate<Real> operator[](int64_t slot) const { return entries_[slot]; }

 private:
  struct InOrder {
    bool operator()(const Candidate<Real>& first, const Candidate<Real>& second) const {
      return precedes(first.key, first.row, second.key, second.row);
    }
  };

  void truncate() {
    std::nth_element(entries_, entries_ + k_ - 1, entries_ + size_, InOrder{});
    size_ = k_;
    threshold_ = entries_[k_ - 1];
  }

  int64_t k_;
  Candidate<Real>* entries_;
  int64_t size_ = 0;
  Candidate<Real> threshold_;
};

// For any k, where all keys are 0: a three-level bitmap of the cloud's rows, which needs no sort. The upper levels say
// which words are in use. It is truncated like a BufferedTopK. Its memory is zeros before and after, but for the list
// at its start.
template <class Real>
class BitmapTopK {
 public:
  using Element = uint64_t;

  static int64_t memory_for(int64_t k, int64_t max_points) {
    return k + words_on(0, max_points) + words_on(1, max_points) + words_on(2, max_points);
  }

  BitmapTopK(int64_t k, Range rows, uint64_t* memory) : k_(k), rows_(rows), list_(memory) {
    words_[0] = memory + k;
    for (int level = 1; level < 3; ++level) words_[level] = words_[level - 1] + words_on(level - 1, rows.size());
  }

  [[nodiscard]] DRIVEOPS_INLINE Candidate<Real> threshold() const { return threshold_; }

  DRIVEOPS_INLINE void add(const Real* /*keys*/, const RowFor<Real>* rows, unsigned slots) {
    size_ += std::popcount(slots);
    for (const int64_t first = rows_.begin; slots != 0; slots &= slots - 1)
      insert(rows[std::countr_zero(slots)] - first);
    if (size_ >= 2 * k_) truncate();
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

  DRIVEOPS_INLINE Candidate<Real> operator[](int64_t slot) const {
    return {0, static_cast<RowFor<Real>>(rows_.begin + list_[slot])};
  }

 private:
  DRIVEOPS_INLINE static int64_t words_on(int level, int64_t num_rows) { return (num_rows >> (6 * (level + 1))) + 1; }

  DRIVEOPS_INLINE void insert(uint64_t row) {
    for (int level = 0; level < 3; ++level, row /= 64) {
      uint64_t& word = words_[level][row / 64];
      if (std::exchange(word, word | (uint64_t{1} << (row % 64))) != 0) return;
    }
  }

  void truncate() {
    size_ = finish();
    for (int64_t slot = 0; slot < size_; ++slot) insert(list_[slot]);
    threshold_ = (*this)[size_ - 1];
  }

  int64_t k_;
  Range rows_;
  uint64_t* list_;
  uint64_t* words_[3] = {};
  int64_t size_ = 0;
  Candidate<Real> threshold_;
};

// For any k, where all keys are 0 and the points come by ascending row: stream compaction.
template <class Real>
class FirstK {
 public:
  // `memory` holds k rows and one leaf more.
  FirstK(int64_t k, RowFor<Real>* memory) : k_(k), list_(memory) {}

  [[nodiscard]] DRIVEOPS_INLINE Candidate<Real> threshold() const { return {size_ < k_ ? kInf<Real> : 0, -1}; }

  DRIVEOPS_INLINE void add(const Real* /*keys*/, const RowFor<Real>* rows, unsigned slots) {
    for_each_slot_vector<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
      size_ += compress_store(list_ + size_, load_rows<Real>(rows + first), slots >> first);
    });
  }

  [[nodiscard]] int64_t finish() const { return std::min(size_, k_); }

  DRIVEOPS_INLINE Candidate<Real> operator[](int64_t slot) const { return {0, list_[slot]}; }

 private:
  int64_t k_;
  RowFor<Real>* list_;
  int64_t size_ = 0;
};

// Only counts, up to k.
template <class Real>
struct HitCounter {
  int64_t k;
  int64_t count = 0;

  [[nodiscard]] DRIVEOPS_INLINE Candidate<Real> threshold() const { return {count < k ? kInf<Real> : 0, -1}; }

  DRIVEOPS_INLINE void add(const Real* /*keys*/, const RowFor<Real>* /*rows*/, unsigned slots) {
    count = minimum<int64_t>(count + std::popcount(slots), k);
  }
};

}  // namespace driveops::DRIVEOPS_ISA
