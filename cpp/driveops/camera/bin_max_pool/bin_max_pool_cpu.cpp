// Max pooling with argmax, vectorized over channels. A task owns some bins of one list in a block of channels.
#include <algorithm>
#include <optional>

#include "driveops/camera/bin_max_pool/bin_max_pool.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileBins = 64;
constexpr int64_t kTileChannels = 128;

// `best` and `argmax` are padded to whole vectors.
template <class T, class Stride, class Real = RealOf<T>>
void max_pool_bin(const SampleBin& bin, const TensorView& map, Stride stride, Range channels, Real* best,
                  int32_t* argmax) {
  std::fill_n(best, channels.size(), 0);
  std::fill_n(argmax, channels.size(), 0);
  if (bin.num_samples(map) == 0) return;
  const T* pixels =
      map.as<T>() + (bin.image * map.strides[0]) + ((bin.first_channel + channels.begin) * map.strides[1]);
  for (int32_t row = 0, sample_index = 0; row < bin.y.count; ++row) {
    for (int32_t column = 0; column < bin.x.count; ++column, ++sample_index) {
      const BinSample<Real> sample(bin, column, row, map);
      const T* const rows[4] = {pixels + sample.offset(0, map), pixels + sample.offset(1, map),
                                pixels + sample.offset(2, map), pixels + sample.offset(3, map)};
      for_each_vector<T>(channels.size(), [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        const auto corner = [&](int index)
                                DRIVEOPS_INLINE_LAMBDA { return load_channels(rows[index], stride, first, count); };
        const Vec<T> value = sample.is_on_map()
                                 ? sample.template interpolate<Vec<T>>({corner(0), corner(1), corner(2), corner(3)})
                                 : Vec<T>{};
        if (sample_index == 0) return store(best + first, value);
        const Mask<T> is_greater = greater_or_nan(value, load(best + first));
        store(best + first, is_greater ? value : load(best + first));
        Ints<T> best_indices;
        std::memcpy(&best_indices, argmax + first, sizeof(best_indices));
        best_indices = to_ints(is_greater) != 0 ? splat<Ints<T>>(sample_index) : best_indices;
        std::memcpy(argmax + first, &best_indices, sizeof(best_indices));
      });
    }
  }
}

template <class T>
void max_pool(const Workers& all_workers, const TensorView& map, const BinMaxPoolProblem& problem,
              BinLocator locate_bin) {
  using Real = RealOf<T>;
  const TensorView maxima = problem.maxima.flattened(2);
  const Partition channels{maxima.sizes[1], std::min(round_up(maxima.sizes[1], kLanes<T>), kTileChannels)};
  const Partition bins{maxima.sizes[2], std::min(maxima.sizes[2], kTileBins)};
  const int64_t num_tasks = maxima.sizes[0] * bins.count() * channels.count();
  const Workers workers = all_workers.limited_to(num_tasks);
  const PerWorker<Real> best(workers, bins.step * channels.step);
  const PerWorker<int32_t> argmax(workers, bins.step * channels.step);
  workers.run(num_tasks, [&](int64_t task, int worker) {
    const int64_t list = task / channels.count() / bins.count();
    const Range own_bins = bins[task / channels.count() % bins.count()];
    const Range own_channels = channels[task % channels.count()];
    for (int64_t index = 0; index < own_bins.size(); ++index) {
      SampleBin bin{};
      locate_bin(list, own_bins.begin + index, bin);
      dispatch_stride(map.strides[1], map.sizes[1], [&](auto stride) {
        max_pool_bin<T>(bin, map, stride, own_channels, best[worker] + (index * channels.step),
                        argmax[worker] + (index * channels.step));
      });
    }
    const int64_t first = (list * maxima.strides[0]) + (own_channels.begin * bins.total) + own_bins.begin;
    copy_matrix({maxima.as<T>() + first, 1, bins.total}, {best[worker], channels.step, 1}, own_bins.size(),
                own_channels.size());
    copy_matrix({problem.argmax.as<int32_t>() + first, DType::kInt32, 1, bins.total},
                {argmax[worker], DType::kInt32, channels.step, 1}, own_bins.size(), own_channels.size());
  });
}

}  // namespace

void bin_max_pool_forward(Context& context, const BinMaxPoolProblem& problem, double samples_per_bin,
                          BinLocator locate_bin) {
  const double num_samples = static_cast<double>(problem.maxima.numel()) * samples_per_bin;
  // A strided sample costs about as much as transposing this many pixels.
  constexpr double kPixelsPerSample = 16;
  std::optional<DenseTensor> transposed;
  if (problem.map.strides[1] != 1 && num_samples * kPixelsPerSample > static_cast<double>(problem.map.numel())) {
    transposed.emplace(context, problem.map, problem.map.dtype, Layout::kChannelsLast);
  }
  dispatch_floating(problem.map.dtype, [&]<class T>() {
    max_pool<T>(Workers(context, 8 * num_samples), transposed ? transposed->view() : problem.map, problem, locate_bin);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
