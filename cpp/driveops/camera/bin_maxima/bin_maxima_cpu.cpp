// A task owns some bins of one list in a block of channels.
#include <algorithm>
#include <optional>

#include "driveops/camera/bin_maxima/bin_maxima.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileBins = 64;
constexpr int64_t kTileChannels = 128;

// `best` and `winners` are padded to whole vectors.
template <class T, class Stride, class Real = RealOf<T>>
void search_bin(const SampleBin& bin, const TensorView& map, Stride stride, Range channels, Real* best,
                int32_t* winners) {
  std::fill_n(best, channels.size(), 0);
  std::fill_n(winners, channels.size(), 0);
  if (bin.num_samples(map) == 0) return;
  const T* pixels =
      map.as<T>() + (bin.image * map.strides[0]) + ((bin.first_channel + channels.begin) * map.strides[1]);
  for (int32_t row = 0, number = 0; row < bin.y.count; ++row) {
    for (int32_t column = 0; column < bin.x.count; ++column, ++number) {
      const BinSample<Real> sample(bin, column, row, map);
      const T* const rows[4] = {pixels + sample.offset(0, map), pixels + sample.offset(1, map),
                                pixels + sample.offset(2, map), pixels + sample.offset(3, map)};
      for_each_vector<T>(channels.size(), [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        const auto corner = [&](int index)
                                DRIVEOPS_INLINE_LAMBDA { return load_channels(rows[index], stride, first, count); };
        const Vec<T> value =
            sample.is_on_map() ? sample.template blend<Vec<T>>({corner(0), corner(1), corner(2), corner(3)}) : Vec<T>{};
        if (number == 0) return store(best + first, value);
        const Mask<T> wins = exceeds(value, load(best + first));
        store(best + first, wins ? value : load(best + first));
        Ints<T> numbers;
        std::memcpy(&numbers, winners + first, sizeof(numbers));
        numbers = to_ints(wins) != 0 ? splat<Ints<T>>(number) : numbers;
        std::memcpy(winners + first, &numbers, sizeof(numbers));
      });
    }
  }
}

template <class T>
void search(const Workers& all_workers, const TensorView& map, const BinMaxima& problem, BinFinder find_bin) {
  using Real = RealOf<T>;
  const TensorView maxima = problem.maxima.flattened(2);
  const Partition channels{maxima.sizes[1], std::min(round_up(maxima.sizes[1], kLanes<T>), kTileChannels)};
  const Partition bins{maxima.sizes[2], std::min(maxima.sizes[2], kTileBins)};
  const int64_t num_tasks = maxima.sizes[0] * bins.count() * channels.count();
  const Workers workers = all_workers.limited_to(num_tasks);
  const PerWorker<Real> best(workers, bins.step * channels.step);
  const PerWorker<int32_t> winners(workers, bins.step * channels.step);
  workers.run(num_tasks, [&](int64_t task, int worker) {
    const int64_t list = task / channels.count() / bins.count();
    const Range own_bins = bins[task / channels.count() % bins.count()];
    const Range own_channels = channels[task % channels.count()];
    for (int64_t index = 0; index < own_bins.size(); ++index) {
      SampleBin bin{};
      find_bin(list, own_bins.begin + index, bin);
      dispatch_stride(map.strides[1], map.sizes[1], [&](auto stride) {
        search_bin<T>(bin, map, stride, own_channels, best[worker] + (index * channels.step),
                      winners[worker] + (index * channels.step));
      });
    }
    const int64_t first = (list * maxima.strides[0]) + (own_channels.begin * bins.total) + own_bins.begin;
    copy_matrix({maxima.as<T>() + first, 1, bins.total}, {best[worker], channels.step, 1}, own_bins.size(),
                own_channels.size());
    copy_matrix({problem.winners.as<int32_t>() + first, DType::kInt32, 1, bins.total},
                {winners[worker], DType::kInt32, channels.step, 1}, own_bins.size(), own_channels.size());
  });
}

}  // namespace

void find_maxima(Context& context, const BinMaxima& problem, double samples_per_bin, BinFinder find_bin) {
  const double num_samples = static_cast<double>(problem.maxima.numel()) * samples_per_bin;
  // A strided sample costs about as much as transposing this many pixels.
  constexpr double kPixelsPerSample = 16;
  std::optional<DenseTensor> transposed;
  if (problem.map.strides[1] != 1 && num_samples * kPixelsPerSample > static_cast<double>(problem.map.numel())) {
    transposed.emplace(context, problem.map, problem.map.dtype, Layout::kChannelsLast);
  }
  dispatch_floating(problem.map.dtype, [&]<class T>() {
    search<T>(Workers(context, 8 * num_samples), transposed ? transposed->view() : problem.map, problem, find_bin);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
