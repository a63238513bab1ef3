#include <cstring>

#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/scatter_rows.h"
#include "driveops/points/group_points/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileBytes = 1 << 18;
constexpr int64_t kLookahead = 8;

// Each term's row among those of all clouds, or -1; and its weight.
template <class Real>
class Terms {
 public:
  Terms(Context& context, const GatherProblem& problem)
      : rows_(context, problem.num_terms()),
        weights_(context, problem.has_weights() ? problem.weights : TensorView{nullptr, kDTypeOf<Real>, {0}, {1}},
                 kDTypeOf<Real>) {
    const DenseTensor dense(context, problem.indices, problem.indices.dtype);
    const AnyArray indices(dense.view());
    const int64_t per_cloud = problem.indices.sizes[1] * problem.indices.sizes[2];
    const int64_t num_points = problem.num_points;
    Workers(context, static_cast<double>(problem.num_terms())).run_ranges(problem.num_terms(), [&](Range terms, int) {
      for (int64_t cloud = terms.begin / per_cloud; terms.size() > 0; ++cloud) {
        for (const int64_t end = minimum(terms.end, (cloud + 1) * per_cloud); terms.begin < end; ++terms.begin) {
          const int64_t index = indices.integer_at(terms.begin);
          if (index < -1 || index >= num_points) refuse_index(problem, index);
          rows_[terms.begin] = static_cast<int32_t>(index < 0 ? -1 : (cloud * num_points) + index);
        }
      }
    });
  }

  [[nodiscard]] const int32_t* rows() const { return rows_.data(); }
  [[nodiscard]] const Real* weights() const { return weights_.view().template as<Real>(); }

 private:
  Scratch<int32_t> rows_;
  DenseTensor weights_;
};

Workers workers_for(Context& context, const GatherProblem& problem) {
  return {context,
          static_cast<double>(problem.num_terms() + problem.num_rows) * static_cast<double>(problem.num_channels + 8)};
}

template <class T>
void copy_rows(const T* features, int64_t num_channels, const int32_t* sources, Range rows, T* output) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    T* target = output + (row * num_channels);
    const int64_t source = sources[row];
    const T* upcoming = features + (maximum(sources[minimum(row + kLookahead, rows.end - 1)], 0) * num_channels);
    T* upcoming_target = output + (minimum(row + kLookahead, rows.end - 1) * num_channels);
    for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      prefetch(upcoming + first);
      __builtin_prefetch(upcoming_target + first, 1);
      store(target + first, source < 0 ? Vec<T>{} : load(features + (source * num_channels) + first, count), count);
    });
  }
}

template <class T>
void blend(const T* features, const GatherProblem& problem, const Terms<RealOf<T>>& terms, Range rows, T* output) {
  const int64_t num_channels = problem.num_channels;
  const int64_t each = problem.terms_per_row;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int32_t* sources = terms.rows() + (row * each);
    const RealOf<T>* weights = terms.weights() + (row * each);
    for_each_span<T>(num_channels, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      Vec<T> sums[kVectors] = {};
      for (int64_t term = 0; term < each; ++term) {
        if (sources[term] < 0) continue;
        const T* source = features + (sources[term] * num_channels) + first;
        for (int vector = 0; vector < kVectors; ++vector)
          sums[vector] =
              multiply_add(broadcast(weights[term]), load(source + (vector * kLanes<T>), count), sums[vector]);
      }
      for (int vector = 0; vector < kVectors; ++vector)
        store(output + (row * num_channels) + first + (vector * kLanes<T>), sums[vector], count);
    });
  }
}

}  // namespace

void gather_points_cpu(Context& context, const GatherProblem& problem, const TensorView& features,
                       const TensorView& output) {
  const DenseTensor dense(context, features, features.dtype);
  dispatch_floating(features.dtype, [&]<class T>() {
    const Terms<RealOf<T>> terms(context, problem);
    workers_for(context, problem).run_ranges(problem.num_rows, [&](Range rows, int) {
      if (problem.has_weights()) return blend(dense.view().as<T>(), problem, terms, rows, output.as<T>());
      copy_rows(dense.view().as<T>(), problem.num_channels, terms.rows(), rows, output.as<T>());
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
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    using Real = RealOf<T>;
    const Terms<Real> terms(context, problem);
    const int32_t* targets = terms.rows();
    const Real* weights = terms.weights();
    const T* rows = dense.view().as<T>();
    const auto list_terms = [=](int64_t row, const auto& emit) DRIVEOPS_INLINE_LAMBDA {
      for (int64_t term = row * each; term < (row + 1) * each; ++term) {
        if (targets[term] >= 0) emit(0, targets[term], row, weights == nullptr ? Real{1} : weights[term]);
      }
    };
    const auto add = [=](auto term, auto upcoming, Real* sum) DRIVEOPS_INLINE_LAMBDA {
      for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        prefetch(rows + (upcoming.source * num_channels) + first);
        accumulate(sum + first, broadcast(term.weight), load(rows + (term.source * num_channels) + first, count));
      });
    };
    RowScatter<T, Real>(workers_for(context, problem), target, kTileBytes).run(problem.num_rows, list_terms, add);
  });
}

void dot_points_cpu(Context& context, const GatherProblem& problem, const TensorView& features,
                    const TensorView& grad_output, const TensorView& grad_weights) {
  const DenseTensor dense_features(context, features, features.dtype);
  const DenseTensor dense_gradient(context, grad_output, grad_output.dtype);
  const int64_t num_channels = problem.num_channels;
  const AnyArray results(grad_weights);
  dispatch_floating(features.dtype, [&]<class T>() {
    const Terms<RealOf<T>> terms(context, problem);
    workers_for(context, problem).run_ranges(problem.num_rows, [&](Range rows, int) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const T* gradient = dense_gradient.view().as<T>() + (row * num_channels);
        for (int64_t term = row * problem.terms_per_row; term < (row + 1) * problem.terms_per_row; ++term) {
          const int64_t source = terms.rows()[term];
          Vec<T> sum{};
          for_each_vector<T>(source < 0 ? 0 : num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
            sum = multiply_add(load(dense_features.view().as<T>() + (source * num_channels) + first, count),
                               load(gradient + first, count), sum);
          });
          results.set(term, sum_lanes(sum));
        }
      }
    });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
