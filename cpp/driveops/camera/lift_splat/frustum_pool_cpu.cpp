// Frustum pooling as a scatter-add fused with the outer product of depth and features. At one depth, the pixels of a
// column of an upright camera mostly share a cell. So a term is a run of such points, which is summed in registers.
#include <bit>
#include <cstring>
#include <utility>

#include "driveops/camera/lift_splat/kernels.h"
#include "driveops/core/cpu/pairs.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/scatter_add.h"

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

// A bit for each of `count` cells, at most a band's, that differs from the one in the other row.
template <class Index>
DRIVEOPS_INLINE unsigned changes(const Index* row, const Index* other, int64_t count) {
  using Alike = std::conditional_t<sizeof(Index) == sizeof(float), float, double>;
  unsigned bits = 0;
  int64_t x = 0;
  for (; x + kLanes<Alike> <= count; x += kLanes<Alike>) {
    bits |= movemask(load_word<Mask<Alike>>(row + x) != load_word<Mask<Alike>>(other + x)) << x;
  }
  for (; x < count; ++x) bits |= (row[x] != other[x] ? 1U : 0U) << x;
  return bits;
}

// Points one below another. The term's source is the first one's offset in depth.
template <class T>
struct Run {
  const T* feats;
  int64_t count;
};

template <class T, class Index>
void scatter_add(const Workers& workers, const FrustumPoints<T, Index>& points, const TensorView& output) {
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
      prefetch(cells + points.cells.strides[2]);  // for the next depth, since the hardware prefetcher follows no band
      unsigned ended = y < sizes.height ? changes(cells, cells + cell_step, band.size()) : (1U << band.size()) - 1;
      for (; ended != 0; ended &= ended - 1) {
        const int x = std::countr_zero(ended);
        const int64_t first = std::exchange(firsts[x], y);
        if (!in_range(cells[x], sizes.num_cells)) {
          if (is_bad_cell(cells[x], sizes)) refuse_cell(cells[x], sizes.num_cells);
          continue;
        }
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
  RowScatterAdd<T, Run<T>>(workers, output.flattened(2).permuted({0, 2, 1}), kTileBytes)
      .run(sizes.num_images() * bands.count() * sizes.num_depths, list_terms, add, sizes.num_points());
}

}  // namespace

void frustum_pool_cpu(Context& context, const FrustumProblem& problem, const TensorView& output) {
  const DenseRows feats(context, problem.feats.permuted({0, 1, 3, 2, 4}));
  const DenseRows cells(context, problem.cells);
  const DenseTensor depth(context, problem.depth, real_dtype(problem.feats.dtype));
  const Workers workers(context, problem.sizes.operations() + static_cast<double>(output.numel()));
  dispatch_floating(problem.feats.dtype, [&]<class T>() {
    dispatch_index(problem.cells.dtype, [&]<class Index>() {
      scatter_add<T, Index>(workers, {problem.sizes, cells.view(), feats.view(), depth.view().as<RealOf<T>>()}, output);
    });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
