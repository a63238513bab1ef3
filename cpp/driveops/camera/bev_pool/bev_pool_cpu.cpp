// BEV pooling as a scatter-add of rows into cells. The backward pass is a gather, from a channels-last copy of the
// gradient unless the rows are few.
#include <algorithm>
#include <cstring>

#include "driveops/camera/bev_pool/kernels.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/scatter_add.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Neighbouring rows land in neighbouring cells, so larger tiles read longer runs of feats.
constexpr int64_t kTileBytes = 1 << 20;

template <class T, class Index>
void scatter_add(Context& context, const TensorView& feats, const BevCells<Index> cells, const TensorView& output) {
  const int64_t num_channels = feats.sizes[1];
  const T* rows = feats.as<T>();
  const int64_t row_stride = feats.strides[0];
  const Workers workers(context, static_cast<double>(feats.numel() + output.numel()));
  workers.map_pages(output);

  const auto list_terms = [=](int64_t row, const auto& emit) DRIVEOPS_INLINE_LAMBDA {
    const BevCell cell = cells[row];
    if (cell.inside) emit(cell.batch, cell.index, row, Unweighted{});
  };
  const auto add = [=](auto term, auto upcoming, RealOf<T>* sum) DRIVEOPS_INLINE_LAMBDA {
    const T* row = rows + (term.source * row_stride);
    const T* upcoming_row = rows + (upcoming.source * row_stride);
    for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      prefetch(upcoming_row + first);
      store(sum + first, load(sum + first) + load(row + first, count));
    });
  };
  RowScatterAdd<T, Unweighted>(workers, output.flattened(2).permuted({0, 2, 1}), kTileBytes)
      .run(feats.sizes[0], list_terms, add, feats.sizes[0]);
}

// `grid` is [B, C, D, H, W], with its last three axes evenly spaced together.
template <class T, class Index, class Stride>
void gather_cells(const Workers& workers, const TensorView& grid, Stride channel_stride, const BevCells<Index> cells,
                  const TensorView& grad_feats) {
  const int64_t num_channels = grad_feats.sizes[1];
  const int64_t cell_stride = grid.flattened(2).strides[2];
  workers.run_ranges(grad_feats.sizes[0], [&](Range rows, int) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      T* target = grad_feats.as<T>() + (row * num_channels);
      const BevCell cell = cells[row];
      if (!cell.inside) {
        std::memset(static_cast<void*>(target), 0, num_channels * sizeof(T));
        continue;
      }
      const T* source = grid.as<T>() + (cell.batch * grid.strides[0]) + (cell.index * cell_stride);
      for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        store(target + first, load_channels(source, channel_stride, first, count), count);
      });
    }
  });
}

}  // namespace

void bev_pool_cpu(Context& context, const TensorView& feats, const TensorView& coords, const TensorView& output) {
  const DenseRows rows(context, feats);
  dispatch_floating(feats.dtype, [&]<class T>() {
    dispatch_index(coords.dtype, [&]<class Index>() {
      scatter_add<T>(context, rows.view(), BevCells<Index>(coords, output.sizes), output);
    });
  });
}

void bev_pool_backward_cpu(Context& context, const TensorView& grad_output, const TensorView& coords,
                           const TensorView& grad_feats) {
  const DenseTensor grid(context, grad_output, grad_output.dtype, layout_to_gather_from(grad_output, grad_feats));
  const Workers workers(context, static_cast<double>(grad_feats.numel()));
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    dispatch_index(coords.dtype, [&]<class Index>() {
      dispatch_stride(grid.view().strides[1], grad_output.sizes[1], [&](auto stride) {
        gather_cells<T>(workers, grid.view(), stride, BevCells<Index>(coords, grad_output.sizes), grad_feats);
      });
    });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
