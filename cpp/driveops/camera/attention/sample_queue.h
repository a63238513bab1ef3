// The locations of deformable attention, turned into addresses and weights a few dozen samples before they are read.
// A head's rows are a few cache lines each, in no order that the hardware can predict. So kernels prefetch one queued
// sample for each that they read, and geometry comes in runs too short for memory to fall idle.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "driveops/camera/attention/kernels.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/pairs.h"
#include "driveops/core/cpu/prefetch.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {

// The same rows of every map, as fractions of its height.
template <class Real>
struct Band {
  Real begin = 0;
  Real end = 1;
};

// What a task works on.
template <class Real>
struct AttentionPart {
  int64_t batch;
  Range queries;
  Range heads;
  Band<Real> band{};
};

// Doubles hold whole numbers exactly, and vectors multiply them faster than 64-bit integers. With this added, the low
// bits of one are the number.
inline constexpr double kIntegerBias = 0x1.8p52;

template <class V, int kHalves>
DRIVEOPS_INLINE void to_doubles(V vector, Vec<double> (&halves)[kHalves]) {
  const auto wide = __builtin_convertvector(vector, VectorOf<double, kHalves * kLanes<double>>);
  std::memcpy(halves, &wide, sizeof(wide));
}

// For numbers that fit an int32.
template <class V>
DRIVEOPS_INLINE V floor_lanes(V vector) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_floor_ps(vector);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_floor_ps(vector);
#endif
  return __builtin_convertvector(to_ints(vector) + to_ints(vector < integer_part(vector)), V);
}

// The pixels `lower` and `lower + 1` along one axis, for a vector of samples that each have a map of their own.
template <class Real>
struct Taps {
  // As in `deformable_sample`, but clamped to where no pixel is inside, which is also the place of NaN.
  DRIVEOPS_INLINE static Vec<Real> position_of(Vec<Real> location, Vec<Real> size) {
    return minimum(size, maximum(broadcast(Real{-1}), (location * size) - Real{0.5}));
  }

  // Pixels from `begin` to before `end` are inside.
  DRIVEOPS_INLINE Taps(Vec<Real> position, Vec<Real> begin, Vec<Real> end) {
    lower = floor_lanes(position);
    fraction = position - lower;
    inside[0] = (lower >= begin) & (lower < end);
    inside[1] = (lower + 1 >= begin) & (lower + 1 < end) & (position > -1);
  }

  // 0 outside.
  [[nodiscard]] DRIVEOPS_INLINE Vec<Real> weight(int side) const {
    return inside[side] ? (side == 0 ? 1 - fraction : fraction) : 0;
  }

  Vec<Real> lower;
  Vec<Real> fraction;
  Mask<Real> inside[2];
};

// The inputs, and a table of the map of each of a query's samples, its slots. It holds at least one sample.
template <class Real>
class DeformableLocator {
 public:
  DeformableLocator(Context& context, const AttentionProblem& problem)
      : shape(problem.shape),
        locations(context, problem.inputs.sampling_locations, kDTypeOf<Real>),
        weights(context, problem.inputs.weights, kDTypeOf<Real>),
        pixel_pitch(shape.num_heads * shape.num_channels),
        batch_pitch(problem.inputs.value.sizes[1] * pixel_pitch),
        num_slots(shape.num_heads * shape.samples_per_row()),
        heights(context, num_slots + kLanes<Real>),
        widths(context, num_slots + kLanes<Real>),
        origins(context, num_slots + kLanes<Real>),
        row_pitches(context, num_slots) {
    if (context.is_planning()) return;
    const HeadMaps maps(problem.inputs);
    int64_t slot = 0;
    for (int64_t head = 0; head < shape.num_heads; ++head) {
      for (int64_t level = 0; level < shape.num_levels; ++level) {
        const HeadMap map = maps.of(maps.level(level), 0, head);
        for (int64_t point = 0; point < shape.num_points; ++point, ++slot) {
          heights[slot] = static_cast<Real>(map.height);
          widths[slot] = static_cast<Real>(map.width);
          origins[slot] = kIntegerBias + static_cast<double>(map.origin * shape.num_channels);
          row_pitches[slot] = map.width * pixel_pitch;
        }
      }
    }
    for (; slot < num_slots + kLanes<Real>; ++slot) {
      heights[slot] = widths[slot] = 0;
      origins[slot] = kIntegerBias;
    }
  }

  const SamplingShape shape;
  const DenseTensor locations;
  const DenseTensor weights;
  const int64_t pixel_pitch;  // like all pitches and origins, in elements of `value`
  const int64_t batch_pitch;
  const int64_t num_slots;
  const Scratch<Real> heights;
  const Scratch<Real> widths;
  const Scratch<double> origins;  // plus kIntegerBias
  const Scratch<int64_t> row_pitches;
};

// The samples of some heads of one query, as arrays. Corner 0 is element `first` of `value`.
template <class Real>
struct QueuedRun {
  using Bits = LaneOf<Mask<Real>>;

  [[nodiscard]] DRIVEOPS_INLINE Real factor(int64_t index, int corner) const {
    return factors[index + (3 * (index & -kLanes<Real>)) + (corner * kLanes<Real>)];
  }

  int64_t* first;
  Bits* corners;  // a bit for each that the kernel reads
  Real* factors;  // [vectors, 4, lanes]: the sample's weight times each corner's, or its weight and two fractions
  const int64_t* row_pitches;
  int64_t row;    // the first head's, in the result
  int64_t slot;   // the first sample's
  bool is_empty;  // of corners
};

// A ring of runs for each worker.
template <class Real>
class SampleQueues {
 public:
  // For parts of this many heads.
  SampleQueues(const Workers& workers, const DeformableLocator<Real>& locator, int64_t num_heads)
      : locator_(locator),
        heads_per_run_(heads_for(num_heads, locator.shape.samples_per_row())),
        run_size_(heads_per_run_ * locator.shape.samples_per_row()),
        lookahead_(run_size_ > 8 * kLookaheadSamples
                       ? 0
                       : std::min(ceil_div(kLookaheadSamples, run_size_), int64_t{kMaxLookaheadRuns})),
        capacity_(round_up(run_size_, kLanes<float>) + (lookahead_ == 0 ? kLookaheadSamples : 0)),
        queries_ahead_(ceil_div(2 * kLookaheadSamples, num_heads * locator.shape.samples_per_row())),
        memory_(workers, (lookahead_ + 1) * capacity_ * kBytesPerSample) {}

  [[nodiscard]] int64_t heads_per_run() const { return heads_per_run_; }
  [[nodiscard]] int64_t run_size() const { return run_size_; }
  // How far ahead tensors with a row per query are to be prefetched.
  [[nodiscard]] int64_t queries_ahead() const { return queries_ahead_; }

  // Calls `visit(run, upcoming)` for each run in order. With kWeighted a run lists the corners that contribute, and
  // their factors, and otherwise the corners inside.
  template <bool kWeighted, class Visit>
  void for_each_run(const AttentionPart<Real>& part, int worker, const Visit& visit) const {
    QueuedRun<Real> ring[kMaxLookaheadRuns + 1];
    for (int64_t index = 0; index <= lookahead_; ++index) {
      auto* first = reinterpret_cast<int64_t*>(memory_[worker] + (index * capacity_ * kBytesPerSample));
      auto* factors = reinterpret_cast<Real*>(first + capacity_);
      ring[index] = {first, reinterpret_cast<LaneOf<Mask<Real>>*>(factors + (4 * capacity_)), factors, nullptr, 0, 0,
                     false};
    }
    const SamplingShape& shape = locator_.shape;
    const auto after = [&](QueuedRun<Real>* run) { return run == ring + lookahead_ ? ring : run + 1; };
    QueuedRun<Real>* newest = ring + lookahead_;
    QueuedRun<Real>* oldest = ring;
    int64_t num_queued = 0;
    for (int64_t query = part.queries.begin; query < part.queries.end; ++query) {
      for (int64_t head = part.heads.begin; head < part.heads.end; head += heads_per_run_) {
        newest = after(newest);
        newest->row = (((part.batch * shape.num_queries) + query) * shape.num_heads) + head;
        newest->slot = head * shape.samples_per_row();
        fill<kWeighted>(*newest, part);
        if (lookahead_ == 0) {
          visit(*newest, later_samples(*newest));
        } else if (num_queued < lookahead_) {
          ++num_queued;
        } else {
          visit(*oldest, *newest);
          oldest = after(oldest);
        }
      }
    }
    for (; num_queued > 0; --num_queued, oldest = after(oldest)) visit(*oldest, *newest);
  }

 private:
  static constexpr int64_t kMinRunSamples = 32;
  static constexpr int64_t kLookaheadSamples = 64;
  static constexpr int64_t kMaxLookaheadRuns = 16;
  static constexpr int64_t kBytesPerSample = sizeof(int64_t) + (5 * sizeof(Real));

  // A divisor, so that all runs are equally long.
  static int64_t heads_for(int64_t num_heads, int64_t samples_per_row) {
    int64_t count = std::min(ceil_div(kMinRunSamples, samples_per_row), num_heads);
    while (num_heads % count != 0) ++count;
    return count;
  }

  [[nodiscard]] QueuedRun<Real> later_samples(QueuedRun<Real> run) const {
    std::memset(run.corners + run_size_, 0, kLookaheadSamples * sizeof(*run.corners));
    run.first += kLookaheadSamples;
    run.corners += kLookaheadSamples;
    run.row_pitches += kLookaheadSamples;
    return run;
  }

  // In two loops, since one would be a chain too long for the processor to overlap with the next.
  template <bool kWeighted>
  [[gnu::noinline]] void fill(QueuedRun<Real>& run, const AttentionPart<Real>& part) const {
    run.row_pitches = &locator_.row_pitches[run.slot];
    locate(run, part.batch);
    run.is_empty = !list_corners<kWeighted>(run, part.band);
  }

  // Sets `first`, and leaves each sample's weight, x and y in `factors`.
  DRIVEOPS_INLINE void locate(const QueuedRun<Real> run, int64_t batch) const {
    const int64_t sample = run.row * locator_.shape.samples_per_row();
    const Real* locations = locator_.locations.view().template as<Real>() + (2 * sample);
    const Real* weights = locator_.weights.view().template as<Real>() + sample;
    const Real* heights = &locator_.heights[run.slot];
    const Real* widths = &locator_.widths[run.slot];
    const double* origins = &locator_.origins[run.slot];
    const int64_t batch_origin = (batch * locator_.batch_pitch) - reinterpret<int64_t>(kIntegerBias);
    const auto pixel_pitch = static_cast<double>(locator_.pixel_pitch);
    const int64_t ahead = queries_ahead_ * locator_.num_slots;
    for_each_vector<Real>(run_size_, [&](int64_t offset, auto count) DRIVEOPS_INLINE_LAMBDA {
      prefetch_elements(locations, 2 * (offset + ahead), 2 * kLanes<Real>);
      prefetch_elements(weights, offset + ahead, 1);
      Vec<Real> pairs[2] = {};
      if constexpr (std::is_same_v<decltype(count), AllLanes>) {
        pairs[0] = load(locations + (2 * offset));
        pairs[1] = load(locations + (2 * offset) + kLanes<Real>);
      } else {
        pairs[0] = load(locations + (2 * offset), std::min(2 * count, int{kLanes<Real>}));
        if (2 * count > kLanes<Real>) {
          pairs[1] = load(locations + (2 * offset) + kLanes<Real>, (2 * count) - kLanes<Real>);
        }
      }
      const Vec<Real> width = load(widths + offset);
      const Vec<Real> height = load(heights + offset);
      const Vec<Real> x = Taps<Real>::position_of(shuffle<EveryOther<0>>(pairs[0], pairs[1]), width);
      const Vec<Real> y = Taps<Real>::position_of(shuffle<EveryOther<1>>(pairs[0], pairs[1]), height);
      Real* factors = run.factors + (4 * offset);
      store(factors, load(weights + offset, count));
      store(factors + kLanes<Real>, x);
      store(factors + (2 * kLanes<Real>), y);
      Vec<double> rows[kLanes<Real> / kLanes<double>];
      Vec<double> columns[kLanes<Real> / kLanes<double>];
      Vec<double> pitches[kLanes<Real> / kLanes<double>];
      to_doubles(floor_lanes(y), rows);
      to_doubles(floor_lanes(x), columns);
      to_doubles(width, pitches);
#pragma GCC unroll 2
      for (int half = 0; half < kLanes<Real> / kLanes<double>; ++half) {
        const int64_t index = offset + (half * kLanes<double>);
        const Vec<double> pixel = multiply_add(rows[half], pitches[half], columns[half]);
        const Mask<double> first =
            reinterpret<Mask<double>>(multiply_add(pixel, broadcast(pixel_pitch), load(origins + index))) +
            batch_origin;
        std::memcpy(run.first + index, &first, sizeof(first));
      }
    });
  }

  // Sets `corners` and `factors`. Returns whether there may be any corner.
  template <bool kWeighted>
  [[nodiscard]] DRIVEOPS_INLINE bool list_corners(const QueuedRun<Real> run, Band<Real> band) const {
    const Real* heights = &locator_.heights[run.slot];
    const Real* widths = &locator_.widths[run.slot];
    const int64_t size = run_size_;
    Mask<Real> seen{};
    for (int64_t offset = 0; offset < size; offset += kLanes<Real>) {
      Real* factors = run.factors + (4 * offset);
      const Vec<Real> weight = load(factors);
      const Vec<Real> height = load(heights + offset);
      const Taps<Real> x(load(factors + kLanes<Real>), Vec<Real>{}, load(widths + offset));
      const Taps<Real> y(load(factors + (2 * kLanes<Real>)), height * band.begin, height * band.end);
      Mask<Real> corners{};
      if constexpr (kWeighted) {
#pragma GCC unroll 4
        for (int corner = 0; corner < 4; ++corner) {
          const Vec<Real> bilinear = x.weight(corner % 2) * y.weight(corner / 2);
          corners |= (bilinear != 0) & (1 << corner);
          store(factors + (corner * kLanes<Real>), weight * bilinear);
        }
      } else {
        corners = ((x.inside[0] & 0b0101) | (x.inside[1] & 0b1010)) & ((y.inside[0] & 0b0011) | (y.inside[1] & 0b1100));
        store(factors, corners != 0 ? weight : 0);
        store(factors + kLanes<Real>, x.fraction);
        store(factors + (2 * kLanes<Real>), y.fraction);
      }
      std::memcpy(run.corners + offset, &corners, sizeof(corners));
      seen |= corners;
    }
    return movemask(seen != 0) != 0;
  }

  const DeformableLocator<Real>& locator_;
  int64_t heads_per_run_;
  int64_t run_size_;
  int64_t lookahead_;  // in runs, or 0 if one is so long that it looks ahead within itself
  int64_t capacity_;
  int64_t queries_ahead_;
  PerWorker<char> memory_;
};

}  // namespace driveops::DRIVEOPS_ISA
