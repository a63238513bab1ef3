// Bilinear gather, its dot products and its scatter-add over a list of samples, vectorized over channels and with
// software prefetching.
#include <algorithm>
#include <cstring>

#include "driveops/camera/sampling/sample_list.h"
#include "driveops/core/cpu/pairs.h"
#include "driveops/core/cpu/rows.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Rows are prefetched this many samples ahead. The hardware prefetcher follows the rest of a long row.
constexpr int64_t kLookahead = 32;
constexpr int64_t kMaxPrefetchBytes = 4 * kCacheLineBytes;

template <class Real>
constexpr int64_t kBytesPerSample = (2 * sizeof(int64_t)) + (11 * sizeof(Real));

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

// Calls `visit(corner)` for each that is set. Most samples have all, and take a path without a test for each.
template <int kCorners, class Visit>
DRIVEOPS_INLINE void for_each_bit(int64_t bits, const Visit& visit) {
  if (bits == (1 << kCorners) - 1) [[likely]] {
#pragma GCC unroll 4
    for (int corner = 0; corner < kCorners; ++corner) visit(corner);
  } else if (kCorners > 1 && bits != 0) {
#pragma GCC unroll 4
    for (int corner = 0; corner < kCorners; ++corner) {
      if ((bits & (1 << corner)) != 0) visit(corner);
    }
  }
}

// Where the corners of a list's samples lie.
template <class T, int kCorners>
struct Corners {
  [[nodiscard]] DRIVEOPS_INLINE int64_t address(int64_t index, int corner) const {
    return first[index] + (corner / 2 == 0 ? 0 : down[index]) + (corner % 2 * pixel_bytes);
  }

  [[nodiscard]] DRIVEOPS_INLINE T* row(int64_t index, int corner) const {
    return reinterpret_cast<T*>(address(index, corner));  // NOLINT(performance-no-int-to-ptr): vectors hold no pointers
  }

  // Whole pixels come from maps that are small enough for the cache.
  DRIVEOPS_INLINE void prefetch_sample(int64_t index) const {
    if (kCorners == 1 || index >= size || !in_range(first[index] - prefetch_addresses.begin, prefetch_addresses.size()))
      return;
    for (int64_t byte = prefetch_bytes.begin; byte < prefetch_bytes.end; byte += kCacheLineBytes) {
#pragma GCC unroll 4
      for (int corner = 0; corner < kCorners; ++corner) {
        prefetch(reinterpret_cast<const void*>(address(index, corner) + byte));  // NOLINT(performance-no-int-to-ptr)
      }
    }
  }

  const int64_t* first;
  const int64_t* down;
  int64_t size;
  int64_t pixel_bytes;
  Range prefetch_bytes;  // of a row
  Range prefetch_addresses;
};

// Also prefetches the first samples: these channels, and only near `addresses`, which other workers leave alone.
template <class T, int kCorners, class Real>
DRIVEOPS_INLINE Corners<T, kCorners> corners_of(const SampleFields<Real>& list, int64_t size, const MapRows& maps,
                                                Range channels, Range addresses = {0, INT64_MAX}) {
  constexpr int64_t kBytes = sizeof(T);
  const Range bytes{channels.begin * kBytes,
                    std::min(channels.end * kBytes, (channels.begin * kBytes) + kMaxPrefetchBytes)};
  const Corners<T, kCorners> corners{list.first, list.down, size, maps.rows_per_pixel * maps.num_channels * kBytes,
                                     bytes,      addresses};
  for (int64_t index = 0; index < kLookahead; ++index) corners.prefetch_sample(index);
  return corners;
}

template <class Real>
DRIVEOPS_INLINE BilinearStencil<Vec<Real>> load_stencil(const SampleFields<Real>& list, int64_t first) {
  return {load_word<Mask<Real>>(list.inside + first),
          load(list.weight + first),
          load(list.fraction_x + first),
          load(list.fraction_y + first),
          load(list.scale_x + first),
          load(list.scale_y + first)};
}

// From four vectors to their lanes in turn, if kOutwards, or back.
template <bool kOutwards, class Real>
DRIVEOPS_INLINE void interleave(Vec<Real> (&vectors)[4]) {
  using Low = std::conditional_t<kOutwards, Interleave<0, kLanes<Real>>, EveryOther<0>>;
  using High = std::conditional_t<kOutwards, Interleave<1, kLanes<Real>>, EveryOther<1>>;
  constexpr int kFrom = kOutwards ? 2 : 1;
  constexpr int kTo = 3 - kFrom;
#pragma GCC unroll 2
  for (int round = 0; round < 2; ++round) {
    const Vec<Real> before[4] = {vectors[0], vectors[1], vectors[2], vectors[3]};
    vectors[0] = shuffle<Low>(before[0], before[kFrom]);
    vectors[kTo] = shuffle<High>(before[0], before[kFrom]);
    vectors[kFrom] = shuffle<Low>(before[kTo], before[3]);
    vectors[3] = shuffle<High>(before[kTo], before[3]);
  }
}

template <class Real>
void compute_corner_weights(const SampleFields<Real> list, int64_t size) {
  for (int64_t first = 0; first < size; first += kLanes<Real>) {
    const BilinearStencil<Vec<Real>> stencil = load_stencil(list, first);
    Mask<Real> contributes{};
    Vec<Real> factors[4];
#pragma GCC unroll 4
    for (int corner = 0; corner < 4; ++corner) {
      contributes |= stencil.contributes(corner) & (1 << corner);
      factors[corner] = stencil.weight * stencil.bilinear_weight(corner);
    }
    std::memcpy(list.contributes + first, &contributes, sizeof(contributes));
    interleave<true, Real>(factors);
    std::memcpy(list.corners + (4 * first), factors, sizeof(factors));
  }
}

// kVectors of a row's channels from `first` on, summed in registers.
template <int kVectors, class T, int kCorners, class Real, class Count>
DRIVEOPS_INLINE void interpolate_span(const SampleFields<Real>& list, const Corners<const T, kCorners>& corners,
                                      PrefetchHint hint, Range samples, int64_t first, Count count, Real* row) {
  Vec<T> sums[kVectors] = {};
  for (int64_t index = samples.begin; index < samples.end; ++index) {
    if (first == 0) corners.prefetch_sample(index + kLookahead);
    if (kCorners == 1 && first == 0) prefetch(hint.positions + (index * hint.bytes_each));
    Vec<T> lower_sums[kVectors] = {};
    const auto add = [&](int corner) DRIVEOPS_INLINE_LAMBDA {
      const Vec<T> factor = broadcast(list.corners[(kCorners * index) + corner]);
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        Vec<T>& sum = corner < 2 ? sums[vector] : lower_sums[vector];
        sum = multiply_add(factor, load(corners.row(index, corner) + first + (vector * kLanes<T>), count), sum);
      }
    };
    for_each_bit<kCorners>(list.contributes[index], add);
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors && kCorners > 2; ++vector) sums[vector] += lower_sums[vector];
  }
#pragma GCC unroll 4
  for (int vector = 0; vector < kVectors; ++vector) store(row + first + (vector * kLanes<T>), sums[vector], count);
}

// Clears the bits of the corners that lie outside these addresses.
template <int kCorners, class Real>
void keep_within(const SampleFields<Real> list, const Corners<Real, kCorners> corners, Range addresses) {
  DRIVEOPS_IVDEP
  for (int64_t index = 0; index < corners.size; ++index) {
    auto contributes = list.contributes[index];
#pragma GCC unroll 4
    for (int corner = 0; corner < kCorners; ++corner) {
      contributes &= in_range(corners.address(index, corner) - addresses.begin, addresses.size()) ? ~0 : ~(1 << corner);
    }
    list.contributes[index] = contributes;
  }
}

// Adds kVectors of a row's channels from `first` on to the corners of its samples.
template <int kVectors, int kCorners, class Real, class Count>
DRIVEOPS_INLINE void scatter_add_span(const SampleFields<Real>& list, const Corners<Real, kCorners>& corners,
                                      Range samples, int64_t first, Count count, bool prefetches, const Real* row) {
  Vec<Real> upstream[kVectors];
#pragma GCC unroll 4
  for (int vector = 0; vector < kVectors; ++vector)
    upstream[vector] = load(row + first + (vector * kLanes<Real>), count);
  for (int64_t index = samples.begin; index < samples.end; ++index) {
    if (prefetches) corners.prefetch_sample(index + kLookahead);
    Real* rows[kCorners];  // read before the first store, which for all the compiler knows could change the list
#pragma GCC unroll 4
    for (int corner = 0; corner < kCorners; ++corner) rows[corner] = corners.row(index, corner);
    for_each_bit<kCorners>(list.contributes[index], [&](int corner) DRIVEOPS_INLINE_LAMBDA {
      const Vec<Real> factor = broadcast(list.corners[(kCorners * index) + corner]);
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        Real* sums = rows[corner] + first + (vector * kLanes<Real>);
        store(sums, multiply_add(factor, upstream[vector], load(sums, count)), count);
      }
    });
  }
}

// Calls `body(size)`, with a constant for the usual sizes of a head, whose loops are too short to repay their counting.
template <class Body>
DRIVEOPS_INLINE void dispatch_head_size(int64_t size, const Body& body) {
  if (size == 32) return body(std::integral_constant<int64_t, 32>{});
  if (size == 64) return body(std::integral_constant<int64_t, 64>{});
  return body(size);
}

// sums[i] is the sum of the lanes of vectors[i]. Four are folded together, for a third of the shuffles.
template <class V, int kCount, class Real>
DRIVEOPS_INLINE void store_lane_sums(const V (&vectors)[kCount], Real* sums) {
  constexpr int kSize = kLanes<Real>;
  if constexpr (kCount == 4 && kSize >= 4) {
    V folded = reduce_sum_each<V, 4>(vectors);
    if constexpr (kSize > 4) folded += shuffle<Butterfly<4>>(folded, folded);
    if constexpr (kSize > 8) folded += shuffle<Butterfly<8>>(folded, folded);
    const VectorOf<Real, 4> four{folded[0], folded[1], folded[2], folded[3]};
    std::memcpy(sums, &four, sizeof(four));
  } else {
    for (int index = 0; index < kCount; ++index) sums[index] = reduce_sum(vectors[index]);
  }
}

template <class Real>
void compute_sample_gradients(const SampleFields<Real> list, int64_t size, Real* weights, Real* positions) {
  for (int64_t first = 0; first < size; first += kLanes<Real>) {
    Vec<Real> dots[4];
    std::memcpy(dots, list.corners + (4 * first), sizeof(dots));
    interleave<false, Real>(dots);
    const SampleGrad<Vec<Real>> grads = load_stencil(list, first).gradients(dots);
    store(weights + first, grads.weight);
    store_interleaved(positions + (2 * first), grads.x, grads.y);
  }
}

}  // namespace

template <class Real>
SampleLists<Real>::SampleLists(const Workers& workers, const MapRows& maps, int num_corners, int64_t capacity)
    : maps_(maps),
      num_corners_(num_corners),
      // An odd number of cache lines, so that the fields lie in different sets of the cache.
      capacity_(round_up(capacity, 32) + 16),
      memory_(workers, capacity_ * kBytesPerSample<Real>) {}

template <class Real>
SampleList<Real>::SampleList(const MapRows& maps, int num_corners, char* memory, int64_t capacity)
    : maps_(maps), num_corners_(num_corners), row_bytes_(maps.num_channels * dtype_bytes(maps.dtype)) {
  const auto place = [&]<class... T>(T*&... fields) {
    ((fields = reinterpret_cast<T*>(memory), memory += capacity * sizeof(T)), ...);
  };
  SampleFields<Real>& all = fields_;
  place(all.first, all.down, all.inside, all.weight, all.fraction_x, all.fraction_y, all.scale_x, all.scale_y,
        all.contributes, all.corners);
  if (num_corners > 1) return;
  all.contributes = all.inside;
  all.corners = all.weight;
}

template <class Real>
void SampleList<Real>::interpolate(const ListedRows<Real>& rows) const {
  const SampleFields<Real> list = fields_;
  const PrefetchHint hint = prefetch_hint_;
  const int64_t num_channels = maps_.num_channels;
  dispatch_corners(num_corners_, [&]<int kCorners>() {
    dispatch_storage<Real>(maps_.dtype, [&]<class T>() {
      const auto corners = corners_of<const T, kCorners>(list, size_, maps_, {0, num_channels});
      if constexpr (kCorners > 1) compute_corner_weights(list, size_);
      for_each_row(rows, num_channels, size_, [=](Real* row, Range samples) DRIVEOPS_INLINE_LAMBDA {
        for_each_span<T>(num_channels, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
          interpolate_span<kVectors>(list, corners, hint, samples, first, count, row);
        });
      });
    });
  });
}

template <class Real>
void SampleList<Real>::sample_gradients(const ListedRows<const Real>& gradient, Real* weights, Real* positions) const {
  const SampleFields<Real> list = fields_;
  const int64_t num_channels = maps_.num_channels;
  dispatch_corners(num_corners_, [&]<int kCorners>() {
    dispatch_storage<Real>(maps_.dtype, [&]<class T>() {
      const auto corners = corners_of<const T, kCorners>(list, size_, maps_, {0, num_channels});
      dispatch_head_size(num_channels, [&](auto size) {
        for_each_row(gradient, size, size_, [=](const Real* row, Range samples) DRIVEOPS_INLINE_LAMBDA {
          for (int64_t index = samples.begin; index < samples.end; ++index) {
            corners.prefetch_sample(index + kLookahead);
            const auto inside = list.inside[index];
            if (inside == 0) continue;
            Vec<T> dots[kCorners] = {};
            for_each_vector<T>(size, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
              const Vec<T> upstream = load(row + first, count);
              for_each_bit<kCorners>(inside, [&](int corner) DRIVEOPS_INLINE_LAMBDA {
                dots[corner] = multiply_add(upstream, load(corners.row(index, corner) + first, count), dots[corner]);
              });
            });
            store_lane_sums(dots, list.corners + (kCorners * index));
          }
        });
      });
    });
  });
  if (num_corners_ > 1) return compute_sample_gradients(list, size_, weights, positions);
  for (int64_t index = 0; index < size_; ++index) weights[index] = list.inside[index] != 0 ? list.corners[index] : 0;
}

template <class Real>
void SampleList<Real>::scatter_add(const ListedRows<const Real>& gradient, Range map_rows, Range channels) const {
  const SampleFields<Real> list = fields_;
  const int64_t low = reinterpret_cast<intptr_t>(maps_.data[0]) + (map_rows.begin * row_bytes_);
  const Range addresses{low, low + (map_rows.size() * row_bytes_)};
  dispatch_corners(num_corners_, [&]<int kCorners>() {
    const auto corners = corners_of<Real, kCorners>(list, size_, maps_, channels, addresses);
    if constexpr (kCorners > 1) compute_corner_weights(list, size_);
    keep_within(list, corners, addresses);
    for_each_row(gradient, maps_.num_channels, size_, [=](const Real* row, Range samples) DRIVEOPS_INLINE_LAMBDA {
      for_each_span<Real>(channels.size(), [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        scatter_add_span<kVectors>(list, corners, samples, channels.begin + first, count, first == 0, row);
      });
    });
  });
}

template class SampleList<float>;
template class SampleList<double>;
template class SampleLists<float>;
template class SampleLists<double>;

}  // namespace driveops::DRIVEOPS_ISA
