// Forward, a task owns a tile of voxels and adds the Gaussians that reach it. Backward, a task owns Gaussians,
// or a slab of a very large one.
#include <algorithm>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/transpose.h"
#include "driveops/core/workers.h"
#include "driveops/points/splat_gaussians/kernels.h"
#include "driveops/points/splat_gaussians/voxel_list.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int kTileVoxels = LooseGrid::kTileVoxels;

constexpr int64_t kSlabVoxels = int64_t{1} << 11;

// Whether the gradient is summed in slabs along x, of at least kSlabVoxels each. Such Gaussians take turns, so each
// needs enough slabs for many workers.
DRIVEOPS_INLINE bool is_large(const VoxelWindow& window) {
  return window.volume() >= 64 * kSlabVoxels && window.side(0) >= 32;
}

// The Gaussians in the order of their keys, with those that have no voxel last.
template <class Real>
class SortedGaussians {
 public:
  SortedGaussians(Context& context, const Gaussians& gaussians)
      : starts_(context, gaussians.grid().num_keys() + 3), sorted_(context, gaussians.count()) {
    const auto num_keys = static_cast<int32_t>(gaussians.grid().num_keys());
    const Scratch<int32_t> places(context, gaussians.count());
    const Workers workers(context, 100 * static_cast<double>(gaussians.count()));
    const PerWorker<int64_t> volumes(workers, 1);
    if (context.is_planning()) {
      num_pairs_ = gaussians.count() * gaussians.grid().voxels_per_sample();
      return;
    }
    workers.run_ranges(gaussians.count(), [&](Range range, int /*worker*/) {
      for (auto index = static_cast<int32_t>(range.begin); index < range.end; ++index) {
        const VoxelWindow window = gaussians.window(index);
        places[index] = window.is_empty() ? num_keys : gaussians.grid().key_of(gaussians.sample_of(index), window);
      }
    });
    std::fill_n(starts_.data(), num_keys + 3, 0);
    for (int64_t index = 0; index < gaussians.count(); ++index) ++starts_[places[index] + 2];
    for (int32_t key = 2; key < num_keys + 3; ++key) starts_[key] += starts_[key - 1];
    for (int64_t index = 0; index < gaussians.count(); ++index) places[index] = starts_[places[index] + 1]++;
    for (int worker = 0; worker < workers.count(); ++worker) *volumes[worker] = 0;
    workers.run_ranges(gaussians.count(), [&](Range range, int worker) {
      for (auto index = static_cast<int32_t>(range.begin); index < range.end; ++index) {
        sorted_[places[index]] = gaussians.at<Real>(index);
        *volumes[worker] += sorted_[places[index]].window.volume();
      }
    });
    for (int worker = 0; worker < workers.count(); ++worker) num_pairs_ += *volumes[worker];
  }

  [[nodiscard]] double num_pairs() const { return static_cast<double>(num_pairs_); }
  [[nodiscard]] Range with_key(int32_t key) const { return {starts_[key], starts_[key + 1]}; }
  const Gaussian<Real>& operator[](int64_t place) const { return sorted_[place]; }

 private:
  Scratch<int32_t> starts_;
  Scratch<Gaussian<Real>> sorted_;
  int64_t num_pairs_ = 0;
};

template <class Real>
struct Scene {
  Scene(Context& context, const SplatInputs& inputs)
      : gaussians(inputs),
        sorted(context, gaussians),
        planes(context, inputs.points),
        num_channels(inputs.features.sizes[2]),
        workers(context, (sorted.num_pairs() + static_cast<double>(gaussians.grid().num_voxels())) *
                             static_cast<double>(num_channels + 30)) {}

  // Calls `body(gaussian, list)` for all that reach a tile, with alphas for weights and the rows of the tile.
  // `prepare(gaussian)` comes before the list is made, in time for a prefetch.
  template <class Prepare, class Body>
  void for_each_list(const VoxelTile& tile, const Prepare& prepare, const Body& body) const {
    const int32_t* low = tile.window.low;
    const RowOrder order{
        LooseGrid::kTileSide * LooseGrid::kTileHeight, LooseGrid::kTileHeight, {low[0], low[1], low[2]}};
    VoxelList<Real> list;
    gaussians.grid().for_each_key_near(tile, [&](int32_t key) {
      for (auto [place, end] = sorted.with_key(key); place < end; ++place) {
        const Gaussian<Real>& gaussian = sorted[place];
        const VoxelWindow common = gaussian.window.within(tile.window);
        if (common.is_empty()) continue;
        prepare(gaussian);
        list.for_each_batch(gaussian, gaussian.opacity, common, gaussians.grid(), planes, order,
                            [&] { body(gaussian, list); });
      }
    });
  }

  // Calls `body(row, voxel)` for the first voxel of each column: its row in the tile, and in the whole batch.
  template <class Body>
  void for_each_column(const VoxelTile& tile, const Body& body) const {
    const LooseGrid& grid = gaussians.grid();
    const int32_t* low = tile.window.low;
    for (int x = 0; x < tile.window.side(0); ++x) {
      for (int y = 0; y < tile.window.side(1); ++y) {
        body(int64_t{(x * LooseGrid::kTileSide) + y} * LooseGrid::kTileHeight,
             (int64_t{tile.sample} * grid.voxels_per_sample()) + grid.voxel_at(low[0] + x, low[1] + y, low[2]));
      }
    }
  }

  Gaussians gaussians;
  SortedGaussians<Real> sorted;
  PointPlanes<Real> planes;
  int64_t num_channels;
  Workers workers;
};

// Calls `body.template operator()<kVectors>(first, count)` for spans of up to three vectors of a row. `count` is that
// of the last vector's lanes. Unlike in `for_each_span`, a short tail shares its pass over the list.
template <class Real, class Body>
DRIVEOPS_INLINE void for_each_ragged_span(int64_t size, const Body& body) {
  constexpr int kWidth = kLanes<Real>;
  int64_t first = 0;
  for (; size - first >= 3 * kWidth; first += 3 * kWidth) body.template operator()<3>(first, AllLanes{});
  const auto rest = static_cast<int>(size - first);
  if (rest > 2 * kWidth) {
    body.template operator()<3>(first, rest - (2 * kWidth));
  } else if (rest > kWidth) {
    body.template operator()<2>(first, rest - kWidth);
  } else if (rest > 0) {
    body.template operator()<1>(first, rest);
  }
}

template <class T, int kVectors, class Count>
DRIVEOPS_INLINE void load_span(Vec<T> (&span)[kVectors], const T* source, Count count) {
#pragma GCC unroll 3
  for (int vector = 0; vector < kVectors - 1; ++vector) span[vector] = load(source + (vector * kLanes<T>));
  span[kVectors - 1] = load(source + ((kVectors - 1) * kLanes<T>), count);
}

// The rows of `sums` are `stride` apart, which is whole vectors.
template <class T>
DRIVEOPS_INLINE void add_features(const VoxelList<RealOf<T>>& list, const T* features, int64_t num_channels,
                                  RealOf<T>* sums, int64_t stride) {
  for_each_ragged_span<T>(num_channels, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
    Vec<T> span[kVectors];
    load_span(span, features + first, count);
    const int end = list.count;
    for (int entry = 0; entry < end; ++entry) {
      RealOf<T>* row = sums + (list.rows[entry] * stride) + first;
      const Vec<T> alpha = broadcast(list.weights[entry]);
#pragma GCC unroll 3
      for (int vector = 0; vector < kVectors; ++vector) accumulate(row + (vector * kLanes<T>), alpha, span[vector]);
    }
  });
}

template <class T>
void splat(Context& context, const SplatInputs& inputs, const T* features, T* output) {
  using Real = RealOf<T>;
  const Scene<Real> scene(context, inputs);
  const LooseGrid& grid = scene.gaussians.grid();
  const int64_t num_channels = scene.num_channels;
  const int64_t width = num_channels + (inputs.occupancy ? 1 : 0);
  const int64_t stride = round_up(width, kLanes<T>);
  const Workers workers = scene.workers.limited_to(grid.num_tiles());
  const PerWorker<Real> tiles(workers, kTileVoxels * stride);
  workers.map_pages(view_of(output, {grid.num_voxels(), width}));
  workers.run(grid.num_tiles(), [&](int64_t index, int worker) {
    const VoxelTile tile = grid.tile(static_cast<int32_t>(index));
    Real* sums = tiles[worker];
    Real transmittances[kTileVoxels];
    std::fill_n(sums, kTileVoxels * stride, 0);
    std::fill_n(transmittances, kTileVoxels, 1);
    const auto fetch = [&](const Gaussian<Real>& gaussian) {
      const T* row = features + (gaussian.index * num_channels);
      prefetch_row(row, num_channels);
      prefetch(row + num_channels);
    };
    scene.for_each_list(tile, fetch, [&](const Gaussian<Real>& gaussian, const VoxelList<Real>& list) {
      add_features(list, features + (gaussian.index * num_channels), num_channels, sums, stride);
      if (!inputs.occupancy) return;
      for (int entry = 0; entry < list.count; ++entry) transmittances[list.rows[entry]] *= 1 - list.weights[entry];
    });
    for (int row = 0; inputs.occupancy && row < kTileVoxels; ++row)
      sums[(row * stride) + num_channels] = 1 - transmittances[row];
    scene.for_each_column(tile, [&](int64_t row, int64_t voxel) {
      copy_matrix({output + (voxel * width), width, 1}, {sums + (row * stride), stride, 1}, tile.window.side(2), width);
    });
  });
}

template <class Real>
void find_transmittances(const Scene<Real>& scene, Transmittance<Real>* transmittances) {
  scene.workers.run(scene.gaussians.grid().num_tiles(), [&](int64_t index, int /*worker*/) {
    const VoxelTile tile = scene.gaussians.grid().tile(static_cast<int32_t>(index));
    Transmittance<Real> own[kTileVoxels];
    const auto nothing = [](const Gaussian<Real>& /*gaussian*/) {};
    scene.for_each_list(tile, nothing, [&](const Gaussian<Real>& /*gaussian*/, const VoxelList<Real>& list) {
      for (int entry = 0; entry < list.count; ++entry) own[list.rows[entry]].include(list.weights[entry]);
    });
    scene.for_each_column(
        tile, [&](int64_t row, int64_t voxel) { std::copy_n(own + row, tile.window.side(2), transmittances + voxel); });
  });
}

// The upstream gradient of one sample.
template <class Real>
struct Upstream {
  const Real* rows;
  int64_t width;
  int64_t num_channels;
  const Transmittance<Real>* transmittances;  // null without the occupancy
};

// Starts the gradient of each listed alpha, with what the occupancy adds to it.
template <class Real>
DRIVEOPS_INLINE void start_slopes(const VoxelList<Real>& list, const Upstream<Real>& upstream, Real opacity,
                                  Real* slopes) {
  const int end = list.count;
  for (int entry = 0; entry < end; entry += kLanes<Real>) store(slopes + entry, Vec<Real>{});
  for (int entry = 0; upstream.transmittances != nullptr && entry < end; ++entry) {
    const int64_t row = list.rows[entry];
    slopes[entry] = upstream.rows[(row * upstream.width) + upstream.num_channels] *
                    upstream.transmittances[row].without(opacity * list.weights[entry]);
  }
}

// One pass over the listed rows. `sums`, which is whole vectors, gets them times their weights, and `slopes` their dot
// products with the features.
template <bool kAddsSums, bool kAddsSlopes, class T, class Real>
void read_rows(const VoxelList<Real>& list, const Upstream<Real>& upstream, const T* features, Real* sums,
               Real* slopes) {
  const int end = list.count;
  const int64_t width = upstream.width;
  constexpr int kAhead = 32;  // rows to prefetch, since a window's runs are too short for the processor to follow
  for_each_ragged_span<T>(upstream.num_channels, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
    const Real* rows = upstream.rows + first;
    Vec<T> own[kVectors];
    load_span(own, features + first, count);
    Vec<T> totals[kVectors] = {};  // NOLINT(misc-const-correctness): written only with kAddsSums
    for (int entry = 0; entry < end; entry += kLanes<T>) {
      const int32_t* later = list.rows + (entry + kAhead < end ? entry + kAhead : entry);
      Vec<T> products[kLanes<T>];
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        prefetch(rows + (later[lane] * width) + (kVectors > 1 ? kLanes<T> : 0));
        Vec<T> span[kVectors];
        load_span(span, rows + (list.rows[entry + lane] * width), count);
#pragma GCC unroll 3
        for (int vector = 0; vector < kVectors; ++vector) {
          if constexpr (kAddsSums)
            totals[vector] = multiply_add(broadcast(list.weights[entry + lane]), span[vector], totals[vector]);
          if constexpr (kAddsSlopes)
            products[lane] = vector == 0 ? own[0] * span[0] : multiply_add(own[vector], span[vector], products[lane]);
        }
      }
      if constexpr (kAddsSlopes) store(slopes + entry, load(slopes + entry) + reduce_sum_each(products));
    }
#pragma GCC unroll 3
    for (int vector = 0; vector < kVectors; ++vector) {
      Real* target = sums + first + (vector * kLanes<T>);
      if constexpr (kAddsSums) store(target, load(target) + totals[vector]);
    }
  });
}

template <class Real>
DRIVEOPS_INLINE void add_moments(const VoxelList<Real>& list, const Real* slopes, Moments<Real>& totals) {
  Moments<Vec<Real>> moments;
  for (int first = 0; first < list.count; first += kLanes<Real>) {
    const Vec<Real> weight = load(slopes + first) * load(list.weights + first);
    moments.add(lane_indices<Real>() < list.count - first ? weight : Vec<Real>{}, load(list.offsets[0] + first),
                load(list.offsets[1] + first), load(list.offsets[2] + first));
  }
#pragma GCC unroll 10
  for (int moment = 0; moment < Moments<Real>::kCount; ++moment)
    totals.sums[moment] += reduce_sum(moments.sums[moment]);
}

// What `sum_over(gaussian, window, list, sums)` gives for the whole window, on all workers. The slabs follow from it
// alone.
template <class Real, class SumOver>
Moments<Real> sum_in_slabs(const Workers& workers, const Gaussian<Real>& gaussian, int64_t stride, Real* sums,
                           const SumOver& sum_over) {
  const VoxelWindow& whole = gaussian.window;
  const Partition slabs{whole.side(0), ceil_div(kSlabVoxels, int64_t{whole.side(1)} * whole.side(2))};
  const int64_t pitch = round_up(stride, kCacheLineBytes / sizeof(Real));
  const Scratch<Real> slab_sums(workers.context(), slabs.count() * pitch);
  const Scratch<Moments<Real>> slab_moments(workers.context(), slabs.count());
  workers.run(slabs.count(), [&](int64_t slab, int /*worker*/) {
    VoxelWindow window = whole;
    window.low[0] = static_cast<int32_t>(whole.low[0] + slabs[slab].begin);
    window.high[0] = static_cast<int32_t>(whole.low[0] + slabs[slab].end);
    VoxelList<Real> list;
    slab_moments[slab] = sum_over(gaussian, window, list, slab_sums.data() + (slab * pitch));
  });
  Moments<Real> moments;
  std::fill_n(sums, stride, 0);
  for (int64_t slab = 0; slab < slabs.count(); ++slab) {
    for (int64_t channel = 0; channel < stride; ++channel) sums[channel] += slab_sums[(slab * pitch) + channel];
    for (int moment = 0; moment < Moments<Real>::kCount; ++moment)
      moments.sums[moment] += slab_moments[slab].sums[moment];
  }
  return moments;
}

template <class T>
void differentiate(Context& context, const SplatInputs& inputs, const T* features, const TensorView& grad_output,
                   const GaussianGradients& gradients) {
  using Real = RealOf<T>;
  const Scene<Real> scene(context, inputs);
  const LooseGrid& grid = scene.gaussians.grid();
  const int64_t num_channels = scene.num_channels;
  const bool is_occupied = inputs.occupancy && gradients.needs_moments();
  const Scratch<Transmittance<Real>> transmittances(context, is_occupied ? grid.num_voxels() : 0);
  if (is_occupied) find_transmittances(scene, transmittances.data());

  const int64_t stride = round_up(num_channels, kLanes<T>);
  const RowOrder order{grid.side(1) * grid.side(2), grid.side(2), {0, 0, 0}};
  // Sets `sums` and returns the moments, for a part of the Gaussian's window.
  const auto sum_over = [&](const Gaussian<Real>& gaussian, const VoxelWindow& window, VoxelList<Real>& list,
                            Real* sums) {
    const T* own = features + (gaussian.index * num_channels);
    prefetch_row(own, num_channels);
    Moments<Real> moments;
    std::fill_n(sums, stride, 0);
    if (window.is_empty()) return moments;
    const int64_t first = int64_t{scene.gaussians.sample_of(gaussian.index)} * grid.voxels_per_sample();
    const int64_t width = grad_output.sizes[4];
    const Upstream<Real> upstream{grad_output.as<Real>() + (first * width), width, num_channels,
                                  is_occupied ? transmittances.data() + first : nullptr};
    Real slopes[VoxelList<Real>::kRoom];
    list.for_each_batch(gaussian, 1, window, grid, scene.planes, order, [&] {
      if (!gradients.needs_moments()) return read_rows<true, false>(list, upstream, own, sums, slopes);
      start_slopes(list, upstream, gaussian.opacity, slopes);
      if (gradients.needs_features()) {
        read_rows<true, true>(list, upstream, own, sums, slopes);
      } else {
        read_rows<false, true>(list, upstream, own, sums, slopes);
      }
      add_moments(list, slopes, moments);
    });
    return moments;
  };
  const auto write = [&](const Gaussian<Real>& gaussian, const Real* sums, const Moments<Real>& moments) {
    for (int64_t channel = 0; channel < num_channels; ++channel)
      gradients.set_feature(gaussian, channel, sums[channel]);
    gradients.set_others(gaussian, moments);
  };

  // Short tasks, since sizes differ. Neighbours in the sorted list share rows in the cache.
  const Partition tasks{scene.gaussians.count(), 16};
  const Workers workers = scene.workers.limited_to(tasks.count());
  const PerWorker<Real> rows(workers, stride);
  const Scratch<bool> has_large(context, tasks.count());
  workers.run(tasks.count(), [&](int64_t task, int worker) {
    VoxelList<Real> list;
    has_large[task] = false;
    for (auto [place, end] = tasks[task]; place < end; ++place) {
      const Gaussian<Real>& gaussian = scene.sorted[place];
      if (is_large(gaussian.window)) {
        has_large[task] = true;
      } else {
        write(gaussian, rows[worker], sum_over(gaussian, gaussian.window, list, rows[worker]));
      }
    }
  });

  for (int64_t task = 0; task < tasks.count(); ++task) {
    for (auto [place, end] = tasks[task]; has_large[task] && place < end; ++place) {
      const Gaussian<Real>& gaussian = scene.sorted[place];
      if (!is_large(gaussian.window)) continue;
      Real* sums = rows[0];
      write(gaussian, sums, sum_in_slabs(scene.workers, gaussian, stride, sums, sum_over));
    }
  }
}

}  // namespace

void splat_gaussians_cpu(Context& context, const SplatInputs& inputs, const TensorView& output) {
  const DenseTensor features(context, inputs.features, output.dtype);
  dispatch_floating(output.dtype, [&]<class T>() { splat(context, inputs, features.view().as<T>(), output.as<T>()); });
}

void splat_gaussians_backward_cpu(Context& context, const SplatInputs& inputs, const TensorView& grad_output,
                                  const SplatGradients& gradients) {
  const DenseTensor features(context, inputs.features, grad_output.dtype);
  const DenseTensor upstream(context, grad_output, real_dtype(grad_output.dtype));
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    differentiate(context, inputs, features.view().as<T>(), upstream.view(), {gradients, inputs.features.sizes[2]});
  });
}

}  // namespace driveops::DRIVEOPS_ISA
