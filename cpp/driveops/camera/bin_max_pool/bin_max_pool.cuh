// Max pooling with argmax on CUDA, and a scatter-add to each argmax for the gradient. A thread per bin and a few
// channels shares the bin's geometry among those, and neighbouring threads have neighbouring bins.
#pragma once

#include <cstdint>

#include "driveops/camera/bin_max_pool/sample_bin.h"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/divisor.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/scatter_add.cuh"

namespace driveops::gpu {

inline constexpr int kBinChannels = 4;

// Items are [lists, blocks of channels, bins].
struct BinItems {
  struct Item {
    uint32_t list;
    uint32_t bin;
    int64_t first_channel;
  };

  // `maxima` is [lists, channels, h, w], and not empty.
  explicit BinItems(const TensorView& maxima)
      : num_channels(maxima.sizes[1]),
        blocks(ceil_div(num_channels, kBinChannels)),
        bins(maxima.sizes[2] * maxima.sizes[3]),
        count(
            checked_count(maxima.sizes[0] * ceil_div(num_channels, kBinChannels) * maxima.sizes[2] * maxima.sizes[3])) {
  }

  __device__ __forceinline__ Item operator[](uint32_t index) const {
    return {index / bins / blocks, index % bins, int64_t{index / bins % blocks} * kBinChannels};
  }

  int64_t num_channels;
  FastDivisor blocks;
  FastDivisor bins;
  uint32_t count;
};

template <class T, class Locator, class Real = RealOf<T>>
__global__ void __launch_bounds__(kBlockSize, 2)
    bin_max_pool_forward_kernel(Locator locator, TensorView map, BinItems items, T* maxima, int32_t* argmax) {
  if (thread_item() >= items.count) return;
  const BinItems::Item item = items[thread_item()];
  const SampleBin bin = locator.at(item.list, item.bin);
  const int own_channels = minimum<int64_t>(kBinChannels, items.num_channels - item.first_channel);
  Real best[kBinChannels] = {};
  int32_t best_indices[kBinChannels] = {};
  const int64_t first = (bin.image * map.strides[0]) + ((bin.first_channel + item.first_channel) * map.strides[1]);
  for (int32_t sample_index = 0, column = 0, row = 0; sample_index < bin.num_samples(map); ++sample_index) {
    const BinSample<Real> sample(bin, column, row, map);
#pragma unroll
    for (int channel = 0; channel < kBinChannels; ++channel) {
      Real corners[4];
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const int64_t offset = first + (channel * map.strides[1]) + sample.offset(corner, map);
        corners[corner] =
            widen(load_pack_if<1>(sample.is_on_map() && channel < own_channels, map.as<T>(), offset).values[0]);
      }
      const Real value = sample.interpolate(corners);
      if (sample_index > 0 && !greater_or_nan(value, best[channel])) continue;
      best[channel] = value;
      best_indices[channel] = sample_index;
    }
    if (++column == bin.x.count) column = 0, ++row;
  }
#pragma unroll
  for (int channel = 0; channel < kBinChannels; ++channel) {
    if (channel >= own_channels) break;
    const int64_t element =
        (((item.list * items.num_channels) + item.first_channel + channel) * items.bins.value()) + item.bin;
    maxima[element] = narrow<T>(bin.image == SampleBin::kBadImage ? NAN : best[channel]);
    argmax[element] = best_indices[channel];
  }
}

// Each argmax gives four terms of one channel, from its own element of `gradients`.
template <class Locator, class Real>
__global__ void __launch_bounds__(kBlockSize, 2)
    bin_max_pool_backward_indices_kernel(Locator locator, TensorView sums, BinItems items, Range part,
                                         FastDivisor bins_x, AnyTensor<4> grad_maxima, AnyTensor<4> argmax,
                                         uint32_t* targets, Real* weights, Real* gradients) {
  if (thread_item() >= part.size()) return;
  const BinItems::Item item = items[part.begin + thread_item()];
  const SampleBin bin = locator.at(item.list, item.bin);
#pragma unroll 1
  for (int index = 0; index < kBinChannels; ++index) {
    const int64_t channel = minimum(item.first_channel + index, items.num_channels - 1);
    const int64_t sample_argmax = argmax.integer_at(item.list, channel, item.bin / bins_x, item.bin % bins_x);
    const int64_t source = (index * part.size()) + thread_item();
    Pack<uint32_t, 4> own_targets{{kNoKey, kNoKey, kNoKey, kNoKey}};
    if (channel == item.first_channel + index && in_range(sample_argmax, bin.num_samples(sums))) {
      const BinSample<Real> sample(bin, static_cast<int32_t>(sample_argmax) % bin.x.count,
                                   static_cast<int32_t>(sample_argmax) / bin.x.count, sums);
      const int64_t plane = (bin.image * sums.strides[0]) + ((bin.first_channel + channel) * sums.strides[1]);
      Pack<Real, 4> corner_weights;
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        corner_weights.values[corner] = sample.bilinear_weight(corner);
        if (sample.is_on_map() && sample.bilinear_weight(corner) != 0)
          own_targets.values[corner] = static_cast<uint32_t>(plane + sample.offset(corner, sums));
      }
      store_pack(weights + (4 * source), corner_weights);
      gradients[source] = grad_maxima.real_at<Real>(item.list, channel, item.bin / bins_x, item.bin % bins_x);
    }
    store_pack(targets + (4 * source), own_targets);
  }
}

// For a result that is not empty.
template <class Locator>
void bin_max_pool_forward(Context& context, const BinMaxPoolProblem& problem, const Locator& locator) {
  const BinItems items(problem.maxima);
  dispatch_floating(problem.map.dtype, [&]<class T>() {
    launch(context, bin_max_pool_forward_kernel<T, Locator>, thread_per_item(items.count), locator, problem.map, items,
           problem.maxima.as<T>(), problem.argmax.as<int32_t>());
  });
}

// To the scatter-add each element of the map is a row of one channel.
template <class Locator>
void bin_max_pool_backward(Context& context, const char* operator_name, const BinMaxPoolProblem& problem,
                           const Locator& locator) {
  if (problem.maxima.numel() == 0) return clear_tensor(context, problem.map);
  const Accumulator sums(context, problem.map, problem.map.is_dense() ? Layout::kContiguous : Layout::kChannelsLast);
  const BinItems items(problem.maxima);
  const Partition parts{items.count, terms_per_chunk() / (4 * kBinChannels)};
  for (int64_t part = 0; part < parts.count(); ++part) {
    const ScratchTensor gradients(context, sums.view().dtype, {parts[part].size() * kBinChannels, 1});
    const RowScatterAdd scatter(context, operator_name, as_target(sums.view(), 1), 4 * gradients.view().numel(),
                                RowScatterAdd::Fields::kWeights);
    dispatch_real(problem.map.dtype, [&]<class Real>() {
      launch(context, bin_max_pool_backward_indices_kernel<Locator, Real>, thread_per_item(parts[part].size()), locator,
             sums.view(), items, parts[part], FastDivisor(problem.maxima.sizes[3]), AnyTensor<4>(problem.maxima),
             AnyTensor<4>(problem.argmax), scatter.rows(), scatter.weights<Real>(), gradients.view().as<Real>());
    });
    scatter.add(gradients.view());
  }
  sums.finish();
}

}  // namespace driveops::gpu
