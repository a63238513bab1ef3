// The gradients of weighted BEV pooling, without a sort. A task owns rows of feats or elements of depth, and picks its
// points, in their order, from the blocks whose bounds reach those. A block mostly lies in one or two images.
#include <cstring>
#include <utility>

#include "driveops/camera/bev_pool_weighted/point_block.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/pairs.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/transpose.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kPartBytes = 512 << 10;

// Of the indices of a block's points that count.
struct Bounds {
  Range feats;
  Range depths;
};

DRIVEOPS_INLINE bool overlap(Range first, Range second) { return first.begin < second.end && second.begin < first.end; }

// Also refuses bad points.
Bounds find_bounds(const WeightedPoolInputs& inputs, const WeightedPoints& points, Range block) {
  const IndexBlock feats(inputs.feat_index, block);
  const IndexBlock depths(inputs.depth_index, block);
  const IndexBlock cells(inputs.cell_index, block);
  int64_t low[] = {INT64_MAX, INT64_MAX};
  int64_t high[] = {-1, -1, -1};
  for (int64_t index = 0; index < block.size(); ++index) {
    const int64_t dropped = cells[index] >> 63;  // all bits
    low[0] = minimum(low[0], dropped != 0 ? INT64_MAX : feats[index]);
    low[1] = minimum(low[1], dropped != 0 ? INT64_MAX : depths[index]);
    high[0] = maximum(high[0], feats[index] | dropped);
    high[1] = maximum(high[1], depths[index] | dropped);
    high[2] = maximum(high[2], cells[index]);
  }
  const int64_t num_feats = inputs.feats.sizes[0];
  const int64_t num_depths = inputs.depth.sizes[0];
  if (low[0] < 0 || low[1] < 0 || high[0] >= num_feats || high[1] >= num_depths || high[2] >= points.num_cells()) {
    for (int64_t index = block.begin; index < block.end; ++index) {
      is_kept(points[index], "bev_pool_weighted_backward", inputs, points.num_cells(), index);
    }
  }
  return {{clamp_value(low[0], 0, num_feats), minimum(high[0], num_feats) + 1},
          {clamp_value(low[1], 0, num_depths), minimum(high[1], num_depths) + 1}};
}

// Lists the offsets of the points that count and whose index is in `own`, and returns how many.
DRIVEOPS_INLINE int pick(const IndexBlock& indices, Range own, const IndexBlock& cells, int64_t num_cells, int64_t size,
                         int* picked) {
  int count = 0;
  int index = 0;
  for (; index + kLanes<float> <= size; index += kLanes<float>) {
    unsigned bits = 0;
    for (int half = 0; half < kLanes<float>; half += kLanes<double>) {
      const auto value = load_word<Mask<double>>(indices.data() + index + half);
      const auto cell = load_word<Mask<double>>(cells.data() + index + half);
      bits |=
          (movemask(value < own.end) & movemask(cell < num_cells) & ~movemask(value < own.begin) & ~movemask(cell < 0))
          << half;
    }
    count += compress_store(picked + count, lane_indices<float>() + index, bits);
  }
  for (; index < size; ++index) {
    picked[count] = index;
    const bool is_own = static_cast<uint64_t>(indices[index]) - own.begin < static_cast<uint64_t>(own.size());
    count += static_cast<int>(both(is_own, in_range(cells[index], num_cells)));
  }
  return count;
}

// What is not needed is null.
template <class T>
struct Rows {
  const T* grid;  // [cells, C]
  int64_t num_cells;
  const T* feats;
  int64_t stride;
  const RealOf<T>* depth;
  RealOf<T>* grad_feats;  // contiguous
  RealOf<T>* dots;        // the gradient that each point sends to its element of depth
};

template <class T, bool kSums, bool kDots>
void backward_block(const WeightedPoolInputs& inputs, const Rows<T> rows, Range block, Range own) {
  const int64_t size = inputs.feats.sizes[1];
  const IndexBlock feats(inputs.feat_index, block);
  const IndexBlock depths(inputs.depth_index, block);
  const IndexBlock cells(inputs.cell_index, block);
  int picked[kBlockPoints];
  RealOf<T> weights[kBlockPoints];
  Vec<T> products[kBlockPoints + kLanes<T>];
  const int count = pick(feats, own, cells, rows.num_cells, block.size(), picked);
  for (int64_t index = 0, before = -1; index < count; ++index) {
    const int64_t cell = cells[picked[index]];
    if (std::exchange(before, cell) != cell) prefetch_row(rows.grid + (cell * size), size);
    if (kSums) weights[index] = rows.depth[depths[picked[index]]];
  }
  for (int index = 0; index < count; ++index) {
    const int64_t row = feats[picked[index]];
    const T* gradient = rows.grid + (cells[picked[index]] * size);
    const T* feat = rows.feats + (row * rows.stride);
    RealOf<T>* sum = rows.grad_feats + (kSums ? row * size : 0);
    const Vec<T> weight = kSums ? broadcast(weights[index]) : Vec<T>{};
    for (const IndexBlock* indices : {&feats, &depths, &cells}) indices->prefetch_next(picked[index]);
    Vec<T> dot{};
    for_each_span<T>(size, [&]<int kVectors>(int64_t first, auto lanes) DRIVEOPS_INLINE_LAMBDA {
#pragma GCC unroll 4
      for (int64_t channel = 0; channel < kVectors * kLanes<T>; channel += kLanes<T>) {
        const Vec<T> upstream = load(gradient + first + channel, lanes);
        if (kDots) dot = multiply_add(upstream, load(feat + first + channel, lanes), dot);
        if (kSums)
          store(sum + first + channel, multiply_add(weight, upstream, load(sum + first + channel, lanes)), lanes);
      }
    });
    if (kDots) products[index] = dot;
  }
  if (!kDots) return;
  std::memset(products + count, 0, kLanes<T> * sizeof(Vec<T>));
  for (int first = 0; first < count; first += kLanes<T>) store(weights + first, reduce_sum_each(products + first));
  for (int index = 0; index < count; ++index) rows.dots[block.begin + picked[index]] = weights[index];
}

template <class Real>
void add_dots(const WeightedPoolInputs& inputs, int64_t num_cells, const Real* dots, Range block, Range own,
              Real* sums) {
  const IndexBlock depths(inputs.depth_index, block);
  const IndexBlock cells(inputs.cell_index, block);
  int picked[kBlockPoints];
  const int count = pick(depths, own, cells, num_cells, block.size(), picked);
  for (int index = 0; index < count; ++index) {
    depths.prefetch_next(picked[index]);
    cells.prefetch_next(picked[index]);
    sums[depths[picked[index]]] += dots[block.begin + picked[index]];
  }
}

template <class T>
void backward(Context& context, const WeightedPoolInputs& inputs, const TensorView& grad_output,
              const WeightedPoolGradients& gradients) {
  using Real = RealOf<T>;
  const bool needs_feats = gradients.feats.numel() > 0;
  const bool needs_depth = gradients.depth.numel() > 0;
  const WeightedPoints points(inputs, grad_output);
  const Workers workers = workers_for(context, points, grad_output);
  const Partition blocks{points.count(), kBlockPoints};
  const Scratch<Bounds> bounds(context, blocks.count());
  workers.run_ranges(blocks.count(), [&](Range own, int) {
    for (int64_t block = own.begin; block < own.end; ++block)
      bounds[block] = find_bounds(inputs, points, blocks[block]);
  });
  // A part is as narrow as the cache asks, but no narrower than the average block, which it would only look through.
  const auto run_owners = [&](int64_t total, int64_t bytes_each, Range Bounds::* indices, const TensorView& sums,
                              FunctionRef<void(Range, Range)> body) {
    if (total == 0) return;
    double span = 0;
    for (int64_t block = 0, end = blocks.count(); block < end; block += 16) {
      span +=
          16.0 * static_cast<double>(maximum<int64_t>((bounds[block].*indices).size(), 0)) / static_cast<double>(end);
    }
    const int64_t step = maximum(kPartBytes / maximum<int64_t>(bytes_each, 1), static_cast<int64_t>(span)) + 1;
    const Partition parts{
        total, maximum<int64_t>(ceil_div(total, round_up(maximum<int64_t>(total / step, 1), workers.count())), 1)};
    workers.run(parts.count(), [&](int64_t part, int) {
      // Clearing a part also brings it into the cache.
      const int64_t width = sums.numel() / total;
      if (width > 0)
        std::memset(sums.as<Real>() + (parts[part].begin * width), 0, parts[part].size() * width * sizeof(Real));
      for (int64_t block = 0, end = blocks.count(); block < end; ++block) {
        if (overlap(bounds[block].*indices, parts[part])) body(blocks[block], parts[part]);
      }
    });
  };

  const DenseTensor grid(context, grad_output, grad_output.dtype, Layout::kChannelsLast);
  const DenseRows feats(context, inputs.feats);
  const DenseTensor depth(context, inputs.depth, kDTypeOf<Real>);
  const Scratch<Real> dots(context, needs_depth ? points.count() : 0);
  const DenseStandIn grad_feats(context, gradients.feats, kDTypeOf<Real>, Layout::kContiguous);
  const Rows<T> rows{
      grid.view().as<T>(),     points.num_cells(),           feats.view().as<T>(), feats.view().strides[0],
      depth.view().as<Real>(), grad_feats.view().as<Real>(), dots.data()};
  auto* body = needs_feats ? backward_block<T, true, false> : backward_block<T, false, true>;
  if (needs_feats && needs_depth) body = backward_block<T, true, true>;
  run_owners(inputs.feats.sizes[0], 2 * inputs.feats.sizes[1] * sizeof(Real), &Bounds::feats, grad_feats.view(),
             [&](Range block, Range own) { body(inputs, rows, block, own); });
  if (grad_feats.is_scratch()) copy_tensor(context, gradients.feats, grad_feats.view());

  const DenseStandIn grad_depth(context, gradients.depth, kDTypeOf<Real>, Layout::kContiguous);
  run_owners(gradients.depth.numel(), sizeof(Real), &Bounds::depths, grad_depth.view(), [&](Range block, Range own) {
    add_dots(inputs, points.num_cells(), dots.data(), block, own, grad_depth.view().as<Real>());
  });
  if (grad_depth.is_scratch()) copy_tensor(context, gradients.depth, grad_depth.view());
}

}  // namespace

void bev_pool_weighted_backward_cpu(Context& context, const WeightedPoolInputs& inputs, const TensorView& grad_output,
                                    const WeightedPoolGradients& gradients) {
  if (gradients.feats.numel() == 0 && gradients.depth.numel() == 0) return;
  dispatch_floating(grad_output.dtype, [&]<class T>() { backward<T>(context, inputs, grad_output, gradients); });
}

}  // namespace driveops::DRIVEOPS_ISA
