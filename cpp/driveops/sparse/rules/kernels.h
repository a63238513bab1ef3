// Sites as packed 64-bit keys, which both devices search. A key has a bit field for the batch element and one for each
// axis of the padded grid. A window, the receptive field of one output, never leaves that grid, so a kernel offset is
// one addition to the key of its first corner, with no bounds check. Keys sort as the coordinates do.
//
// A transposed convolution is one of stride 1 with a mirrored kernel, on sites that are spread out by its own stride.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>

#include "driveops/core/any_array.h"
#include "driveops/core/arithmetic.h"
#include "driveops/sparse/rulebook.h"
#include "driveops/sparse/rules/rules.h"

namespace driveops {

inline constexpr int kNumAxes = 4;  // fewer are the last ones, after axes of size 1
inline constexpr uint64_t kNoSite = ~uint64_t{0};

struct WindowAxis {
  int32_t size = 1;
  int32_t kernel_size = 1;
  int32_t stride = 1;
  int32_t padding = 0;
  int32_t dilation = 1;
  int32_t spacing = 1;       // of the sites in the padded grid
  int32_t first_corner = 0;  // of the windows, in the padded grid. It is 0 unless the stride is 1
  int32_t corner_range = 1;  // from the first corner to past the last
  int shift = 0;             // of the field
  uint32_t mask = 0;

  [[nodiscard]] DRIVEOPS_INLINE int32_t position(uint64_t key) const {
    return static_cast<int32_t>(key >> shift & mask);
  }
  [[nodiscard]] DRIVEOPS_INLINE uint64_t step(int32_t distance) const {
    return static_cast<uint64_t>(distance) << shift;
  }
  // Whether a window fits at this position, whatever the stride.
  [[nodiscard]] DRIVEOPS_INLINE bool admits(int32_t corner) const {
    return static_cast<uint32_t>(corner) - static_cast<uint32_t>(first_corner) < static_cast<uint32_t>(corner_range);
  }
  // The most windows that can have one site at any of `count` consecutive kernel offsets.
  [[nodiscard]] DRIVEOPS_HOST_INLINE int64_t windows_per_site(int64_t count) const {
    return ceil_div(count, stride / std::gcd(stride, dilation));
  }
};

struct SiteKeys {
  AnyTensor<2> coords;
  int64_t num_sites;
  int64_t batch_size;
  int first_axis;  // that the coordinates have
  int batch_shift = 0;
  int num_bits = 0;  // at most 62
  WindowAxis axes[kNumAxes];
  bool padded = false;
  bool transposed = false;

  [[nodiscard]] DRIVEOPS_INLINE int64_t num_columns() const { return 1 + kNumAxes - first_axis; }

  [[nodiscard]] DRIVEOPS_INLINE int32_t kernel_volume() const {
    return axes[0].kernel_size * axes[1].kernel_size * axes[2].kernel_size * axes[3].kernel_size;
  }

  // The rulebook's row for an offset from a window's first corner.
  [[nodiscard]] DRIVEOPS_INLINE int32_t rules_row(int32_t kernel_offset) const {
    return transposed ? kernel_volume() - 1 - kernel_offset : kernel_offset;
  }

  [[nodiscard]] DRIVEOPS_INLINE bool is_padding(int64_t row) const { return padded && coords.integer_at(row, 0) == -1; }

  // kNoSite outside the grid, and so for padding.
  [[nodiscard]] DRIVEOPS_INLINE uint64_t key_of(int64_t row) const {
    const int64_t batch = coords.integer_at(row, 0);
    bool is_inside = in_range(batch, batch_size);
    uint64_t key = static_cast<uint64_t>(batch) << batch_shift;
    DRIVEOPS_UNROLL(4)
    for (int axis = 0; axis < kNumAxes; ++axis) {
      if (axis < first_axis) continue;
      const int64_t position = coords.integer_at(row, 1 + axis - first_axis);
      is_inside = both(is_inside, in_range(position, axes[axis].size));
      key += ((static_cast<uint64_t>(position) * axes[axis].spacing) + axes[axis].padding) << axes[axis].shift;
    }
    return is_inside ? key : kNoSite;
  }

  // What a kernel offset adds to the key of a window's first corner.
  [[nodiscard]] DRIVEOPS_INLINE uint64_t key_delta(int32_t kernel_offset) const {
    uint64_t delta = 0;
    DRIVEOPS_UNROLL(4)
    for (int axis = kNumAxes - 1; axis >= 0; --axis) {
      if (axis < first_axis) continue;
      delta += axes[axis].step(kernel_offset % axes[axis].kernel_size * axes[axis].dilation);
      kernel_offset /= axes[axis].kernel_size;
    }
    return delta;
  }

  // The same for the site on which a submanifold's window is centred.
  [[nodiscard]] DRIVEOPS_INLINE uint64_t centre_delta() const {
    uint64_t delta = 0;
    DRIVEOPS_UNROLL(4)
    for (const WindowAxis& axis : axes) delta += axis.step(axis.padding);
    return delta;
  }

  // Of the output whose window starts at `corner`.
  DRIVEOPS_INLINE void write_coords(uint64_t corner, int32_t* row) const {
    row[0] = static_cast<int32_t>(corner >> batch_shift);
    DRIVEOPS_UNROLL(4)
    for (int axis = 0; axis < kNumAxes; ++axis) {
      if (axis < first_axis) continue;
      row[1 + axis - first_axis] = (axes[axis].position(corner) - axes[axis].first_corner) / axes[axis].stride;
    }
  }
};

struct RuleProblem {
  Checker check;
  Sites sites;
  SiteKeys keys;
  int64_t capacity = kUnlimited;

  // `site` says what the row holds, where the host can read that.
  [[noreturn]] DRIVEOPS_HOST_INLINE void fail_outside(int64_t row, const std::string& site = "another") const {
    check.fail("coords",
               "within batch_size " + std::to_string(sites.batch_size) + " and spatial_shape " +
                   sites.spatial_shape.to_string(),
               site + " in row " + std::to_string(row));
  }

  [[noreturn]] DRIVEOPS_HOST_INLINE void fail_duplicate(int64_t row, const std::string& site = "one") const {
    check.fail("coords", "distinct", site + " again in row " + std::to_string(row));
  }

  // The upper bound of M.
  [[nodiscard]] DRIVEOPS_HOST_INLINE int64_t max_outputs() const {
    int64_t by_sites = keys.num_sites;
    int64_t by_grid = keys.batch_size;
    for (const WindowAxis& axis : keys.axes) {
      by_sites *= axis.windows_per_site(axis.kernel_size);
      by_grid = std::min(by_grid * ceil_div(axis.corner_range, axis.stride), kMaxSites);
    }
    return std::min(by_sites, by_grid);
  }

  // A kernel calls this once it knows M, or with the capacity.
  [[nodiscard]] DRIVEOPS_HOST_INLINE StridedRules new_results(Context& context, int64_t num_outputs) const {
    if (num_outputs > kMaxSites)
      check.fail("coords", "few enough for under 2^31 - 1 outputs", std::to_string(num_outputs));
    return {new_output(context, "coords", DType::kInt32, {num_outputs, keys.num_columns()}),
            new_output(context, "rules", DType::kInt32, {keys.kernel_volume(), num_outputs})};
  }
};

// Only with a capacity may there be no sites. The CPU's are scalar code, so they are compiled once.
void submanifold_rules_host(Context& context, const RuleProblem& problem, int32_t* rules);
void strided_rules_host(Context& context, const RuleProblem& problem, StridedRules& results);
void transposed_rules_host(Context& context, const RuleProblem& problem, StridedRules& results);

DRIVEOPS_CUDA_LAUNCHER void submanifold_rules_cuda(Context& context, const RuleProblem& problem, int32_t* rules);
// Also for a transposed layer.
DRIVEOPS_CUDA_LAUNCHER void strided_rules_cuda(Context& context, const RuleProblem& problem, StridedRules& results);

}  // namespace driveops
