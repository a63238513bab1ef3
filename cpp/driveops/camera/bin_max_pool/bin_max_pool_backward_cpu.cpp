// The gradient of max pooling, as a scatter-add to each argmax. A task owns a block of the result's channels in one
// image. It sums them channels last, where a sample adds at once to all the channels whose argmax it is.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "driveops/camera/bin_max_pool/bin_max_pool.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/stream.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileBins = 64;
constexpr int64_t kTileChannels = 64;
constexpr int64_t kMinBlockChannels = 32;  // that repay a sample's taps

// The lists of each image, in their order.
class ListsByImage {
 public:
  ListsByImage(Context& context, int64_t num_images, int64_t num_lists, BinLocator locate_bin)
      : starts_(context, num_images + 2), lists_(context, num_lists) {
    const auto image_of = [&](int64_t list) {
      SampleBin bin{};
      locate_bin(list, 0, bin);
      return bin.image;
    };
    std::fill_n(starts_.data(), num_images + 2, 0);
    for (int64_t list = 0; list < num_lists; ++list) ++starts_[image_of(list) + 2];
    std::partial_sum(starts_.data(), starts_.data() + num_images + 2, starts_.data());
    for (int64_t list = 0; list < num_lists; ++list) lists_[starts_[image_of(list) + 1]++] = list;
  }

  [[nodiscard]] const int64_t* begin(int64_t image) const { return lists_.data() + starts_[image]; }

 private:
  Scratch<int64_t> starts_;
  Scratch<int64_t> lists_;
};

// `sums` gives the sizes and the pixels' strides for `pixels`, whose `count` channels are adjacent. `gradient` and
// `argmax` are padded with zeros to whole vectors, so what a vector reaches past a pixel's channels stays as it is.
template <class Real>
void scatter_bin(const SampleBin bin, const TensorView sums, Real* pixels, int64_t count, const Real* gradient,
                 const int32_t* argmax) {
  const auto add = [&](int32_t column, int32_t row) DRIVEOPS_INLINE_LAMBDA {
    const BinSample<Real> sample(bin, column, row, sums);
    if (!sample.is_on_map()) return;
    const int32_t sample_index = (row * bin.x.count) + column;
    for_each_span<Real>(round_up(count, kLanes<Real>), [&]<int kVectors>(int64_t first, auto) DRIVEOPS_INLINE_LAMBDA {
      Vec<Real> selected[kVectors];
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        const int64_t channel = first + (vector * kLanes<Real>);
        selected[vector] = load_ints<Real>(argmax + channel, AllLanes{}) == sample_index ? load(gradient + channel) : 0;
      }
#pragma GCC unroll 4
      for (int corner = 0; corner < 4; ++corner) {
        const Real weight = sample.bilinear_weight(corner);
        if (weight == 0) continue;
        Real* row_sums = pixels + sample.offset(corner, sums) + first;
#pragma GCC unroll 4
        for (int vector = 0; vector < kVectors; ++vector, row_sums += kLanes<Real>)
          store(row_sums, load(row_sums) + (selected[vector] * weight));  // a shorter chain than a fused sum's
      }
    });
  };
  if (bin.num_samples(sums) <= count) {
    for (int32_t row = 0; row < bin.y.count; ++row) {
      for (int32_t column = 0; column < bin.x.count; ++column) add(column, row);
    }
    return;
  }
  for (const int32_t* sample_argmax = argmax; sample_argmax < argmax + count; ++sample_argmax) {
    if (in_range(*sample_argmax, bin.num_samples(sums)) &&
        std::find(argmax, sample_argmax, *sample_argmax) == sample_argmax) {
      add(*sample_argmax % bin.x.count, *sample_argmax / bin.x.count);
    }
  }
}

// `upstream` and `argmax` are contiguous, [lists, channels, bins]. The map has those channels once for each group.
template <class T>
void scatter_to_argmax(Context& context, const TensorView& map, const TensorView& upstream, const int32_t* argmax,
                       BinLocator locate_bin) {
  using Real = RealOf<T>;
  const int64_t num_groups = map.sizes[1] / upstream.sizes[1];
  const int64_t num_pixels = map.sizes[2] * map.sizes[3];
  const Workers all(context, (8 * static_cast<double>(upstream.numel())) + static_cast<double>(map.numel()));
  // Each group of a block transposes the whole gradient again, so they are split only to spare narrow blocks.
  const bool splits_groups =
      all.count() * kMinBlockChannels > map.sizes[0] * upstream.sizes[1] && upstream.sizes[1] > kMinBlockChannels;
  const Partition groups{num_groups, splits_groups ? 1 : num_groups};
  const int64_t num_parts = map.sizes[0] * groups.count();
  const int64_t task_channels = round_up(ceil_div(upstream.sizes[1], ceil_div(all.count(), num_parts)), kLanes<T>);
  const Partition channels{upstream.sizes[1], std::min({upstream.sizes[1], task_channels, kTileChannels})};
  const Partition bins{upstream.sizes[2], std::min(upstream.sizes[2], kTileBins)};
  const int64_t pitch = round_up(channels.step, kLanes<T>);
  // Padding a few channels would multiply the memory of the sums.
  const int64_t pixel_pitch = 2 * channels.step < pitch ? channels.step : pitch;
  const int64_t num_sums = (groups.step * num_pixels * pixel_pitch) + kLanes<T>;
  const Workers workers = all.limited_to(num_parts * channels.count());
  const ListsByImage lists(context, map.sizes[0], upstream.sizes[0], locate_bin);
  const PerWorker<Real> all_sums(workers, num_sums);
  const PerWorker<Real> gradients(workers, bins.step * pitch);
  const PerWorker<int32_t> tile_argmax(workers, bins.step * pitch);

  workers.run(num_parts * channels.count(), [&](int64_t task, int worker) {
    const int64_t image = task / channels.count() / groups.count();
    const int64_t first_group = groups[task / channels.count() % groups.count()].begin;
    const Range own = channels[task % channels.count()];
    const TensorView sums{all_sums[worker],
                          kDTypeOf<Real>,
                          {groups.step, own.size(), map.sizes[2], map.sizes[3]},
                          {num_pixels * pixel_pitch, 1, map.sizes[3] * pixel_pitch, pixel_pitch}};
    std::memset(sums.data, 0, num_sums * sizeof(Real));
    std::memset(gradients[worker], 0, bins.step * pitch * sizeof(Real));
    std::memset(tile_argmax[worker], 0, bins.step * pitch * sizeof(int32_t));
    for (const int64_t* list = lists.begin(image); list < lists.begin(image + 1); ++list) {
      for (int64_t tile = 0; tile < bins.count(); ++tile) {
        const Range range = bins[tile];
        const int64_t first = (((*list * channels.total) + own.begin) * bins.total) + range.begin;
        copy_matrix({gradients[worker], pitch, 1}, {upstream.as<T>() + first, 1, bins.total}, range.size(), own.size());
        copy_matrix({tile_argmax[worker], DType::kInt32, pitch, 1}, {argmax + first, DType::kInt32, 1, bins.total},
                    range.size(), own.size());
        for (int64_t index = 0; index < range.size(); ++index) {
          SampleBin bin;
          locate_bin(*list, range.begin + index, bin);
          const int64_t group = (bin.first_channel / channels.total) - first_group;
          if (!in_range(group, groups.step)) continue;
          scatter_bin(bin, sums, sums.as<Real>() + (group * sums.strides[0]), own.size(),
                      gradients[worker] + (index * pitch), tile_argmax[worker] + (index * pitch));
        }
      }
    }
    const TensorView target = map.flattened(2);
    for (int64_t group = 0; group < groups.step; ++group) {
      const int64_t first =
          (image * target.strides[0]) + ((((first_group + group) * channels.total) + own.begin) * target.strides[1]);
      (is_streamed(map) ? stream_matrix : copy_matrix)({target.as<T>() + first, target.strides[2], target.strides[1]},
                                                       {sums.as<Real>() + (group * sums.strides[0]), pixel_pitch, 1},
                                                       num_pixels, own.size());
    }
  });
}

}  // namespace

void bin_max_pool_backward(Context& context, const BinMaxPoolProblem& problem, BinLocator locate_bin) {
  if (problem.maxima.numel() == 0) return clear_tensor(context, problem.map);
  const DenseTensor upstream(context, problem.maxima, problem.maxima.dtype);
  const DenseTensor argmax(context, problem.argmax, DType::kInt32);
  dispatch_floating(problem.map.dtype, [&]<class T>() {
    scatter_to_argmax<T>(context, problem.map, upstream.view().flattened(2), argmax.view().as<int32_t>(), locate_bin);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
