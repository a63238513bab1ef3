// A task takes whole queries, and sums each one's cells in cache. The gradient is a deterministic scatter-add.
#include <cstring>
#include <utility>

#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/scatter_add.h"
#include "driveops/points/vector_pool/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileBytes = 1 << 18;

DRIVEOPS_INLINE void check_index(const VectorPoolProblem& problem, const char* what, int64_t index, int64_t size) {
  if (index < -1 || index >= size) fail_pair(problem, what, index, size);
}

// The pairs of each query, in their order. Those of a search are sorted already, and others get a counting sort.
class PairsByQuery {
 public:
  PairsByQuery(Context& context, const VectorPoolProblem& problem)
      : starts_(context, problem.queries.sizes[0] + 2),
        order_(context, find_sorted_starts(context, problem) ? 0 : problem.pairs.sizes[1]) {
    if (is_sorted() || context.is_planning()) return;
    count_pairs(problem);
    const AnyTensor<2> pairs(problem.pairs);
    for (int64_t pair = problem.pairs.sizes[1] - 1; pair >= 0; --pair) {
      if (const int64_t query = pairs.integer_at(0, pair); query >= 0)
        order_[--starts_[query + 1]] = static_cast<int32_t>(pair);
    }
    std::memmove(&starts_[0], &starts_[1], (problem.queries.sizes[0] + 1) * sizeof(int32_t));
  }

  [[nodiscard]] DRIVEOPS_INLINE Range places_of(int64_t query) const { return {starts_[query], starts_[query + 1]}; }

  [[nodiscard]] DRIVEOPS_INLINE bool is_sorted() const { return order_.data() == nullptr; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t pair_at(int64_t place) const { return is_sorted() ? place : order_[place]; }

 private:
  // Returns whether the pairs are sorted, with -1 last, and only then are the starts of use. A task finds the pairs of
  // its queries by binary search, whose results ascend with the query even if the pairs do not.
  bool find_sorted_starts(Context& context, const VectorPoolProblem& problem) {
    const AnyTensor<2> pairs(problem.pairs);
    const int64_t num_queries = problem.queries.sizes[0];
    const int64_t num_pairs = problem.pairs.sizes[1];
    const auto start_of = [=](int64_t query) {
      int64_t low = query > num_queries ? num_pairs : 0;
      for (int64_t high = num_pairs; low < high;) {
        const int64_t middle = (low + high) / 2;
        if (in_range(pairs.integer_at(0, middle), query)) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      return low;
    };
    const Workers workers(context, 2 * static_cast<double>(num_pairs));
    const PerWorker<bool> fits(workers, 1);
    if (context.is_planning()) return false;
    for (int worker = 0; worker < workers.count(); ++worker) *fits[worker] = true;
    workers.run_ranges(num_queries + 1, [&](Range queries, int worker) {
      int64_t pair = start_of(queries.begin);
      const int64_t end = start_of(queries.end);
      for (int64_t query = queries.begin; query < queries.end; ++query) {
        starts_[query] = static_cast<int32_t>(pair);
        const int64_t expected = query < num_queries ? query : -1;
        while (pair < end && pairs.integer_at(0, pair) == expected) ++pair;
      }
      if (pair != end) *fits[worker] = false;
    });
    for (int worker = 0; worker < workers.count(); ++worker) {
      if (!*fits[worker]) return false;
    }
    return true;
  }

  // Leaves each query's start and then the total twice.
  void count_pairs(const VectorPoolProblem& problem) {
    const AnyTensor<2> pairs(problem.pairs);
    const int64_t num_queries = problem.queries.sizes[0];
    std::memset(starts_.data(), 0, (num_queries + 2) * sizeof(int32_t));
    for (int64_t pair = 0; pair < problem.pairs.sizes[1]; ++pair) {
      const int64_t query = pairs.integer_at(0, pair);
      check_index(problem, "the queries of pairs", query, num_queries);
      if (query >= 0) ++starts_[query + 1];
    }
    for (int64_t query = 0; query <= num_queries; ++query) starts_[query + 1] += starts_[query];
  }

  Scratch<int32_t> starts_;
  Scratch<int32_t> order_;
};

// Finds the pairs that a query's cells take.
template <class Real>
class Binning {
 public:
  Binning(Context& context, const VectorPoolProblem& problem)
      : problem_(problem),
        points_(context, problem.points, kDTypeOf<Real>),
        queries_(context, problem.queries, kDTypeOf<Real>),
        table_(problem, points_.view(), queries_.view()),
        lists_(context, problem) {}

  [[nodiscard]] DRIVEOPS_INLINE const PairTable<Real>& table() const { return table_; }
  [[nodiscard]] DRIVEOPS_INLINE Range places_of(int64_t query) const { return lists_.places_of(query); }

  // Together these two write -1 for every pair. Sorted pairs wait for their query, so that they stay in the cache.
  void clear_unlisted(int32_t* cells) const {
    clear({lists_.is_sorted() ? places_of(table_.num_queries).begin : 0, table_.num_pairs}, cells);
  }
  DRIVEOPS_INLINE void clear_listed(int64_t query, int32_t* cells) const {
    if (lists_.is_sorted()) clear(places_of(query), cells);
  }

  // Calls `visit(pair, point, cell)` for each of them, and writes the query's `counts`.
  template <class Visit>
  DRIVEOPS_INLINE void bin(int64_t query, int32_t* counts, const Visit& visit) const {
    const bool takes_first = problem_.mode == CellPooling::kFirst;
    std::memset(counts, 0, table_.num_cells * sizeof(int32_t));
    for (Range rest = places_of(query); rest.size() > 0; rest.begin += kBatchSize) {
      const int64_t size = minimum(rest.size(), kBatchSize);
      Batch batch;
      locate(query, {rest.begin, rest.begin + size}, batch);
      int count = take_located(batch, static_cast<int>(size));
      if (takes_first) count = keep_firsts(batch, count, counts);
      for (int position = 0; position < count; ++position) {
        const int32_t index = batch.taken[position];
        if (!takes_first) ++counts[batch.cells[index]];
        visit(lists_.pair_at(rest.begin + index), batch.points[index], batch.cells[index]);
      }
    }
  }

 private:
  static constexpr int64_t kBatchSize = 128;

  // Of some pairs of one query. A point or a cell may be -1.
  struct Batch {
    int32_t points[kBatchSize];
    int32_t cells[kBatchSize];
    int32_t taken[kBatchSize];  // indices into those
  };

  DRIVEOPS_INLINE static void clear(Range pairs, int32_t* cells) {
    if (pairs.size() > 0) std::memset(cells + pairs.begin, -1, pairs.size() * sizeof(int32_t));
  }

  // Takes the pairs that have both, and returns how many. A branch on that would be unpredictable.
  DRIVEOPS_INLINE static int take_located(Batch& batch, int size) {
    using Indices = Ints<float>;
    int count = 0;
    for (int first = 0; first < size; first += kLanes<float>) {
      const Indices indices = lane_indices<float>() + first;
      const Indices signs =
          load_ints<float>(batch.points + first, AllLanes{}) | load_ints<float>(batch.cells + first, AllLanes{});
      count += compress_store(batch.taken + count, indices, movemask((signs | (size - 1 - indices)) >= 0));
    }
    return count;
  }

  DRIVEOPS_INLINE static int keep_firsts(Batch& batch, int count, int32_t* counts) {
    int num_kept = 0;
    for (int position = 0; position < count; ++position) {
      const int32_t index = batch.taken[position];
      batch.taken[num_kept] = index;
      num_kept += 1 - std::exchange(counts[batch.cells[index]], 1);
    }
    return num_kept;
  }

  void locate(int64_t query, Range places, Batch& batch) const {
    read_indices(problem_.pairs, 1, "the points of pairs", table_.num_points, places, batch.points);
    if (table_.has_given_cells())
      return read_indices(problem_.given_cells, 0, "cells", table_.num_cells, places, batch.cells);
    Real at[3][kBatchSize + kLanes<Real>];
    const Real* centre = table_.queries + (3 * query);
    for (int64_t index = 0; index < places.size(); ++index) {
      const Real* point = batch.points[index] < 0 ? centre : table_.points + (int64_t{3} * batch.points[index]);
      for (int axis = 0; axis < 3; ++axis) at[axis][index] = point[axis];
    }
    for (Real* column : at) store(column + places.size(), Vec<Real>{});
    for (int64_t first = 0; first < places.size(); first += kLanes<Real>) {
      const auto offsets = [&](int axis) DRIVEOPS_INLINE_LAMBDA { return load(at[axis] + first) - centre[axis]; };
      const Ints<Real> cells = to_ints(table_.cell_at(offsets(0), offsets(1), offsets(2)));
      std::memcpy(batch.cells + first, &cells, sizeof(cells));
    }
  }

  // From one row of a tensor whose last axis is of the pairs. Each is -1 or below `size`.
  DRIVEOPS_INLINE void read_indices(const TensorView& tensor, int64_t row, const char* what, int64_t size, Range places,
                                    int32_t* indices) const {
    dispatch_index(tensor.dtype, [&]<class Index>() DRIVEOPS_INLINE_LAMBDA {
      const Index* source = tensor.as<Index>() + (row * tensor.strides[0]);
      const int64_t stride = tensor.strides[tensor.sizes.rank() - 1];
      for (int64_t place = places.begin; place < places.end; ++place) {
        const int64_t index = source[lists_.pair_at(place) * stride];
        check_index(problem_, what, index, size);
        indices[place - places.begin] = static_cast<int32_t>(index);
      }
    });
  }

  const VectorPoolProblem& problem_;
  DenseTensor points_;
  DenseTensor queries_;
  PairTable<Real> table_;
  PairsByQuery lists_;
};

Workers workers_for(Context& context, const VectorPoolProblem& problem, int64_t num_channels) {
  const int64_t num_rows = problem.pairs.sizes[1] + (problem.queries.sizes[0] * problem.num_cells);
  return {context, static_cast<double>(num_rows) * static_cast<double>(num_channels + 16)};
}

// One query's part of the results.
template <class T>
struct QueryCells {
  QueryCells(const PooledCells& results, int64_t query)
      : num_channels(results.features.sizes[2]),
        features(results.features.as<T>() + (query * results.features.sizes[1] * num_channels)),
        offsets(results.offsets.as<T>() + (query * results.offsets.sizes[1] * 3)),
        counts(results.counts.as<int32_t>() + (query * results.counts.sizes[1])),
        cells(results.cells.as<int32_t>()) {}

  int64_t num_channels;
  T* features;
  T* offsets;
  int32_t* counts;
  int32_t* cells;  // of all queries' pairs
};

template <class T, class Real>
void take_first(const Binning<Real>& binning, int64_t query, const T* features, const QueryCells<T> results) {
  const PairTable<Real>& table = binning.table();
  const int64_t num_channels = results.num_channels;
  if (num_channels > 0)
    std::memset(static_cast<void*>(results.features), 0, table.num_cells * num_channels * sizeof(T));
  std::memset(static_cast<void*>(results.offsets), 0, table.num_cells * 3 * sizeof(T));
  binning.bin(query, results.counts, [&](int64_t pair, int64_t point, int64_t cell) DRIVEOPS_INLINE_LAMBDA {
    results.cells[pair] = static_cast<int32_t>(cell);
    for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      store(results.features + (cell * num_channels) + first, load(features + (point * num_channels) + first, count),
            count);
    });
    for (int axis = 0; axis < 3; ++axis)
      results.offsets[(3 * cell) + axis] = narrow<T>(table.template offset<RealOf<T>>(query, point, axis));
  });
}

// `sums` has room for each cell's channels in whole vectors, and then for the cells' offsets.
template <class T, class Real>
void sum_cells(const Binning<Real>& binning, int64_t query, const T* features, bool averages, RealOf<T>* sums,
               const QueryCells<T> results) {
  using Sum = RealOf<T>;
  const PairTable<Real> table = binning.table();
  const int64_t num_channels = results.num_channels;
  const int64_t pitch = round_up(num_channels, kLanes<T>);
  Sum* offsets = sums + (table.num_cells * pitch);
  std::memset(sums, 0, table.num_cells * (pitch + 3) * sizeof(Sum));
  binning.bin(query, results.counts, [&](int64_t pair, int64_t point, int64_t cell) DRIVEOPS_INLINE_LAMBDA {
    results.cells[pair] = static_cast<int32_t>(cell);
    for (int axis = 0; axis < 3; ++axis) offsets[(3 * cell) + axis] += table.template offset<Sum>(query, point, axis);
    for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      Sum* sum = sums + (cell * pitch) + first;
      store(sum, load(sum) + load(features + (point * num_channels) + first, count));
    });
  });
  for (int64_t cell = 0; cell < table.num_cells; ++cell) {
    const Sum weight = averages ? 1 / static_cast<Sum>(maximum(results.counts[cell], 1)) : 1;
    for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      store(results.features + (cell * num_channels) + first, load(sums + (cell * pitch) + first) * weight, count);
    });
    for (int64_t entry = 3 * cell; entry < 3 * (cell + 1); ++entry)
      results.offsets[entry] = narrow<T>(offsets[entry] * weight);
  }
}

template <class T, class Real>
void pool(const Workers& workers, const VectorPoolProblem& problem, const Binning<Real>& binning, const T* features,
          const PooledCells& results) {
  const bool takes_first = problem.mode == CellPooling::kFirst;
  const int64_t pitch = round_up(results.features.sizes[2], kLanes<T>);
  const PerWorker<RealOf<T>> sums(workers, takes_first ? 0 : problem.num_cells * (pitch + 3));
  workers.run_ranges(problem.queries.sizes[0], [&](Range queries, int worker) {
    for (int64_t query = queries.begin; query < queries.end; ++query) {
      const QueryCells<T> own(results, query);
      binning.clear_listed(query, own.cells);
      if (takes_first) {
        take_first(binning, query, features, own);
      } else {
        sum_cells(binning, query, features, problem.mode == CellPooling::kMean, sums[worker], own);
      }
    }
  });
}

// The pairs that the cells took. They may be few, so the gradient lists them once.
class TakenPairs {
 public:
  TakenPairs(const Workers& workers, const VectorPoolProblem& problem)
      : counts_(workers.context(), problem.queries.sizes[0] * problem.num_cells),
        lists_(workers.context(), problem.queries.sizes[0]),
        pairs_(workers.context(), problem.pairs.sizes[1]) {
    dispatch_real(problem.real, [&]<class Real>() {
      const Binning<Real> binning(workers.context(), problem);
      workers.run_ranges(problem.queries.sizes[0], [&](Range queries, int) {
        Pair* end = pairs_.data() + binning.places_of(queries.begin).begin;
        for (int64_t query = queries.begin; query < queries.end; ++query) {
          const auto first_row = static_cast<int32_t>(query * problem.num_cells);
          lists_[query].begin = end;
          binning.bin(query, &counts_[first_row], [&](int64_t, int32_t point, int32_t cell) DRIVEOPS_INLINE_LAMBDA {
            *end++ = {point, first_row + cell};
          });
          lists_[query].end = end;
        }
      });
    });
  }

  // Calls `visit(point, row)`, where `row` numbers the cells of all queries.
  template <class Visit>
  DRIVEOPS_INLINE void for_each(int64_t query, const Visit& visit) const {
    for (auto [pair, end] = lists_[query]; pair != end; ++pair) visit(pair->point, pair->row);
  }

  [[nodiscard]] DRIVEOPS_INLINE int32_t count_at(int64_t row) const { return counts_[row]; }

 private:
  struct Pair {
    int32_t point;
    int32_t row;
  };

  struct List {
    const Pair* begin;
    const Pair* end;
  };

  Scratch<int32_t> counts_;
  Scratch<List> lists_;
  Scratch<Pair> pairs_;
};

}  // namespace

void vector_pool_cpu(Context& context, const VectorPoolProblem& problem, const TensorView& features,
                     const PooledCells& results) {
  const DenseTensor dense(context, features, features.dtype);
  const Workers workers = workers_for(context, problem, features.sizes[1]).limited_to(problem.queries.sizes[0]);
  dispatch_real(problem.real, [&]<class Real>() {
    const Binning<Real> binning(context, problem);
    if (!context.is_planning()) binning.clear_unlisted(results.cells.as<int32_t>());
    if (results.counts.numel() == 0) return;
    dispatch_floating(features.dtype,
                      [&]<class T>() { pool(workers, problem, binning, dense.view().as<T>(), results); });
  });
}

void vector_pool_backward_cpu(Context& context, const VectorPoolProblem& problem, const TensorView& grad_output,
                              const TensorView& grad_features) {
  const int64_t num_channels = grad_features.sizes[1];
  const Workers workers = workers_for(context, problem, num_channels);
  const TakenPairs taken(workers, problem);
  const DenseTensor dense(context, grad_output, grad_output.dtype);
  const TensorView target{
      grad_features.data, grad_features.dtype, {1, grad_features.sizes[0], num_channels}, {0, num_channels, 1}};
  const bool averages = problem.mode == CellPooling::kMean;
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    using Sum = RealOf<T>;
    const T* rows = dense.view().as<T>();
    const auto list_terms = [&taken, averages](int64_t query, const auto& emit) DRIVEOPS_INLINE_LAMBDA {
      taken.for_each(query, [&](int64_t point, int64_t row) DRIVEOPS_INLINE_LAMBDA {
        emit(0, point, row, averages ? 1 / static_cast<Sum>(taken.count_at(row)) : 1);
      });
    };
    const auto add = [=](auto term, auto upcoming, Sum* sum) DRIVEOPS_INLINE_LAMBDA {
      prefetch(rows + ((upcoming.source + 1) * num_channels) - 1);  // a row need not start a cache line
      for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        prefetch(rows + (upcoming.source * num_channels) + first);
        accumulate(sum + first, broadcast(term.weight), load(rows + (term.source * num_channels) + first, count));
      });
    };
    RowScatterAdd<T, Sum>(workers, target, kTileBytes).run(problem.queries.sizes[0], list_terms, add);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
