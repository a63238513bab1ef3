// Max pooling with argmax, vectorized over channels. A task owns some bins of one list in a block of channels.
#include <algorithm>
#include <optional>

#include "driveops/camera/bin_max_pool/bin_max_pool.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/stream.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileBins = 64;
constexpr int64_t kTileChannels = 256;
constexpr int kBatchSamples = 256;
constexpr int kSamplesAhead = 8;  // of the prefetches

template <class Real>
struct ListedSample {
  int64_t corners[4];  // offsets in the map
  Real fraction_x;
  Real fraction_y;
  bool is_on_map;
};

// Consecutive samples of one bin, with its maxima and argmax so far, which are padded to whole vectors.
template <class Real>
struct SampleRun {
  const ListedSample<Real>* samples;
  int32_t count;
  int32_t first_index;  // in the bin
  Real* best;
  int32_t* argmax;
};

// Searches a run in kVectors of channels. Without kIsCareful it interpolates in half as many operations, which is
// as exact between equal pixels but wrong for infinities. It then stores nothing and returns false if it meets one.
template <bool kIsCareful, int kVectors, class T, class Stride, class Count, class Real = RealOf<T>>
DRIVEOPS_INLINE bool search_run(const SampleRun<Real>& run, const T* pixels, Stride stride, int64_t channel,
                                Count count) {
  Vec<T> best[kVectors];
  Mask<T> argmax[kVectors];
#pragma GCC unroll 4
  for (int vector = 0; vector < kVectors; ++vector) {
    const int64_t first = channel + (vector * kLanes<T>);
    best[vector] = run.first_index == 0 ? broadcast(-kInf<Real>) : load(run.best + first);
    argmax[vector] = run.first_index == 0 ? Mask<T>{} : load_ints<T>(run.argmax + first, AllLanes{});
  }
  Vec<T> total{};
  Mask<T> index = Mask<T>{} + run.first_index;
  for (const ListedSample<Real>*sample = run.samples, *end = sample + run.count; sample < end; ++sample, index += 1) {
    const auto between = [](Vec<T> first, Vec<T> second, Real fraction) DRIVEOPS_INLINE_LAMBDA {
      return kIsCareful ? exact_lerp(first, second, fraction)
                        : multiply_add(broadcast(fraction), second - first, first);
    };
    const auto compete = [&](int vector, Vec<T> value) DRIVEOPS_INLINE_LAMBDA {
      const Mask<T> wins = kIsCareful ? greater_or_nan(value, best[vector]) : value > best[vector];
      best[vector] = wins ? value : best[vector];
      argmax[vector] = wins ? index : argmax[vector];
      total += value;
    };
    if (!sample->is_on_map) [[unlikely]] {
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) compete(vector, Vec<T>{});
      continue;
    }
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) {
      const auto corner = [&](int which) DRIVEOPS_INLINE_LAMBDA {
        const int64_t first = channel + (vector * kLanes<T>);
        if (std::is_same_v<Stride, UnitStride> && vector * sizeof(Stored<T>) % kCacheLineBytes == 0)
          prefetch(pixels + first + sample[kSamplesAhead].corners[which]);
        return load_channels(pixels + sample->corners[which], stride, first, count);
      };
      compete(vector, between(between(corner(0), corner(1), sample->fraction_x),
                              between(corner(2), corner(3), sample->fraction_x), sample->fraction_y));
    }
  }
  if (!kIsCareful && movemask(total * 0 != 0) != 0) return false;
#pragma GCC unroll 4
  for (int vector = 0; vector < kVectors; ++vector) {
    store(run.best + channel + (vector * kLanes<T>), best[vector]);
    store_ints<T>(run.argmax + channel + (vector * kLanes<T>), argmax[vector], AllLanes{});
  }
  return true;
}

template <class T>
[[gnu::noinline]] void search_carefully(const SampleRun<RealOf<T>>& run, const T* pixels, int64_t stride,
                                        Range channels) {
  for (int64_t first = channels.begin; first < channels.end; first += kLanes<T>)
    search_run<true, 1>(run, pixels, stride, first,
                        static_cast<int>(minimum<int64_t>(channels.end - first, kLanes<T>)));
}

// Lists the samples of several bins before it searches them, so that it can prefetch from one bin into the next.
template <class T>
class BinSearch {
 public:
  using Real = RealOf<T>;

  BinSearch(const TensorView& map, Range channels) : map_(map), channels_(channels) {}

  // The results are there after `flush`.
  void add(const SampleBin& bin, Real* best, int32_t* argmax) {
    int32_t index = 0;
    const auto append = [&](const ListedSample<Real>& sample) DRIVEOPS_INLINE_LAMBDA {
      if (size_ == kBatchSamples) flush();
      if (index == 0 || size_ == 0) runs_[num_runs_++] = {samples_ + size_, 0, index, best, argmax};
      samples_[size_++] = sample;
      ++runs_[num_runs_ - 1].count;
      ++index;
    };
    if (bin.num_samples(map_) == 0) return append({});
    const int64_t start = (bin.image * map_.strides[0]) + ((bin.first_channel + channels_.begin) * map_.strides[1]);
    for (int32_t row = 0; row < bin.y.count; ++row) {
      const auto y = bin.y.tap<Real>(row, map_.sizes[2]);
      const int64_t upper = start + (static_cast<int32_t>(y.lower) * map_.strides[2]);
      const int64_t lower = start + (static_cast<int32_t>(y.upper) * map_.strides[2]);
      for (int32_t column = 0; column < bin.x.count; ++column) {
        const auto x = bin.x.tap<Real>(column, map_.sizes[3]);
        const int64_t left = static_cast<int32_t>(x.lower) * map_.strides[3];
        const int64_t right = static_cast<int32_t>(x.upper) * map_.strides[3];
        append(
            {{upper + left, upper + right, lower + left, lower + right}, x.fraction, y.fraction, x.inside && y.inside});
      }
    }
  }

  [[gnu::noinline]] void flush() {
    std::fill_n(samples_ + size_, kSamplesAhead, samples_[size_ - 1]);
    const T* pixels = map_.as<T>();
    const int64_t num_channels = channels_.size();
    dispatch_stride(map_.strides[1], map_.sizes[1], [&](auto stride) {
      for (int index = 0; index < num_runs_; ++index) {
        const SampleRun<Real> run = runs_[index];
        for_each_span<T>(num_channels, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
          if (search_run<false, kVectors>(run, pixels, stride, first, count)) return;
          search_carefully(run, pixels, map_.strides[1],
                           {first, minimum(first + (kVectors * kLanes<T>), num_channels)});
        });
      }
    });
    size_ = num_runs_ = 0;
  }

 private:
  const TensorView& map_;
  Range channels_;
  int size_ = 0;
  int num_runs_ = 0;
  ListedSample<Real> samples_[kBatchSamples + kSamplesAhead];
  SampleRun<Real> runs_[kBatchSamples];
};

template <class T>
void max_pool(const Workers& all_workers, const TensorView& map, const BinMaxPoolProblem& problem,
              BinLocator locate_bin) {
  using Real = RealOf<T>;
  const TensorView maxima = problem.maxima.flattened(2);
  const Partition channels{maxima.sizes[1], std::min(round_up(maxima.sizes[1], kLanes<T>), kTileChannels)};
  const Partition bins{maxima.sizes[2], std::min(maxima.sizes[2], kTileBins)};
  const int64_t num_tasks = maxima.sizes[0] * bins.count() * channels.count();
  const Workers workers = all_workers.limited_to(num_tasks);
  const int64_t pitch = channels.step + 16;  // which puts the bins in different sets of the cache
  const PerWorker<Real> best(workers, bins.step * pitch);
  const PerWorker<int32_t> argmax(workers, bins.step * pitch);
  const auto write = is_streamed(problem.argmax) ? stream_matrix : copy_matrix;
  workers.run(num_tasks, [&](int64_t task, int worker) {
    const int64_t list = task / channels.count() / bins.count();
    const Range own_bins = bins[task / channels.count() % bins.count()];
    const Range own_channels = channels[task % channels.count()];
    BinSearch<T> search(map, own_channels);
    for (int64_t index = 0; index < own_bins.size(); ++index) {
      SampleBin bin;
      locate_bin(list, own_bins.begin + index, bin);
      search.add(bin, best[worker] + (index * pitch), argmax[worker] + (index * pitch));
    }
    search.flush();
    const int64_t first = (list * maxima.strides[0]) + (own_channels.begin * bins.total) + own_bins.begin;
    write({maxima.as<T>() + first, 1, bins.total}, {best[worker], pitch, 1}, own_bins.size(), own_channels.size());
    write({problem.argmax.as<int32_t>() + first, DType::kInt32, 1, bins.total},
          {argmax[worker], DType::kInt32, pitch, 1}, own_bins.size(), own_channels.size());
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
