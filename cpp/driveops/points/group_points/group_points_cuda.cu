// A vectorized gather of rows. The features' gradient is a scatter-add, and the weights' a dot product per term.
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/scatter_add.cuh"
#include "driveops/core/cuda/tuning.cuh"
#include "driveops/points/group_points/kernels.h"

namespace driveops::gpu {
namespace {

constexpr uint32_t kBadIndex = kNoKey - 1;

struct TermTable {
  explicit TermTable(const GatherProblem& problem)
      : indices(problem.indices),
        weights(problem.weights),
        num_queries(problem.indices.sizes[1]),
        group_size(problem.indices.sizes[2]),
        num_points(problem.num_points),
        count(problem.num_terms()) {}

  struct TermIndex {
    int64_t cloud;
    int64_t query;
    int64_t member;
  };

  [[nodiscard]] __device__ __forceinline__ TermIndex unravel(int64_t term) const {
    const int64_t group = term / group_size;
    const int64_t cloud = group / num_queries;
    return {cloud, group - (cloud * num_queries), term - (group * group_size)};
  }

  // A term's row among those of all clouds, kNoKey for -1, or `on_bad`.
  [[nodiscard]] __device__ __forceinline__ uint32_t row_at(const TermIndex& at, uint32_t on_bad) const {
    const int64_t index = indices.integer_at(at.cloud, at.query, at.member);
    return in_range(index, num_points) ? (at.cloud * num_points) + index : index == -1 ? kNoKey : on_bad;
  }

  AnyTensor<3> indices;
  AnyTensor<3> weights;
  int64_t num_queries;
  int64_t group_size;
  int64_t num_points;
  int64_t count;
};

// A thread per term: its flat row, and its weight unless `weights` is null.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    group_points_indices_kernel(TermTable table, uint32_t on_bad, uint32_t* rows, Real* weights) {
  const int64_t term = thread_item();
  if (term >= table.count) return;
  const TermTable::TermIndex at = table.unravel(term);
  rows[term] = table.row_at(at, on_bad);
  if (weights != nullptr) weights[term] = table.weights.real_at<Real>(at.cloud, at.query, at.member);
}

// A thread per pack of the result. With `weights` it is interpolate_points.
template <class T, int kWidth>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    group_points_forward_kernel(const T* features, const uint32_t* rows, const RealOf<T>* weights,
                                int64_t terms_per_row, int64_t num_rows, int64_t num_channels, T* output) {
  using Real = RealOf<T>;
  const int64_t row = thread_item() / (num_channels / kWidth);
  if (row >= num_rows) return;
  const int64_t channel = (thread_item() * kWidth) - (row * num_channels);
  Pack<Real, kWidth> sum;
  for (Real& value : sum.values) value = -Real{0};  // so that a copy of -0 keeps its sign
  for (int64_t term = row * terms_per_row; term < (row + 1) * terms_per_row; ++term) {
    const uint32_t source = rows[term];
    const Real weight = source == kBadIndex ? kNaN<Real> : weights == nullptr || source == kNoKey ? 1 : weights[term];
    accumulate(sum, weight, load_pack_if<kWidth>(source < kBadIndex, features, (source * num_channels) + channel));
  }
  store_pack(output + (thread_item() * kWidth), narrow_pack<T>(sum));
}

// A team of lanes per term.
template <class T>
__global__ void __launch_bounds__(kBlockSize)
    interpolate_points_backward_weights_kernel(const T* features, const T* gradient, TermTable table,
                                               int64_t terms_per_row, int64_t num_channels, int team_size,
                                               AnyArray grad_weights) {
  const int64_t term = thread_item() / team_size;
  const uint32_t source = term < table.count ? table.row_at(table.unravel(term), kNoKey) : kNoKey;
  const int64_t row = term / terms_per_row;
  RealOf<T> sum = 0;
  for (int64_t channel = thread_index() % team_size; source != kNoKey && channel < num_channels; channel += team_size)
    sum = std::fma(widen(features[(source * num_channels) + channel]), widen(gradient[(row * num_channels) + channel]),
                   sum);
  sum = warp_reduce_sum(sum, team_size);
  if (term < table.count && thread_index() % team_size == 0) grad_weights.set(term, sum);
}

template <class Real>
void fill_terms(const Context& context, const GatherProblem& problem, uint32_t on_bad, uint32_t* rows, Real* weights) {
  launch(context, group_points_indices_kernel<Real>, thread_per_item(problem.num_terms()), TermTable(problem), on_bad,
         rows, weights);
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void gather_points_cuda(Context& context, const GatherProblem& problem,
                                               const TensorView& features, const TensorView& output) {
  const DenseTensor dense(context, features, features.dtype);
  const Scratch<uint32_t> rows(context, problem.num_terms());
  dispatch_packs(features.dtype, is_packable(dense.view(), features.sizes.rank() - 1), [&]<class T, int kWidth>() {
    const Scratch<RealOf<T>> weights(context, problem.has_weights() ? problem.num_terms() : 0);
    fill_terms(context, problem, kBadIndex, rows.data(), weights.data());
    launch(context, group_points_forward_kernel<T, kWidth>, thread_per_item(output.numel() / kWidth),
           dense.view().as<T>(), rows.data(), weights.data(), problem.terms_per_row, problem.num_rows,
           problem.num_channels, output.as<T>());
  });
}

DRIVEOPS_CUDA_LAUNCHER void scatter_points_cuda(Context& context, const GatherProblem& problem,
                                                const TensorView& grad_output, const TensorView& grad_features) {
  const DenseTensor dense(context, grad_output, grad_output.dtype);
  const RowScatterAdd scatter(
      context, problem.operator_name, as_target(grad_features, problem.num_channels), problem.num_terms(),
      problem.has_weights() ? RowScatterAdd::Fields::kWeights : RowScatterAdd::Fields::kRowsOnly);
  dispatch_real(grad_output.dtype,
                [&]<class Real>() { fill_terms(context, problem, kNoKey, scatter.rows(), scatter.weights<Real>()); });
  scatter.run(as_rows(dense.view(), problem.num_channels));
}

DRIVEOPS_CUDA_LAUNCHER void dot_points_cuda(Context& context, const GatherProblem& problem, const TensorView& features,
                                            const TensorView& grad_output, const TensorView& grad_weights) {
  const DenseTensor dense_features(context, features, features.dtype);
  const DenseTensor dense_gradient(context, grad_output, grad_output.dtype);
  const int team_size = team_size_for(ceil_div(problem.num_channels, tuned("interpolate_lane_channels")), kWarpSize);
  dispatch_floating(features.dtype, [&]<class T>() {
    launch(context, interpolate_points_backward_weights_kernel<T>, thread_per_item(problem.num_terms() * team_size),
           dense_features.view().as<T>(), dense_gradient.view().as<T>(), TermTable(problem), problem.terms_per_row,
           problem.num_channels, team_size, AnyArray(grad_weights));
  });
}

}  // namespace driveops::gpu
