// What the CPU kernels of both passes share: tiles of the result's pixels, their layouts, and the weight's.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "driveops/camera/deform_conv2d/kernels.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/gemm.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {

struct ConvTile {
  int64_t image;
  Range pixels;
};

// How a matrix [pixels, channels] of a tile lies in memory. Each row has a vector to spare.
struct TileLayout {
  [[nodiscard]] int64_t channel_stride() const { return by_channel ? pitch : 1; }

  template <class Real>
  [[nodiscard]] MatrixView view(const Real* data) const {
    return {data, by_channel ? 1 : pitch, channel_stride()};
  }

  bool by_channel;  // whether a row is a channel, and not a pixel
  int64_t num_channels;
  int64_t pitch;
  int64_t size;
};

// From a step that makes a tile in one layout to one that wants it in the same, or in the other.
template <class Real>
class TileTransposer {
 public:
  TileTransposer(const Workers& workers, const TileLayout& made, const TileLayout& wanted)
      : made_(made), wanted_(wanted), buffers_(workers, made.by_channel == wanted.by_channel ? 0 : made.size) {}

  // `make(matrix)` writes the tile in the first layout.
  template <class Make>
  void fill(Real* target, int64_t num_pixels, int worker, const Make& make) const {
    if (made_.by_channel == wanted_.by_channel) return make(target);
    make(buffers_[worker]);
    copy_matrix(wanted_.view(target), made_.view(buffers_[worker]), num_pixels, made_.num_channels);
  }

 private:
  TileLayout made_;
  TileLayout wanted_;
  PerWorker<Real> buffers_;
};

// Tiles follow from the sizes alone, since the gradients' sums go tile by tile.
class ConvTiles {
 public:
  static constexpr int64_t kMaxPixels = 96;  // enough to repay loading the weight
  static_assert(kMaxPixels % kGemmRows == 0);

  // The result is not empty.
  explicit ConvTiles(const DeformConvProblem& problem) : sizes_(problem.sizes) {
    const int64_t num_pixels = sizes_.num_pixels();
    pixels_ = {num_pixels, round_up(ceil_div(num_pixels, ceil_div(num_pixels, kMaxPixels)), kGemmRows)};
  }

  [[nodiscard]] int64_t count() const { return sizes_.batch_size * pixels_.count(); }
  [[nodiscard]] int64_t max_pixels() const { return std::min(pixels_.step, pixels_.total); }
  ConvTile operator[](int64_t index) const { return {index / pixels_.count(), pixels_[index % pixels_.count()]}; }

  [[nodiscard]] Workers workers(Context& context) const {
    const auto columns = static_cast<double>(sizes_.batch_size * sizes_.num_pixels()) *
                         static_cast<double>(sizes_.num_taps() * (sizes_.num_channels + 16));
    return {context, columns * static_cast<double>(sizes_.group_outputs() + 16) / 4};
  }

  [[nodiscard]] TileLayout layout(int64_t num_channels, bool by_channel) const {
    const int64_t pitch = tile_pitch(by_channel ? max_pixels() : num_channels);
    return {by_channel, num_channels, pitch, pitch * (by_channel ? num_channels : max_pixels())};
  }

 private:
  ConvSizes sizes_;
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

  [[nodiscard]] int64_t rows() const { return rows_; }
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

// A tensor [N, channels, Ho, Wo] by tiles. It is a copy if its pixels are not evenly spaced, as a result's always are.
class TiledTensor {
 public:
  TiledTensor(Context& context, const TensorView& tensor) : view_(tensor), exists_(tensor.numel() > 0) {
    if (!exists_) return;
    const bool is_even = tensor.strides[2] == tensor.strides[3] * tensor.sizes[3] ||
                         tensor.is_dense(Layout::kChannelsLast) || tensor.is_dense();
    view_ = (is_even ? tensor : copy_.emplace(context, tensor, tensor.dtype).view()).flattened(2);
  }

  [[nodiscard]] bool exists() const { return exists_; }

  // [pixels, channels], from `channel` on.
  [[nodiscard]] MatrixView at(const ConvTile& tile, int64_t channel = 0) const {
    const int64_t first =
        (tile.image * view_.strides[0]) + (channel * view_.strides[1]) + (tile.pixels.begin * view_.strides[2]);
    return {view_.as<char>() + (first * dtype_bytes(view_.dtype)), view_.dtype, view_.strides[2], view_.strides[1]};
  }

  // Prefetches those of these channels that exist. A tile's runs are too short for the hardware prefetcher.
  void prefetch_tile(const ConvTile& tile, Range channels) const {
    if (exists_ && view_.strides[2] == 1) {
      const int64_t bytes = tile.pixels.size() * dtype_bytes(view_.dtype);
      for (int64_t channel = channels.begin; channel < std::min(channels.end, view_.sizes[1]); ++channel) {
        const auto* run = static_cast<const char*>(at(tile, channel).data);
        for (int64_t byte = 0; byte < bytes; byte += kCacheLineBytes) prefetch(run + byte);
      }
    }
  }

 private:
  std::optional<DenseTensor> copy_;
  TensorView view_;
  bool exists_;
};

}  // namespace driveops::DRIVEOPS_ISA
