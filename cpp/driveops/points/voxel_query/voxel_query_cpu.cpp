// Few voxels hold a point, and consecutive queries look at much the same ones, as those of an RoI do. So a packet of
// queries scans the box around its windows once, and lists the points in the order of a visit. Each query then measures
// its distances to that list, a SIMD vector at a time.
#include <bit>
#include <cstring>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/workers.h"
#include "driveops/points/voxel_query/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int kMaxQueries = 128;     // of a packet
constexpr int kMaxCandidates = 256;  // a full list is used and emptied
constexpr double kMaxBoxSize = 16;   // in windows. It bounds the distances that a query measures in vain

struct Voxel {
  int64_t z;
  int64_t y;
  int64_t x;
};

DRIVEOPS_INLINE bool contains(const VoxelWindow& window, const Voxel& voxel) {
  const auto spans = [](Range range, int64_t at)
                         DRIVEOPS_INLINE_LAMBDA { return in_range(at - range.begin, range.size()); };
  return both(spans(window.z, voxel.z), both(spans(window.y, voxel.y), spans(window.x, voxel.x)));
}

DRIVEOPS_INLINE VoxelWindow box_around(const VoxelWindow& first, const VoxelWindow& second) {
  const auto hull = [](Range one, Range other) DRIVEOPS_INLINE_LAMBDA {
    return Range{minimum(one.begin, other.begin), maximum(one.end, other.end)};
  };
  return {first.batch, hull(first.z, second.z), hull(first.y, second.y), hull(first.x, second.x), false};
}

DRIVEOPS_INLINE double size_of(const VoxelWindow& window) {
  return static_cast<double>(window.z.size()) * static_cast<double>(window.y.size()) *
         static_cast<double>(window.x.size());
}

// Finds the occupied voxels of a grid whose stride along x is 1.
template <class Index>
class GridScan {
 public:
  explicit GridScan(const TensorView& grid) : grid_(grid.as<Index>()), strides_(grid.strides), extent_(grid.sizes[3]) {
    for (int axis = 0; axis < 3; ++axis) extent_ += (grid.sizes[axis] - 1) * strides_[axis];
  }

  // Calls `visit(voxel, row)` for each number that is not negative, until that returns false.
  template <class Visit>
  DRIVEOPS_INLINE void run(const VoxelWindow& box, const Visit& visit) const {
    for (int64_t z = box.z.begin; z < box.z.end; ++z) {
      for (int64_t y = box.y.begin; y < box.y.end; ++y) {
        const int64_t line = (box.batch * strides_[0]) + (z * strides_[1]) + (y * strides_[2]);
        for (int64_t first = box.x.begin; first < box.x.end; first += kWidth) {
          const unsigned in_box = (1U << minimum<int64_t>(box.x.end - first, kWidth)) - 1;
          for (unsigned lanes = ~movemask(load_rows(line + first) < 0) & in_box; lanes != 0; lanes &= lanes - 1) {
            const int64_t x = first + std::countr_zero(lanes);
            if (!visit(Voxel{z, y, x}, grid_[line + x])) return;
          }
        }
      }
    }
  }

 private:
  static constexpr int kWidth = kVectorBytes / sizeof(Index);
  using Rows = VectorOf<Index, kWidth>;

  // It reads past the end of a line, but not past the last voxel.
  [[nodiscard]] DRIVEOPS_INLINE Rows load_rows(int64_t offset) const {
    if (offset + kWidth > extent_) [[unlikely]]
      return from_lanes<Rows>([&](int lane) { return grid_[minimum(offset + lane, extent_ - 1)]; });
    Rows rows;
    std::memcpy(&rows, grid_ + offset, sizeof(rows));
    return rows;
  }

  const Index* grid_;
  Dims strides_;
  int64_t extent_;  // the offset past the last voxel
};

template <class Real>
class Packet {
 public:
  Packet(const VoxelSearch<Real>& search, const TensorView& indices, double window_size)
      : search_(search), indices_(indices.as<int64_t>()), num_samples_(indices.sizes[1]), window_size_(window_size) {}

  // Answers one or more of the first `queries`, and returns how many.
  template <class Index>
  int answer(Range queries, const GridScan<Index>& grid) {
    const VoxelWindow box = choose_members(queries);
    if (!box.is_empty) {
      num_candidates_ = 0;
      grid.run(box, [&](const Voxel& voxel, int64_t row) DRIVEOPS_INLINE_LAMBDA {
        if (row >= search_.num_points()) [[unlikely]]
          return pass_bad_row(voxel, row);
        add_candidate(voxel, row);
        return num_candidates_ < kMaxCandidates || use_candidates();
      });
      if (num_candidates_ > 0) use_candidates();
    }
    for (int member = 0; member < num_members_; ++member) {
      int64_t* found = found_by(member);
      const int64_t filler = counts_[member] > 0 ? found[0] : -1;
      for (int64_t slot = counts_[member], end = num_samples_; slot < end; ++slot) found[slot] = filler;
    }
    return num_members_;
  }

 private:
  [[nodiscard]] int64_t* found_by(int member) const { return indices_ + ((first_query_ + member) * num_samples_); }

  // Returns the box around their windows. A query joins only if that grows by less than a window.
  VoxelWindow choose_members(Range queries) {
    VoxelWindow box = search_.window_of(queries.begin);
    int count = 0;
    for (; count < minimum<int64_t>(queries.size(), kMaxQueries); ++count) {
      const VoxelWindow window = search_.window_of(queries.begin + count);
      if (box.is_empty) {
        box = window;
      } else if (!window.is_empty) {
        const VoxelWindow larger = box_around(box, window);
        const double limit = minimum(size_of(box) + window_size_, kMaxBoxSize * window_size_);
        if (window.batch != box.batch || size_of(larger) > limit) break;
        box = larger;
      }
      windows_[count] = window;
      counts_[count] = 0;
    }
    first_query_ = queries.begin;
    num_members_ = count;
    return box;
  }

  DRIVEOPS_INLINE void add_candidate(const Voxel& voxel, int64_t row) {
    const Position<Real> point = search_.point_at(row);
    for (int axis = 0; axis < 3; ++axis) positions_[axis][num_candidates_] = point.at[axis];
    voxels_[num_candidates_] = voxel;
    rows_[num_candidates_++] = row;
  }

  // Empties the list, and returns whether any query still has room.
  bool use_candidates() {
    for (auto& along_axis : positions_) store(along_axis + num_candidates_, broadcast(kNaN<Real>));
    bool has_room = false;
    for (int member = 0; member < num_members_; ++member) {
      if (windows_[member].is_empty || counts_[member] == num_samples_) continue;
      take_candidates(member);
      has_room |= counts_[member] < num_samples_;
    }
    num_candidates_ = 0;
    return has_room;
  }

  // Throws only if a query alone would come to it, so that the error does not depend on the packets.
  bool pass_bad_row(const Voxel& voxel, int64_t row) {
    const bool has_room = use_candidates();
    for (int member = 0; member < num_members_; ++member) {
      if (!windows_[member].is_empty && counts_[member] < num_samples_ && contains(windows_[member], voxel))
        fail_voxel_row(row, search_.num_points());
    }
    return has_room;
  }

  DRIVEOPS_INLINE void take_candidates(int member) {
    const Position<Real> centre = search_.centre_of(first_query_ + member);
    int32_t near[kMaxCandidates + kLanes<Real>];
    int num_near = 0;
    for (int first = 0, end = num_candidates_; first < end; first += kLanes<Real>) {
      const Position<Vec<Real>> points{
          {load(positions_[0] + first), load(positions_[1] + first), load(positions_[2] + first)}};
      num_near += compress_store(near + num_near, to_ints(lane_indices<Real>()) + first,
                                 movemask(search_.is_near(centre, points)));
    }
    const VoxelWindow window = windows_[member];
    const int64_t num_samples = num_samples_;
    int64_t* found = found_by(member);
    int64_t count = counts_[member];
    for (int place = 0; place < num_near && count < num_samples; ++place) {
      found[count] = rows_[near[place]];
      count += contains(window, voxels_[near[place]]) ? 1 : 0;
    }
    counts_[member] = count;
  }

  VoxelSearch<Real> search_;
  int64_t* indices_;
  int64_t num_samples_;
  double window_size_;  // in voxels, at most

  int64_t first_query_ = 0;
  int num_members_ = 0;
  VoxelWindow windows_[kMaxQueries];
  int64_t counts_[kMaxQueries];  // of the points found so far

  int num_candidates_ = 0;
  alignas(kCacheLineBytes) Real positions_[3][kMaxCandidates + kLanes<Real>];
  Voxel voxels_[kMaxCandidates];
  int64_t rows_[kMaxCandidates];
};

}  // namespace

void voxel_query_cpu(Context& context, const VoxelQueryProblem& problem, const TensorView& indices) {
  const DenseTensor points(context, problem.inputs.points, problem.real);
  const DenseTensor queries(context, problem.inputs.queries, problem.real);
  const DenseRows grid(context, problem.inputs.index_grid);
  double window_size = 1;
  for (int axis = 0; axis < 3; ++axis)
    window_size *= static_cast<double>(minimum((2 * problem.query_range[axis]) + 1, grid.view().sizes[axis + 1]));
  const Workers workers(context,
                        (static_cast<double>(indices.sizes[0]) * window_size) + static_cast<double>(indices.numel()));
  dispatch_real(problem.real, [&]<class Real>() {
    const VoxelSearch<Real> search(problem, points.view().as<Real>(), queries.view().as<Real>());
    dispatch_index(grid.view().dtype, [&]<class Index>() {
      const GridScan<Index> scan(grid.view());
      workers.run_ranges(indices.sizes[0], [&](Range range, int /*worker*/) {
        Packet<Real> packet(search, indices, window_size);
        while (range.size() > 0) range.begin += packet.answer(range, scan);
      });
    });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
