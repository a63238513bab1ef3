// A chunk of points, arranged for one sweep over the cache lines of the volume that they touch.
//
// A point becomes one bilinear quad in each of the two planes around it. A quad's lines lie within about a row
// of each other, so a ring buffer of that many lines, held channels last, serves quads sorted by their last line.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

#include "driveops/camera/grid_sample_3d/passes.h"

namespace driveops::DRIVEOPS_ISA {

inline constexpr int kLineVoxels = 16;  // a cache line of float32
inline constexpr int64_t kLineChunkPoints = 8192;
inline constexpr int64_t kMaxLineRowVoxels = 16384;  // so that 16 bits number the voxels of a ring

DRIVEOPS_INLINE int64_t voxels_of(const TensorView& volume) {
  return volume.sizes[2] * volume.sizes[3] * volume.sizes[4];
}

template <class Real, class Voxel>
struct Quad {
  Real weights[4];
  Voxel voxels[4];
  uint16_t point;  // in the chunk
};

// The touched lines are numbered in order, and line i of them lies at i % ring_lines in the ring.
// One more voxel follows the ring, for corners that are outside.
template <class Real>
struct LineSweep {
  int32_t num_lines;
  const int32_t* first_voxels;  // [num_lines], in the volume
  const int32_t* quad_ends;     // [num_lines]: the quads before each end need no later line
  const Quad<Real, uint16_t>* quads;
};

template <class Real>
class LinePlanner {
 public:
  LinePlanner(const Workers& workers, const GridPass& pass)
      : pass_(pass),
        outside_line_(static_cast<int32_t>(ceil_div(voxels_of(pass.volume), kLineVoxels))),
        ring_lines_(
            static_cast<int32_t>(std::bit_ceil(static_cast<uint64_t>((pass.volume.sizes[4] / kLineVoxels) + 3)))),
        chunks_{pass.points.sizes[1], kLineChunkPoints},
        tables_(workers, 4 * (outside_line_ + 1)),
        unsorted_(workers, 2 * chunks_[0].size()),
        sorted_(workers, 2 * chunks_[0].size()) {}

  [[nodiscard]] int32_t ring_lines() const { return ring_lines_; }
  [[nodiscard]] int32_t ring_voxels() const { return ring_lines_ * kLineVoxels; }
  [[nodiscard]] const Partition& chunks() const { return chunks_; }

  // Valid until the worker's next call.
  [[nodiscard]] LineSweep<Real> plan(int64_t batch, Range points, int worker) const {
    const int32_t table_size = outside_line_ + 1;
    int32_t* ring_offsets = tables_[worker];  // per line of the volume: whether it is touched, then where in the ring
    int32_t* cursors =
        ring_offsets + table_size;  // per line of the volume: how many quads end in it, then where they go
    int32_t* first_voxels = cursors + table_size;
    int32_t* quad_ends = first_voxels + table_size;
    std::memset(ring_offsets, 0, 2 * table_size * sizeof(int32_t));

    Unsorted* const unsorted = unsorted_[worker];
    Unsorted* unsorted_end = unsorted;
    for (int64_t first = points.begin; first < points.end; first += kLanes<Real>) {
      unsorted_end = list_quads(load_points<Real>(pass_, batch, first, points.end), first - points.begin, unsorted_end);
    }
    for (const Unsorted* entry = unsorted; entry < unsorted_end; ++entry) {
      for (const uint32_t voxel : entry->quad.voxels) ring_offsets[voxel / kLineVoxels] = 1;
      ++cursors[entry->last_line];
    }

    int32_t num_lines = 0;
    int32_t num_quads = 0;
    for (int32_t line = 0; line < outside_line_; ++line) {
      const int32_t ending_here = cursors[line];
      const int32_t is_touched = ring_offsets[line];
      cursors[line] = num_quads;
      ring_offsets[line] = (num_lines & (ring_lines_ - 1)) * kLineVoxels;
      first_voxels[num_lines] = line * kLineVoxels;
      quad_ends[num_lines] = num_quads += ending_here;
      num_lines += is_touched;
    }
    ring_offsets[outside_line_] = ring_voxels();

    Quad<Real, uint16_t>* sorted = sorted_[worker];
    for (const Unsorted* entry = unsorted; entry < unsorted_end; ++entry) {
      auto& quad = sorted[cursors[entry->last_line]++];
      quad.point = entry->quad.point;
      for (int corner = 0; corner < 4; ++corner) {
        const uint32_t voxel = entry->quad.voxels[corner];
        quad.weights[corner] = entry->quad.weights[corner];
        quad.voxels[corner] = ring_offsets[voxel / kLineVoxels] + (voxel % kLineVoxels);
      }
    }
    return {num_lines, first_voxels, quad_ends, sorted};
  }

 private:
  struct Unsorted {
    Quad<Real, uint32_t> quad;
    int32_t last_line;
  };

  // Appends the quads that touch a voxel, and returns the new end.
  DRIVEOPS_INLINE Unsorted* list_quads(const GridPoint<Vec<Real>>& points, int64_t first_point, Unsorted* end) const {
    const auto height = static_cast<int32_t>(pass_.volume.sizes[3]);
    const auto width = static_cast<int32_t>(pass_.volume.sizes[4]);
    const Ints<Real> first =
        (((to_ints(points.z.lower) * height) + to_ints(points.y.lower)) * width) + to_ints(points.x.lower);
#pragma GCC unroll 2
    for (int plane = 0; plane < 2; ++plane) {
      Ints<Real> voxels[4];
      Vec<Real> weights[4];
      auto last = splat<Ints<Real>>(-1);
#pragma GCC unroll 4
      for (int corner = 0; corner < 4; ++corner) {
        const Ints<Real> inside = to_ints(points.inside((4 * plane) + corner));
        const Ints<Real> voxel = first + ((((plane * height) + (corner / 2)) * width) + (corner % 2));
        voxels[corner] = inside != 0 ? voxel : splat<Ints<Real>>(outside_line_ * kLineVoxels);
        weights[corner] = points.weight((4 * plane) + corner);
        last = inside != 0 ? voxel : last;
      }
      for (unsigned lanes = movemask(last >= 0); lanes != 0; lanes &= lanes - 1) {
        const int lane = __builtin_ctz(lanes);
        for (int corner = 0; corner < 4; ++corner) {
          end->quad.weights[corner] = weights[corner][lane];
          end->quad.voxels[corner] = voxels[corner][lane];
        }
        end->quad.point = first_point + lane;
        end++->last_line = last[lane] / kLineVoxels;
      }
    }
    return end;
  }

  const GridPass& pass_;
  int32_t outside_line_;  // the one after the volume's last
  int32_t ring_lines_;
  Partition chunks_;
  PerWorker<int32_t> tables_;
  PerWorker<Unsorted> unsorted_;
  PerWorker<Quad<Real, uint16_t>> sorted_;
};

}  // namespace driveops::DRIVEOPS_ISA
