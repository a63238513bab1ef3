// Bilinear gather, its dot products and its scatter-add over a run of samples, with a head's channels in registers.
#pragma once

#include <cstdint>

#include "driveops/camera/attention/sample_queue.h"
#include "driveops/core/cpu/span.h"

namespace driveops::DRIVEOPS_ISA {

// Calls `body(first, span)` for spans that cover a row.
template <class Real, class Body>
DRIVEOPS_INLINE void for_each_channel_span(int64_t num_channels, const Body& body) {
  constexpr int64_t kSize = kLanes<Real>;
  int64_t first = 0;
  for (; first + (4 * kSize) <= num_channels; first += 4 * kSize) body(first, Span<Real, 4, false>{});
  const int64_t size = num_channels - first;
  if (size == 0) return;
  if (size == 2 * kSize) return body(first, Span<Real, 2, false>{});
  if (size == kSize) return body(first, Span<Real, 1, false>{});
  if (size > 3 * kSize) return body(first, Span<Real, 4, true>{size});
  if (size > 2 * kSize) return body(first, Span<Real, 3, true>{size});
  if (size > kSize) return body(first, Span<Real, 2, true>{size});
  return body(first, Span<Real, 1, true>{size});
}

// What stays the same from run to run. Pitches are in elements.
struct RunShape {
  int64_t num_heads;
  int64_t samples_per_row;
  int64_t num_channels;
  int64_t pixel_pitch;
  int64_t rows_ahead;  // the distance at which the result or its gradient is prefetched
};

// Calls `visit(corner, pixel)` for the corners that a sample lists, and prefetches the upcoming one in its place.
// Returns whether there are any.
template <class T, class Real, class AnySpan, class Visit>
DRIVEOPS_INLINE bool for_each_corner(const QueuedRun<Real>& run, const QueuedRun<Real>& upcoming, int64_t index, T* map,
                                     int64_t pixel_pitch, AnySpan span, const Visit& visit) {
  if (upcoming.corners[index] != 0) [[likely]] {
    const T* upper = displaced(map, upcoming.first[index]);
    const T* lower = displaced(upper, upcoming.row_pitches[index]);
    span.prefetch(upper, 0);
    span.prefetch(upper, pixel_pitch);
    span.prefetch(lower, 0);
    span.prefetch(lower, pixel_pitch);
  }
  const auto bits = run.corners[index];
  if (bits == 0) [[unlikely]]
    return false;
  T* upper = displaced(map, run.first[index]);
  T* lower = displaced(upper, run.row_pitches[index]);
  T* const pixels[4] = {upper, displaced(upper, pixel_pitch), lower, displaced(lower, pixel_pitch)};
  if (bits == 0b1111) [[likely]] {
#pragma GCC unroll 4
    for (int corner = 0; corner < 4; ++corner) visit(corner, pixels[corner]);
  } else {
#pragma GCC unroll 4
    for (int corner = 0; corner < 4; ++corner) {
      if ((bits & (1 << corner)) != 0) visit(corner, pixels[corner]);
    }
  }
  return true;
}

// In these three, `map` and `rows` point at the span's first channel: of the whole tensor, and of the run's first row.

// Sets each row to the sum of its samples.
template <class T, class Real, int kVectors, bool kRagged>
[[gnu::noinline]] void interpolate_run(const RunShape& given_shape, const QueuedRun<Real>& given_run,
                                       const QueuedRun<Real>& given_upcoming, Span<Real, kVectors, kRagged> span,
                                       const T* map, T* rows) {
  const RunShape shape = given_shape;
  const QueuedRun<Real> run = given_run;
  const QueuedRun<Real> upcoming = given_upcoming;
  for (int64_t head = 0, index = 0; head < shape.num_heads; ++head, rows += shape.num_channels) {
    span.prefetch(rows, shape.rows_ahead);
    Vec<Real> sums[2][kVectors] = {};  // of upper and lower corners, for shorter chains
    for (const int64_t end = index + shape.samples_per_row; index < end; ++index) {
      for_each_corner(run, upcoming, index, map, shape.pixel_pitch, span,
                      [&](int corner, auto* pixel) DRIVEOPS_INLINE_LAMBDA {
                        const Vec<Real> factor = broadcast(run.factor(index, corner));
#pragma GCC unroll 4
                        for (int vector = 0; vector < kVectors; ++vector) {
                          Vec<Real>& sum = sums[corner / 2][vector];
                          sum = multiply_add(factor, load(pixel + span.at(vector), span.count()), sum);
                        }
                      });
    }
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector)
      store(rows + span.at(vector), sums[0][vector] + sums[1][vector], span.count());
  }
}

// So many corners' dot products share a vector.
template <class Real>
inline constexpr int kPacked = 16 / sizeof(Real);

// The lanes i, i + kCount and so on sum to what those of vectors[i] do.
template <class Real, int kCount = kPacked<Real>>
DRIVEOPS_INLINE Vec<Real> pack_sums(const Vec<Real>* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    const Vec<Real> low = pack_sums<Real, kCount / 2>(vectors);
    const Vec<Real> high = pack_sums<Real, kCount / 2>(vectors + (kCount / 2));
    return shuffle<EveryOtherInGroup<0, kPacked<Real>>>(low, high) +
           shuffle<EveryOtherInGroup<1, kPacked<Real>>>(low, high);
  }
}

// Sets `products`, [samples, 4 / kPacked], to the packed dot products of a sample's row with its corners, or with
// `adds` adds to them. Samples without corners are left as they are.
template <class T, class Real, int kVectors, bool kRagged>
[[gnu::noinline]] void multiply_run(const RunShape& given_shape, const QueuedRun<Real>& given_run,
                                    const QueuedRun<Real>& given_upcoming, Span<Real, kVectors, kRagged> span,
                                    const T* map, const T* rows, bool adds, Vec<Real>* products) {
  const RunShape shape = given_shape;
  const QueuedRun<Real> run = given_run;
  const QueuedRun<Real> upcoming = given_upcoming;
  constexpr int kLast = kVectors - 1;
  const Mask<Real> is_new = lane_indices<Real>() >= static_cast<int>((kLast * kLanes<Real>)-span.at(kLast));
  for (int64_t head = 0, index = 0; head < shape.num_heads; ++head, rows += shape.num_channels) {
    span.prefetch(rows, shape.rows_ahead);
    Vec<Real> upstream[kVectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) upstream[vector] = load(rows + span.at(vector), span.count());
    for (const int64_t end = index + shape.samples_per_row; index < end; ++index) {
      Vec<Real> dots[4] = {};
      const bool has_corners = for_each_corner(
          run, upcoming, index, map, shape.pixel_pitch, span, [&](int corner, auto* pixel) DRIVEOPS_INLINE_LAMBDA {
            Vec<Real> sum = upstream[kLast] * load(pixel + span.at(kLast), span.count());
            if (kRagged) sum = is_new ? sum : 0;
#pragma GCC unroll 4
            for (int vector = 0; vector < kLast; ++vector)
              sum = multiply_add(upstream[vector], load(pixel + span.at(vector)), sum);
            dots[corner] = sum;
          });
      if (!has_corners) continue;
#pragma GCC unroll 2
      for (int corner = 0; corner < 4; corner += kPacked<Real>) {
        Vec<Real>& product = products[(index * (4 / kPacked<Real>)) + (corner / kPacked<Real>)];
        product = adds ? product + pack_sums<Real>(dots + corner) : pack_sums<Real>(dots + corner);
      }
    }
  }
}

// Adds each row to the corners of its samples.
template <class T, class Real, int kVectors, bool kRagged>
[[gnu::noinline]] void scatter_add_run(const RunShape& given_shape, const QueuedRun<Real>& given_run,
                                       const QueuedRun<Real>& given_upcoming, Span<Real, kVectors, kRagged> span,
                                       Real* map, const T* rows) {
  const RunShape shape = given_shape;
  const QueuedRun<Real> run = given_run;
  const QueuedRun<Real> upcoming = given_upcoming;
  for (int64_t head = 0, index = 0; head < shape.num_heads; ++head, rows += shape.num_channels) {
    span.prefetch(rows, shape.rows_ahead);
    Vec<Real> upstream[kVectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) upstream[vector] = load(rows + span.at(vector), span.count());
    for (const int64_t end = index + shape.samples_per_row; index < end; ++index) {
      for_each_corner(
          run, upcoming, index, map, shape.pixel_pitch, span, [&](int corner, auto* pixel) DRIVEOPS_INLINE_LAMBDA {
            const Vec<Real> factor = broadcast(run.factor(index, corner));
            Vec<Real> sums[kVectors];  // all are read before any is written, since two may overlap
#pragma GCC unroll 4
            for (int vector = 0; vector < kVectors; ++vector) {
              sums[vector] = multiply_add(factor, upstream[vector], load(pixel + span.at(vector), span.count()));
            }
#pragma GCC unroll 4
            for (int vector = 0; vector < kVectors; ++vector)
              store(pixel + span.at(vector), sums[vector], span.count());
          });
    }
  }
}

}  // namespace driveops::DRIVEOPS_ISA
