// Trilinear gather and scatter-add on a channels-first volume, one channel at a time and vectorized over sorted points.
#include <algorithm>
#include <cstring>

#include "driveops/camera/grid_sample_3d/plane_plan.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/pairs.h"
#include "driveops/core/cpu/rows.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kMinPrefetchedChannels = 8;  // fewer do not repay a list of lines

// The offsets from a cell's corner 0 to its corners 0, 2, 4 and 6.
struct CellRows {
  explicit CellRows(const TensorView& volume) : next_plane(volume.strides[1]) {
    const int64_t step_y = volume.sizes[3] > 1 ? volume.strides[3] : 0;
    const int64_t step_z = volume.sizes[2] > 1 ? volume.strides[2] : 0;
    for (int row = 0; row < 4; ++row) offsets[row] = ((row & 1) * step_y) + ((row >> 1) * step_z);
  }

  int64_t offsets[4] = {};
  int64_t next_plane;
};

template <class Real>
DRIVEOPS_INLINE Vec<Real> where_inside(const CellBlock<Real>& block, int corner, Vec<Real> values) {
  return (block.inside_corners & (1 << corner)) != 0 ? values : Vec<Real>{};
}

template <class T>
DRIVEOPS_INLINE void load_corners(const T* plane, const CellRows& rows, const CellBlock<RealOf<T>>& block,
                                  Vec<T> (&corners)[8]) {
#pragma GCC unroll 4
  for (int row = 0; row < 4; ++row) {
    load_pairs(plane + rows.offsets[row], block.offsets, corners[2 * row], corners[(2 * row) + 1]);
  }
}

template <class Real>
DRIVEOPS_INLINE void clear_outside(const CellBlock<Real>& block, Vec<Real> (&corners)[8]) {
#pragma GCC unroll 8
  for (int corner = 0; corner < 8; ++corner) corners[corner] = where_inside(block, corner, corners[corner]);
}

// Writes an offset into each cache line that a chunk reads in one channel, and returns how many. A hash table of
// recent lines drops most repeats. `offsets` has room for 8 a point.
template <class T, class Chunk>
int64_t list_lines(const Chunk& chunk, const CellRows& rows, int64_t* offsets) {
  constexpr uint64_t kLineVoxels = kCacheLineBytes / sizeof(T);
  constexpr uint64_t kRecentLines = 2048;
  uint32_t recent[kRecentLines];
  std::memset(recent, 0xff, sizeof(recent));
  int64_t count = 0;
  const auto add_rows = [&](int64_t first) DRIVEOPS_INLINE_LAMBDA {
    for (const int64_t row : rows.offsets) {
      const auto line = static_cast<uint32_t>((first + row) / kLineVoxels);
      offsets[count] = first + row;
      count += recent[line % kRecentLines] != line;
      recent[line % kRecentLines] = line;
    }
  };
  for (int64_t index = 0; index < chunk.num_blocks; ++index) {
    for (const int64_t first : chunk.blocks[index].offsets) {
      add_rows(first);
      if ((first + 1) % kLineVoxels == 0) add_rows(first + 1);
    }
  }
  return count;
}

template <class V>
DRIVEOPS_INLINE V trilinear_interpolate(const V (&corners)[8], const V (&fractions)[3]) {
  // Not a + f * (b - a), which turns an infinity into NaN.
  const auto lerp_axis = [&](int axis, V lower, V upper) DRIVEOPS_INLINE_LAMBDA {
    return multiply_add(upper, fractions[axis], lower * (1 - fractions[axis]));
  };
  return lerp_axis(2, lerp_axis(1, lerp_axis(0, corners[0], corners[1]), lerp_axis(0, corners[2], corners[3])),
                   lerp_axis(1, lerp_axis(0, corners[4], corners[5]), lerp_axis(0, corners[6], corners[7])));
}

template <class T>
const T* plane_of(const TensorView& tensor, int64_t batch, int64_t channel) {
  return tensor.as<T>() + (batch * tensor.strides[0]) + (channel * tensor.strides[1]);
}

// A chunk's values for one channel, in the order of its blocks. The padding is 0.
template <class T, class Chunk>
void sort_values(const T* row, const Chunk& chunk, RealOf<T>* sorted) {
  const int64_t count = chunk.points.size();
#pragma GCC unroll 4
  for (int64_t index = 0; index < count; ++index) sorted[chunk.slots[index]] = widen(row[chunk.points.begin + index]);
  for (int64_t slot = count; slot < round_up(count, kLanes<T>); ++slot) sorted[slot] = 0;
}

// A task owns a chunk of points in a range of channels.
template <class T>
void sample(const GridPass& pass, const TensorView& output) {
  using Real = RealOf<T>;
  const PlanePlan<Real> plan(pass);
  const Partition channel_ranges = pass.workers.split(output.sizes[1], plan.num_chunks());
  const PerWorker<Real> results(pass.workers, plan.chunk_capacity());

  pass.workers.run(plan.num_chunks() * channel_ranges.count(), [&](int64_t task, int worker) {
    const auto chunk = plan[task / channel_ranges.count()];
    const Range channels = channel_ranges[task % channel_ranges.count()];
    const CellRows rows(pass.volume);
    Real* sorted = results[worker];
    std::memset(sorted, 0, plan.chunk_capacity() * sizeof(Real));
    for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
      const T* plane = plane_of<T>(pass.volume, chunk.batch, channel);
      for (int64_t index = 0; index < chunk.num_blocks; ++index) {
        Vec<T> corners[8];
        const CellBlock<Real>& block = chunk.blocks[index];
        // The same rows of the next channel. Sorted points lie close together, so a few of them name most lines.
#pragma GCC unroll 16
        for (int lane = 0; lane < kLanes<T>; ++lane) {
          prefetch(plane + rows.next_plane + rows.offsets[lane % 4] + block.offsets[lane]);
        }
        load_corners(plane, rows, block, corners);
        clear_outside(block, corners);
        store(sorted + (index * kLanes<T>), trilinear_interpolate(corners, block.fractions));
      }
      T* target =
          output.as<T>() + (chunk.batch * output.strides[0]) + (channel * output.strides[1]) + chunk.points.begin;
      for_each_vector<T>(chunk.points.size(), [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        const auto value = [&](int lane) DRIVEOPS_INLINE_LAMBDA { return sorted[chunk.slots[first + lane]]; };
        store(target + first, from_lanes<Vec<T>>(value), count);
      });
    }
  });
}

// One channel's terms of the points' gradients. `sums` is [block, axis].
template <class T>
struct PlaneTerms {
  const CellBlock<RealOf<T>>* blocks;
  int64_t num_blocks;
  const T* plane;
  const RealOf<T>* upstream;  // sorted
  const T* next_upstream;
  const int64_t* lines;  // to prefetch in the next channel, as many with each block
  int64_t lines_per_block;
  Vec<T>* sums;
};

template <class T>
[[gnu::noinline]] void add_plane_terms(const PlaneTerms<T> terms, const CellRows rows) {
  const int64_t* line = terms.lines;
  for (int64_t index = 0; index < terms.num_blocks; ++index) {
    prefetch(terms.next_upstream + (index * kLanes<T>));
    for (const int64_t* end = line + terms.lines_per_block; line < end; ++line) {
      prefetch(terms.plane + rows.next_plane + *line);
    }
    const auto& block = terms.blocks[index];
    Vec<T>* sums = terms.sums + (3 * index);
    const auto add = [&]<bool kIsInside>() DRIVEOPS_INLINE_LAMBDA {
      Vec<T> corners[8];
      load_corners(terms.plane, rows, block, corners);
      if constexpr (!kIsInside) clear_outside(block, corners);
      const Vec<T> upstream = load(terms.upstream + (index * kLanes<T>));
      const Vec<T> gradient = kIsInside ? upstream : block.inside_corners != 0 ? upstream : Vec<T>{};
      Vec<T> grads[3] = {sums[0], sums[1], sums[2]};
      add_trilinear_gradients(corners, block.fractions, gradient, grads);
      for (int axis = 0; axis < 3; ++axis) sums[axis] = grads[axis];
    };
    movemask(block.inside_corners != 0xff) == 0 ? add.template operator()<true>() : add.template operator()<false>();
  }
}

// A task owns a chunk of points, and sums over all channels. Points share fewer lines in smaller chunks, so those are
// cut only until each worker has one.
template <class T>
void backward_points(const GridPass& pass, const TensorView& grad_output, RealOf<T>* grad_points) {
  using Real = RealOf<T>;
  const int64_t num_points = grad_output.sizes[2];
  const int64_t num_channels = grad_output.sizes[1];
  const int64_t parts = std::max(ceil_div(pass.workers.count(), grad_output.sizes[0]),
                                 ceil_div(num_points, PlanePlan<Real>::kChunkPoints));
  const PlanePlan<Real> plan(pass, round_up(ceil_div(num_points, parts), kLanes<T>));
  const Workers workers = pass.workers.limited_to(plan.num_chunks());
  const int64_t capacity = plan.chunk_capacity();
  const bool prefetches = num_channels >= kMinPrefetchedChannels;
  const PerWorker<Real> upstreams(workers, capacity);
  const PerWorker<Vec<T>> grad_sums(workers, 3 * capacity / kLanes<T>);
  const PerWorker<int64_t> line_lists(workers, prefetches ? 9 * capacity : 0);

  workers.run(plan.num_chunks(), [&](int64_t task, int worker) {
    const auto chunk = plan[task];
    const CellRows rows(pass.volume);
    Vec<T>* sums = grad_sums[worker];
    std::memset(sums, 0, 3 * capacity * sizeof(Real));
    int64_t* lines = line_lists[worker];
    const int64_t num_lines = prefetches ? list_lines<T>(chunk, rows, lines) : 0;
    const int64_t lines_per_block = ceil_div(num_lines, std::max<int64_t>(chunk.num_blocks, 1));
    for (int64_t line = num_lines; line < lines_per_block * chunk.num_blocks; ++line) lines[line] = lines[0];
    for (int64_t channel = 0; channel < num_channels; ++channel) {
      const T* upstream = plane_of<T>(grad_output, chunk.batch, channel);
      sort_values(upstream, chunk, upstreams[worker]);
      add_plane_terms<T>({chunk.blocks, chunk.num_blocks, plane_of<T>(pass.volume, chunk.batch, channel),
                          upstreams[worker], upstream + num_points + chunk.points.begin, lines, lines_per_block, sums},
                         rows);
    }
    for (int64_t first = chunk.points.begin; first < chunk.points.end; first += kLanes<T>) {
      const Cells<Real> cells(load_points<Real>(pass, chunk.batch, first, chunk.points.end), pass.volume.sizes);
      for (int lane = 0; lane < std::min<int64_t>(kLanes<T>, chunk.points.end - first); ++lane) {
        const unsigned slot = chunk.slots[first - chunk.points.begin + lane];
        const Vec<T>* sum = sums + (3 * (slot / kLanes<T>));
        Real* target = grad_points + (((chunk.batch * num_points) + first + lane) * 3);
        target[0] = sum[0][slot % kLanes<T>] * cells.x.grad_scale[lane];
        target[1] = sum[1][slot % kLanes<T>] * cells.y.grad_scale[lane];
        target[2] = sum[2][slot % kLanes<T>] * cells.z.grad_scale[lane];
      }
    }
  });
}

template <class Real>
DRIVEOPS_INLINE void scatter_block(const CellBlock<Real>& block, Vec<Real> gradient, const CellRows& rows,
                                   Real* plane) {
  const auto weight = [&](int axis, int side) DRIVEOPS_INLINE_LAMBDA {
    return side == 0 ? 1 - block.fractions[axis] : block.fractions[axis];
  };
  Real pairs[4][2 * kLanes<Real>];
#pragma GCC unroll 4
  for (int row = 0; row < 4; ++row) {
    const Vec<Real> row_gradient = gradient * weight(2, row >> 1) * weight(1, row & 1);
    store_interleaved(pairs[row], where_inside(block, 2 * row, row_gradient * weight(0, 0)),
                      where_inside(block, (2 * row) + 1, row_gradient * weight(0, 1)));
  }
#pragma GCC unroll 1
  for (int lane = 0; lane < kLanes<Real>; ++lane) {
    Real* corner = plane + block.offsets[lane];
#pragma GCC unroll 4
    for (int row = 0; row < 4; ++row) add_pair(corner + rows.offsets[row], &pairs[row][2 * lane]);
  }
}

// A task owns one channel's volume. Half types are summed beside it and rounded once.
template <class T>
void scatter(const GridPass& pass, const TensorView& grad_output) {
  using Real = RealOf<T>;
  constexpr bool kSumsInPlace = std::is_same_v<T, Real>;
  const int64_t num_channels = grad_output.sizes[1];
  const int64_t num_planes = grad_output.sizes[0] * num_channels;
  const int64_t num_voxels = pass.volume.numel() / num_planes;
  const PlanePlan<Real> plan(pass);
  const Workers workers = pass.workers.limited_to(num_planes);
  const PerWorker<Real> upstreams(workers, plan.chunk_capacity());
  const PerWorker<Real> wide_planes(workers, kSumsInPlace ? 0 : num_voxels);

  workers.run(num_planes, [&](int64_t task, int worker) {
    const int64_t batch = task / num_channels;
    const CellRows rows(pass.volume);
    Real* upstream = upstreams[worker];
    Real* plane = kSumsInPlace ? pass.volume.as<Real>() + (task * num_voxels) : wide_planes[worker];
    std::memset(plane, 0, num_voxels * sizeof(Real));
    for (int64_t part = 0; part < plan.chunks_per_batch(); ++part) {
      const auto chunk = plan[(batch * plan.chunks_per_batch()) + part];
      sort_values(plane_of<T>(grad_output, batch, task % num_channels), chunk, upstream);
      for (int64_t index = 0; index < chunk.num_blocks; ++index) {
        scatter_block(chunk.blocks[index], load(upstream + (index * kLanes<T>)), rows, plane);
      }
    }
    if (!kSumsInPlace) copy_matrix({pass.volume.as<T>() + (task * num_voxels), 0, 1}, {plane, 0, 1}, 1, num_voxels);
  });
}

}  // namespace

void sample_by_plane(const GridPass& pass, const TensorView& output) {
  dispatch_floating(output.dtype, [&]<class T>() { sample<T>(pass, output); });
}

void backward_points_by_plane(const GridPass& pass, const TensorView& grad_output, const TensorView& grad_points) {
  dispatch_floating(grad_output.dtype,
                    [&]<class T>() { backward_points<T>(pass, grad_output, grad_points.as<RealOf<T>>()); });
}

void scatter_by_plane(const GridPass& pass, const TensorView& grad_output) {
  dispatch_floating(grad_output.dtype, [&]<class T>() { scatter<T>(pass, grad_output); });
}

}  // namespace driveops::DRIVEOPS_ISA
