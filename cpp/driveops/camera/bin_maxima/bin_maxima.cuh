// The maximum engine on CUDA. A thread per bin and a few channels shares the bin's geometry among those, and
// neighbouring threads have neighbouring bins.
#pragma once

#include <cstdint>

#include "driveops/camera/bin_maxima/sample_bin.h"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/divisor.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/scatter_rows.cuh"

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
  Divisor blocks;
  Divisor bins;
  uint32_t count;
};

template <class T, class Front, class Real = RealOf<T>>
__global__ void __launch_bounds__(kBlockSize, 2)
    search_bins(Front front, TensorView map, BinItems items, T* maxima, int32_t* winners) {
  if (thread_item() >= items.count) return;
  const BinItems::Item item = items[thread_item()];
  const SampleBin bin = front.at(item.list, item.bin);
  const int own_channels = minimum<int64_t>(kBinChannels, items.num_channels - item.first_channel);
  Real best[kBinChannels] = {};
  int32_t numbers[kBinChannels] = {};
  const int64_t first = (bin.image * map.strides[0]) + ((bin.first_channel + item.first_channel) * map.strides[1]);
  for (int32_t number = 0, column = 0, row = 0; number < bin.num_samples(map); ++number) {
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
      const Real value = sample.blend(corners);
      if (number > 0 && !exceeds(value, best[channel])) continue;
      best[channel] = value;
      numbers[channel] = number;
    }
    if (++column == bin.x.count) column = 0, ++row;
  }
#pragma unroll
  for (int channel = 0; channel < kBinChannels; ++channel) {
    if (channel >= own_channels) break;
    const int64_t element =
        (((item.list * items.num_channels) + item.first_channel + channel) * items.bins.value()) + item.bin;
    maxima[element] = narrow<T>(bin.image == SampleBin::kBadImage ? NAN : best[channel]);
    winners[element] = numbers[channel];
  }
}

// Each winner gives four terms of one channel, from its own element of `gradients`.
template <class Front, class Real>
__global__ void __launch_bounds__(kBlockSize, 2)
    list_winners(Front front, TensorView sums, BinItems items, Range part, Divisor bins_x, AnyTensor<4> grad_maxima,
                 AnyTensor<4> winners, uint32_t* targets, Real* weights, Real* gradients) {
  if (thread_item() >= part.size()) return;
  const BinItems::Item item = items[part.begin + thread_item()];
  const SampleBin bin = front.at(item.list, item.bin);
#pragma unroll 1
  for (int index = 0; index < kBinChannels; ++index) {
    const int64_t channel = minimum(item.first_channel + index, items.num_channels - 1);
    const int64_t winner = winners.integer_at(item.list, channel, item.bin / bins_x, item.bin % bins_x);
    const int64_t source = (index * part.size()) + thread_item();
    Pack<uint32_t, 4> own_targets{{kNoKey, kNoKey, kNoKey, kNoKey}};
    if (channel == item.first_channel + index && in_range(winner, bin.num_samples(sums))) {
      const BinSample<Real> sample(bin, static_cast<int32_t>(winner) % bin.x.count,
                                   static_cast<int32_t>(winner) / bin.x.count, sums);
      const int64_t plane = (bin.image * sums.strides[0]) + ((bin.first_channel + channel) * sums.strides[1]);
      Pack<Real, 4> shares;
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        shares.values[corner] = sample.share(corner);
        if (sample.is_on_map() && sample.share(corner) != 0)
          own_targets.values[corner] = static_cast<uint32_t>(plane + sample.offset(corner, sums));
      }
      store_pack(weights + (4 * source), shares);
      gradients[source] = grad_maxima.real_at<Real>(item.list, channel, item.bin / bins_x, item.bin % bins_x);
    }
    store_pack(targets + (4 * source), own_targets);
  }
}

// For a result that is not empty.
template <class Front>
void find_maxima(Context& context, const BinMaxima& problem, const Front& front) {
  const BinItems items(problem.maxima);
  dispatch_floating(problem.map.dtype, [&]<class T>() {
    launch(context, search_bins<T, Front>, thread_per_item(items.count), front, problem.map, items,
           problem.maxima.as<T>(), problem.winners.as<int32_t>());
  });
}

// To the row-pooling engine each element of the map is a row of one channel.
template <class Front>
void spread_to_winners(Context& context, const char* operator_name, const BinMaxima& problem, const Front& front) {
  if (problem.maxima.numel() == 0) return clear_tensor(context, problem.map);
  const Accumulator sums(context, problem.map, problem.map.is_dense() ? Layout::kContiguous : Layout::kChannelsLast);
  const BinItems items(problem.maxima);
  const Partition parts{items.count, terms_per_part() / (4 * kBinChannels)};
  for (int64_t part = 0; part < parts.count(); ++part) {
    const ScratchTensor gradients(context, sums.view().dtype, {parts[part].size() * kBinChannels, 1});
    const RowScatter scatter(context, operator_name, as_target(sums.view(), 1), 4 * gradients.view().numel(),
                             RowScatter::Lists::kWeights);
    dispatch_real(problem.map.dtype, [&]<class Real>() {
      launch(context, list_winners<Front, Real>, thread_per_item(parts[part].size()), front, sums.view(), items,
             parts[part], Divisor(problem.maxima.sizes[3]), AnyTensor<4>(problem.maxima), AnyTensor<4>(problem.winners),
             scatter.rows(), scatter.weights<Real>(), gradients.view().as<Real>());
    });
    scatter.add(gradients.view());
  }
  sums.finish();
}

}  // namespace driveops::gpu
