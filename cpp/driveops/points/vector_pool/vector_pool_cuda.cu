// A thread per pair finds its cell, and counts it or competes to be its first, with integer atomics. The first points
// are then a gather. Sums and the gradient are scatter-adds.
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/scatter_add.cuh"
#include "driveops/points/vector_pool/kernels.h"

namespace driveops::gpu {
namespace {

struct Bins {
  int32_t* cells;    // [pairs]
  int32_t* counts;   // [queries, cells]
  uint32_t* firsts;  // likewise: the earliest pair or kNoKey. Null unless only that one is taken
  int32_t* are_bad;  // [queries]: whether a bad index spoils it. Null in the backward pass
};

// The backward pass launches all of these kernels too, but for the gather and the NaNs.
template <class Real>
__global__ void __launch_bounds__(kBlockSize) vector_pool_forward_cells_kernel(PairTable<Real> table, Bins bins) {
  const int64_t pair = thread_item();
  if (pair >= table.num_pairs) return;
  const int64_t query = table.query(pair);
  const int64_t point = table.point(pair);
  int64_t cell = table.has_given_cells() ? table.given_cells.integer_at(pair) : -1;
  const bool has_query = in_range(query, table.num_queries);
  const bool has_both = has_query && in_range(point, table.num_points);
  const bool is_valid =
      has_query ? (has_both || point == -1) && (cell == -1 || in_range(cell, table.num_cells)) : query == -1;
  if (!is_valid && bins.are_bad != nullptr) atomicCAS(bins.are_bad + (has_query ? query : 0), 0, 1);
  if (has_both && !table.has_given_cells()) {
    const auto offset = [&](int axis) { return table.template offset<Real>(query, point, axis); };
    cell = static_cast<int32_t>(table.cell_at(offset(0), offset(1), offset(2)));
  }
  const bool is_inside = has_both && in_range(cell, table.num_cells);
  bins.cells[pair] = is_inside ? static_cast<int32_t>(cell) : -1;
  if (!is_inside) return;
  if (bins.firsts != nullptr) {
    atomicMin(bins.firsts + (query * table.num_cells) + cell, static_cast<uint32_t>(pair));
  } else {
    atomicAdd(bins.counts + (query * table.num_cells) + cell, 1);
  }
}

template <class Real>
__global__ void __launch_bounds__(kBlockSize) vector_pool_forward_firsts_kernel(PairTable<Real> table, Bins bins) {
  const int64_t pair = thread_item();
  if (pair >= table.num_pairs || bins.cells[pair] < 0) return;
  const int64_t row = (table.query(pair) * table.num_cells) + bins.cells[pair];
  if (bins.firsts[row] == pair) {
    bins.counts[row] = 1;
  } else {
    bins.cells[pair] = -1;
  }
}

// A thread for each of a cell's channels and for each axis of its offset.
template <class T, class Real>
__global__ void __launch_bounds__(kBlockSize)
    vector_pool_forward_gather_kernel(PairTable<Real> table, const uint32_t* firsts, const T* features,
                                      int64_t num_channels, T* pooled, T* offsets) {
  const int64_t row = thread_item() / (num_channels + 3);
  if (row >= table.num_queries * table.num_cells) return;
  const int64_t channel = thread_item() - (row * (num_channels + 3));
  const uint32_t pair = firsts[row];
  if (channel < num_channels) {
    pooled[(row * num_channels) + channel] =
        pair == kNoKey ? T{} : features[(table.point(pair) * num_channels) + channel];
    return;
  }
  const auto axis = static_cast<int>(channel - num_channels);
  offsets[(3 * row) + axis] =
      narrow<T>(pair == kNoKey ? 0 : table.template offset<RealOf<T>>(table.query(pair), table.point(pair), axis));
}

// A warp per query, which has `num_features` and `num_offsets` numbers.
__global__ void __launch_bounds__(kBlockSize)
    vector_pool_forward_nan_kernel(const int32_t* are_bad, int64_t num_queries, AnyArray pooled, int64_t num_features,
                                   AnyArray offsets, int64_t num_offsets) {
  const int64_t query = warp_item();
  if (query >= num_queries || are_bad[query] == 0) return;
  for (int64_t index = lane_index(); index < num_features; index += kWarpSize)
    pooled.set((query * num_features) + index, kNaN<float>);
  for (int64_t index = lane_index(); index < num_offsets; index += kWarpSize)
    offsets.set((query * num_offsets) + index, kNaN<float>);
}

// The lists of a scatter-add between points and cells, in either direction. Only one of the last two is written.
template <class Sum>
struct TermLists {
  uint32_t* cell_rows;
  Sum* weights;
  uint32_t* point_rows;
  Sum* offsets;  // [pairs, 3]
};

// A thread per pair. One that is not taken gets kNoKey for its target and 0 for its source.
template <class Sum, class Real>
__global__ void __launch_bounds__(kBlockSize)
    vector_pool_forward_terms_kernel(PairTable<Real> table, Bins bins, bool averages, bool adds_to_points,
                                     TermLists<Sum> lists) {
  const int64_t pair = thread_item();
  if (pair >= table.num_pairs) return;
  const bool is_taken = bins.cells[pair] >= 0;
  const int64_t query = table.query(pair);
  const int64_t point = table.point(pair);
  const int64_t row = is_taken ? (query * table.num_cells) + bins.cells[pair] : 0;
  lists.cell_rows[pair] = is_taken || adds_to_points ? row : kNoKey;
  lists.weights[pair] = is_taken && averages ? 1 / static_cast<Sum>(bins.counts[row]) : 1;
  if (lists.offsets == nullptr) {
    const uint32_t absent = adds_to_points ? kNoKey : 0;
    lists.point_rows[pair] = is_taken ? point : absent;
    return;
  }
  for (int axis = 0; axis < 3; ++axis)
    lists.offsets[(3 * pair) + axis] = is_taken ? table.template offset<Sum>(query, point, axis) : 0;
}

// Writes the cells of the pairs and the counts of the cells.
template <class Real>
class Binning {
 public:
  Binning(Context& context, const VectorPoolProblem& problem, int32_t* counts, int32_t* cells,
          int32_t* are_bad = nullptr)
      : context_(context),
        problem_(problem),
        points_(context, problem.points, kDTypeOf<Real>),
        queries_(context, problem.queries, kDTypeOf<Real>),
        table_(problem, points_.view(), queries_.view()),
        firsts_(context, problem.mode == CellPooling::kFirst ? num_rows() : 0),
        bins_{cells, counts, firsts_.data(), are_bad} {
    if (are_bad != nullptr) memset_async(context, are_bad, table_.num_queries * sizeof(int32_t), 0);
    if (num_rows() > 0) memset_async(context, counts, num_rows() * sizeof(int32_t), 0);
    if (bins_.firsts != nullptr) memset_async(context, bins_.firsts, num_rows() * sizeof(uint32_t), 0xff);
    const Grid grid = thread_per_item(table_.num_pairs);
    launch(context, vector_pool_forward_cells_kernel<Real>, grid, table_, bins_);
    if (bins_.firsts != nullptr) launch(context, vector_pool_forward_firsts_kernel<Real>, grid, table_, bins_);
  }

  void take_first(const TensorView& features, const PooledCells& results) const {
    dispatch_floating(features.dtype, [&]<class T>() {
      launch(context_, vector_pool_forward_gather_kernel<T, Real>,
             thread_per_item(num_rows() * (features.sizes[1] + 3)), table_, bins_.firsts, features.as<T>(),
             features.sizes[1], results.features.as<T>(), results.offsets.as<T>());
    });
  }

  // From the rows of `sources` to those of `target`, which are both dense.
  void add_rows(const TensorView& sources, const TensorView& target, bool adds_to_points) const {
    if (target.numel() == 0) return;
    if (sources.numel() == 0) return clear_tensor(context_, target);
    const int64_t num_channels = target.sizes[target.sizes.rank() - 1];
    const RowScatterAdd scatter(context_, problem_.operator_name, as_target(target, num_channels), table_.num_pairs,
                                RowScatterAdd::Fields::kWeightsAndSources);
    dispatch_real(target.dtype, [&]<class Sum>() {
      list_terms<Sum>(adds_to_points, {adds_to_points ? scatter.sources() : scatter.rows(), scatter.weights<Sum>(),
                                       adds_to_points ? scatter.rows() : scatter.sources(), nullptr});
    });
    scatter.run(as_rows(sources, num_channels));
  }

  // The terms are not in a half type, so that the result is rounded once.
  void add_offsets(const TensorView& target) const {
    const DenseStandIn sums(context_, target, real_dtype(target.dtype), Layout::kContiguous);
    const ScratchTensor offsets(context_, sums.view().dtype, {table_.num_pairs, 3});
    const RowScatterAdd scatter(context_, problem_.operator_name, as_target(sums.view(), 3), table_.num_pairs,
                                RowScatterAdd::Fields::kWeights);
    dispatch_real(target.dtype, [&]<class Sum>() {
      list_terms<Sum>(false, {scatter.rows(), scatter.weights<Sum>(), nullptr, offsets.view().template as<Sum>()});
    });
    scatter.run(offsets.view());
    if (sums.is_scratch()) copy_tensor(context_, target, sums.view());
  }

 private:
  [[nodiscard]] int64_t num_rows() const { return table_.num_queries * table_.num_cells; }

  template <class Sum>
  void list_terms(bool adds_to_points, const TermLists<Sum>& lists) const {
    launch(context_, vector_pool_forward_terms_kernel<Sum, Real>, thread_per_item(table_.num_pairs), table_, bins_,
           problem_.mode == CellPooling::kMean, adds_to_points, lists);
  }

  Context& context_;
  const VectorPoolProblem& problem_;
  DenseTensor points_;
  DenseTensor queries_;
  PairTable<Real> table_;
  Scratch<uint32_t> firsts_;
  Bins bins_;
};

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void vector_pool_cuda(Context& context, const VectorPoolProblem& problem,
                                             const TensorView& features, const PooledCells& results) {
  const DenseTensor dense(context, features, features.dtype);
  const int64_t num_queries = problem.queries.sizes[0];
  const Scratch<int32_t> are_bad(context, num_queries);
  dispatch_real(problem.real, [&]<class Real>() {
    const Binning<Real> binning(context, problem, results.counts.as<int32_t>(), results.cells.as<int32_t>(),
                                are_bad.data());
    if (results.counts.numel() == 0) return;
    if (problem.mode == CellPooling::kFirst) return binning.take_first(dense.view(), results);
    binning.add_rows(dense.view(), results.features, false);
    binning.add_offsets(results.offsets);
  });
  launch(context, vector_pool_forward_nan_kernel, warp_per_item(num_queries), are_bad.data(), num_queries,
         AnyArray(results.features), problem.num_cells * features.sizes[1], AnyArray(results.offsets),
         problem.num_cells * 3);
}

DRIVEOPS_CUDA_LAUNCHER void vector_pool_backward_cuda(Context& context, const VectorPoolProblem& problem,
                                                      const TensorView& grad_output, const TensorView& grad_features) {
  const DenseTensor dense(context, grad_output, grad_output.dtype);
  const Scratch<int32_t> counts(context, problem.queries.sizes[0] * problem.num_cells);
  const Scratch<int32_t> cells(context, problem.pairs.sizes[1]);
  dispatch_real(problem.real, [&]<class Real>() {
    Binning<Real>(context, problem, counts.data(), cells.data()).add_rows(dense.view(), grad_features, true);
  });
}

}  // namespace driveops::gpu
