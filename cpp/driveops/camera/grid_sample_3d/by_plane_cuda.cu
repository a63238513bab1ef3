// Trilinear gather on a channels-first volume: a thread reads a point's voxels in one channel after another. Scattered
// points would make each lane of a load touch a cache line of its own, so a block first groups its points by line.
// Results and gradients pass through shared memory, to be written and read coalesced in the points' own order.
#include <algorithm>

#include "driveops/camera/grid_sample_3d/passes.cuh"
#include "driveops/core/cuda/block.cuh"

namespace driveops::gpu {
namespace {

constexpr int kThreads = 512;
constexpr int kChannelsAtOnce = 4;
constexpr int kLineBytes = 128;

// As many as registers and shared memory hold: the more points a block has, the more of them share lines.
template <class Real>
constexpr int kPointsPerThread = sizeof(Real) == 4 ? 4 : 2;

// A block's consecutive points. Item k of a thread is position k * kThreads + thread, in two orders: the points' own,
// for results and gradients, and that by cache line, for the volume.
template <class T, class Real = RealOf<T>>
class PointBlock {
 public:
  static constexpr int kEach = kPointsPerThread<Real>;

  struct Shared {
    Real values[kChannelsAtOnce][kThreads * kEach];  // in the points' own order
    uint16_t by_line[kThreads * kEach];
  };

  __device__ __forceinline__ PointBlock(const GridPass& pass, int64_t block, int points_per_block, TapUse use)
      : first_(block * points_per_block), count_(minimum<int64_t>(points_per_block, pass.num_points() - first_)) {
    if (pass.regroups) order_by_line(pass);
#pragma unroll
    for (int item = 0; item < kEach; ++item) {
      if (!has(item)) continue;
      points_[item] = pass.regroups ? shared<Shared>().by_line[position(item)] : position(item);
      voxels_[item] = pass.voxels<Real>(point_index(item), use);
      const int64_t batch = (first_ + position(item)) / pass.points_per_sample;
      own_offsets_[item] = first_ + position(item) + (batch * (pass.volume.sizes[1] - 1) * pass.points_per_sample);
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool has(int item) const { return position(item) < count_; }

  // In the order by line.
  [[nodiscard]] __device__ __forceinline__ int64_t point_index(int item) const { return first_ + points_[item]; }
  [[nodiscard]] __device__ __forceinline__ const Voxels<Real>& voxels(int item) const { return voxels_[item]; }

  // Calls `body(corners, value)` for `num_steps` channels from `channel` on. It loads two channels at a time.
  // An odd count is filled up with the last one again, which costs less than a branch between the loads.
  template <class Body>
  __device__ __forceinline__ void for_each_channel(const GridPass& pass, int item, int64_t channel, int num_steps,
                                                   const Body& body) const {
#pragma unroll 1
    for (int step = 0; step < num_steps; step += 2) {
      Pack<T, 1> first[8];
      Pack<T, 1> second[8];
      voxels_[item].load(pass.volume, channel + step, first);
      voxels_[item].load(pass.volume, channel + minimum(step + 1, num_steps - 1), second);
      body(first, shared<Shared>().values[step][points_[item]]);
      body(second, shared<Shared>().values[step + 1][points_[item]]);
    }
  }

  // These two move the values of `num_steps` channels, from `channel` on, to or from a tensor [N, C, points].
  __device__ __forceinline__ void write(const GridPass& pass, T* tensor, int64_t channel, int num_steps) const {
#pragma unroll
    for (int step = 0; step < kChannelsAtOnce; ++step) {
#pragma unroll
      for (int item = 0; item < kEach; ++item) {
        const int64_t offset = own_offsets_[item] + ((channel + step) * pass.points_per_sample);
        if (step < num_steps && has(item)) tensor[offset] = narrow<T>(shared<Shared>().values[step][position(item)]);
      }
    }
  }

  // The steps past the last get zeros, and so add nothing to a gradient.
  __device__ __forceinline__ void read(const GridPass& pass, const T* tensor, int64_t channel, int num_steps) const {
    T values[kChannelsAtOnce * kEach];
#pragma unroll
    for (int index = 0; index < kChannelsAtOnce * kEach; ++index) {
      const int64_t offset = own_offsets_[index % kEach] + ((channel + (index / kEach)) * pass.points_per_sample);
      values[index] = load_pack_if<1>(index / kEach < num_steps && has(index % kEach), tensor, offset).values[0];
    }
#pragma unroll
    for (int index = 0; index < kChannelsAtOnce * kEach; ++index)
      shared<Shared>().values[index / kEach][position(index % kEach)] = widen(values[index]);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ static int position(int item) { return (item * kThreads) + thread_index(); }

  __device__ __forceinline__ void order_by_line(GridPass pass) const {
    // The order is only for speed, so it takes the cheapest geometry, which is right inside the volume.
    pass.options = {Interpolation::kBilinear, Padding::kZeros, pass.options.align_corners};
    uint32_t lines[kEach];
    int positions[kEach];
#pragma unroll
    for (int item = 0; item < kEach; ++item) {
      const auto point = pass.point<Real>(first_ + minimum(position(item), count_ - 1), TapUse::kGradients);
      const auto line = static_cast<uint32_t>(point.offset(0, pass.volume.strides)) / (kLineBytes / sizeof(T));
      lines[item] = has(item) ? line : kNoKey;
    }
    group_by_key<kThreads>(lines, positions);
#pragma unroll
    for (int item = 0; item < kEach; ++item) {
      if (has(item)) shared<Shared>().by_line[positions[item]] = position(item);
    }
    __syncthreads();
  }

  int64_t first_;
  int count_;
  int points_[kEach] = {};
  Voxels<Real> voxels_[kEach] = {};
  int64_t own_offsets_[kEach] = {};
};

// Neighbouring blocks have neighbouring points and the same channels, so they share lines in L2.
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    grid_sample_3d_forward_channels_first_kernel(GridPass pass, int points_per_block, unsigned num_point_blocks,
                                                 int64_t channels_per_block, T* output) {
  const PointBlock<T> block(pass, blockIdx.x % num_point_blocks, points_per_block, TapUse::kValues);
  const int64_t begin = blockIdx.x / num_point_blocks * channels_per_block;
  const int64_t end = minimum(begin + channels_per_block, pass.volume.sizes[1]);
  for (int64_t channel = begin; channel < end; channel += kChannelsAtOnce) {
    const int num_steps = minimum<int64_t>(kChannelsAtOnce, end - channel);
#pragma unroll
    for (int item = 0; item < PointBlock<T>::kEach; ++item) {
      if (!block.has(item)) continue;
      block.for_each_channel(pass, item, channel, num_steps, [&](const Pack<T, 1>(&corners)[8], RealOf<T>& value) {
        value = block.voxels(item).interpolate(corners).values[0];
      });
    }
    __syncthreads();
    block.write(pass, output, channel, num_steps);
    __syncthreads();
  }
}

// One thread takes all channels of a point, in their order, so the sum rounds as that of the CPU kernel does.
template <class T, class Real = RealOf<T>>
__global__ void __launch_bounds__(kThreads, 1)
    grid_sample_3d_backward_grid_channels_first_kernel(GridPass pass, int points_per_block, const T* grad_output,
                                                       AnyArray grad_grid) {
  constexpr int kEach = PointBlock<T>::kEach;
  const PointBlock<T> block(pass, blockIdx.x, points_per_block, TapUse::kGradients);
  Real grads[kEach][3] = {};
  for (int64_t channel = 0; channel < pass.volume.sizes[1]; channel += kChannelsAtOnce) {
    const int num_steps = minimum<int64_t>(kChannelsAtOnce, pass.volume.sizes[1] - channel);
    block.read(pass, grad_output, channel, num_steps);
    __syncthreads();
#pragma unroll
    for (int item = 0; item < kEach; ++item) {
      if (!block.has(item)) continue;
      block.for_each_channel(pass, item, channel, num_steps, [&](const Pack<T, 1>(&packs)[8], Real gradient) {
        Real corners[8];
#pragma unroll
        for (int corner = 0; corner < 8; ++corner) corners[corner] = widen(packs[corner].values[0]);
        add_trilinear_gradients(corners, block.voxels(item).fractions, gradient, grads[item]);
      });
    }
    __syncthreads();
  }
#pragma unroll
  for (int item = 0; item < kEach; ++item) {
    if (block.has(item))
      pass.store_gradient(grad_grid, block.point_index(item), block.voxels(item).inside != 0, grads[item]);
  }
}

// A block takes most of a multiprocessor's registers, so blocks run in waves of one to each. The waves are to be full.
template <class T>
Partition point_blocks(const GridPass& pass) {
  const int64_t wave = num_multiprocessors();
  const int64_t num_blocks = round_up(ceil_div(pass.num_points(), kThreads * PointBlock<T>::kEach), wave);
  return {pass.num_points(), std::max<int64_t>(round_up(ceil_div(pass.num_points(), num_blocks), kWarpSize), kThreads)};
}

}  // namespace

void sample_planes(Context& context, const GridPass& pass, const TensorView& output) {
  dispatch_floating(output.dtype, [&]<class T>() {
    const Partition points = point_blocks<T>(pass);
    const int64_t num_channels = pass.volume.sizes[1];
    const int64_t ways = std::max<int64_t>(num_multiprocessors() / points.count(), 1);
    const Partition channels{num_channels, round_up(ceil_div(num_channels, ways), kChannelsAtOnce)};
    launch(context, grid_sample_3d_forward_channels_first_kernel<T>, {points.count() * channels.count(), kThreads},
           pass, points.step, points.count(), channels.step, output.as<T>());
  });
}

void backward_grid_planes(Context& context, const GridPass& pass, const TensorView& grad_output,
                          const TensorView& grad_grid) {
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    const Partition points = point_blocks<T>(pass);
    launch(context, grid_sample_3d_backward_grid_channels_first_kernel<T>, {points.count(), kThreads}, pass,
           points.step, grad_output.as<T>(), AnyArray(grad_grid));
  });
}

}  // namespace driveops::gpu
