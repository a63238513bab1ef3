// Deformable im2col and col2im on a channels-last input, by the bilinear sampler: a vector holds channels of one offset
// group.
#pragma once

#include <cstdint>

#include "driveops/camera/deform_conv2d/conv_tiles.h"
#include "driveops/camera/sampling/sample_list.h"

namespace driveops::DRIVEOPS_ISA {

template <class Real>
class RowSampling {
 public:
  static constexpr bool kByChannel = false;

  RowSampling(Context& /*context*/, const DeformConvProblem& problem, const ConvTiles& tiles)
      : problem_(problem),
        sizes_(problem.sizes),
        tiles_(tiles),
        pitch_(tiles.layout(sizes_.num_channels, kByChannel).pitch) {}

  class Im2col {
   public:
    // Of `gradients` it writes those of offset and mask, which may be empty.
    Im2col(const RowSampling& sampling, const Workers& workers, const DeformConvGradients& gradients)
        : sampling_(sampling),
          max_samples_(sampling.tiles_.max_pixels() * sampling.sizes_.num_offset_groups),
          input_(workers.context(), sampling.problem_.input, sampling.problem_.input.dtype, Layout::kChannelsLast),
          lists_(workers, sampling.map_rows(input_.view()), 4, max_samples_),
          grads_(workers, 3 * padded(max_samples_)),
          results_(sampling.sizes_, gradients) {}

    // Writes `columns`, and from `grad_columns` the gradients of offset and mask. Either may be null.
    void read(const ConvTile& tile, int64_t tap, int worker, Real* columns, const Real* grad_columns) const {
      const int64_t num_groups = sampling_.sizes_.num_offset_groups;
      SampleList<Real> list = lists_[worker];
      sampling_.list(tile, tap, {0, num_groups}, list);
      if (columns != nullptr) list.interpolate({columns, tile.pixels.size(), sampling_.pitch_, num_groups});
      if (grad_columns == nullptr) return;
      Real* weights = grads_[worker];
      Real* positions = weights + padded(max_samples_);
      list.sample_gradients({grad_columns, tile.pixels.size(), sampling_.pitch_, num_groups}, weights, positions);
      for (int64_t pixel = tile.pixels.begin; pixel < tile.pixels.end; ++pixel) {
        for (int64_t group = 0; group < num_groups; ++group, ++weights, positions += 2)
          results_.set<Real>(tile.image, group, tap, pixel, {*weights, positions[0], positions[1]});
      }
    }

   private:
    const RowSampling& sampling_;
    int64_t max_samples_;
    DenseTensor input_;
    SampleLists<Real> lists_;
    PerWorker<Real> grads_;
    TapGradients results_;
  };

  // Sums the input's gradient.
  class Col2im {
   public:
    Col2im(const RowSampling& sampling, const Workers& workers, const TensorView& grad_input)
        : sampling_(sampling),
          sums_(workers.context(), grad_input, Layout::kChannelsLast),
          lists_(workers, sampling.map_rows(sums_.view()), 4, sampling.tiles_.max_pixels()) {}

    // `channels` count within the offset group.
    void add(const ConvTile& tile, int64_t tap, int worker, int64_t offset_group, Range channels,
             const Real* grad_columns) const {
      const int64_t head_channels = sampling_.sizes_.head_channels();
      SampleList<Real> list = lists_[worker];
      sampling_.list(tile, tap, {offset_group, offset_group + 1}, list);
      list.scatter_add({grad_columns + (offset_group * head_channels), tile.pixels.size(), sampling_.pitch_, 1},
                       {0, sums_.view().numel() / head_channels}, channels);
    }

    void finish() const { sums_.finish(); }

   private:
    const RowSampling& sampling_;
    Accumulator sums_;
    SampleLists<Real> lists_;
  };

 private:
  // A channels-last tensor with the input's sizes. To the sampler, offset groups are heads.
  [[nodiscard]] MapRows map_rows(const TensorView& map) const {
    return {{{map}}, sizes_.num_offset_groups, sizes_.head_channels()};
  }

  // Appends the samples of one tap, pixel by pixel.
  void list(const ConvTile& tile, int64_t tap, Range offset_groups, SampleList<Real>& list) const {
    const ConvTaps taps(problem_);
    const int64_t width = sizes_.x.output_size;
    ConvTap at{tile.image, tile.pixels.begin / width,  tile.pixels.begin % width,
               0,          tap / sizes_.x.kernel_size, tap % sizes_.x.kernel_size};
    for (int64_t pixel = tile.pixels.begin; pixel < tile.pixels.end; ++pixel) {
      for (at.offset_group = offset_groups.begin; at.offset_group < offset_groups.end; ++at.offset_group) {
        list.append(1, 0, [&](int64_t) DRIVEOPS_INLINE_LAMBDA {
          return taps.sample<Real>(at, at.offset_group, sizes_.num_offset_groups);
        });
      }
      if (++at.x == width) at.x = 0, ++at.y;
    }
  }

  const DeformConvProblem& problem_;
  ConvSizes sizes_;
  const ConvTiles& tiles_;
  int64_t pitch_;
};

}  // namespace driveops::DRIVEOPS_ISA
