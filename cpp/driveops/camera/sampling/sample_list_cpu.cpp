#include <cstring>

#include "driveops/camera/sampling/sample_list.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/transpose.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

template <class Real>
constexpr int64_t kBytesPerSample = (6 * sizeof(int64_t)) + (9 * sizeof(Real)) + sizeof(int32_t);

template <class Real>
int64_t spare_row_bytes(const MapRows& maps) {
  return round_up(maps.num_channels * sizeof(Real), kCacheLineBytes);
}

template <class T>
DRIVEOPS_INLINE T* row_at(int64_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): vectors hold no pointers
}

template <class Body>
DRIVEOPS_INLINE void dispatch_corners(int num_corners, const Body& body) {
  num_corners == 1 ? body.template operator()<1>() : body.template operator()<4>();
}

// Calls `body.template operator()<T>()` for the type of maps that are summed in Real.
template <class Real, class Body>
DRIVEOPS_INLINE void dispatch_storage(DType dtype, const Body& body) {
  dispatch_floating(dtype, [&]<class T>() {
    if constexpr (std::is_same_v<RealOf<T>, Real>) body.template operator()<T>();
  });
}

// Calls `visit(row, samples)` for each row.
template <class Real, class Visit>
DRIVEOPS_INLINE void for_each_row(const ListedRows<Real> rows, int64_t num_channels, int64_t num_samples,
                                  const Visit visit) {
  const int64_t per_row = num_samples / (rows.num_queries * rows.num_heads);
  for (int64_t query = 0, first = 0; query < rows.num_queries; ++query) {
    for (int64_t head = 0; head < rows.num_heads; ++head, first += per_row) {
      visit(rows.data + (query * rows.pitch) + (head * num_channels), Range{first, first + per_row});
    }
  }
}

// kVectors of a row's channels from `first` on, summed in registers.
template <class T, int kCorners, int kVectors, class Fields, class Count>
DRIVEOPS_INLINE void blend_channels(const Fields& list, Range samples, int64_t first, Count count, RealOf<T>* row) {
  Vec<T> sums[kVectors] = {};
  for (int64_t index = samples.begin; index < samples.end; ++index) {
    const T* corners[kCorners];
    Vec<T> factors[kCorners];
#pragma GCC unroll 4
    for (int corner = 0; corner < kCorners; ++corner) {
      corners[corner] = row_at<const T>(list.corners[corner][index]);
      factors[corner] = broadcast(list.factors[corner][index]);
    }
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) {
      sums[vector] += blend_rows(corners, factors, UnitStride{}, first + (vector * kLanes<T>), count);
    }
  }
#pragma GCC unroll 4
  for (int vector = 0; vector < kVectors; ++vector) store(row + first + (vector * kLanes<T>), sums[vector], count);
}

template <int kBlock, class V>
DRIVEOPS_INLINE V fold(V first, V second) {
  return shuffle<AlternateBlocks<0, kBlock>>(first, second) + shuffle<AlternateBlocks<1, kBlock>>(first, second);
}

// sums[i] is the sum of the lanes of vectors[i]. Four are folded together, for a third of the shuffles.
template <class V, int kCount, class Real>
DRIVEOPS_INLINE void store_lane_sums(const V (&vectors)[kCount], Real* sums) {
  constexpr int kSize = kLanes<Real>;
  if constexpr (kCount == 4 && kSize >= 4) {
    V folded = fold<2>(fold<1>(vectors[0], vectors[1]), fold<1>(vectors[2], vectors[3]));
    if constexpr (kSize > 4) folded += shuffle<Butterfly<4>>(folded, folded);
    if constexpr (kSize > 8) folded += shuffle<Butterfly<8>>(folded, folded);
    const VectorOf<Real, 4> four{folded[0], folded[1], folded[2], folded[3]};
    std::memcpy(sums, &four, sizeof(four));
  } else {
    for (int index = 0; index < kCount; ++index) sums[index] = sum_lanes(vectors[index]);
  }
}

}  // namespace

template <class Real>
SampleLists<Real>::SampleLists(const Workers& workers, const MapRows& maps, int num_corners, int64_t capacity)
    : maps_(maps),
      num_corners_(num_corners),
      // An odd number of cache lines, so that the fields lie in different sets of the cache.
      capacity_(round_up(capacity, 32) + 16),
      memory_(workers, (4 * spare_row_bytes<Real>(maps)) + (capacity_ * kBytesPerSample<Real>)) {
  for (int worker = 0; worker < workers.count(); ++worker) {
    std::memset(memory_[worker], 0, 4 * spare_row_bytes<Real>(maps));
  }
}

template <class Real>
SampleList<Real>::SampleList(const MapRows& maps, int num_corners, char* memory, int64_t capacity)
    : maps_(maps),
      num_corners_(num_corners),
      row_bytes_(maps.num_channels * dtype_bytes(maps.dtype)),
      spare_rows_(memory) {
  memory += 4 * spare_row_bytes<Real>(maps);
  const auto place = [&]<class... T>(T*&... fields) {
    ((fields = reinterpret_cast<T*>(memory), memory += capacity * sizeof(T)), ...);
  };
  Fields& all = fields_;
  place(all.first, all.down, all.corners[0], all.corners[1], all.corners[2], all.corners[3]);
  place(all.factors[0], all.factors[1], all.factors[2], all.factors[3]);
  place(all.weight, all.fraction_x, all.fraction_y, all.scale_x, all.scale_y, all.inside);
}

// A corner for which `uses(sample, corner, address)` is false gets a spare row, and a factor of 0.
template <class Real>
template <int kCorners, class Uses>
void SampleList<Real>::find_corners(int64_t spare_step, const Uses& uses) const {
  const Fields list = fields_;
  const int64_t size = size_;
  const int64_t pixel_bytes = maps_.rows_per_pixel * row_bytes_;
  const auto spare = reinterpret_cast<intptr_t>(spare_rows_);
  DRIVEOPS_INDEPENDENT_PASSES
  for (int64_t index = 0; index < size; ++index) {
    const Sample<Real> sample = list[index];
#pragma GCC unroll 4
    for (int corner = 0; corner < kCorners; ++corner) {
      const int64_t address = sample.row(corner, pixel_bytes);
      const bool used = uses(sample, corner, address);
      list.corners[corner][index] = used ? address : spare + (corner * spare_step);
      list.factors[corner][index] = used ? sample.weight * sample.share(corner) : 0;
    }
  }
}

template <class Real>
void SampleList<Real>::blend(const ListedRows<Real>& rows) const {
  const Fields list = fields_;
  const int64_t num_channels = maps_.num_channels;
  dispatch_corners(num_corners_, [&]<int kCorners>() {
    find_corners<kCorners>(0, [](const Sample<Real>& sample, int corner, int64_t) { return sample.adds(corner); });
    dispatch_storage<Real>(maps_.dtype, [&]<class T>() {
      for_each_row(rows, num_channels, size_, [=](Real* row, Range samples) DRIVEOPS_INLINE_LAMBDA {
        for_each_span<T>(num_channels, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
          blend_channels<T, kCorners, kVectors>(list, samples, first, count, row);
        });
      });
    });
  });
}

template <class Real>
void SampleList<Real>::differentiate(const ListedRows<const Real>& gradient, Real* weights, Real* positions) const {
  const Fields list = fields_;
  const int64_t num_channels = maps_.num_channels;
  const int64_t size = size_;
  Real* all_dots = list.factors[0];  // [samples, kCorners], over all four fields
  dispatch_corners(num_corners_, [&]<int kCorners>() {
    find_corners<kCorners>(0, [](const Sample<Real>& sample, int corner, int64_t) { return sample.has(corner); });
    dispatch_storage<Real>(maps_.dtype, [&]<class T>() {
      for_each_row(gradient, num_channels, size, [=](const Real* row, Range samples) DRIVEOPS_INLINE_LAMBDA {
        for (int64_t index = samples.begin; index < samples.end; ++index) {
          Vec<T> dots[kCorners] = {};
          for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
            const Vec<T> upstream = load(row + first, count);
#pragma GCC unroll 4
            for (int corner = 0; corner < kCorners; ++corner) {
              const T* values = row_at<const T>(list.corners[corner][index]);
              dots[corner] = multiply_add(upstream, load(values + first, count), dots[corner]);
            }
          });
          store_lane_sums(dots, all_dots + (index * kCorners));
        }
      });
    });
    DRIVEOPS_INDEPENDENT_PASSES
    for (int64_t index = 0; index < size; ++index) {
      Real dots[4] = {};
#pragma GCC unroll 4
      for (int corner = 0; corner < kCorners; ++corner) dots[corner] = all_dots[(index * kCorners) + corner];
      const SampleSlopes<Real> slopes = list[index].slopes(dots);
      weights[index] = slopes.weight;
      positions[2 * index] = slopes.x;
      positions[(2 * index) + 1] = slopes.y;
    }
  });
}

template <class Real>
void SampleList<Real>::spread(const ListedRows<const Real>& gradient, Range map_rows, Range channels) const {
  const Fields list = fields_;
  const int64_t low = reinterpret_cast<intptr_t>(maps_.data[0]) + (map_rows.begin * row_bytes_);
  const int64_t span = map_rows.size() * row_bytes_;
  const int64_t spare_step = spare_row_bytes<Real>(maps_);
  const auto spare = reinterpret_cast<intptr_t>(spare_rows_);
  dispatch_corners(num_corners_, [&]<int kCorners>() {
    find_corners<kCorners>(spare_step, [=](const Sample<Real>& sample, int corner, int64_t address) {
      return both(sample.adds(corner), in_range(address - low, span));
    });
    for_each_row(gradient, maps_.num_channels, size_, [=](const Real* row, Range samples) DRIVEOPS_INLINE_LAMBDA {
      for (int64_t index = samples.begin; index < samples.end; ++index) {
        Real* corners[kCorners];
        Vec<Real> factors[kCorners];
        int64_t used = 0;
#pragma GCC unroll 4
        for (int corner = 0; corner < kCorners; ++corner) {
          used |= list.corners[corner][index] ^ (spare + (corner * spare_step));
          corners[corner] = row_at<Real>(list.corners[corner][index]) + channels.begin;
          factors[corner] = broadcast(list.factors[corner][index]);
        }
        if (used == 0) continue;
        for_each_vector<Real>(channels.size(), [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
          const Vec<Real> upstream = load(row + channels.begin + first, count);
#pragma GCC unroll 4
          for (int corner = 0; corner < kCorners; ++corner) {
            Real* sums = corners[corner] + first;
            store(sums, multiply_add(factors[corner], upstream, load(sums, count)), count);
          }
        });
      }
    });
  });
}

template class SampleList<float>;
template class SampleList<double>;
template class SampleLists<float>;
template class SampleLists<double>;

}  // namespace driveops::DRIVEOPS_ISA
