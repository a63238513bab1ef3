// The points of a grid, worked out once and arranged for sampling one channel's volume after another.
//
// Each point gets a 2x2x2 cell that lies wholly inside the volume, so that the two x neighbours load as one
// and nothing branches. Points are sorted by row of the volume, which is then read from front to back.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "driveops/camera/grid_sample_3d/passes.h"
#include "driveops/core/cpu/simd.h"

namespace driveops::DRIVEOPS_ISA {

// A vector of cells along one axis.
template <class Real>
struct CellSide {
  // A tap that hangs over an end of the axis is mirrored about its one inside voxel. An axis of a single voxel
  // has it as `lower`, and a step of 0 to the other.
  DRIVEOPS_INLINE CellSide(const GridTap<Vec<Real>>& tap, int64_t size) {
    const Vec<Real> moved = clamp_value(tap.lower, 0, static_cast<Real>(size > 1 ? size - 2 : 0));
    const Mask<Real> mirrored = moved != tap.lower;
    lower = to_ints(moved);
    fraction = mirrored ? 1 - tap.fraction : tap.fraction;
    grad_scale = mirrored ? -tap.grad_scale : tap.grad_scale;
    inside[0] = mirrored ? tap.inside[1] : tap.inside[0];
    inside[1] = mirrored ? tap.inside[0] : tap.inside[1];
  }

  Ints<Real> lower;
  Vec<Real> fraction;
  Vec<Real> grad_scale;
  Mask<Real> inside[2];
};

template <class Real>
struct Cells {
  DRIVEOPS_INLINE Cells(const GridPoint<Vec<Real>>& points, const Dims& sizes)
      : x(points.x, sizes[4]), y(points.y, sizes[3]), z(points.z, sizes[2]) {}

  // One bit per corner, numbered as in GridPoint.
  [[nodiscard]] DRIVEOPS_INLINE Mask<Real> inside_corners() const {
    return ((x.inside[0] & 0x55) | (x.inside[1] & 0xaa)) & ((y.inside[0] & 0x33) | (y.inside[1] & 0xcc)) &
           ((z.inside[0] & 0x0f) | (z.inside[1] & 0xf0));
  }

  CellSide<Real> x;
  CellSide<Real> y;
  CellSide<Real> z;
};

// A vector of cells.
template <class Real>
struct CellBlock {
  int64_t offsets[kLanes<Real>];  // of corner 0 in one channel's volume
  Vec<Real> fractions[3];         // x, y, z
  Mask<Real> inside_corners;
};

template <class Real>
class PlanePlan {
 public:
  // Points are sorted within chunks, whose results then fit in L1. The size orders a scatter's sums.
  static constexpr int64_t kChunkPoints = 6144;

  struct Chunk {
    int64_t batch;
    Range points;
    const CellBlock<Real>* blocks;
    int64_t num_blocks;     // without the points that touch no voxel, which are sorted last
    const uint16_t* slots;  // [points, padded to whole vectors]: where each point went
  };

  // `chunk_points` is whole vectors, and at most the default.
  explicit PlanePlan(const GridPass& pass, int64_t chunk_points = kChunkPoints)
      : chunks_{pass.points.sizes[1], chunk_points},
        padded_points_(round_up(chunks_.total, kLanes<Real>)),
        num_chunks_(pass.points.sizes[0] * chunks_.count()),
        blocks_(pass.workers.context(), pass.points.sizes[0] * padded_points_ / kLanes<Real>),
        slots_(pass.workers.context(), pass.points.sizes[0] * padded_points_),
        block_counts_(pass.workers.context(), num_chunks_) {
    const Workers workers = pass.workers.limited_to(num_chunks_);
    const PerWorker<Unsorted> unsorted(workers, chunk_capacity() / kLanes<Real>);
    workers.run(num_chunks_, [&](int64_t chunk, int worker) { arrange(pass, chunk, unsorted[worker]); });
  }

  [[nodiscard]] int64_t num_chunks() const { return num_chunks_; }
  [[nodiscard]] int64_t chunks_per_batch() const { return chunks_.count(); }
  [[nodiscard]] int64_t chunk_capacity() const { return std::min(padded_points_, chunks_.step); }

  Chunk operator[](int64_t chunk) const {
    const int64_t first = first_slot(chunk);
    return {chunk / chunks_.count(), chunks_[chunk % chunks_.count()], &blocks_[first / kLanes<Real>],
            block_counts_[chunk], &slots_[first]};
  }

 private:
  static constexpr int64_t kMaxKeys = 2048;

  struct Unsorted {
    CellBlock<Real> cells;
    uint16_t keys[kLanes<Real>];
  };

  [[nodiscard]] int64_t first_slot(int64_t chunk) const {
    return (chunk / chunks_.count() * padded_points_) + chunks_[chunk % chunks_.count()].begin;
  }

  // A counting sort by row, or by run of rows where there are more of those than of points.
  void arrange(const GridPass& pass, int64_t chunk, Unsorted* unsorted) const {
    const Range points = chunks_[chunk % chunks_.count()];
    const Dims sizes = pass.volume.sizes;
    const int64_t num_blocks = ceil_div(points.size(), kLanes<Real>);
    const int64_t last_row = (sizes[2] * sizes[3]) - 1;
    const int shift = std::bit_width(static_cast<uint64_t>(last_row / std::min(points.size(), +kMaxKeys)));
    const int64_t outside_key = (last_row >> shift) + 1;

    uint16_t cursors[kMaxKeys + 1];
    std::memset(cursors, 0, (outside_key + 1) * sizeof(uint16_t));
    for (int64_t index = 0; index < num_blocks; ++index) {
      const Cells<Real> cells(
          load_points<Real>(pass, chunk / chunks_.count(), points.begin + (index * kLanes<Real>), points.end), sizes);
      Unsorted& block = unsorted[index];
      block.cells.fractions[0] = cells.x.fraction;
      block.cells.fractions[1] = cells.y.fraction;
      block.cells.fractions[2] = cells.z.fraction;
      block.cells.inside_corners = cells.inside_corners();
      for (int lane = 0; lane < kLanes<Real>; ++lane) {
        const int64_t y = cells.y.lower[lane];
        const int64_t z = cells.z.lower[lane];
        block.cells.offsets[lane] = (z * pass.volume.strides[2]) + (y * pass.volume.strides[3]) + cells.x.lower[lane];
        block.keys[lane] = block.cells.inside_corners[lane] == 0 ? outside_key : ((z * sizes[3]) + y) >> shift;
      }
      for (const uint16_t key : block.keys) ++cursors[key];
    }
    uint16_t start = 0;
    for (int64_t key = 0; key <= outside_key; ++key) {
      const uint16_t count = cursors[key];
      cursors[key] = start;
      start += count;
    }
    block_counts_[chunk] = ceil_div(cursors[outside_key], kLanes<Real>);

    CellBlock<Real>* blocks = &blocks_[first_slot(chunk) / kLanes<Real>];
    uint16_t* slots = &slots_[first_slot(chunk)];
    // The sort is stable, so the padding of the last vector stays last.
    for (int64_t index = 0; index < num_blocks; ++index) {
      const CellBlock<Real>& source = unsorted[index].cells;
      for (int lane = 0; lane < kLanes<Real>; ++lane) {
        const unsigned slot = *slots++ = cursors[unsorted[index].keys[lane]]++;
        CellBlock<Real>& target = blocks[slot / kLanes<Real>];
        const unsigned target_lane = slot % kLanes<Real>;
        target.offsets[target_lane] = source.offsets[lane];
        for (int axis = 0; axis < 3; ++axis) target.fractions[axis][target_lane] = source.fractions[axis][lane];
        target.inside_corners[target_lane] = source.inside_corners[lane];
      }
    }
  }

  Partition chunks_;
  int64_t padded_points_;
  int64_t num_chunks_;
  Scratch<CellBlock<Real>> blocks_;
  Scratch<uint16_t> slots_;
  Scratch<int64_t> block_counts_;
};

}  // namespace driveops::DRIVEOPS_ISA
