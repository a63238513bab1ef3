// Forward, a block owns a tile, with a thread per voxel. Backward, a block owns a Gaussian. Neither needs atomics.
#include <cmath>

#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/block_sums.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/launch.cuh"
#include "driveops/core/cuda/sort.cuh"
#include "driveops/points/splat_gaussians/kernels.h"

namespace driveops::gpu {
namespace {

static_assert(LooseGrid::kTileVoxels == kBlockSize);

// The channels that a thread sums in registers, in one pass over its Gaussians or voxels.
template <class T>
constexpr int kSpan = sizeof(T) == 8 ? 8 : 24;

constexpr int kGradientThreads = 128;

template <class Real>
struct Offset {
  __device__ __forceinline__ Offset(const Gaussian<Real>& gaussian, const Real* point)
      : x(point[0] - gaussian.mean[0]),
        y(point[1] - gaussian.mean[1]),
        z(point[2] - gaussian.mean[2]),
        weight(std::exp(gaussian.exponent(x, y, z))) {}

  Real x;
  Real y;
  Real z;
  Real weight;  // alpha over the opacity
};

__global__ void __launch_bounds__(kBlockSize) splat_gaussians_forward_keys_kernel(Gaussians gaussians, uint32_t* keys) {
  if (thread_item() >= gaussians.count()) return;
  const auto index = static_cast<int32_t>(thread_item());
  const VoxelWindow window = gaussians.window(index);
  keys[index] = window.is_empty() ? kNoKey : gaussians.grid().key_of(gaussians.sample_of(index), window);
}

// Calls `body(sorted)` with the Gaussians in the order of their keys.
template <class Body>
void with_sorted(Context& context, const Gaussians& gaussians, const Body& body) {
  const Scratch<uint32_t> keys(context, gaussians.count());
  launch(context, splat_gaussians_forward_keys_kernel, thread_per_item(gaussians.count()), gaussians, keys.data());
  body(KeySort(context, keys.data(), gaussians.count(), gaussians.grid().num_keys()).sorted());
}

// Calls `body(gaussian, alpha)` for each Gaussian of this thread's voxel in a tile. Returns the voxel's row in the
// whole batch, or -1 outside the grid. The whole block makes the call.
template <class Real, class Body>
__device__ __forceinline__ int64_t for_each_alpha(const Gaussians& gaussians, const SortedItems& sorted,
                                                  const Real* points, int32_t tile_index, const Body& body) {
  const LooseGrid& grid = gaussians.grid();
  const VoxelTile tile = grid.tile(tile_index);
  const int column = thread_index() / LooseGrid::kTileHeight;
  const int32_t x = tile.window.low[0] + (column / LooseGrid::kTileSide);
  const int32_t y = tile.window.low[1] + (column % LooseGrid::kTileSide);
  const int32_t z = tile.window.low[2] + (thread_index() % LooseGrid::kTileHeight);
  const VoxelWindow own{{x, y, z}, {x + 1, y + 1, z + 1}};
  const bool is_inside = !own.within(tile.window).is_empty();
  const int64_t voxel = is_inside ? grid.voxel_at(x, y, z) : 0;
  const Real point[3] = {points[3 * voxel], points[(3 * voxel) + 1], points[(3 * voxel) + 2]};

  auto& list = shared<BlockList<Gaussian<Real>, kBlockSize>>();
  grid.for_each_key_near(tile, [&](int32_t key) {
    const KeySegment segment = sorted.segments[key];
    for (uint32_t first = segment.begin; first < segment.end; first += kBlockSize) {
      const uint32_t place = first + thread_index();
      const auto index = static_cast<int32_t>(sorted.items[minimum(place, segment.end - 1)]);
      const bool reaches = place < segment.end && !gaussians.window(index).within(tile.window).is_empty();
      const int count = list.refill(reaches, [&] { return gaussians.at<Real>(index); });
      for (int entry = 0; entry < count; ++entry) {
        const Gaussian<Real>& gaussian = list.entries[entry];
        if (!own.within(gaussian.window).is_empty()) body(gaussian, gaussian.opacity * Offset(gaussian, point).weight);
      }
    }
  });
  return is_inside ? (int64_t{tile.sample} * grid.voxels_per_sample()) + voxel : -1;
}

// A block per tile and span of the result's channels, of which there are `width`.
template <class T>
__global__ void __launch_bounds__(kBlockSize, 2)
    splat_gaussians_forward_kernel(Gaussians gaussians, SortedItems sorted, const RealOf<T>* points, const T* features,
                                   int64_t num_channels, int64_t width, T* output) {
  using Real = RealOf<T>;
  const auto num_spans = static_cast<uint32_t>(ceil_div(width, kSpan<T>));
  const int64_t first = int64_t{blockIdx.x % num_spans} * kSpan<T>;
  const auto count = static_cast<int>(minimum<int64_t>(num_channels - first, kSpan<T>));
  Real sums[kSpan<T>] = {};
  Real transmittance = 1;
  const auto tile = static_cast<int32_t>(blockIdx.x / num_spans);
  const int64_t row = for_each_alpha(gaussians, sorted, points, tile, [&](const Gaussian<Real>& gaussian, Real alpha) {
    const T* source = features + (gaussian.index * num_channels) + first;
#pragma unroll
    for (int channel = 0; channel < kSpan<T>; ++channel) {
      if (channel < count) sums[channel] = std::fma(alpha, widen(source[channel]), sums[channel]);
    }
    transmittance *= 1 - alpha;
  });
  if (row < 0) return;
#pragma unroll
  for (int channel = 0; channel < kSpan<T>; ++channel) {
    if (first + channel < width)
      output[(row * width) + first + channel] = narrow<T>(channel < count ? sums[channel] : 1 - transmittance);
  }
}

template <class Real>
__global__ void __launch_bounds__(kBlockSize, 2)
    splat_gaussians_backward_transmittance_kernel(Gaussians gaussians, SortedItems sorted, const Real* points,
                                                  Transmittance<Real>* transmittances) {
  Transmittance<Real> own;
  const int64_t row = for_each_alpha(gaussians, sorted, points, static_cast<int32_t>(blockIdx.x),
                                     [&](const Gaussian<Real>& /*gaussian*/, Real alpha) { own.include(alpha); });
  if (row >= 0) transmittances[row] = own;
}

template <class T>
struct Upstream {
  const T* rows;
  int64_t width;
  int64_t num_channels;
  const Transmittance<RealOf<T>>* transmittances;  // null without the occupancy
};

// The moments are linear in the gradient of alpha, so each span of channels adds its own part of them.
template <class T>
__global__ void __launch_bounds__(kGradientThreads, 2)
    splat_gaussians_backward_kernel(Gaussians gaussians, const RealOf<T>* points, const T* features,
                                    Upstream<T> upstream, GaussianGradients gradients) {
  using Real = RealOf<T>;
  const Gaussian<Real> gaussian = gaussians.at<Real>(static_cast<int32_t>(blockIdx.x));
  const VoxelWindow& window = gaussian.window;
  const int64_t first_row = int64_t{gaussians.sample_of(gaussian.index)} * gaussians.grid().voxels_per_sample();
  Moments<Real> moments;
  for (int64_t first = 0; first < upstream.width; first += kSpan<T>) {
    const auto count = static_cast<int>(minimum<int64_t>(upstream.num_channels - first, kSpan<T>));
    const T* own = features + (gaussian.index * upstream.num_channels) + first;
    Real sums[kSpan<T>] = {};
    for (int32_t place = thread_index(); place < window.volume(); place += kGradientThreads) {
      const int32_t column = place / window.side(2);
      const int64_t voxel = gaussians.grid().voxel_at(window.low[0] + (column / window.side(1)),
                                                      window.low[1] + (column % window.side(1)),
                                                      window.low[2] + (place % window.side(2)));
      const Offset offset(gaussian, points + (3 * voxel));
      const T* row = upstream.rows + ((first_row + voxel) * upstream.width);
      Real slope = 0;
      if (first == 0 && upstream.transmittances != nullptr) {
        slope = widen(row[upstream.num_channels]) *
                upstream.transmittances[first_row + voxel].without(gaussian.opacity * offset.weight);
      }
#pragma unroll
      for (int channel = 0; channel < kSpan<T>; ++channel) {
        if (channel >= count) continue;
        const Real value = widen(row[first + channel]);
        if (gradients.needs_features()) sums[channel] = std::fma(offset.weight, value, sums[channel]);
        if (gradients.needs_moments()) slope = std::fma(Real{widen(own[channel])}, value, slope);
      }
      if (gradients.needs_moments()) moments.add(slope * offset.weight, offset.x, offset.y, offset.z);
    }
    if (!gradients.needs_features()) continue;
    block_reduce_sums<kGradientThreads>(sums, count);
#pragma unroll
    for (int channel = 0; channel < kSpan<T>; ++channel) {
      if (thread_index() == 0 && channel < count) gradients.set_feature(gaussian, first + channel, sums[channel]);
    }
  }
  if (!gradients.needs_moments()) return;
  block_reduce_sums<kGradientThreads>(moments.sums, Moments<Real>::kCount);
  if (thread_index() == 0) gradients.set_others(gaussian, moments);
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void splat_gaussians_cuda(Context& context, const SplatInputs& inputs,
                                                 const TensorView& output) {
  const Gaussians gaussians(inputs);
  if (gaussians.count() == 0) return clear_tensor(context, output);
  const DenseTensor features(context, inputs.features, output.dtype);
  const DenseTensor points(context, inputs.points, real_dtype(output.dtype));
  with_sorted(context, gaussians, [&](const SortedItems& sorted) {
    dispatch_floating(output.dtype, [&]<class T>() {
      launch(context, splat_gaussians_forward_kernel<T>,
             {gaussians.grid().num_tiles() * ceil_div(output.sizes[4], kSpan<T>)}, gaussians, sorted,
             points.view().as<RealOf<T>>(), features.view().as<T>(), inputs.features.sizes[2], output.sizes[4],
             output.as<T>());
    });
  });
}

DRIVEOPS_CUDA_LAUNCHER void splat_gaussians_backward_cuda(Context& context, const SplatInputs& inputs,
                                                          const TensorView& grad_output,
                                                          const SplatGradients& gradients) {
  const Gaussians gaussians(inputs);
  const GaussianGradients targets(gradients, inputs.features.sizes[2]);
  const DenseTensor features(context, inputs.features, grad_output.dtype);
  const DenseTensor points(context, inputs.points, real_dtype(grad_output.dtype));
  const DenseTensor rows(context, grad_output, grad_output.dtype);
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    using Real = RealOf<T>;
    const bool is_occupied = inputs.occupancy && targets.needs_moments() && grad_output.numel() > 0;
    const Scratch<Transmittance<Real>> transmittances(context, is_occupied ? gaussians.grid().num_voxels() : 0);
    if (is_occupied) {
      with_sorted(context, gaussians, [&](const SortedItems& sorted) {
        launch(context, splat_gaussians_backward_transmittance_kernel<Real>, {gaussians.grid().num_tiles()}, gaussians,
               sorted, points.view().as<Real>(), transmittances.data());
      });
    }
    const Upstream<T> upstream{rows.view().as<T>(), grad_output.sizes[4], inputs.features.sizes[2],
                               is_occupied ? transmittances.data() : nullptr};
    launch(context, splat_gaussians_backward_kernel<T>, {gaussians.count(), kGradientThreads}, gaussians,
           points.view().as<Real>(), features.view().as<T>(), upstream, targets);
  });
}

}  // namespace driveops::gpu
