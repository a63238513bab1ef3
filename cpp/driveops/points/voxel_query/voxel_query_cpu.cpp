// Few voxels hold a point. So a query first compacts the rows of a plane of its window, a SIMD vector at a time and
// without a branch, and measures distances only to those.
#include <cstring>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/workers.h"
#include "driveops/points/voxel_query/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int kMaxCandidates = 256;

template <class Real, class Index>
class WindowScan {
 public:
  // `grid` has a stride of 1 along x.
  WindowScan(const VoxelSearch<Real>& search, const TensorView& grid, int64_t num_points, int64_t num_samples)
      : search_(search),
        grid_(grid.as<Index>()),
        strides_{grid.strides[0], grid.strides[1], grid.strides[2]},
        extent_(grid.sizes[3]),
        num_points_(num_points),
        num_samples_(num_samples) {
    for (int axis = 0; axis < 3; ++axis) extent_ += (grid.sizes[axis] - 1) * strides_[axis];
  }

  void run(int64_t query, int64_t* found) const {
    const VoxelWindow window = search_.window_of(query);
    const int64_t count = window.is_empty ? 0 : scan(window, search_.centre_of(query), found);
    const int64_t filler = count > 0 ? found[0] : -1;
    for (int64_t slot = count; slot < num_samples_; ++slot) found[slot] = filler;
  }

 private:
  static constexpr int kWidth = kVectorBytes / sizeof(Index);
  using Rows = VectorOf<Index, kWidth>;

  // A whole vector wherever the grid's memory goes on for that long.
  [[nodiscard]] DRIVEOPS_INLINE Rows load_rows(int64_t offset) const {
    Rows rows{};
    if (offset + kWidth <= extent_) [[likely]] {
      std::memcpy(&rows, grid_ + offset, sizeof(rows));
      return rows;
    }
    return from_lanes<Rows>([&](int lane) { return grid_[minimum(offset + lane, extent_ - 1)]; });
  }

  DRIVEOPS_INLINE int64_t scan(const VoxelWindow& window, const Position<Real>& centre, int64_t* found) const {
    Index candidates[kMaxCandidates + kWidth];
    int num_candidates = 0;
    int64_t count = 0;
    const auto measure = [&]() DRIVEOPS_INLINE_LAMBDA {
      for (int place = 0; place < num_candidates && count < num_samples_; ++place) {
        if (candidates[place] >= num_points_) continue;
        found[count] = candidates[place];
        count += search_.is_near(centre, candidates[place]) ? 1 : 0;
      }
      num_candidates = 0;
    };
    for (int64_t z = window.z.begin; z < window.z.end && count < num_samples_; ++z) {
      const int64_t plane = (window.batch * strides_[0]) + (z * strides_[1]);
      for (int64_t y = window.y.begin; y < window.y.end; ++y) {
        for (int64_t x = window.x.begin; x < window.x.end; x += kWidth) {
          const Rows rows = load_rows(plane + (y * strides_[2]) + x);
          const unsigned in_window = (1U << minimum<int64_t>(window.x.end - x, kWidth)) - 1;
          num_candidates += compress_store(candidates + num_candidates, rows, ~movemask(rows < 0) & in_window);
          if (num_candidates >= kMaxCandidates) measure();
        }
      }
      measure();
    }
    return count;
  }

  VoxelSearch<Real> search_;
  const Index* grid_;
  int64_t strides_[3];  // batch, z and y
  int64_t extent_;      // the offset past the last voxel
  int64_t num_points_;
  int64_t num_samples_;
};

}  // namespace

void voxel_query_cpu(Context& context, const VoxelQueryProblem& problem, const TensorView& indices) {
  const DenseTensor points(context, problem.inputs.points, problem.real);
  const DenseTensor queries(context, problem.inputs.queries, problem.real);
  const DenseRows grid(context, problem.inputs.index_grid);
  const int64_t num_samples = indices.sizes[1];
  double window_size = 1;
  for (int axis = 0; axis < 3; ++axis)
    window_size *= static_cast<double>(minimum((2 * problem.query_range[axis]) + 1, grid.view().sizes[axis + 1]));
  const Workers workers(context,
                        (static_cast<double>(indices.sizes[0]) * window_size) + static_cast<double>(indices.numel()));
  dispatch_real(problem.real, [&]<class Real>() {
    const VoxelSearch<Real> search(problem, points.view().as<Real>(), queries.view().as<Real>());
    dispatch_index(grid.view().dtype, [&]<class Index>() {
      workers.run_ranges(indices.sizes[0], [&](Range range, int /*worker*/) {
        const WindowScan<Real, Index> scan(search, grid.view(), points.view().sizes[0], num_samples);
        for (int64_t query = range.begin; query < range.end; ++query)
          scan.run(query, indices.as<int64_t>() + (query * num_samples));
      });
    });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
