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

inline constexpr int64_t kLineChunkPoints = 8192;
inline constexpr int64_t kMaxLineRowVoxels = 16384;  // so that 16 bits number the voxels of a ring
// A sweep turns from lines to quads after this many voxels. Each turn ends a loop of unpredictable length.
inline constexpr int kStepVoxels = 64;

DRIVEOPS_INLINE int64_t voxels_of(const TensorView& volume) {
  return volume.sizes[2] * volume.sizes[3] * volume.sizes[4];
}

template <class Real>
struct Quad {
  Real weights[4];
  uint16_t voxels[4];  // in the ring
};

// The touched lines are numbered in order, and line i of them lies at i % ring_lines in the ring.
// One more voxel follows the ring, for corners that are outside.
template <class Real>
struct LineSweep {
  int32_t num_lines;
  const int32_t* first_voxels;  // [num_lines], in the volume
  const int32_t* quad_ends;     // [num_lines]: the quads before each end need no later line
  const Quad<Real>* quads;
  const uint16_t* points;  // each quad's, in the chunk
  const uint16_t* slots;   // [points, 2]: a point's quad in either plane, or the one after the last for none
};

template <class Real>
class LinePlanner {
 public:
  LinePlanner(const Workers& workers, const GridPass& pass)
      : pass_(pass),
        line_shift_(std::countr_zero(static_cast<uint64_t>(kCacheLineBytes / dtype_bytes(pass.volume.dtype)))),
        outside_line_(static_cast<int32_t>(ceil_div(voxels_of(pass.volume), int64_t{1} << line_shift_))),
        ring_lines_(static_cast<int32_t>(
            std::bit_ceil(static_cast<uint64_t>(((pass.volume.sizes[4] + kStepVoxels) >> line_shift_) + 1)))),
        chunks_{pass.points.sizes[1], kLineChunkPoints},
        capacity_((2 * chunks_[0].size()) + kLanes<Real>),
        tables_(workers, 4 * (outside_line_ + 1)),
        columns_(workers, 6 * capacity_),
        weights_(workers, 4 * capacity_),
        sorted_(workers, capacity_),
        links_(workers, 2 * capacity_),
        latest_(workers, 1) {
    if (workers.context().is_planning()) return;
    for (int worker = 0; worker < workers.count(); ++worker) latest_[worker]->chunk = -1;
  }

  [[nodiscard]] int32_t ring_lines() const { return ring_lines_; }
  [[nodiscard]] int32_t ring_voxels() const { return ring_lines_ << line_shift_; }
  [[nodiscard]] const Partition& chunks() const { return chunks_; }

  // `chunk` counts through all samples. The result is valid until the worker asks for another.
  [[nodiscard]] const LineSweep<Real>& plan(int64_t chunk, int worker) const {
    Planned& latest = *latest_[worker];
    if (latest.chunk != chunk) latest = {chunk, sort_quads(list_quads(chunk, worker), worker)};
    return latest.sweep;
  }

 private:
  struct Planned {
    int64_t chunk;
    LineSweep<Real> sweep;
  };

  // In the order of their points. Each array is columns of `capacity_` entries.
  struct QuadList {
    int64_t count;
    int32_t* voxels;  // a column per corner, in the volume
    Real* weights;    // a column per corner
    int32_t* last_lines;
    int32_t* sides;  // twice the point, plus the plane
  };

  // Those that touch a voxel.
  [[nodiscard]] QuadList list_quads(int64_t chunk, int worker) const {
    const GridPass pass = pass_;
    const int64_t pitch = capacity_;
    const int shift = line_shift_;
    const Range range = chunks_[chunk % chunks_.count()];
    const int64_t batch = chunk / chunks_.count();
    const auto height = static_cast<int32_t>(pass.volume.sizes[3]);
    const auto width = static_cast<int32_t>(pass.volume.sizes[4]);
    const auto outside = splat<Ints<Real>>(outside_line_ << shift);
    int32_t* columns = columns_[worker];
    QuadList list{0, columns, weights_[worker], columns + (4 * pitch), columns + (5 * pitch)};
    for (int64_t first = range.begin; first < range.end; first += kLanes<Real>) {
      const auto points = load_points<Real>(pass, batch, first, range.end);
      const Ints<Real> origin =
          (((to_ints(points.z.lower) * height) + to_ints(points.y.lower)) * width) + to_ints(points.x.lower);
#pragma GCC unroll 2
      for (int plane = 0; plane < 2; ++plane) {
        const unsigned lanes = movemask(points.z.inside[plane] & (points.y.inside[0] | points.y.inside[1]) &
                                        (points.x.inside[0] | points.x.inside[1]));
        auto last = Ints<Real>{};
#pragma GCC unroll 4
        for (int corner = 0; corner < 4; ++corner) {
          const Ints<Real> inside = to_ints(points.inside((4 * plane) + corner));
          const Ints<Real> voxel = origin + ((((plane * height) + (corner / 2)) * width) + (corner % 2));
          compress_store(list.voxels + (corner * pitch) + list.count, inside != 0 ? voxel : outside, lanes);
          compress_store(list.weights + (corner * pitch) + list.count, points.weight((4 * plane) + corner), lanes);
          last = inside != 0 ? voxel : last;
        }
        compress_store(list.last_lines + list.count, last >> shift, lanes);
        const Ints<Real> numbers = to_ints(lane_indices<Real>()) + static_cast<int32_t>(first - range.begin);
        list.count += compress_store(list.sides + list.count, (2 * numbers) + plane, lanes);
      }
    }
    return list;
  }

  // A counting sort by last line.
  [[nodiscard]] LineSweep<Real> sort_quads(const QuadList list, int worker) const {
    const int64_t pitch = capacity_;
    const int shift = line_shift_;
    const int32_t outside_line = outside_line_;
    const int32_t ring_mask = ring_lines_ - 1;
    const int32_t table_size = outside_line + 1;
    // Per line of the volume: whether it is touched, then what to add to its voxels to find them in the ring.
    int32_t* to_ring = tables_[worker];
    int32_t* cursors = to_ring + table_size;  // likewise: how many quads end in it, then where they go
    int32_t* first_voxels = cursors + table_size;
    int32_t* quad_ends = first_voxels + table_size;
    std::memset(to_ring, 0, 2 * table_size * sizeof(int32_t));
    for (int64_t index = 0; index < list.count; ++index) {
      for (int corner = 0; corner < 4; ++corner) to_ring[list.voxels[(corner * pitch) + index] >> shift] = 1;
      ++cursors[list.last_lines[index]];
    }

    int32_t num_lines = 0;
    int32_t num_quads = 0;
    for (int32_t line = 0; line < outside_line; ++line) {
      const int32_t ending_here = cursors[line];
      const int32_t is_touched = to_ring[line];
      cursors[line] = num_quads;
      to_ring[line] = ((num_lines & ring_mask) - line) << shift;
      first_voxels[num_lines] = line << shift;
      quad_ends[num_lines] = num_quads += ending_here;
      num_lines += is_touched;
    }
    to_ring[outside_line] = (ring_lines_ - outside_line) << shift;

    Quad<Real>* sorted = sorted_[worker];
    uint16_t* points = links_[worker];
    uint16_t* slots = points + pitch;
    for (int64_t side = 0; side < pitch; ++side) slots[side] = num_quads;
    for (int64_t index = 0; index < list.count; ++index) {
      const int32_t slot = cursors[list.last_lines[index]]++;
      points[slot] = list.sides[index] >> 1;
      slots[list.sides[index]] = slot;
      Quad<Real>& quad = sorted[slot];
      for (int corner = 0; corner < 4; ++corner) {
        const int32_t voxel = list.voxels[(corner * pitch) + index];
        quad.weights[corner] = list.weights[(corner * pitch) + index];
        quad.voxels[corner] = voxel + to_ring[voxel >> shift];
      }
    }
    return {num_lines, first_voxels, quad_ends, sorted, points, slots};
  }

  const GridPass& pass_;
  int line_shift_;        // from a voxel to its line
  int32_t outside_line_;  // the one after the volume's last
  int32_t ring_lines_;
  Partition chunks_;
  int64_t capacity_;  // in quads
  PerWorker<int32_t> tables_;
  PerWorker<int32_t> columns_;
  PerWorker<Real> weights_;
  PerWorker<Quad<Real>> sorted_;
  PerWorker<uint16_t> links_;
  PerWorker<Planned> latest_;
};

}  // namespace driveops::DRIVEOPS_ISA
