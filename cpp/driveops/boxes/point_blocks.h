// Finds the points in a box on the CPU, by culling blocks of points with their AABBs.
#pragma once

#include <bit>
#include <cstdint>

#include "driveops/boxes/oriented_box.h"
#include "driveops/boxes/shape_table.h"

namespace driveops::DRIVEOPS_ISA {

// Points are stored in float32, as a structure of arrays in each block. A lidar sweep lists neighbours together, so a
// box misses most blocks entirely.
class PointBlocks {
 public:
  static constexpr int kBlockPoints = 128;

  PointBlocks(Context& context, const PointsAndBoxes& scene)
      : points_(scene.points),
        num_boxes_(scene.num_boxes()),
        num_blocks_(ceil_div(scene.num_points(), kBlockPoints)),
        blocks_(context, scene.batch_size() * num_blocks_),
        bounds_(context, scene.batch_size() * num_blocks_),
        oriented_boxes_(context, scene.batch_size() * num_boxes_) {
    const Workers workers(context, static_cast<double>(scene.points.numel() * 4 + scene.boxes.numel() * 30));
    workers.run_ranges(scene.batch_size() * num_blocks_, [&](Range blocks, int) {
      dispatch_floating(points_.dtype, [&]<class T>() {
        for (int64_t block = blocks.begin; block < blocks.end; ++block) fill<T>(block);
      });
    });
    workers.run_ranges(scene.batch_size() * num_boxes_, [&](Range boxes, int) {
      const Dims& strides = scene.boxes.strides;
      TensorView sample{nullptr, scene.boxes.dtype, {num_boxes_, 7}, {strides[1], strides[2]}};
      for (int64_t box = boxes.begin; box < boxes.end; ++box) {
        sample.data = scene.boxes.as<char>() + (box / num_boxes_ * strides[0] * dtype_bytes(sample.dtype));
        oriented_boxes_[box] = scene.from_bottom ? shape_at<BottomOrientedBox>(sample, box % num_boxes_)
                                                 : shape_at<OrientedBox>(sample, box % num_boxes_);
      }
    });
  }

  // Of one sample.
  [[nodiscard]] int64_t num_blocks() const { return num_blocks_; }

  // About what testing every point against every box costs.
  [[nodiscard]] double operations() const {
    return static_cast<double>(points_.sizes[0] * num_boxes_) * static_cast<double>(points_.sizes[1] + 64);
  }

  [[nodiscard]] const OrientedBox& oriented_box(int64_t batch, int64_t box) const {
    return oriented_boxes_[(batch * num_boxes_) + box];
  }

  [[nodiscard]] float x_of(int64_t batch, int64_t point) const {
    return blocks_[(batch * num_blocks_) + (point / kBlockPoints)].axes[0][point % kBlockPoints];
  }

  // Calls `visit(point, local)` for the points of these blocks that the box contains, in order, while it returns true.
  template <class Visit>
  DRIVEOPS_INLINE void for_each_inside(int64_t batch, int64_t box, Range blocks, const Visit& visit) const {
    const OrientedBox obb = oriented_box(batch, box);
    for (int64_t block_index = blocks.begin; block_index < blocks.end; ++block_index) {
      if (!bounds_[(batch * num_blocks_) + block_index].intersects(obb)) continue;
      const Block& block = blocks_[(batch * num_blocks_) + block_index];
      for (int first = 0; first < kBlockPoints; first += 64) {
        for (uint64_t near = block.near(obb, first); near != 0; near &= near - 1) {
          const int64_t point = (block_index * kBlockPoints) + first + std::countr_zero(near);
          const LocalPoint<double> local = local_in_double(obb, batch, point, block);
          if (obb.contains(local) && !visit(point, local)) return;
        }
      }
    }
  }

 private:
  struct Block {
    float axes[3][kBlockPoints];  // NaN past the last point

    // A bit for each of 64 points that lies in the box's AABB.
    [[nodiscard]] DRIVEOPS_INLINE uint64_t near(const OrientedBox& box, int first) const {
      uint64_t bits = 0;
#pragma GCC unroll 16
      for (int lane = 0; lane < 64; lane += kLanes<float>) {
        const auto within = [&](int axis) DRIVEOPS_INLINE_LAMBDA {
          const Vec<float> values = load(axes[axis] + first + lane);
          return less_equal(broadcast(box.low[axis]), values) & less_equal(values, broadcast(box.high[axis]));
        };
        bits |= uint64_t{movemask(within(0) & within(1) & within(2))} << lane;
      }
      return bits;
    }
  };

  struct BlockBounds {
    float low[3];
    float high[3];

    [[nodiscard]] bool intersects(const OrientedBox& box) const {
      bool all = true;
      for (int axis = 0; axis < 3; ++axis) all &= low[axis] <= box.high[axis] && box.low[axis] <= high[axis];
      return all;
    }
  };

  template <class T>
  void fill(int64_t block_index) const {
    const Dims& strides = points_.strides;
    const int64_t first = block_index % num_blocks_ * kBlockPoints;
    const auto count = minimum<int64_t>(kBlockPoints, points_.sizes[1] - first);
    for (int axis = 0; axis < 3; ++axis) {
      const T* source =
          points_.as<T>() + (block_index / num_blocks_ * strides[0]) + (first * strides[1]) + (axis * strides[2]);
      float* values = blocks_[block_index].axes[axis];
      for (int64_t index = 0; index < count; ++index)
        values[index] = static_cast<float>(widen(source[index * strides[1]]));
      for (int64_t index = count; index < kBlockPoints; ++index) values[index] = __builtin_nanf("");
      Vec<float> low = broadcast(__builtin_inff());
      Vec<float> high = -low;
      for (int index = 0; index < kBlockPoints; index += kLanes<float>) {
        low = minimum(low, load(values + index));
        high = maximum(high, load(values + index));
      }
      BlockBounds& bounds = bounds_[block_index];
      bounds.low[axis] = low[0];
      bounds.high[axis] = high[0];
      for (int lane = 1; lane < kLanes<float>; ++lane) {
        bounds.low[axis] = minimum(bounds.low[axis], low[lane]);
        bounds.high[axis] = maximum(bounds.high[axis], high[lane]);
      }
    }
  }

  [[nodiscard]] DRIVEOPS_INLINE LocalPoint<double> local_in_double(const OrientedBox& box, int64_t batch, int64_t point,
                                                                   const Block& block) const {
    if (points_.dtype != DType::kFloat64) {
      const int64_t index = point % kBlockPoints;
      return box.local(block.axes[0][index], block.axes[1][index], block.axes[2][index]);
    }
    const double* at = points_.as<double>() + (batch * points_.strides[0]) + (point * points_.strides[1]);
    return box.local(at[0], at[points_.strides[2]], at[2 * points_.strides[2]]);
  }

  TensorView points_;
  int64_t num_boxes_;
  int64_t num_blocks_;
  Scratch<Block> blocks_;
  Scratch<BlockBounds> bounds_;
  Scratch<OrientedBox> oriented_boxes_;
};

}  // namespace driveops::DRIVEOPS_ISA
