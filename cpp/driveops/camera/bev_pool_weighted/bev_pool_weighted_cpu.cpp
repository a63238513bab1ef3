// Weighted BEV pooling as a scatter-add of rows of feats. If the points are sorted by cell, a term is a run of them.
#include <bit>
#include <utility>

#include "driveops/camera/bev_pool_weighted/point_block.h"
#include "driveops/core/cpu/pairs.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/scatter_add.h"
#include "driveops/core/cpu/weighted_rows.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileBytes = 256 << 10;
constexpr const char* kName = "bev_pool_weighted";

template <class T>
struct Pooling {
  template <class Emit, class Weight>
  DRIVEOPS_INLINE void emit_term(const Emit& emit, int64_t cell, int64_t source, Weight weight) const {
    // Exact below 2^48 cells, and several times quicker than a division.
    const auto batch = static_cast<int64_t>((static_cast<double>(cell) + 0.5) * per_cell);
    emit(batch, cell - (batch * cells), source, weight);
  }

  const WeightedPoolInputs* inputs;
  WeightedPoints points;
  const T* feats;
  int64_t stride;
  int64_t num_channels;
  const RealOf<T>* depth;
  int64_t cells;  // of one sample
  double per_cell;
};

template <class T>
void add_points(const Workers& workers, const Pooling<T> pooling, const TensorView& grid) {
  using Real = RealOf<T>;
  // A term holds its weight's address, so that prefetching it overlaps with the sums.
  const auto list_terms = [=](int64_t index, const auto& emit) DRIVEOPS_INLINE_LAMBDA {
    const WeightedPoint point = pooling.points[index];
    if (!is_kept(point, kName, *pooling.inputs, pooling.points.num_cells(), index)) return;
    pooling.emit_term(emit, point.cell, point.feat, pooling.depth + point.depth);
  };
  const auto add = [feats = pooling.feats, stride = pooling.stride, size = pooling.num_channels](
                       auto term, auto upcoming, Real* sum) DRIVEOPS_INLINE_LAMBDA {
    const T* row = feats + (term.source * stride);
    const T* upcoming_row = feats + (upcoming.source * stride);
    const Vec<T> weight = broadcast(*term.weight);
    prefetch(upcoming.weight);
    for_each_vector<T>(size, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      prefetch(upcoming_row + first);
      accumulate(sum + first, weight, load(row + first, count));
    });
  };
  RowScatterAdd<T, const Real*>(workers, grid, kTileBytes).run_single_terms(pooling.points.count(), list_terms, add);
}

// Whether most of a sample of points share their cell with the next.
bool has_runs(const WeightedPoolInputs& inputs) {
  constexpr int64_t kProbes = 32;
  const AnyTensor<1> cells(inputs.cell_index);
  const int64_t step = (inputs.cell_index.sizes[0] - 1) / kProbes;
  int64_t shared = 0;
  for (int64_t probe = 0; step > 0 && probe < kProbes; ++probe) {
    const int64_t cell = cells.integer_at(probe * step);
    shared += cell >= 0 && cell == cells.integer_at((probe * step) + 1) ? 1 : 0;
  }
  return shared >= kProbes * 3 / 4;
}

// Calls `visit(offset)` for each point of a block that is the last of a run.
template <class Visit>
DRIVEOPS_INLINE void for_each_run_end(const int64_t* cells, int64_t size, const Visit& visit) {
  using Cells = Mask<double>;
  for (int64_t first = 0; first < size - 1; first += 64) {
    const auto count = minimum<int64_t>(size - 1 - first, 64);
    const int64_t* own = cells + first;
    uint64_t ends = 0;
    int64_t bit = 0;
    for (; bit + kLanes<double> <= count; bit += kLanes<double>) {
      ends |= uint64_t{movemask(load_word<Cells>(own + bit) != load_word<Cells>(own + bit + 1))} << bit;
    }
    for (; bit < count; ++bit) ends |= uint64_t{own[bit] != own[bit + 1]} << bit;
    for (; ends != 0; ends &= ends - 1) visit(first + std::countr_zero(ends));
  }
  visit(size - 1);
}

template <class T>
struct ListedRows {
  [[nodiscard]] DRIVEOPS_INLINE RealOf<T> weight(int64_t index) const { return weights[index]; }
  [[nodiscard]] DRIVEOPS_INLINE const T* row(int64_t index) const { return rows[index]; }

  const RealOf<T>* weights;
  const T* const* rows;
};

// Adds a run to `sum`, and prefetches the depths of a later one.
template <class T>
[[gnu::noinline]] void add_run(const Pooling<T>& pooling, Range run, Range later, RealOf<T>* sum) {
  const WeightedPoolInputs& inputs = *pooling.inputs;
  const IndexBlock feats(inputs.feat_index, run);
  const IndexBlock depths(inputs.depth_index, run);
  const IndexBlock later_depths(inputs.depth_index, later);
  RealOf<T> weights[kBlockPoints];
  const T* rows[kBlockPoints];
  for (int64_t index = 0; index < later.size(); ++index) {
    if (in_range(later_depths[index], inputs.depth.sizes[0])) prefetch(pooling.depth + later_depths[index]);
  }
  for (int64_t index = 0; index < run.size(); ++index) {
    if (!in_range(feats[index], inputs.feats.sizes[0]) || !in_range(depths[index], inputs.depth.sizes[0])) {
      refuse_point(kName, inputs, pooling.points.num_cells(), run.begin + index);
    }
    weights[index] = pooling.depth[depths[index]];
    rows[index] = pooling.feats + (feats[index] * pooling.stride);
  }
  add_weighted_rows<T>(sum, pooling.num_channels, ListedRows<T>{weights, rows}, run.size());
}

// A run is summed in registers, with the same roundings as its single points.
template <class T>
void add_runs(const Workers& workers, const Pooling<T>& pooling, const TensorView& grid) {
  const WeightedPoints& points = pooling.points;
  const Partition blocks{points.count(), kBlockPoints};
  const auto list_terms = [&](int64_t block, const auto& emit) DRIVEOPS_INLINE_LAMBDA {
    const Range own = blocks[block];
    const IndexBlock cells(pooling.inputs->cell_index, own);
    int64_t end = own.begin;
    for_each_run_end(cells.data(), own.size(), [&](int64_t last) DRIVEOPS_INLINE_LAMBDA {
      const int64_t first = std::exchange(end, own.begin + last + 1);
      if (in_range(cells[last], points.num_cells())) {
        pooling.emit_term(emit, cells[last], first, end);
      } else if (points[first].kept) {
        refuse_point(kName, *pooling.inputs, points.num_cells(), first);
      }
    });
  };
  const auto add = [&](auto term, auto upcoming, RealOf<T>* sum) DRIVEOPS_INLINE_LAMBDA {
    add_run(pooling, {static_cast<int64_t>(term.source), term.weight},
            {static_cast<int64_t>(upcoming.source), upcoming.weight}, sum);
  };
  RowScatterAdd<T, int64_t>(workers, grid, kTileBytes).run(blocks.count(), list_terms, add, points.count());
}

}  // namespace

void bev_pool_weighted_cpu(Context& context, const WeightedPoolInputs& inputs, const TensorView& output) {
  const WeightedPoints points(inputs, output);
  const DenseRows feats(context, inputs.feats);
  const DenseTensor depth(context, inputs.depth, real_dtype(output.dtype));
  const TensorView grid = output.flattened(2).permuted({0, 2, 1});
  const Workers workers = workers_for(context, points, output);
  workers.map_pages(output);
  const bool in_runs = !context.is_planning() && has_runs(inputs);
  dispatch_floating(output.dtype, [&]<class T>() {
    const Pooling<T> pooling{&inputs,
                             points,
                             feats.view().as<T>(),
                             feats.view().strides[0],
                             grid.sizes[2],
                             depth.view().as<RealOf<T>>(),
                             grid.sizes[1],
                             1 / static_cast<double>(grid.sizes[1])};
    if (in_runs || context.is_planning()) add_runs(workers, pooling, grid);
    if (!in_runs) add_points(workers, pooling, grid);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
