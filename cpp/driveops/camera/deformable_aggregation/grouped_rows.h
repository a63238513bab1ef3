// Sums of rows whose channels are weighted by group: of features for the result, and of its gradient for theirs.
#pragma once

#include <cstdint>

#include "driveops/camera/deformable_aggregation/anchor_terms.h"

namespace driveops::DRIVEOPS_ISA {

// Rows are read so many at a time, which spares most loads and stores of their sum.
inline constexpr int kRowsAtOnce = 4;

template <class Real>
class GroupedSums {
 public:
  GroupedSums(Context& context, const AggregationSizes& sizes)
      : num_channels_(sizes.num_channels),
        num_groups_(sizes.num_groups),
        group_size_(sizes.num_channels / sizes.num_groups),
        zeros_(context, padded_channels() + kLanes<Real>),
        vectors_(context, group_size_ % kLanes<Real> == 0 ? 0 : padded_channels() / kLanes<Real>) {
    if (context.is_planning()) return;
    std::memset(zeros_.data(), 0, (padded_channels() + kLanes<Real>)*sizeof(Real));
    if (group_size_ % kLanes<Real> == 0) return;
    for (int64_t group = 0, channel = 0; group < num_groups_; ++group) {
      for (const int64_t end = channel + group_size_; channel < end; ++channel) {
        VectorGroups& vector = vectors_[channel / kLanes<Real>];
        if (channel % kLanes<Real> == 0) vector = VectorGroups{Mask<Real>{}, group};
        vector.offsets[channel % kLanes<Real>] = static_cast<int>(group - vector.first);
      }
    }
  }

  [[nodiscard]] int64_t padded_channels() const { return round_up(num_channels_, kLanes<Real>); }
  [[nodiscard]] int64_t padded_groups() const { return round_up(num_groups_, kLanes<Real>); }

  // Enough for a row, or for its weights.
  template <class T = Real>
  [[nodiscard]] const T* zeros() const {
    return reinterpret_cast<const T*>(zeros_.data());
  }

  // sum = start + the weighted rows. A vector may be read past each row's G weights.
  template <class T>
  DRIVEOPS_INLINE void add(const T* const (&rows)[kRowsAtOnce], const Real* const (&weights)[kRowsAtOnce],
                           const Real* start, Real* sum) const {
    const auto add_vector = [&](int64_t first, auto count, const auto& factors) DRIVEOPS_INLINE_LAMBDA {
      Vec<T> total = load(start + first);
#pragma GCC unroll 4
      for (int row = 0; row < kRowsAtOnce; ++row)
        total = multiply_add(factors[row], load(rows[row] + first, count), total);
      store(sum + first, total);
    };
    const auto add_groups = [&]<int kStep>(int64_t size, int64_t end) DRIVEOPS_INLINE_LAMBDA {
      for (int64_t group = 0, first = 0, group_end = size; first < end;) {
        const Vec<T> factors[] = {broadcast(weights[0][group]), broadcast(weights[1][group]),
                                  broadcast(weights[2][group]), broadcast(weights[3][group])};
#pragma GCC unroll 8
        for (int offset = 0; offset < kStep; offset += kLanes<T>) add_vector(first + offset, AllLanes{}, factors);
        first += kStep;
        if (first == group_end) {
          ++group;
          group_end += size;
        }
      }
    };
    if (group_size_ % 32 == 0) {
      add_groups.template operator()<32>(group_size_, num_channels_);
    } else if (group_size_ % kLanes<T> == 0) {
      add_groups.template operator()<kLanes<T>>(group_size_, num_channels_);
    } else {
      const VectorGroups* vector = vectors_.data();
      for_each_vector<T>(num_channels_, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        const auto spread = [&](int row) DRIVEOPS_INLINE_LAMBDA {
          return permute(load(weights[row] + vector->first), vector->offsets);
        };
        const Vec<T> factors[] = {spread(0), spread(1), spread(2), spread(3)};
        add_vector(first, count, factors);
        ++vector;
      });
    }
  }

 private:
  // The group of each lane of a vector of channels.
  struct VectorGroups {
    Mask<Real> offsets;
    int64_t first;
  };

  DRIVEOPS_INLINE static Vec<Real> permute(Vec<Real> values, Mask<Real> sources) {
#ifdef __clang__
    return __builtin_shufflevector(values, sources);
#else
    return __builtin_shuffle(values, sources);
#endif
  }

  int64_t num_channels_;
  int64_t num_groups_;
  int64_t group_size_;
  Scratch<Real> zeros_;
  Scratch<VectorGroups> vectors_;
};

// The features that an anchor's terms name.
template <class T>
class TermRows {
 public:
  TermRows(const TensorView& features, int64_t batch, const int64_t* rows, const T* zeros)
      : first_(features.as<T>() + (batch * features.strides[0])),
        stride_(features.strides[1]),
        rows_(rows),
        zeros_(zeros) {
    for (int term = 0; term < kAhead; ++term) prefetch_term(term);
  }

  // Finds the rows from `term` on, and prefetches later ones.
  DRIVEOPS_INLINE void find(int64_t term, const T* (&found)[kRowsAtOnce]) const {
#pragma GCC unroll 4
    for (int index = 0; index < kRowsAtOnce; ++index) {
      found[index] = row_of(term + index);
      prefetch_term(term + index + kAhead);
    }
  }

 private:
  static constexpr int kAhead = kSpareRows - kRowsAtOnce;

  [[nodiscard]] DRIVEOPS_INLINE const T* row_of(int64_t term) const {
    return rows_[term] == kOutside ? zeros_ : first_ + (rows_[term] * stride_);
  }

  // The hardware prefetcher follows the rest of the row.
  DRIVEOPS_INLINE void prefetch_term(int64_t term) const {
    prefetch_row_to_l1(row_of(term), 3 * kCacheLineBytes / sizeof(T));
  }

  const T* first_;
  int64_t stride_;
  const int64_t* rows_;
  const T* zeros_;
};

}  // namespace driveops::DRIVEOPS_ISA
