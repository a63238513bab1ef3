// A gather of rows with software prefetch. The features' gradient is a deterministic scatter-add, and the weights' a
// dot product per term.
#include <cstring>

#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/scatter_add.h"
#include "driveops/core/cpu/stream.h"
#include "driveops/points/group_points/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileBytes = 1 << 18;
constexpr int64_t kLookahead = 8;  // in rows
constexpr int64_t kInterpolateLookahead = 2;
// A gather reads little, so a smaller result stays in the last cache, which takes it faster than the memory.
constexpr int64_t kMinStreamedGatherBytes = 2 * kMinStreamedBytes;

// A store miss waits for its cache line, and the gather's reads delay the hardware prefetch of those.
DRIVEOPS_INLINE void prefetch_for_write(const void* target) {
  __builtin_prefetch(static_cast<const char*>(target) + 4096, 1);
}

// A problem's indices and weights. Points are indexed through all clouds.
template <class Real>
class Terms {
 public:
  DRIVEOPS_INLINE Terms(const GatherProblem& problem, const TensorView& indices, const TensorView& weights)
      : problem_(&problem),
        indices_(indices),
        weights_(weights.as<Real>()),
        num_points_(problem.num_points),
        rows_per_cloud_(problem.num_rows / problem.indices.sizes[0]) {}

  // Calls `body(row, first_point)` with the first point of each row's cloud.
  template <class Body>
  DRIVEOPS_INLINE void for_each_row(Range rows, const Body& body) const {
    for (int64_t row = rows.begin; row < rows.end;) {
      const int64_t first = first_point(row);
      for (const int64_t end = minimum(rows.end, ((row / rows_per_cloud_) + 1) * rows_per_cloud_); row < end; ++row)
        body(row, first);
    }
  }

  [[nodiscard]] DRIVEOPS_INLINE int64_t first_point(int64_t row) const { return row / rows_per_cloud_ * num_points_; }

  // Within its cloud, or -1.
  [[nodiscard]] DRIVEOPS_INLINE int64_t point(int64_t term) const {
    const int64_t index = indices_.integer_at(term);
    if (index < -1 || index >= num_points_) fail_index(*problem_, index);
    return index;
  }

  // Any index gives a valid point, and none is an error.
  [[nodiscard]] DRIVEOPS_INLINE int64_t point_to_prefetch(int64_t term) const {
    const int64_t index = indices_.integer_at(term);
    return in_range(index, num_points_) ? index : 0;
  }

  [[nodiscard]] DRIVEOPS_INLINE Real weight(int64_t term) const { return weights_ == nullptr ? 1 : weights_[term]; }

 private:
  const GatherProblem* problem_;
  AnyArray indices_;
  const Real* weights_;
  int64_t num_points_;
  int64_t rows_per_cloud_;
};

// Calls `body.template operator()<T>(terms)`.
template <class Body>
void with_terms(Context& context, const GatherProblem& problem, DType dtype, const Body& body) {
  const DType real = real_dtype(dtype);
  const DenseTensor indices(context, problem.indices, problem.indices.dtype);
  const DenseTensor weights(context, problem.has_weights() ? problem.weights : TensorView{nullptr, real, {0}, {1}},
                            real);
  dispatch_floating(dtype, [&]<class T>() {
    body.template operator()<T>(Terms<RealOf<T>>(problem, indices.view(), weights.view()));
  });
}

Workers workers_for(Context& context, const GatherProblem& problem) {
  return {context,
          static_cast<double>(problem.num_terms() + problem.num_rows) * static_cast<double>(problem.num_channels + 8)};
}

// An inlined memcpy that prefetches the next row. A long row's last vector overlaps the one before.
DRIVEOPS_INLINE void copy_bytes(char* target, const char* source, int64_t bytes, const char* next_source) {
  if (bytes < kVectorBytes) {
    prefetch(next_source);
    std::memcpy(target, source, bytes);
    return;
  }
  for (int64_t first = 0; first < bytes - kVectorBytes; first += kVectorBytes) {
    prefetch(next_source + first);
    prefetch_for_write(target + first);
    std::memcpy(target + first, source + first, kVectorBytes);
  }
  prefetch(next_source + bytes - 1);
  prefetch_for_write(target + bytes - 1);
  std::memcpy(target + bytes - kVectorBytes, source + bytes - kVectorBytes, kVectorBytes);
}

template <class Real>
void copy_rows(const char* features, int64_t row_bytes, const Terms<Real> terms, Range rows, bool streams,
               char* output) {
  terms.for_each_row(rows, [=](int64_t row, int64_t first_point) DRIVEOPS_INLINE_LAMBDA {
    const int64_t point = terms.point(row);
    if (point < 0) return static_cast<void>(std::memset(output + (row * row_bytes), 0, row_bytes));
    const int64_t next = minimum(row + kLookahead, rows.end - 1);
    const char* cloud = features + (first_point * row_bytes);
    const char* upcoming = cloud + (terms.point_to_prefetch(next) * row_bytes);
    if (streams) {
      prefetch_row(upcoming, row_bytes);
      stream_bytes(output + (row * row_bytes), cloud + (point * row_bytes), row_bytes);
    } else {
      copy_bytes(output + (row * row_bytes), cloud + (point * row_bytes), row_bytes, upcoming);
    }
  });
}

// The usual row, from three neighbours, in one pass with all of them in registers. `upcoming` are prefetched.
template <class T>
DRIVEOPS_INLINE void interpolate_three(const T* const (&sources)[3], const T* const (&upcoming)[3],
                                       const Vec<T> (&weights)[3], int64_t num_channels, bool streams, T* target) {
  constexpr int64_t kLineChannels = kCacheLineBytes / sizeof(T);
  const auto sum = [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
    Vec<T> total{};
    for (int term = 0; term < 3; ++term) total = multiply_add(weights[term], load(sources[term] + first, count), total);
    return total;
  };
  int64_t line = 0;
  for (; line + kLineChannels <= num_channels; line += kLineChannels) {
    for (const T* source : upcoming) __builtin_prefetch(source + line);
    if (!streams) prefetch_for_write(target + line);
#pragma GCC unroll 8
    for (int64_t first = 0; first < kLineChannels; first += kLanes<T>) {
      const Vec<T> total = sum(line + first, AllLanes{});
      streams ? stream(target + line + first, total) : store(target + line + first, total);
    }
  }
  for_each_vector<T>(num_channels - line, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
    if (first == 0) {
      for (const T* source : upcoming) __builtin_prefetch(source + num_channels - 1);
    }
    store(target + line + first, sum(line + first, count), count);
  });
}

template <class T>
void interpolate_rows(const T* features, const GatherProblem& problem, const Terms<RealOf<T>> terms, Range rows,
                      bool streams, T* output) {
  const int64_t num_channels = problem.num_channels;
  const int64_t each = problem.terms_per_row;
  terms.for_each_row(rows, [=](int64_t row, int64_t first_point) DRIVEOPS_INLINE_LAMBDA {
    const T* cloud = features + (first_point * num_channels);
    const int64_t ahead = minimum(kInterpolateLookahead, rows.end - 1 - row);
    if (each == 3 && terms.point(3 * row) >= 0 && terms.point((3 * row) + 1) >= 0 && terms.point((3 * row) + 2) >= 0) {
      const T* sources[3];
      const T* upcoming[3];
      Vec<T> weights[3];
      for (int term = 0; term < 3; ++term) {
        sources[term] = cloud + (terms.point((3 * row) + term) * num_channels);
        upcoming[term] = cloud + (terms.point_to_prefetch((3 * (row + ahead)) + term) * num_channels);
        weights[term] = broadcast(terms.weight((3 * row) + term));
      }
      interpolate_three(sources, upcoming, weights, num_channels, streams && std::is_floating_point_v<T>,
                        output + (row * num_channels));
      return;
    }
    for_each_span<T>(num_channels, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      Vec<T> sums[kVectors] = {};
      for (int64_t term = row * each; term < (row + 1) * each; ++term) {
        const int64_t point = terms.point(term);
        if (point < 0) continue;
        const T* source = cloud + (point * num_channels) + first;
        const T* upcoming = cloud + (terms.point_to_prefetch(term + (ahead * each)) * num_channels) + first;
        const Vec<T> weight = broadcast(terms.weight(term));
        for (int vector = 0; vector < kVectors; ++vector) {
          prefetch(upcoming + (vector * kLanes<T>));
          sums[vector] = multiply_add(weight, load(source + (vector * kLanes<T>), count), sums[vector]);
        }
      }
      for (int vector = 0; vector < kVectors; ++vector) {
        T* target = output + (row * num_channels) + first + (vector * kLanes<T>);
        prefetch_for_write(target);
        store(target, sums[vector], count);
      }
    });
  });
}

}  // namespace

void gather_points_cpu(Context& context, const GatherProblem& problem, const TensorView& features,
                       const TensorView& output) {
  const DenseTensor dense(context, features, features.dtype);
  const int64_t row_bytes = problem.num_channels * dtype_bytes(output.dtype);
  const bool streams = kHasStreamingStores && problem.num_rows * row_bytes >= kMinStreamedGatherBytes &&
                       (row_bytes | reinterpret_cast<intptr_t>(output.data)) % kCacheLineBytes == 0;
  with_terms(context, problem, features.dtype, [&]<class T>(const Terms<RealOf<T>>& terms) {
    workers_for(context, problem).run_ranges(problem.num_rows, [&](Range rows, int) {
      if (problem.has_weights()) {
        interpolate_rows(dense.view().as<T>(), problem, terms, rows, streams, output.as<T>());
      } else {
        copy_rows(dense.view().as<char>(), row_bytes, terms, rows, streams, output.as<char>());
      }
      if (streams) finish_streaming();
    });
  });
}

void scatter_points_cpu(Context& context, const GatherProblem& problem, const TensorView& grad_output,
                        const TensorView& grad_features) {
  const DenseTensor dense(context, grad_output, grad_output.dtype);
  const int64_t num_channels = problem.num_channels;
  const int64_t each = problem.terms_per_row;
  const TensorView target{grad_features.data,
                          grad_features.dtype,
                          {1, grad_features.numel() / num_channels, num_channels},
                          {0, num_channels, 1}};
  with_terms(context, problem, grad_output.dtype, [&]<class T>(const Terms<RealOf<T>> terms) {
    using Real = RealOf<T>;
    const T* rows = dense.view().as<T>();
    const auto list_terms = [=](int64_t row, const auto& emit) DRIVEOPS_INLINE_LAMBDA {
      for (int64_t term = row * each; term < (row + 1) * each; ++term) {
        if (const int64_t point = terms.point(term); point >= 0)
          emit(0, terms.first_point(row) + point, row, terms.weight(term));
      }
    };
    const auto add = [=](auto term, auto upcoming, Real* sum) DRIVEOPS_INLINE_LAMBDA {
      for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        prefetch(rows + (upcoming.source * num_channels) + first);
        accumulate(sum + first, broadcast(term.weight), load(rows + (term.source * num_channels) + first, count));
      });
    };
    RowScatterAdd<T, Real>(workers_for(context, problem), target, kTileBytes).run(problem.num_rows, list_terms, add);
  });
}

void dot_points_cpu(Context& context, const GatherProblem& problem, const TensorView& features,
                    const TensorView& grad_output, const TensorView& grad_weights) {
  const DenseTensor dense_features(context, features, features.dtype);
  const DenseTensor dense_gradient(context, grad_output, grad_output.dtype);
  const int64_t num_channels = problem.num_channels;
  const AnyArray results(grad_weights);
  with_terms(context, problem, features.dtype, [&]<class T>(const Terms<RealOf<T>>& terms) {
    workers_for(context, problem).run_ranges(problem.num_rows, [&](Range rows, int) {
      terms.for_each_row(rows, [&](int64_t row, int64_t first_point) DRIVEOPS_INLINE_LAMBDA {
        const T* gradient = dense_gradient.view().as<T>() + (row * num_channels);
        for (int64_t term = row * problem.terms_per_row; term < (row + 1) * problem.terms_per_row; ++term) {
          const int64_t source = terms.point(term);
          Vec<T> sum{};
          for_each_vector<T>(source < 0 ? 0 : num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
            sum = multiply_add(
                load(dense_features.view().as<T>() + ((first_point + source) * num_channels) + first, count),
                load(gradient + first, count), sum);
          });
          results.set(term, reduce_sum(sum));
        }
      });
    });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
