// A task for each matrix, which it copies so that each source's costs are contiguous. A scan runs on vectors of
// float64.
#include <algorithm>
#include <cstring>

#include "driveops/boxes/linear_assignment/kernels.h"
#include "driveops/boxes/linear_assignment/matching.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Indices are float64 too: they share the distances' masks, and every instruction set has their minimum.
using State = Matching<double>;
using Doubles = Vec<double>;

// A scan takes several vectors at a time, so that it does not wait for one running minimum.
constexpr int kWidth = kLanes<double>;
constexpr int kUnroll = kWidth == 8 ? 2 : 4;
constexpr int kStep = kWidth * kUnroll;

template <class Real>
DRIVEOPS_INLINE Doubles load_doubles(const Real* costs) {
  return from_lanes<Doubles>([&](int lane) DRIVEOPS_INLINE_LAMBDA { return static_cast<double>(costs[lane]); });
}

// The minimum of `values(first)`, over all vectors of targets.
template <class Values>
DRIVEOPS_INLINE double least(int capacity, const Values& values) {
  Doubles minima[kUnroll];
  for (Doubles& each : minima) each = broadcast(kInf<double>);
  for (int64_t first = 0; first < capacity; first += kStep) {
#pragma GCC unroll 4
    for (int64_t part = 0; part < kUnroll; ++part)
      minima[part] = minimum(minima[part], values(first + (part * kWidth)));
  }
  for (int part = 1; part < kUnroll; ++part) minima[0] = minimum(minima[0], minima[part]);
  return reduce_min(minima[0])[0];
}

// A search's first scan. Returns the least distance, which is -inf if a cost is invalid.
template <class Real>
DRIVEOPS_INLINE double scan_root(const State state, const Real* costs, int capacity, int root) {
  const Doubles source = broadcast<double>(root);
  return least(capacity, [&](int64_t first) DRIVEOPS_INLINE_LAMBDA {
    const Doubles distance = load_doubles(costs + first) - load(state.target_duals + first);
    store(state.distances + first, distance);
    store(state.predecessors + first, source);
    return maximum(broadcast(-kInf<double>), distance);
  });
}

// A later scan. Returns the least distance.
template <class Real>
DRIVEOPS_INLINE double scan(const State state, const Real* costs, int capacity, const SearchFront front) {
  const Doubles source = broadcast<double>(front.source);
  return least(capacity, [&](int64_t first) DRIVEOPS_INLINE_LAMBDA {
    const Doubles known = load(state.distances + first);
    const Doubles offered = front.distance_to(load_doubles(costs + first), load(state.target_duals + first));
    const Doubles distance = minimum(known, offered);
    store(state.predecessors + first, distance == known ? load(state.predecessors + first) : source);
    store(state.distances + first, distance);
    return distance;
  });
}

DRIVEOPS_INLINE int best_priority_at(const State& state, int capacity, double distance) {
  return static_cast<int>(least(capacity, [&](int64_t first) DRIVEOPS_INLINE_LAMBDA {
    return load(state.distances + first) == distance ? load(state.priorities + first) : broadcast(kInf<double>);
  }));
}

// `costs` is [num_sources, capacity]. False if the matrix is to be refused.
template <class Real>
bool match_sources(const State state, const Real* costs, int num_sources, int capacity) {
  for (int target = 0; target < capacity; ++target) state.clear(target);
  for (int root = 0; root < num_sources; ++root) {
    for (SearchFront front = State::start(root); front.source >= 0;) {
      const Real* line = costs + (int64_t{front.source} * capacity);
      const double distance =
          front.num_settled == 0 ? scan_root(state, line, capacity, root) : scan(state, line, capacity, front);
      if (magnitude(distance) > kMaxPathLength) return false;
      front = state.settle(root, front.num_settled, distance, best_priority_at(state, capacity, distance));
    }
  }
  return true;
}

// `memory` has room for the costs and the state.
template <class Real>
bool match_matrix(MatrixView cost, int rows, int columns, char* memory, int64_t* result) {
  const bool by_column = matches_by_column(rows, columns);
  if (by_column) std::swap(cost.row_stride, cost.column_stride);
  const int num_sources = std::min(rows, columns);
  const int num_targets = std::max(rows, columns);
  const auto capacity = static_cast<int>(round_up(num_targets, kStep));
  auto* costs = reinterpret_cast<Real*>(memory);
  for (int64_t source = 1; source <= num_sources; ++source) {
    std::memset(costs + (source * capacity) - kStep, 0, kStep * sizeof(Real));
  }
  copy_matrix({costs, capacity, 1}, cost, num_sources, num_targets);
  const State state(reinterpret_cast<char*>(costs + (int64_t{num_sources} * capacity)), num_sources, num_targets,
                    capacity);
  if (!match_sources(state, costs, num_sources, capacity)) return false;
  for (int row = 0; row < rows; ++row) result[row] = state.column_of(row, by_column);
  return true;
}

}  // namespace

void linear_assignment_cpu(Context& context, const TensorView& cost, const ColumnCounts& counts, int64_t* result) {
  constexpr int64_t kOperationsPerCost = 8;
  const int64_t batch = cost.sizes[0];
  const int64_t rows = cost.sizes[1];
  int64_t most_columns = context.is_planning() ? cost.sizes[2] : 0;
  for (int64_t matrix = 0; matrix < batch && !context.is_planning(); ++matrix) {
    if (!in_range(counts[matrix], cost.sizes[2] + 1)) refuse_cost_matrix(cost, matrix, counts[matrix]);
    most_columns = std::max(most_columns, counts[matrix]);
  }
  const int64_t num_sources = std::min(rows, most_columns);
  const int64_t capacity = round_up(std::max(rows, most_columns), kStep);
  const Workers workers =
      Workers(context, static_cast<double>(batch) * static_cast<double>(num_sources * capacity * kOperationsPerCost))
          .limited_to(batch);
  const PerWorker<char> memory(workers, (num_sources * capacity * dtype_bytes(real_dtype(cost.dtype))) +
                                            State::bytes_for(num_sources, capacity));
  const auto match = cost.dtype == DType::kFloat64 ? match_matrix<double> : match_matrix<float>;
  workers.run(batch, [&](int64_t matrix, int worker) {
    const int64_t offset = most_columns == 0 ? 0 : matrix * cost.strides[0] * dtype_bytes(cost.dtype);
    const MatrixView costs(cost.as<char>() + offset, cost.dtype, cost.strides[1], cost.strides[2]);
    int64_t* columns = result + (matrix * rows);
    if (!match(costs, static_cast<int>(rows), static_cast<int>(counts[matrix]), memory[worker], columns)) {
      refuse_cost_matrix(cost, matrix, counts[matrix]);
    }
  });
}

}  // namespace driveops::DRIVEOPS_ISA
