// A task owns tiles, and then segments. In the backward pass it owns rows, and copies their segments' gradients.
#include <algorithm>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/workers.h"
#include "driveops/points/running_reduction.h"
#include "driveops/points/segment_reduce/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kLookaheadBytes = 4096;

// A span of channels that is reduced in registers.
template <class T, bool kSelects, int kVectors, class Count>
class SpanReduction {
 public:
  using Real = RealOf<T>;

  DRIVEOPS_INLINE SpanReduction(const SegmentProblem& problem, int64_t first, Count count, int64_t first_row)
      : num_channels_(problem.num_channels), first_(first), count_(count), sign_(static_cast<Real>(problem.sign())) {
    for (auto& each : running_) each = {broadcast<Real>(kSelects ? -kInf<Real> : 0), splat<Mask<T>>(first_row)};
  }

  DRIVEOPS_INLINE void take_rows(const T* features, Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int vector = 0; vector < kVectors; ++vector) {
        const T* source = features + offset_of(row, vector);
        prefetch(reinterpret_cast<const char*>(source) + kLookaheadBytes);
        const Vec<T> own = load(source, count_);
        running_[vector].take(kSelects ? own * sign_ : own, splat<Mask<T>>(row));
      }
    }
  }

  DRIVEOPS_INLINE void take_tiles(const TileResults<Real>& results, Range tiles) {
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      for (int vector = 0; vector < kVectors; ++vector) {
        const int64_t offset = offset_of(tile, vector);
        running_[vector].take(load(results.values + offset, count_),
                              kSelects ? load_ints<T>(results.rows + offset, count_) : Mask<T>{});
      }
    }
  }

  template <class Target, class Finish>
  DRIVEOPS_INLINE void write(Target* values, int32_t* rows, int64_t index, const Finish& finish) const {
    for (int vector = 0; vector < kVectors; ++vector) {
      store(values + offset_of(index, vector), finish(running_[vector].value), count_);
      if (kSelects && rows != nullptr) store_ints<T>(rows + offset_of(index, vector), running_[vector].row, count_);
    }
  }

 private:
  [[nodiscard]] DRIVEOPS_INLINE int64_t offset_of(int64_t row, int vector) const {
    return (row * num_channels_) + first_ + (vector * kLanes<T>);
  }

  RunningReduction<kSelects, Vec<T>, Mask<T>> running_[kVectors];
  int64_t num_channels_;
  int64_t first_;
  Count count_;
  Real sign_;
};

template <class T, bool kSelects>
void reduce_tiles(const T* features, const SegmentProblem problem, Range tiles, const TileResults<RealOf<T>> results) {
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    if (!problem.is_within_a_segment(tile)) continue;
    const Range rows = rows_of_tile(tile);
    for_each_span<T>(problem.num_channels, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      SpanReduction<T, kSelects, kVectors, decltype(count)> span(problem, first, count, rows.begin);
      span.take_rows(features, rows);
      span.write(results.values, results.rows, tile, [](Vec<T> value) DRIVEOPS_INLINE_LAMBDA { return value; });
    });
  }
}

template <class T, bool kSelects>
void reduce_segments(const T* features, const SegmentProblem problem, const TileResults<RealOf<T>> tile_results,
                     Range segments, T* reduced, int32_t* argmax) {
  const int64_t num_channels = problem.num_channels;
  const bool is_mean = problem.mode == SegmentMode::kMean;
  const auto sign = static_cast<RealOf<T>>(problem.sign());
  for (int64_t segment = segments.begin; segment < segments.end; ++segment) {
    const Range rows = problem.rows_of(segment);
    if (rows.size() == 0) {
      std::fill_n(reduced + (segment * num_channels), num_channels, T{});
      if (argmax != nullptr) std::fill_n(argmax + (segment * num_channels), num_channels, -1);
      continue;
    }
    for_each_span<T>(num_channels, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      SpanReduction<T, kSelects, kVectors, decltype(count)> span(problem, first, count, rows.begin);
      for_each_part(
          rows, [&](Range loose) DRIVEOPS_INLINE_LAMBDA { span.take_rows(features, loose); },
          [&](Range tiles) DRIVEOPS_INLINE_LAMBDA { span.take_tiles(tile_results, tiles); });
      span.write(reduced, argmax, segment, [&](Vec<T> value) DRIVEOPS_INLINE_LAMBDA {
        if constexpr (kSelects) return value * sign;
        return is_mean ? value / static_cast<RealOf<T>>(rows.size()) : value;
      });
    });
  }
}

template <class T, bool kSelects>
void spread_gradient(const T* gradient, const SegmentProblem problem, const int32_t* argmax, Range owned,
                     T* grad_features) {
  const int64_t num_channels = problem.num_channels;
  const bool is_mean = problem.mode == SegmentMode::kMean;
  int64_t segment = problem.segment_of(owned.begin);
  for (int64_t row = owned.begin; row < owned.end; ++segment) {
    const Range rows = problem.rows_of(segment);
    const int64_t end = std::min(rows.end, owned.end);
    if (!in_range(segment, problem.num_segments)) {
      std::fill(grad_features + (row * num_channels), grad_features + (end * num_channels), T{});
      row = end;
    }
    for (; row < end; ++row) {
      for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        const int64_t source = (segment * num_channels) + first;
        Vec<T> value = load(gradient + source, count);
        if constexpr (kSelects) {
          value = load_ints<T>(argmax + source, count) == static_cast<int32_t>(row) ? value : 0;
        } else if (is_mean) {
          value /= static_cast<RealOf<T>>(rows.size());
        }
        store(grad_features + (row * num_channels) + first, value, count);
      });
    }
  }
}

Workers workers_for(Context& context, const SegmentProblem& problem) {
  return {context,
          static_cast<double>(problem.num_rows + problem.num_segments) * static_cast<double>(problem.num_channels + 8)};
}

}  // namespace

void segment_reduce_cpu(Context& context, const SegmentProblem& problem, const TensorView& features,
                        const ReducedSegments& results) {
  const DenseTensor dense(context, features, features.dtype);
  const Workers workers = workers_for(context, problem);
  const bool selects = problem.selects();
  dispatch_floating(features.dtype, [&]<class T>() {
    const T* source = dense.view().as<T>();
    const Scratch<RealOf<T>> values(context, problem.num_tiles() * problem.num_channels);
    const Scratch<int32_t> rows(context, selects ? problem.num_tiles() * problem.num_channels : 0);
    const TileResults<RealOf<T>> tile_results{values.data(), rows.data()};
    workers.run_ranges(problem.num_tiles(), [&](Range tiles, int) {
      (selects ? reduce_tiles<T, true> : reduce_tiles<T, false>)(source, problem, tiles, tile_results);
    });
    workers.run_ranges(problem.num_segments, [&](Range segments, int) {
      (selects ? reduce_segments<T, true> : reduce_segments<T, false>)(source, problem, tile_results, segments,
                                                                       results.features.as<T>(), argmax_of(results));
    });
  });
}

void segment_reduce_backward_cpu(Context& context, const SegmentProblem& problem, const TensorView& grad_output,
                                 const int32_t* argmax, const TensorView& grad_features) {
  const DenseTensor gradient(context, grad_output, grad_output.dtype);
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    workers_for(context, problem).run_ranges(problem.num_rows, [&](Range rows, int) {
      (problem.selects() ? spread_gradient<T, true> : spread_gradient<T, false>)(gradient.view().as<T>(), problem,
                                                                                 argmax, rows, grad_features.as<T>());
    });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
