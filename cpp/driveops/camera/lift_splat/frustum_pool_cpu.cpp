// At one depth, the pixels of a column of an upright camera mostly share a cell. So a term of the row-pooling engine
// is a run of such points, which is summed in registers.
#include <bit>
#include <cstring>
#include <utility>

#include "driveops/camera/lift_splat/kernels.h"
#include "driveops/core/cpu/pairs.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/scatter_rows.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileBytes = 512 << 10;

// Columns that are visited together: they share cache lines of depth and cells, and their features stay in the cache.
constexpr int64_t kBandColumns = 16;

// Images are numbered through the batch. Features are [B, N, W, H, C]. Their rows and those of cells are dense,
// and depth is contiguous.
template <class T, class Index>
struct FrustumPoints {
  [[nodiscard]] DRIVEOPS_INLINE const Index* cells_of(int64_t image, int64_t bin, int64_t x) const {
    return cells.as<Index>() + (image / sizes.num_cameras * cells.strides[0]) +
           (image % sizes.num_cameras * cells.strides[1]) + (bin * cells.strides[2]) + x;
  }
  [[nodiscard]] DRIVEOPS_INLINE int64_t point_of(int64_t image, int64_t bin, int64_t x) const {
    return (((image * sizes.num_depths) + bin) * sizes.height * sizes.width) + x;
  }
  [[nodiscard]] DRIVEOPS_INLINE const T* feats_of(int64_t image, int64_t x) const {
    return feats.as<T>() + (image / sizes.num_cameras * feats.strides[0]) +
           (image % sizes.num_cameras * feats.strides[1]) + (x * feats.strides[2]);
  }

  FrustumSizes sizes;
  TensorView cells;
  TensorView feats;
  const RealOf<T>* depth;
};

// Calls `body(points)`.
template <class Body>
void with_points(Context& context, const FrustumProblem& problem, const Body& body) {
  const DenseRows feats(context, problem.feats.permuted({0, 1, 3, 2, 4}));
  const DenseRows cells(context, problem.cells);
  const DenseTensor depth(context, problem.depth, real_dtype(problem.feats.dtype));
  dispatch_floating(problem.feats.dtype, [&]<class T>() {
    dispatch_index(problem.cells.dtype, [&]<class Index>() {
      body(FrustumPoints<T, Index>{problem.sizes, cells.view(), feats.view(), depth.view().as<RealOf<T>>()});
    });
  });
}

Workers workers_for(Context& context, const FrustumSizes& sizes, const TensorView& written) {
  return {context, (static_cast<double>(sizes.num_points()) * static_cast<double>(sizes.num_channels + 16)) +
                       static_cast<double>(written.numel())};
}

// A bit for each of `count` cells, at most a band's, that differs from the one in the other row.
template <class Index>
DRIVEOPS_INLINE unsigned changes(const Index* row, const Index* other, int64_t count) {
  using Alike = std::conditional_t<sizeof(Index) == sizeof(float), float, double>;
  unsigned bits = 0;
  int64_t x = 0;
  for (; x + kLanes<Alike> <= count; x += kLanes<Alike>) {
    bits |= set_lanes(load_word<Mask<Alike>>(row + x) != load_word<Mask<Alike>>(other + x)) << x;
  }
  for (; x < count; ++x) bits |= (row[x] != other[x] ? 1U : 0U) << x;
  return bits;
}

// Points one below another. The term's source is the first one's place in depth.
template <class T>
struct Run {
  const T* feats;
  int64_t count;
};

template <class T, class Index>
void pool(const Workers& workers, const FrustumPoints<T, Index>& points, const TensorView& output) {
  using Real = RealOf<T>;
  const FrustumSizes sizes = points.sizes;
  const Partition bands{sizes.width, kBandColumns};
  const int64_t cell_step = points.cells.strides[3];
  const int64_t feat_step = points.feats.strides[3];

  const auto list_terms = [=, &points](int64_t item, const auto& emit) DRIVEOPS_INLINE_LAMBDA {
    const int64_t bin = item % sizes.num_depths;
    const int64_t image = item / sizes.num_depths / bands.count();
    const Range band = bands[item / sizes.num_depths % bands.count()];
    const Index* cells = points.cells_of(image, bin, band.begin);
    const T* feats = points.feats_of(image, band.begin);
    const int64_t batch = image / sizes.num_cameras;
    const int64_t point = points.point_of(image, bin, band.begin);
    int64_t firsts[kBandColumns] = {};  // the row in which each column's run began
    for (int64_t y = 1; y <= sizes.height; ++y, cells += cell_step) {
      prefetch(cells + points.cells.strides[2]);  // for the next depth, since the processor follows no band
      unsigned ended = y < sizes.height ? changes(cells, cells + cell_step, band.size()) : (1U << band.size()) - 1;
      for (; ended != 0; ended &= ended - 1) {
        const int x = std::countr_zero(ended);
        const int64_t first = std::exchange(firsts[x], y);
        if (!in_range(cells[x], sizes.num_cells)) continue;
        emit(batch, cells[x], point + (first * sizes.width) + x,
             Run<T>{feats + (x * points.feats.strides[2]) + (first * feat_step), y - first});
      }
    }
  };
  const auto add = [=, all_depths = points.depth](auto term, auto /*upcoming*/, Real* sum) DRIVEOPS_INLINE_LAMBDA {
    for_each_span<T>(sizes.num_channels, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      Vec<T> sums[kVectors] = {};
      const Real* depth = all_depths + term.source;
      const T* row = term.weight.feats + first;
      for (int64_t index = 0; index < term.weight.count; ++index) {
        const Vec<T> weight = broadcast(depth[index * sizes.width]);
#pragma GCC unroll 4
        for (int vector = 0; vector < kVectors; ++vector) {
          sums[vector] =
              multiply_add(weight, load(row + (index * feat_step) + (vector * kLanes<T>), count), sums[vector]);
        }
      }
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        Real* target = sum + first + (vector * kLanes<T>);
        store(target, load(target) + sums[vector]);
      }
    });
  };
  workers.map_pages(output);
  RowScatter<T, Run<T>>(workers, output.flattened(2).permuted({0, 2, 1}), kTileBytes)
      .run(sizes.num_images() * bands.count() * sizes.num_depths, list_terms, add);
}

// A task owns a band of columns of one image, and takes each through all depths. `grid` is [B, cells, C].
template <class T, class Index>
void differentiate(const Workers& all_workers, const FrustumPoints<T, Index>& points, const T* grid,
                   const FrustumGradients& gradients) {
  using Real = RealOf<T>;
  const FrustumSizes sizes = points.sizes;
  const bool needs_feats = gradients.feats.numel() > 0;
  const bool needs_depth = gradients.depth.numel() > 0;
  const int64_t pitch = round_up(sizes.num_channels, kLanes<T>);
  const Partition bands{sizes.width, std::min(kBandColumns, all_workers.split(sizes.width, sizes.num_images()).step)};
  const Workers workers = all_workers.limited_to(sizes.num_images() * bands.count());
  const PerWorker<Real> all_sums(workers, needs_feats ? sizes.height * pitch : 0);
  workers.run(sizes.num_images() * bands.count(), [&, sizes, pitch, needs_feats, needs_depth](int64_t task,
                                                                                              int worker) {
    const int64_t image = task / bands.count();
    const Range band = bands[task % bands.count()];
    const T* own_grid = grid + (image / sizes.num_cameras * sizes.num_cells * sizes.num_channels);
    const AnyArray grad_depth(gradients.depth);
    const int64_t cell_step = points.cells.strides[3];
    const int64_t feat_step = points.feats.strides[3];
    Real* sums = all_sums[worker];
    for (int64_t x = band.begin; x < band.end; ++x) {
      if (needs_feats) std::memset(sums, 0, sizes.height * pitch * sizeof(Real));
      const T* feats = points.feats_of(image, x);
      for (int64_t bin = 0; bin < sizes.num_depths; ++bin) {
        const Index* cells = points.cells_of(image, bin, x);
        int64_t point = points.point_of(image, bin, x);
        for (int64_t y = 0; y < sizes.height; ++y, point += sizes.width) {
          Vec<T> dot{};
          if (const Index cell = cells[y * cell_step]; in_range(cell, sizes.num_cells)) {
            const T* gradient = own_grid + (cell * sizes.num_channels);
            const Vec<T> weight = broadcast(points.depth[point]);
            for_each_vector<T>(sizes.num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
              const Vec<T> upstream = load(gradient + first, count);
              if (needs_depth) dot = multiply_add(upstream, load(feats + (y * feat_step) + first, count), dot);
              if (needs_feats) accumulate(sums + (y * pitch) + first, weight, upstream);
            });
          }
          if (needs_depth) grad_depth.set(point, sum_lanes(dot));
        }
      }
      if (!needs_feats) continue;
      const T* column = gradients.feats.as<T>() + (((image * sizes.height * sizes.width) + x) * sizes.num_channels);
      copy_matrix({column, sizes.width * sizes.num_channels, 1}, {sums, pitch, 1}, sizes.height, sizes.num_channels);
    }
  });
}

}  // namespace

void frustum_pool_cpu(Context& context, const FrustumProblem& problem, const TensorView& output) {
  with_points(context, problem,
              [&](const auto& points) { pool(workers_for(context, problem.sizes, output), points, output); });
}

void frustum_pool_backward_cpu(Context& context, const FrustumProblem& problem, const TensorView& grad_output,
                               const FrustumGradients& gradients) {
  const DenseTensor grid(context, grad_output, grad_output.dtype, Layout::kChannelsLast);
  with_points(context, problem, [&]<class T, class Index>(const FrustumPoints<T, Index>& points) {
    differentiate(workers_for(context, problem.sizes, gradients.feats), points, grid.view().as<T>(), gradients);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
