// BEV pooling as a scatter-add of rows into cells. The backward pass is a gather, from a channels-last copy of the
// gradient unless the rows are few.
#include <algorithm>

#include "driveops/camera/bev_pool/kernels.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/scatter_add.h"
#include "driveops/core/cpu/stream.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Neighbouring rows land in neighbouring cells, so larger tiles read longer runs of feats.
constexpr int64_t kTileBytes = 1 << 20;
constexpr int64_t kBlockRows = 2048;  // of a task of the backward pass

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
      .run_single_terms(feats.sizes[0], list_terms, add);
}

// Finds the cells of at most kBlockRows, or null for a row outside. `grid` is [B, C, cells].
template <class Index>
void find_sources(const TensorView& grid, const BevCells<Index> cells, Range rows, const char** sources) {
  const char* data = grid.as<char>();
  const int64_t batch_bytes = grid.strides[0] * dtype_bytes(grid.dtype);
  const int64_t cell_bytes = grid.strides[2] * dtype_bytes(grid.dtype);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const BevCell cell = cells[row];
    *sources++ = cell.inside ? data + (cell.batch * batch_bytes) + (cell.index * cell_bytes) : nullptr;
  }
}

template <class Element>
void gather_strided(const char* const* sources, int64_t count, int64_t num_channels, int64_t stride, char* rows) {
  for (int64_t row = 0; row < count; ++row) {
    const auto* source = reinterpret_cast<const Element*>(sources[row]);
    Element* target = reinterpret_cast<Element*>(rows) + (row * num_channels);
    for (int64_t channel = 0; channel < num_channels; ++channel)
      target[channel] = source == nullptr ? Element{} : source[channel * stride];
  }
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
  const TensorView by_cell = grid.view().flattened(2);
  const int64_t num_channels = grad_feats.sizes[1];
  const int64_t row_bytes = num_channels * dtype_bytes(grad_feats.dtype);
  const bool streams = is_streamed(grad_feats);
  const Workers workers(context, static_cast<double>(grad_feats.numel()));
  const Partition blocks{grad_feats.sizes[0], std::min(kBlockRows, workers.split(grad_feats.sizes[0]).step)};
  workers.run(blocks.count(), [&](int64_t block, int) {
    const Range rows = blocks[block];
    const char* sources[kBlockRows];
    dispatch_index(coords.dtype, [&]<class Index>() {
      find_sources(by_cell, BevCells<Index>(coords, grad_output.sizes), rows, sources);
    });
    char* target = grad_feats.as<char>() + (rows.begin * row_bytes);
    if (by_cell.strides[1] == 1) return gather_rows(target, sources, rows.size(), row_bytes, streams);
    dispatch_floating(grad_feats.dtype, [&]<class T>() {
      gather_strided<T>(sources, rows.size(), num_channels, by_cell.strides[1], target);
    });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
