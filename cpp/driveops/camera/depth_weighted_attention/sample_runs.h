// The CPU's samples, in runs that are long enough to vectorize their geometry and to prefetch their depths.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "driveops/camera/depth_weighted_attention/kernels.h"
#include "driveops/camera/sampling/sampler.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/pairs.h"

namespace driveops::DRIVEOPS_ISA {

inline constexpr int64_t kMaxRun = 128;

// The geometry of consecutive samples of one batch element, as a structure of arrays.
template <class Real>
struct SampleRun {
  // Of a vector of samples, whose lanes past `count` may hold anything.
  [[nodiscard]] DRIVEOPS_INLINE VolumeStencil<Vec<Real>> stencil(int64_t index) const {
    return {{load_word<Mask<Real>>(inside + index), load(weights + index), load(fraction_x + index),
             load(fraction_y + index), load(scale_x + index), load(scale_y + index)},
            zero_padded_tap(load(bin_positions + index), num_bins)};
  }

  // Whether all eight corners are inside, as for most samples.
  [[nodiscard]] DRIVEOPS_INLINE bool has_all(int64_t index) const {
    return inside[index] == 0b1111 && lower_bins[index] >= 0 && lower_bins[index] + 1 < num_bins;
  }

  [[nodiscard]] DRIVEOPS_INLINE bool has(int64_t index, int corner, int side) const {
    return (inside[index] & (1 << corner)) != 0 && in_range(lower_bins[index] + side, num_bins);
  }

  // In a dense `depth`, of a pixel's lower bin, which may lie outside.
  [[nodiscard]] DRIVEOPS_INLINE int64_t depth_offset(int64_t index, int corner) const {
    return depth_offsets[index] + (((corner / 2 * int64_t{widths[index]}) + (corner % 2)) * depths_per_pixel);
  }

  DRIVEOPS_INLINE void prefetch_depths(const Real* depth) const {
    for (int64_t index = 0; index < count; ++index) {
      if (!has_all(index)) continue;
      DRIVEOPS_UNROLL(4)
      for (int corner = 0; corner < 4; ++corner) prefetch(depth + depth_offset(index, corner));
    }
  }

  int64_t first;  // among all samples
  int64_t count;
  int64_t depths_per_pixel;
  int32_t num_bins;
  const int32_t* widths;
  int64_t value_rows[kMaxRun];  // of corner 0
  int64_t depth_offsets[kMaxRun];
  int32_t lower_bins[kMaxRun];
  LaneOf<Mask<Real>> inside[kMaxRun];
  Real weights[kMaxRun];
  Real fraction_x[kMaxRun];
  Real fraction_y[kMaxRun];
  Real scale_x[kMaxRun];
  Real scale_y[kMaxRun];
  Real bin_positions[kMaxRun];
};

// The depths around each sample of a run.
template <class Real>
class RunDepths {
 public:
  DRIVEOPS_INLINE RunDepths(const SampleRun<Real>& run, const Real* depth) {
    run.prefetch_depths(depth);
    for (int64_t index = 0; index < run.count; ++index) {
      const bool has_all = run.has_all(index);
      DRIVEOPS_UNROLL(4)
      for (int corner = 0; corner < 4; ++corner) {
        Real* pair = pairs_[corner] + (2 * index);
        const int64_t offset = run.depth_offset(index, corner);
        if (has_all) [[likely]] {
          std::memcpy(pair, depth + offset, 2 * sizeof(Real));
        } else {
          pair[0] = run.has(index, corner, 0) ? depth[offset] : 0;
          pair[1] = run.has(index, corner, 1) ? depth[offset + 1] : 0;
        }
      }
    }
  }

  // Of a vector of samples.
  [[nodiscard]] DRIVEOPS_INLINE DepthPair<Vec<Real>> at(int64_t index, int corner) const {
    const Vec<Real> low = load(pairs_[corner] + (2 * index));
    const Vec<Real> high = load(pairs_[corner] + (2 * index) + kLanes<Real>);
    return {shuffle<EveryOther<0>>(low, high), shuffle<EveryOther<1>>(low, high)};
  }

 private:
  Real pairs_[4][2 * kMaxRun];
};

// Dense inputs, and a table of the maps of the samples of as many queries as fill a run.
template <class Real>
class SampleRuns {
 public:
  SampleRuns(Context& context, const DepthAttentionProblem& problem)
      : shape_(problem.shape),
        depth_sizes_(problem.inputs.depth.sizes),
        per_query_(shape_.num_samples() == 0 ? 0 : shape_.num_heads * shape_.samples_per_row()),
        num_queries_(std::max<int64_t>(kMaxRun / std::max<int64_t>(per_query_, 1), 1)),
        size_(per_query_ * num_queries_),
        origins_(context, 3 * size_),
        sides_(context, 2 * size_),
        locations_(context, problem.inputs.sampling_locations, kDTypeOf<Real>),
        weights_(context, problem.inputs.weights, kDTypeOf<Real>) {
    if (context.is_planning()) return;
    const HeadMaps maps = head_maps_of(problem.inputs);
    for (int64_t index = 0; index < per_query_; ++index) {
      const FeatureLevel level = maps.level(index / shape_.num_points % shape_.num_levels);
      const int64_t head = index / shape_.samples_per_row();
      for (int64_t slot = index; slot < size_; slot += per_query_) {
        origins_[slot] = level.start;
        origins_[size_ + slot] = head;
        origins_[(2 * size_) + slot] = head % depth_sizes_[2] * depth_sizes_[3];
        sides_[slot] = static_cast<int32_t>(level.height);
        sides_[size_ + slot] = static_cast<int32_t>(level.width);
      }
    }
  }

  // Calls `visit(run)` for all samples of a block that has all levels, in order.
  template <class Visit>
  DRIVEOPS_INLINE void for_each(const SampleBlock& block, const Visit& visit) const {
    const int64_t first_slot = block.heads.begin * shape_.samples_per_row();
    const int64_t step = block.heads.size() == shape_.num_heads ? num_queries_ : 1;
    SampleRun<Real> run;
    for (int64_t query = block.queries.begin; query < block.queries.end; query += step) {
      const int64_t num_rows = std::min(step, block.queries.end - query) * block.heads.size();
      const int64_t end = first_slot + (num_rows * shape_.samples_per_row());
      for (int64_t slot = first_slot; slot < end; slot += kMaxRun) {
        locate(block.batch, query, {slot, std::min(slot + kMaxRun, end)}, run);
        visit(run);
      }
    }
  }

 private:
  // Slots of the table count from the first sample of `query`.
  void locate(int64_t batch, int64_t query, Range slots, SampleRun<Real>& run) const {
    const int64_t count = slots.size();
    const int64_t first_pixel = batch * depth_sizes_[1];
    const int64_t num_heads = shape_.num_heads;
    const int64_t depths_per_pixel = depth_sizes_[2] * depth_sizes_[3];
    const auto num_bins = static_cast<int32_t>(depth_sizes_[3]);
    const int64_t* starts = &origins_[slots.begin];
    const int64_t* heads = starts + size_;
    const int64_t* first_bins = heads + size_;
    const int32_t* heights = &sides_[slots.begin];
    const int32_t* widths = heights + size_;
    run.first = (((batch * shape_.num_queries) + query) * per_query_) + slots.begin;
    run.count = count;
    run.depths_per_pixel = depths_per_pixel;
    run.num_bins = num_bins;
    run.widths = widths;

    const Real* locations = locations_.view().template as<Real>() + (3 * run.first);
    const Real* weights = weights_.view().template as<Real>() + run.first;
    Real x[kMaxRun];  // the compiler vectorizes no geometry on triples
    Real y[kMaxRun];
    DRIVEOPS_IVDEP
    for (int64_t index = 0; index < count; ++index) {
      x[index] = locations[3 * index];
      y[index] = locations[(3 * index) + 1];
      run.bin_positions[index] = bin_position(locations[(3 * index) + 2], num_bins);
      run.lower_bins[index] = static_cast<int32_t>(zero_padded_tap(run.bin_positions[index], num_bins).lower);
    }
    DRIVEOPS_IVDEP
    for (int64_t index = 0; index < count; ++index) {
      const Sample<Real> pixels = pixels_around({first_pixel + starts[index], heights[index], widths[index], true},
                                                num_bins, x[index], y[index], run.bin_positions[index], weights[index]);
      run.value_rows[index] = (pixels.first * num_heads) + heads[index];
      run.depth_offsets[index] = (pixels.first * depths_per_pixel) + first_bins[index] + run.lower_bins[index];
      run.inside[index] = pixels.inside;
      run.weights[index] = pixels.weight;
      run.fraction_x[index] = pixels.fraction_x;
      run.fraction_y[index] = pixels.fraction_y;
      run.scale_x[index] = pixels.scale_x;
      run.scale_y[index] = pixels.scale_y;
    }
  }

  SamplingShape shape_;
  Dims depth_sizes_;
  int64_t per_query_;
  int64_t num_queries_;
  int64_t size_;
  Scratch<int64_t> origins_;  // each map's first pixel, then heads, then their first bins within a pixel
  Scratch<int32_t> sides_;    // heights, then widths
  DenseTensor locations_;
  DenseTensor weights_;
};

}  // namespace driveops::DRIVEOPS_ISA
