// A hierarchical loose grid, by which a tile of voxels finds the windows that may reach it.
//
// The cells of level 0 are the tiles, and each further level doubles their sides. A window gets one key: the cell of
// its first voxel, on the lowest level on which it spans at most two cells along each axis. So the list that is sorted
// by key has one entry for each Gaussian, however large, and a tile reads eight cells of each level.
#pragma once

#include <cstdint>

#include "driveops/core/arithmetic.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// The voxels from `low` up to but not including `high`.
struct VoxelWindow {
  int32_t low[3];
  int32_t high[3];

  [[nodiscard]] DRIVEOPS_INLINE int32_t side(int axis) const { return high[axis] - low[axis]; }
  [[nodiscard]] DRIVEOPS_INLINE bool is_empty() const { return minimum(minimum(side(0), side(1)), side(2)) <= 0; }
  [[nodiscard]] DRIVEOPS_INLINE int32_t volume() const { return is_empty() ? 0 : side(0) * side(1) * side(2); }

  [[nodiscard]] DRIVEOPS_INLINE VoxelWindow within(const VoxelWindow& other) const {
    VoxelWindow common{};
    for (int axis = 0; axis < 3; ++axis) {
      common.low[axis] = maximum(low[axis], other.low[axis]);
      common.high[axis] = minimum(high[axis], other.high[axis]);
    }
    return common;
  }
};

struct VoxelTile {
  int32_t sample;
  VoxelWindow window;
};

class LooseGrid {
 public:
  // A tile is 4 by 4 by 16 voxels: a block of CUDA threads, or sums that stay in a CPU's L1 cache.
  static constexpr int kTileSide = 4;
  static constexpr int kTileHeight = 16;
  static constexpr int kTileVoxels = kTileSide * kTileSide * kTileHeight;

  // Of `points` [X, Y, Z, 3]. If any side is 0 then all are, since the others need not fit 32 bits.
  DRIVEOPS_HOST_INLINE LooseGrid(const TensorView& points, int64_t batch_size) : batch_size_(batch_size) {
    for (int axis = 0; axis < 3; ++axis)
      sides_[axis] = points.numel() > 0 ? static_cast<int32_t>(points.sizes[axis]) : 0;
    if (points.numel() > 0) num_levels_ = level_of({{0, 0, 0}, {sides_[0], sides_[1], sides_[2]}}) + 1;
    for (int level = 0; level < num_levels_; ++level) keys_per_sample_ += cells_in(level);
  }

  [[nodiscard]] DRIVEOPS_INLINE int32_t side(int axis) const { return sides_[axis]; }
  [[nodiscard]] DRIVEOPS_INLINE int32_t voxels_per_sample() const { return sides_[0] * sides_[1] * sides_[2]; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_voxels() const { return batch_size_ * voxels_per_sample(); }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_tiles() const { return batch_size_ * cells_in(0); }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_keys() const { return batch_size_ * keys_per_sample_; }

  // Within a sample.
  [[nodiscard]] DRIVEOPS_INLINE int32_t voxel_at(int32_t x, int32_t y, int32_t z) const {
    return (((x * sides_[1]) + y) * sides_[2]) + z;
  }

  [[nodiscard]] DRIVEOPS_INLINE VoxelTile tile(int32_t index) const {
    VoxelWindow window{};
    for (int axis = 2; axis >= 0; --axis) {
      window.low[axis] = index % cells_along(axis, 0) * tile_side(axis);
      window.high[axis] = minimum(window.low[axis] + tile_side(axis), sides_[axis]);
      index /= cells_along(axis, 0);
    }
    return {index, window};
  }

  // Of a window in the grid that is not empty. Larger windows have lower keys.
  [[nodiscard]] DRIVEOPS_INLINE int32_t key_of(int32_t sample, const VoxelWindow& window) const {
    const int level = level_of(window);
    int32_t first = sample * keys_per_sample_;
    for (int higher = num_levels_ - 1; higher > level; --higher) first += cells_in(higher);
    return first + cell_at(level, cell_of(window.low[0], 0, level), cell_of(window.low[1], 1, level),
                           cell_of(window.low[2], 2, level));
  }

  // Calls `body(key)` for each key that a window which reaches the tile can have, in ascending order.
  template <class Body>
  DRIVEOPS_INLINE void for_each_key_near(const VoxelTile& tile, const Body& body) const {
    int32_t first = tile.sample * keys_per_sample_;
    for (int level = num_levels_ - 1; level >= 0; first += cells_in(level), --level) {
      for (int back = 7; back >= 0; --back) {
        const int32_t x = cell_of(tile.window.low[0], 0, level) - (back >> 2);
        const int32_t y = cell_of(tile.window.low[1], 1, level) - ((back >> 1) & 1);
        const int32_t z = cell_of(tile.window.low[2], 2, level) - (back & 1);
        if (x >= 0 && y >= 0 && z >= 0) body(first + cell_at(level, x, y, z));
      }
    }
  }

 private:
  DRIVEOPS_INLINE static int32_t tile_side(int axis) { return axis == 2 ? kTileHeight : kTileSide; }
  DRIVEOPS_INLINE static int32_t cell_of(int32_t voxel, int axis, int level) {
    return voxel / tile_side(axis) >> level;
  }

  DRIVEOPS_INLINE static int level_of(const VoxelWindow& window) {
    int level = 0;
    for (int axis = 0; axis < 3; ++axis) {
      while (cell_of(window.high[axis] - 1, axis, level) - cell_of(window.low[axis], axis, level) > 1) ++level;
    }
    return level;
  }

  [[nodiscard]] DRIVEOPS_INLINE int32_t cells_along(int axis, int level) const {
    return sides_[axis] > 0 ? cell_of(sides_[axis] - 1, axis, level) + 1 : 0;
  }
  [[nodiscard]] DRIVEOPS_INLINE int32_t cells_in(int level) const {
    return cells_along(0, level) * cells_along(1, level) * cells_along(2, level);
  }
  [[nodiscard]] DRIVEOPS_INLINE int32_t cell_at(int level, int32_t x, int32_t y, int32_t z) const {
    return (((x * cells_along(1, level)) + y) * cells_along(2, level)) + z;
  }

  int64_t batch_size_;
  int32_t sides_[3] = {};
  int32_t keys_per_sample_ = 0;
  int num_levels_ = 0;
};

}  // namespace driveops
