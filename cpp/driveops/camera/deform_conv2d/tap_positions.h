// Reads offset and mask tile by tile, and writes their gradients, for both layouts of im2col.
#pragma once

#include <algorithm>
#include <cstdint>

#include "driveops/camera/deform_conv2d/conv_tiles.h"

namespace driveops::DRIVEOPS_ISA {

// Offset and mask, or their gradients. A plane is one tap of one offset group.
struct TapPlanes {
  void prefetch_tile(const ConvTile& tile, int64_t plane) const {
    offset.prefetch_tile(tile, {2 * plane, (2 * plane) + 2});
    mask.prefetch_tile(tile, {plane, plane + 1});
  }

  // Those that exist, from `offsets`, [pixels, 2] with y first, and `weights`, [pixels, 1].
  void write(const ConvTile& tile, int64_t plane, MatrixView offsets, MatrixView weights) const {
    if (offset.exists()) copy_matrix(offset.at(tile, 2 * plane), offsets, tile.pixels.size(), 2);
    if (mask.exists()) copy_matrix(mask.at(tile, plane), weights, tile.pixels.size(), 1);
  }

  TiledTensor offset;
  TiledTensor mask;
};

// Where one tap samples at a tile's pixels, and on to a whole vector. Lanes past the tile's end lie outside the map.
template <class Real>
class alignas(kVectorBytes) TapPositions {
 public:
  static constexpr int64_t kPixels = ConvTiles::kMaxPixels;
  static_assert(kPixels % kLanes<Real> == 0);

  TapPositions(const ConvSizes& sizes, const ConvTile& tile, int64_t tap)
      : tile_(tile), height_(static_cast<int32_t>(sizes.y.size)), width_(static_cast<int32_t>(sizes.x.size)) {
    const ConvAxis x = sizes.x;
    const int64_t num_pixels = tile.pixels.size();
    const int64_t kernel_y = tap / x.kernel_size;
    const int64_t kernel_x = tap % x.kernel_size;
    int64_t row = tile.pixels.begin / x.output_size;
    for (int64_t origin = (row * x.output_size) - tile.pixels.begin; origin < num_pixels;
         origin += x.output_size, ++row) {
      const auto base_y = static_cast<Real>(sizes.y.position(row, kernel_y));
      const int64_t end = std::min(origin + x.output_size, num_pixels);
      for (int64_t pixel = std::max<int64_t>(origin, 0); pixel < end; ++pixel) {
        base_y_[pixel] = base_y;
        base_x_[pixel] = static_cast<Real>(x.position(pixel - origin, kernel_x));
      }
    }
    for (int64_t pixel = num_pixels; pixel % kLanes<Real> != 0; ++pixel) {
      base_y_[pixel] = base_x_[pixel] = -1;
      offsets_[0][pixel] = offsets_[1][pixel] = weights_[pixel] = 0;
    }
  }

  // Takes the offsets and weights of one of this tap's planes.
  void read(const TapPlanes& taps, int64_t plane) {
    const int64_t num_pixels = tile_.pixels.size();
    copy_matrix({offsets_[0], 1, kPixels}, taps.offset.at(tile_, 2 * plane), num_pixels, 2);
    if (taps.mask.exists()) return copy_matrix({weights_, 1, kPixels}, taps.mask.at(tile_, plane), num_pixels, 1);
    for (int64_t pixel = 0; pixel < num_pixels; ++pixel) weights_[pixel] = 1;
  }

  // `pixel` counts within the tile. The other two are as in `Sample::bilinear`.
  [[nodiscard]] DRIVEOPS_INLINE Sample<Real> sample(int64_t pixel, int64_t origin, int64_t rows_per_pixel) const {
    return Sample<Real>::bilinear(base_x_[pixel] + offsets_[1][pixel], base_y_[pixel] + offsets_[0][pixel],
                                  weights_[pixel], height_, width_, origin, rows_per_pixel);
  }

 private:
  Real base_x_[kPixels];  // before the offsets, and so the same for all groups
  Real base_y_[kPixels];
  Real offsets_[2][kPixels];  // y, x
  Real weights_[kPixels];
  ConvTile tile_;
  int32_t height_;
  int32_t width_;
};

}  // namespace driveops::DRIVEOPS_ISA
