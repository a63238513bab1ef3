// The gradients of an anchor's locations and weights, from one dot product for each of its terms and each group.
#pragma once

#include <cstdint>
#include <cstring>

#include "driveops/camera/deformable_aggregation/grouped_rows.h"
#include "driveops/core/cpu/stream.h"
#include "driveops/core/cpu/transpose.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {

// The dot products of kRowsAtOnce rows with `gradient` in each group, as [kRowsAtOnce, G] vectors whose lanes sum to
// them.
template <int kStep, class T, class Real = RealOf<T>>
DRIVEOPS_INLINE void multiply_groups(const T* const (&rows)[kRowsAtOnce], const Real* gradient, int64_t num_groups,
                                     int64_t group_size, Vec<T>* products) {
  for (int64_t group = 0, first = 0; group < num_groups; ++group) {
    Vec<T> dots[kRowsAtOnce] = {};
    const auto multiply = [&](int64_t channel, auto count) DRIVEOPS_INLINE_LAMBDA {
      const Vec<T> upstream = load(gradient + channel, count);
#pragma GCC unroll 4
      for (int row = 0; row < kRowsAtOnce; ++row)
        dots[row] = multiply_add(upstream, load(rows[row] + channel, count), dots[row]);
    };
    const int64_t end = first + group_size;
    for (; first + kStep <= end; first += kStep) {
#pragma GCC unroll 8
      for (int offset = 0; offset < kStep; offset += kLanes<T>) {
        multiply(first + offset, AllLanes{});
      }
    }
    if (kStep == kLanes<T> && first < end) {
      multiply(first, static_cast<int>(end - first));
      first = end;
    }
#pragma GCC unroll 4
    for (int row = 0; row < kRowsAtOnce; ++row) products[(row * num_groups) + group] = dots[row];
  }
}

// One set of dot products gives both gradients, so needing only one of them saves just its write.
template <class T, class Real = RealOf<T>>
class SamplingGradients {
 public:
  SamplingGradients(const Workers& workers, const AnchorSamples<Real>& samples, const TensorView& features,
                    const T* zeros, const AggregationGradients& gradients)
      : samples_(samples),
        gradients_(gradients),
        features_(workers.context(), features),
        zeros_(zeros),
        num_products_(round_up(kRowsAtOnce * samples.sizes().num_groups, kLanes<T>)),
        num_dots_((4 * samples.samples_per_anchor() * samples.sizes().num_groups) + kLanes<T>),
        memory_(workers, (num_products_ * kLanes<T>)+num_dots_ + (2 * samples.pairs_per_anchor()) +
                             (samples.samples_per_anchor() * samples.sizes().num_groups)) {}

  void write(const AnchorTerms<Real>& terms, int64_t anchor, const Real* gradient, int worker) const {
    const int64_t location_count = 2 * samples_.pairs_per_anchor();
    const int64_t pair_weights = samples_.sizes().num_levels * samples_.sizes().num_groups;
    const int64_t weight_count = samples_.pairs_per_anchor() * pair_weights;
    const TermRows<T> rows(features_.view(), anchor / samples_.sizes().num_anchors, terms.rows, zeros_);
    Real* dots = memory_[worker] + (num_products_ * kLanes<T>);
    Real* grad_locations = dots + num_dots_;
    Real* grad_weights = grad_locations + location_count;
    std::memset(grad_locations, 0, (location_count + weight_count) * sizeof(Real));
    multiply(rows, terms.num_terms, gradient, reinterpret_cast<Vec<T>*>(memory_[worker]), dots);
    for (int64_t index = 0; index < terms.num_pairs; ++index) {
      const int64_t pair = terms.pairs[index].index - (anchor * samples_.pairs_per_anchor());
      backward_pair(terms, index, dots, grad_locations + (2 * pair), grad_weights + (pair * pair_weights));
    }
    store_elements(gradients_.sampling_locations, anchor * location_count, grad_locations, location_count);
    const TensorView& target = gradients_.weights;
    if (target.numel() == 0) return;
    // Beside a streamed gradient of the features, this one would not stay in the cache either.
    const auto copy = is_streamed(target) || is_streamed(gradients_.features) ? stream_matrix : copy_matrix;
    copy({target.as<char>() + (anchor * weight_count * dtype_bytes(target.dtype)), target.dtype, 0, 1},
         {grad_weights, 0, 1}, 1, weight_count);
  }

 private:
  // Fills `dots`, [terms, G].
  void multiply(const TermRows<T> term_rows, int64_t num_terms, const Real* gradient, Vec<T>* products,
                Real* dots) const {
    const int64_t num_groups = samples_.sizes().num_groups;
    const int64_t group_size = samples_.sizes().num_channels / num_groups;
    std::memset(products + num_products_ - kLanes<T>, 0, kLanes<T> * sizeof(Vec<T>));
    for (int64_t term = 0; term < num_terms; term += kRowsAtOnce) {
      const T* rows[kRowsAtOnce];
      term_rows.find(term, rows);
      if (group_size == 1) {
        for (int row = 0; row < kRowsAtOnce; ++row) {
          for_each_vector<T>(num_groups, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
            store(dots + ((term + row) * num_groups) + first,
                  load(gradient + first, count) * load(rows[row] + first, count));
          });
        }
        continue;
      }
      if (group_size % 32 == 0) {
        multiply_groups<32>(rows, gradient, num_groups, group_size, products);
      } else {
        multiply_groups<kLanes<T>>(rows, gradient, num_groups, group_size, products);
      }
      for (int64_t first = 0; first < kRowsAtOnce * num_groups; first += kLanes<T>) {
        store(dots + (term * num_groups) + first, reduce_sum_each(products + first));
      }
    }
  }

  DRIVEOPS_INLINE void backward_pair(const AnchorTerms<Real>& terms, int64_t index, const Real* all_dots,
                                     Real* grad_location, Real* grad_weights) const {
    const int64_t num_levels = samples_.sizes().num_levels;
    const int64_t num_groups = samples_.sizes().num_groups;
    const auto pair = terms.pairs[index];
    const Real* weights = samples_.weights(pair.index);
    Vec<T> grad_x{};
    Vec<T> grad_y{};
    for (int64_t level = 0; level < num_levels; ++level) {
      const auto sample = terms.samples[(index * num_levels) + level];
      const int64_t* corners = terms.corners + (4 * ((index * num_levels) + level));
      const Real x = sample.fraction_x;
      const Real y = sample.fraction_y;
      for_each_vector<T>(num_groups, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        Vec<T> dots[4];
        Vec<T> grad_weight{};
#pragma GCC unroll 4
        for (int corner = 0; corner < 4; ++corner) {
          dots[corner] = load(all_dots + (corners[corner] * num_groups) + first, count);
          grad_weight = multiply_add(broadcast(sample.bilinear[corner]), dots[corner], grad_weight);
        }
        store(grad_weights + (level * num_groups) + first, grad_weight, count);
        const Vec<T> weight = load(weights + (level * num_groups) + first, count);
        grad_x = multiply_add(weight * static_cast<Real>(pair.levels[level].width),
                              ((dots[1] - dots[0]) * (1 - y)) + ((dots[3] - dots[2]) * y), grad_x);
        grad_y = multiply_add(weight * static_cast<Real>(pair.levels[level].height),
                              ((dots[2] - dots[0]) * (1 - x)) + ((dots[3] - dots[1]) * x), grad_y);
      });
    }
    grad_location[0] = reduce_sum(grad_x);
    grad_location[1] = reduce_sum(grad_y);
  }

  const AnchorSamples<Real>& samples_;
  const AggregationGradients& gradients_;
  DenseRows features_;
  const T* zeros_;
  int64_t num_products_;
  int64_t num_dots_;
  PerWorker<Real> memory_;  // products, dots, and an anchor's two gradients
};

}  // namespace driveops::DRIVEOPS_ISA
