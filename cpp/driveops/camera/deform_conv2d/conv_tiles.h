// What the CPU kernels of both passes share: tiles of the result's pixels, their samples, and the weight's layout.
#pragma once

#include <algorithm>
#include <cstdint>

#include "driveops/camera/deform_conv2d/kernels.h"
#include "driveops/camera/sampling/sample_list.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/product.h"

namespace driveops::DRIVEOPS_ISA {

struct ConvTile {
  int64_t image;
  Range pixels;
};

// Tiles follow from the sizes alone, since the gradients' sums go tile by tile.
class ConvTiles {
 public:
  // The result is not empty.
  explicit ConvTiles(const DeformConvProblem& problem) : sizes_(problem.sizes), taps_(problem) {
    constexpr int64_t kMostPixels = 96;  // enough to repay fetching the weight
    const int64_t num_pixels = sizes_.num_pixels();
    pixels_ = {num_pixels, round_up(ceil_div(num_pixels, ceil_div(num_pixels, kMostPixels)), kProductRows)};
  }

  [[nodiscard]] int64_t count() const { return sizes_.batch_size * pixels_.count(); }
  [[nodiscard]] int64_t most_pixels() const { return std::min(pixels_.step, pixels_.total); }
  [[nodiscard]] int64_t most_samples() const { return most_pixels() * sizes_.num_offset_groups; }
  ConvTile operator[](int64_t index) const { return {index / pixels_.count(), pixels_[index % pixels_.count()]}; }

  [[nodiscard]] Workers workers(Context& context) const {
    const auto columns = static_cast<double>(sizes_.batch_size * sizes_.num_pixels()) *
                         static_cast<double>(sizes_.num_taps() * (sizes_.num_channels + 16));
    return {context, columns * static_cast<double>(sizes_.group_outputs() + 16) / 4};
  }

  // A channels-last tensor with the input's sizes. To the engine, offset groups are heads.
  [[nodiscard]] MapRows map_rows(const TensorView& map) const {
    return {{{map}}, sizes_.num_offset_groups, sizes_.num_channels / sizes_.num_offset_groups};
  }

  // Appends the samples of one tap, pixel by pixel.
  template <class Real>
  void list(const ConvTile& tile, int64_t tap, Range offset_groups, SampleList<Real>& list) const {
    const ConvTaps taps = taps_;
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

 private:
  ConvSizes sizes_;
  ConvTaps taps_;
  Partition pixels_;
};

// The weight, or its gradient, as a matrix for each tap with the groups side by side. It starts as zeros.
template <class Real>
class TapMatrices {
 public:
  enum class Columns : uint8_t {
    kOutputs,   // [C / G, O]
    kChannels,  // [O / G, C]
  };

  TapMatrices(Context& context, const ConvSizes& sizes, Columns columns, bool needed = true)
      : sizes_(sizes),
        by_output_(columns == Columns::kOutputs),
        rows_(by_output_ ? sizes.group_channels() : sizes.group_outputs()),
        group_columns_(by_output_ ? sizes.group_outputs() : sizes.group_channels()),
        pitch_(tile_pitch(sizes.num_groups * group_columns_)),
        storage_(context, kDTypeOf<Real>, {needed ? sizes.num_taps() : 0, rows_, pitch_}) {
    clear_tensor(context, storage_.view());
  }

  [[nodiscard]] int64_t pitch() const { return pitch_; }
  [[nodiscard]] Real* of(int64_t tap, int64_t group) const {
    return storage_.view().as<Real>() + (tap * rows_ * pitch_) + (group * group_columns_);
  }

  void read(Context& context, const TensorView& weight) const { copy_tensor(context, own_view(), by_group(weight)); }
  void write(Context& context, const TensorView& weight) const { copy_tensor(context, by_group(weight), own_view()); }

 private:
  // Both are [G, O / G, C / G, kh, kw].
  [[nodiscard]] TensorView by_group(const TensorView& weight) const {
    const Dims& strides = weight.strides;
    return {weight.data,
            weight.dtype,
            own_view().sizes,
            {sizes_.group_outputs() * strides[0], strides[0], strides[1], strides[2], strides[3]}};
  }
  [[nodiscard]] TensorView own_view() const {
    return {storage_.view().data,
            kDTypeOf<Real>,
            {sizes_.num_groups, sizes_.group_outputs(), sizes_.group_channels(), sizes_.y.kernel_size,
             sizes_.x.kernel_size},
            {group_columns_, by_output_ ? 1 : pitch_, by_output_ ? pitch_ : 1, sizes_.x.kernel_size * rows_ * pitch_,
             rows_ * pitch_}};
  }

  ConvSizes sizes_;
  bool by_output_;
  int64_t rows_;
  int64_t group_columns_;
  int64_t pitch_;
  ScratchTensor storage_;
};

// A tile of the result, or of its gradient, as [pixels, O]. Its last two axes are evenly spaced together.
DRIVEOPS_INLINE MatrixView tile_of(const TensorView& output, const ConvTile& tile) {
  const TensorView flat = output.flattened(2);
  const int64_t first = (tile.image * flat.strides[0]) + (tile.pixels.begin * flat.strides[2]);
  return {flat.as<char>() + (first * dtype_bytes(flat.dtype)), flat.dtype, flat.strides[2], flat.strides[1]};
}

}  // namespace driveops::DRIVEOPS_ISA
