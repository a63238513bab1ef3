// Deformable im2col and col2im on a channels-last input, by the bilinear sampler: a vector holds channels of one offset
// group.
#pragma once

#include <cstdint>

#include "driveops/camera/deform_conv2d/tap_positions.h"
#include "driveops/camera/sampling/sample_list.h"

namespace driveops::DRIVEOPS_ISA {

template <class Real>
class RowSampling {
  static constexpr int64_t kPixels = ConvTiles::kMaxPixels;

 public:
  static constexpr bool kByChannel = false;

  RowSampling(Context& context, const DeformConvProblem& problem, const ConvTiles& tiles)
      : input_(problem.input),
        sizes_(problem.sizes),
        pitch_(tiles.layout(sizes_.num_channels, kByChannel).pitch),
        taps_{{context, problem.offset}, {context, problem.mask}} {}

  class Im2col {
   public:
    // Of `gradients` it writes those of offset and mask, which may be empty.
    Im2col(const RowSampling& sampling, const Workers& workers, const DeformConvGradients& gradients)
        : sampling_(sampling),
          input_(workers.context(), sampling.input_, sampling.input_.dtype, Layout::kChannelsLast),
          lists_(workers, sampling.map_rows(input_.view()), 4, kPixels),
          results_{{workers.context(), gradients.offset}, {workers.context(), gradients.mask}} {}

    // Writes `columns`, and from `grad_columns` the gradients of offset and mask. Either may be null.
    void read(const ConvTile& tile, int64_t tap, int worker, Real* columns, const Real* grad_columns) const {
      const ConvSizes& sizes = sampling_.sizes_;
      TapPositions<Real> positions(sizes, tile, tap);
      for (int64_t group = 0; group < sizes.num_offset_groups; ++group) {
        const int64_t plane = (group * sizes.num_taps()) + tap;
        const int64_t first = group * sizes.head_channels();
        const int64_t next_plane = group + 1 < sizes.num_offset_groups ? plane + sizes.num_taps() : tap + 1;
        sampling_.taps_.prefetch_tile(tile, next_plane);
        SampleList<Real> list = lists_[worker];
        sampling_.list(tile, positions, group, plane, list);
        if (columns != nullptr) list.interpolate({columns + first, tile.pixels.size(), sampling_.pitch_, 1});
        if (grad_columns == nullptr) continue;
        results_.prefetch_tile(tile, plane);
        Real weights[kPixels];
        Real x_and_y[kPixels][2];
        list.sample_gradients({grad_columns + first, tile.pixels.size(), sampling_.pitch_, 1}, weights, x_and_y[0]);
        Real offsets[2][kPixels];
        for (int64_t pixel = 0; pixel < tile.pixels.size(); ++pixel) {
          offsets[0][pixel] = x_and_y[pixel][1];
          offsets[1][pixel] = x_and_y[pixel][0];
        }
        results_.write(tile, plane, {offsets[0], 1, kPixels}, {weights, 1, kPixels});
      }
    }

   private:
    const RowSampling& sampling_;
    DenseTensor input_;
    SampleLists<Real> lists_;
    TapPlanes results_;
  };

  // Sums the input's gradient.
  class Col2im {
   public:
    Col2im(const RowSampling& sampling, const Workers& workers, const TensorView& grad_input)
        : sampling_(sampling),
          sums_(workers.context(), grad_input, Layout::kChannelsLast),
          lists_(workers, sampling.map_rows(sums_.view()), 4, kPixels) {}

    // `channels` count within the offset group.
    void add(const ConvTile& tile, int64_t tap, int worker, int64_t offset_group, Range channels,
             const Real* grad_columns) const {
      const int64_t head_channels = sampling_.sizes_.head_channels();
      SampleList<Real> list = lists_[worker];
      TapPositions<Real> positions(sampling_.sizes_, tile, tap);
      sampling_.list(tile, positions, offset_group, (offset_group * sampling_.sizes_.num_taps()) + tap, list);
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

  // Appends the samples of one plane.
  void list(const ConvTile& tile, TapPositions<Real>& positions, int64_t offset_group, int64_t plane,
            SampleList<Real>& list) const {
    positions.read(taps_, plane);
    const int64_t num_groups = sizes_.num_offset_groups;
    const int64_t origin = (tile.image * sizes_.y.size * sizes_.x.size * num_groups) + offset_group;
    list.append(tile.pixels.size(), 0, [=, &positions](int64_t pixel) DRIVEOPS_INLINE_LAMBDA {
      return positions.sample(pixel, origin, num_groups);
    });
  }

  TensorView input_;
  ConvSizes sizes_;
  int64_t pitch_;
  TapPlanes taps_;
};

}  // namespace driveops::DRIVEOPS_ISA
