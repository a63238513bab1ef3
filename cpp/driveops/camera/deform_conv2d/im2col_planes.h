// Deformable im2col and col2im on planes, where an offset group has too few channels to fill a vector: a vector holds
// pixels of one channel. It has the interface of RowSampling.
#pragma once

#include <cstdint>

#include "driveops/camera/deform_conv2d/tap_positions.h"
#include "driveops/core/cpu/pairs.h"

namespace driveops::DRIVEOPS_ISA {

// Planes of Real with the input's sizes, which start as zeros. A margin around each holds the corners of samples that
// hang over its ends, so all four corners can be touched without a test.
template <class Real>
class Planes {
 public:
  Planes(Context& context, const ConvSizes& sizes, bool needed)
      : sizes_(sizes),
        margin_(sizes.x.size + 2),
        storage_(context, kDTypeOf<Real>,
                 {needed ? sizes.batch_size : 0, sizes.num_channels, (sizes.y.size * sizes.x.size) + (2 * margin_)}) {
    clear_tensor(context, storage_.view());
  }

  [[nodiscard]] DRIVEOPS_INLINE Real* of(int64_t image, int64_t channel) const {
    const TensorView& all = storage_.view();
    return all.as<Real>() + (image * all.strides[0]) + (channel * all.strides[1]) + margin_;
  }

  [[nodiscard]] TensorView view() const {
    const TensorView& all = storage_.view();
    return {of(0, 0),
            all.dtype,
            {all.sizes[0], all.sizes[1], sizes_.y.size, sizes_.x.size},
            {all.strides[0], all.strides[1], sizes_.x.size, 1}};
  }

 private:
  ConvSizes sizes_;
  int64_t margin_;
  ScratchTensor storage_;
};

template <class Real>
class PlaneSampling {
  static constexpr int64_t kPixels = ConvTiles::kMaxPixels;

  // One tap of one offset group, at a tile's pixels and on to a whole vector.
  struct alignas(kVectorBytes) Samples {
    [[nodiscard]] DRIVEOPS_INLINE BilinearStencil<Vec<Real>> stencil(int64_t first) const {
      return {load_word<Mask<Real>>(inside + first),
              load(weight + first),
              load(fraction_x + first),
              load(fraction_y + first),
              broadcast<Real>(1),
              broadcast<Real>(1)};
    }

    Real weight[kPixels];
    Real fraction_x[kPixels];
    Real fraction_y[kPixels];
    LaneOf<Mask<Real>> inside[kPixels];
    int64_t corners[kPixels];  // the offset of corner 0 in a plane
  };

 public:
  static constexpr bool kByChannel = true;

  PlaneSampling(Context& context, const DeformConvProblem& problem, const ConvTiles& tiles)
      : input_(problem.input),
        sizes_(problem.sizes),
        pitch_(tiles.layout(sizes_.num_channels, kByChannel).pitch),
        taps_{{context, problem.offset}, {context, problem.mask}} {}

  class Im2col {
   public:
    Im2col(const PlaneSampling& sampling, const Workers& workers, const DeformConvGradients& gradients)
        : sampling_(sampling),
          input_(workers.context(), sampling.sizes_, true),
          results_{{workers.context(), gradients.offset}, {workers.context(), gradients.mask}} {
      copy_tensor(workers.context(), input_.view(), sampling.input_);
    }

    void read(const ConvTile& tile, int64_t tap, int /*worker*/, Real* columns, const Real* grad_columns) const {
      const ConvSizes& sizes = sampling_.sizes_;
      const int64_t num_pixels = tile.pixels.size();
      const int64_t head_channels = sizes.head_channels();
      Samples samples;
      alignas(kVectorBytes) Real grads[3][kPixels];  // y, x, weight
      TapPositions<Real> positions(sizes, tile, tap);
      for (int64_t group = 0; group < sizes.num_offset_groups; ++group) {
        const int64_t plane = (group * sizes.num_taps()) + tap;
        sampling_.taps_.prefetch_tile(tile, plane + (2 * sizes.num_taps()));
        if (grad_columns != nullptr) results_.prefetch_tile(tile, plane + (2 * sizes.num_taps()));
        sampling_.locate(positions, plane, num_pixels, samples);
        for (int64_t first = 0; first < num_pixels; first += kLanes<Real>) {
          const BilinearStencil<Vec<Real>> stencil = samples.stencil(first);
          Vec<Real> dots[4] = {};
          for (int64_t channel = group * head_channels; channel < (group + 1) * head_channels; ++channel) {
            const Real* plane = input_.of(tile.image, channel);
            Vec<Real> values[4];
            load_pairs(plane, samples.corners + first, values[0], values[1]);
            load_pairs(plane + sizes.x.size, samples.corners + first, values[2], values[3]);
            const int64_t at = (channel * sampling_.pitch_) + first;
            if (columns != nullptr) store(columns + at, interpolate(stencil, values));
            if (grad_columns == nullptr) continue;
#pragma GCC unroll 4
            for (int corner = 0; corner < 4; ++corner)
              dots[corner] = multiply_add(load(grad_columns + at), values[corner], dots[corner]);
          }
          if (grad_columns == nullptr) continue;
          const SampleGrad<Vec<Real>> own = stencil.gradients(dots);
          store(grads[0] + first, own.y);
          store(grads[1] + first, own.x);
          store(grads[2] + first, own.weight);
        }
        if (grad_columns != nullptr) results_.write(tile, plane, {grads[0], 1, kPixels}, {grads[2], 1, kPixels});
      }
    }

   private:
    DRIVEOPS_INLINE static Vec<Real> interpolate(const BilinearStencil<Vec<Real>>& stencil,
                                                 const Vec<Real> (&values)[4]) {
      Vec<Real> sum{};
#pragma GCC unroll 4
      for (int corner = 0; corner < 4; ++corner)
        sum = stencil.contributes(corner)
                  ? multiply_add(stencil.weight * stencil.bilinear_weight(corner), values[corner], sum)
                  : sum;
      return sum;
    }

    const PlaneSampling& sampling_;
    Planes<Real> input_;
    TapPlanes results_;
  };

  class Col2im {
   public:
    Col2im(const PlaneSampling& sampling, const Workers& workers, const TensorView& grad_input)
        : sampling_(sampling),
          context_(workers.context()),
          grad_input_(grad_input),
          sums_(context_, sampling.sizes_, grad_input.numel() > 0) {}

    void add(const ConvTile& tile, int64_t tap, int /*worker*/, int64_t offset_group, Range channels,
             const Real* grad_columns) const {
      // Neighbours' pairs overlap, and a load waits long for a recent store that covers half of it.
      constexpr int64_t kPixelStep = 4;
      const int64_t num_pixels = tile.pixels.size();
      const int64_t width = sampling_.sizes_.x.size;
      Samples samples;
      TapPositions<Real> positions(sampling_.sizes_, tile, tap);
      const int64_t tap_plane = (offset_group * sampling_.sizes_.num_taps()) + tap;
      sampling_.taps_.prefetch_tile(tile, tap_plane + 2);
      sampling_.locate(positions, tap_plane, num_pixels, samples);
      for (int64_t own = channels.begin; own < channels.end; ++own) {
        const int64_t channel = (offset_group * sampling_.sizes_.head_channels()) + own;
        alignas(kVectorBytes) Real terms[2][2 * kPixels];  // the upper corners of each sample, and the lower
        for (int64_t first = 0; first < num_pixels; first += kLanes<Real>) {
          const BilinearStencil<Vec<Real>> stencil = samples.stencil(first);
          const Vec<Real> upstream = load(grad_columns + (channel * sampling_.pitch_) + first);
          const auto term = [&](int corner) DRIVEOPS_INLINE_LAMBDA {
            return stencil.contributes(corner) ? stencil.weight * stencil.bilinear_weight(corner) * upstream
                                               : Vec<Real>{};
          };
          store_interleaved(terms[0] + (2 * first), term(0), term(1));
          store_interleaved(terms[1] + (2 * first), term(2), term(3));
        }
        Real* plane = sums_.of(tile.image, channel);
        for (int64_t first = 0; first < kPixelStep; ++first) {
          for (int64_t pixel = first; pixel < num_pixels; pixel += kPixelStep) {
            if (samples.inside[pixel] == 0) continue;
            Real* corner = plane + samples.corners[pixel];
            add_pair(corner, terms[0] + (2 * pixel));
            add_pair(corner + width, terms[1] + (2 * pixel));
          }
        }
      }
    }

    void finish() const {
      if (grad_input_.numel() > 0) copy_tensor(context_, grad_input_, sums_.view());
    }

   private:
    const PlaneSampling& sampling_;
    Context& context_;
    TensorView grad_input_;
    Planes<Real> sums_;
  };

 private:
  void locate(TapPositions<Real>& positions, int64_t plane, int64_t num_pixels, Samples& samples) const {
    positions.read(taps_, plane);
    const int64_t count = round_up(num_pixels, kLanes<Real>);
    DRIVEOPS_IVDEP
    for (int64_t pixel = 0; pixel < count; ++pixel) {
      const Sample<Real> sample = positions.sample(pixel, 0, 1);
      samples.corners[pixel] = sample.first;
      samples.inside[pixel] = sample.inside;
      samples.weight[pixel] = sample.weight;
      samples.fraction_x[pixel] = sample.fraction_x;
      samples.fraction_y[pixel] = sample.fraction_y;
    }
  }

  TensorView input_;
  ConvSizes sizes_;
  int64_t pitch_;
  TapPlanes taps_;
};

}  // namespace driveops::DRIVEOPS_ISA
