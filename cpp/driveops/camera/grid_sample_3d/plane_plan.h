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

// A cell along one axis.
template <class Real>
struct CellSide {
  int64_t lower;
  Real fraction;
  unsigned inside;  // bit 0 for `lower`, bit 1 for the voxel above
  Real slope;
};

// A tap that hangs over an end of the axis is mirrored about its one inside voxel. An axis of a single voxel
// has it as `lower`, and a step of 0 to the other.
template <class Real>
DRIVEOPS_INLINE CellSide<Real> cell_side(const GridTap<Real>& tap, int64_t size) {
  if (tap.lower < 0) return {0, 1 - tap.fraction, tap.inside[1] ? 1U : 0U, -tap.slope};
  if (tap.lower == size - 1 && size > 1) return {size - 2, 1 - tap.fraction, tap.inside[0] ? 2U : 0U, -tap.slope};
  return {tap.lower, tap.fraction, (tap.inside[0] ? 1U : 0U) | (tap.inside[1] ? 2U : 0U), tap.slope};
}

template <class Real>
struct Cell {
  DRIVEOPS_INLINE Cell(const GridPoint<Real>& point, const Dims& sizes)
      : x(cell_side(point.x, sizes[4])), y(cell_side(point.y, sizes[3])), z(cell_side(point.z, sizes[2])) {}

  // One bit per corner, numbered as in GridPoint.
  [[nodiscard]] DRIVEOPS_INLINE unsigned inside_corners() const {
    const auto spread = [](unsigned sides, int distance)
                            DRIVEOPS_INLINE_LAMBDA { return (sides & 1U) | ((sides >> 1) << distance); };
    return x.inside * spread(y.inside, 2) * spread(z.inside, 4);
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
  // Points are sorted within chunks, whose results then fit the first cache. The size is fixed, as it orders sums.
  static constexpr int64_t kChunkPoints = 6144;

  struct Chunk {
    int64_t batch;
    Range points;
    const CellBlock<Real>* blocks;
    int64_t num_blocks;     // without the points that touch no voxel, which are sorted last
    const uint16_t* slots;  // [points, padded to whole vectors]: where each point went
  };

  explicit PlanePlan(const GridPass& pass)
      : chunks_{pass.points.sizes[1], kChunkPoints},
        padded_points_(round_up(chunks_.total, kLanes<Real>)),
        num_chunks_(pass.points.sizes[0] * chunks_.count()),
        blocks_(pass.workers.context(), pass.points.sizes[0] * padded_points_ / kLanes<Real>),
        slots_(pass.workers.context(), pass.points.sizes[0] * padded_points_),
        block_counts_(pass.workers.context(), num_chunks_) {
    const Workers workers = pass.workers.limited_to(num_chunks_);
    const PerWorker<Unsorted> unsorted(workers, chunk_capacity());
    workers.run(num_chunks_, [&](int64_t chunk, int worker) { arrange(pass, chunk, unsorted[worker]); });
  }

  [[nodiscard]] int64_t num_chunks() const { return num_chunks_; }
  [[nodiscard]] int64_t chunks_per_batch() const { return chunks_.count(); }
  [[nodiscard]] int64_t chunk_capacity() const { return std::min(padded_points_, +kChunkPoints); }

  Chunk operator[](int64_t chunk) const {
    const int64_t first = first_slot(chunk);
    return {chunk / chunks_.count(), chunks_[chunk % chunks_.count()], &blocks_[first / kLanes<Real>],
            block_counts_[chunk], &slots_[first]};
  }

 private:
  static constexpr int64_t kMaxKeys = 2048;

  struct Unsorted {
    int64_t offset;
    Real fractions[3];
    uint16_t inside_corners;
    uint16_t key;
  };

  [[nodiscard]] int64_t first_slot(int64_t chunk) const {
    return (chunk / chunks_.count() * padded_points_) + chunks_[chunk % chunks_.count()].begin;
  }

  // A counting sort by row, or by run of rows where there are more of those than of points.
  void arrange(const GridPass& pass, int64_t chunk, Unsorted* unsorted) const {
    const Range points = chunks_[chunk % chunks_.count()];
    const Dims sizes = pass.volume.sizes;
    const GridSampleOptions options = pass.options;
    const Real* coordinates = pass.points.as<Real>() + (((chunk / chunks_.count() * chunks_.total) + points.begin) * 3);
    const int64_t last_row = (sizes[2] * sizes[3]) - 1;
    const int shift = std::bit_width(static_cast<uint64_t>(last_row / std::min(points.size(), +kMaxKeys)));
    const int64_t outside_key = (last_row >> shift) + 1;

    uint16_t cursors[kMaxKeys + 1];
    std::memset(cursors, 0, (outside_key + 1) * sizeof(uint16_t));
    for (int64_t index = 0; index < points.size(); ++index) {
      const Cell<Real> cell(GridPoint<Real>(coordinates + (index * 3), sizes, options), sizes);
      const unsigned inside = cell.inside_corners();
      const int64_t key = inside == 0 ? outside_key : ((cell.z.lower * sizes[3]) + cell.y.lower) >> shift;
      unsorted[index] = {
          (cell.z.lower * pass.volume.strides[2]) + (cell.y.lower * pass.volume.strides[3]) + cell.x.lower,
          {cell.x.fraction, cell.y.fraction, cell.z.fraction},
          static_cast<uint16_t>(inside),
          static_cast<uint16_t>(key)};
      ++cursors[key];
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
    for (int64_t index = 0; index < round_up(points.size(), kLanes<Real>); ++index) {
      const bool is_padding = index >= points.size();
      const Unsorted cell = is_padding ? Unsorted{} : unsorted[index];
      const unsigned slot = slots[index] = is_padding ? index : cursors[cell.key]++;
      CellBlock<Real>& block = blocks[slot / kLanes<Real>];
      const unsigned lane = slot % kLanes<Real>;
      block.offsets[lane] = cell.offset;
      for (int axis = 0; axis < 3; ++axis) block.fractions[axis][lane] = cell.fractions[axis];
      block.inside_corners[lane] = cell.inside_corners;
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
