// Frustum pooling as a scatter-add fused with the outer product of depth and features. At one depth, the pixels of a
// column of an upright camera mostly share a cell. So a term is a run of such points, which is summed in registers.
#include <bit>
#include <cstring>
#include <utility>

#include "driveops/camera/lift_splat/kernels.h"
#include "driveops/core/cpu/pairs.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/scatter_add.h"
#include "driveops/core/cpu/weighted_rows.h"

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

constexpr int64_t kMaxRun = 32;
constexpr int64_t kShortRun = 4;  // which does not repay a call

// For each of `count` columns, a bit for each of `height` rows, at most kMaxRun, that is the last of a run.
template <class Index>
DRIVEOPS_INLINE void find_run_ends(const Index* cells, int64_t step, int64_t height, int64_t count, Index* ends) {
  const auto scan = [&]<class Lanes>(int64_t x) DRIVEOPS_INLINE_LAMBDA {
    Lanes bits = Lanes{} + 1;
    auto below = load_word<Lanes>(cells + ((height - 1) * step) + x);
    for (int64_t y = height - 2; y >= 0; --y) {
      const auto row = load_word<Lanes>(cells + (y * step) + x);
      bits = row != below ? (bits << 1) | 1 : bits << 1;
      below = row;
    }
    std::memcpy(ends + x, &bits, sizeof(bits));
  };
  using Bits = std::make_unsigned_t<Index>;
  constexpr int kCount = kVectorBytes / sizeof(Index);
  if (count < kCount) {
    for (int64_t x = 0; x < count; ++x) scan.template operator()<Bits>(x);
    return;
  }
  for (int64_t x = 0; x < count; x += kCount)
    scan.template operator()<VectorOf<Bits, kCount>>(minimum(x, count - kCount));
}

// Points one below another. The term's source is the first one's offset in depth.
template <class T>
struct Run {
  const T* feats;
  int64_t count;
};

template <class T>
struct RunRows {
  [[nodiscard]] DRIVEOPS_INLINE RealOf<T> weight(int64_t index) const { return depth[index * depth_step]; }
  [[nodiscard]] DRIVEOPS_INLINE const T* row(int64_t index) const { return feats + (index * feat_step); }

  const RealOf<T>* depth;
  int64_t depth_step;
  const T* feats;
  int64_t feat_step;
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
    for (int64_t top = 0; top < sizes.height; top += kMaxRun) {
      const int64_t height = minimum(sizes.height - top, kMaxRun);
      // For a later depth, since the hardware prefetcher follows no band of a wider image.
      for (int64_t y = top; sizes.width > kBandColumns && y < top + height; ++y) {
        __builtin_prefetch(cells + (y * cell_step) + (2 * points.cells.strides[2]) + band.size() - 1);
        __builtin_prefetch(cells + (y * cell_step) + (2 * points.cells.strides[2]));
      }
      Index ends[kBandColumns];
      find_run_ends(cells + (top * cell_step), cell_step, height, band.size(), ends);
      for (int64_t x = 0; x < band.size(); ++x) {
        int64_t end = top;
        for (auto bits = static_cast<uint32_t>(ends[x]); bits != 0; bits &= bits - 1) {
          const int64_t first = std::exchange(end, top + std::countr_zero(bits) + 1);
          const Index cell = cells[(first * cell_step) + x];
          if (!in_range(cell, sizes.num_cells)) {
            if (is_bad_cell(cell, sizes)) refuse_cell(cell, sizes.num_cells);
            continue;
          }
          emit(batch, cell, point + (first * sizes.width) + x,
               Run<T>{feats + (x * points.feats.strides[2]) + (first * feat_step), end - first});
        }
      }
    }
  };
  const auto add = [=, depth = points.depth](auto term, auto upcoming, Real* sum) DRIVEOPS_INLINE_LAMBDA {
    const RunRows<T> rows{depth + term.source, sizes.width, term.weight.feats, feat_step};
    if (term.weight.count <= kShortRun) {
      for (int64_t index = 0; index < term.weight.count; ++index) {
        const Vec<T> weight = broadcast(rows.weight(index));
        for_each_vector<T>(sizes.num_channels,
                           [&, row = rows.row(index)](int64_t first, auto count)
                               DRIVEOPS_INLINE_LAMBDA { accumulate(sum + first, weight, load(row + first, count)); });
      }
      return;
    }
    for (int64_t index = 0; index < upcoming.weight.count; ++index)
      prefetch(depth + upcoming.source + (index * sizes.width));
    add_weighted_rows<T>(sum, sizes.num_channels, rows, term.weight.count);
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
