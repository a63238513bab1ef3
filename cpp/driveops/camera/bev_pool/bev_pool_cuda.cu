// BEV pooling as a scatter-add of rows into cells. The backward pass is a gather, from a channels-last copy of the
// gradient unless the rows are few.
#include <algorithm>

#include "driveops/camera/bev_pool/kernels.h"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/divisor.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/scatter_add.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

constexpr int kPacksPerThread = 4;  // in flight at once
constexpr int64_t kDropped = -1;

// A thread per row writes its target in the scatter-add.
template <class Index>
__global__ void __launch_bounds__(kBlockSize)
    bev_pool_forward_indices_kernel(BevCells<Index> cells, int64_t num_rows, int64_t cells_per_sample,
                                    uint32_t* targets) {
  const int64_t row = thread_item();
  if (row >= num_rows) return;
  const BevCell cell = cells[row];
  targets[row] = cell.inside ? static_cast<uint32_t>((cell.batch * cells_per_sample) + cell.index) : kNoKey;
}

// A block per `block_rows` rows of the gradient: a thread per row looks its cell up, and a thread per pack copies.
// `grid` is [B, C, cells].
template <class T, int kWidth, class Index>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    bev_pool_backward_kernel(TensorView grid, BevCells<Index> cells, int64_t num_rows, int block_rows,
                             FastDivisor row_packs, T* grad_feats) {
  auto* offsets = reinterpret_cast<int64_t*>(dynamic_shared());
  const int64_t first_row = int64_t{blockIdx.x} * block_rows;
  const int own_rows = minimum<int64_t>(block_rows, num_rows - first_row);
  if (thread_index() < own_rows) {
    const BevCell cell = cells[first_row + thread_index()];
    offsets[thread_index()] = cell.inside ? (cell.batch * grid.strides[0]) + (cell.index * grid.strides[2]) : kDropped;
  }
  __syncthreads();

  T* target = grad_feats + (first_row * grid.sizes[1]);
  const unsigned num_packs = own_rows * row_packs.value();
  for (unsigned first = threadIdx.x; first < num_packs; first += kPacksPerThread * kBlockSize) {
    Pack<T, kWidth> packs[kPacksPerThread];
#pragma unroll
    for (int step = 0; step < kPacksPerThread; ++step) {
      const unsigned pack = minimum(first + (step * kBlockSize), num_packs - 1);
      const int64_t offset = offsets[pack / row_packs];
      const int64_t channel_step = kWidth > 1 ? kWidth : grid.strides[1];
      packs[step] = load_pack_if<kWidth>(offset != kDropped, grid.as<T>(), offset + (pack % row_packs * channel_step));
    }
#pragma unroll
    for (int step = 0; step < kPacksPerThread; ++step) {
      const int64_t pack = first + (step * kBlockSize);
      if (pack < num_packs) store_pack(target + (pack * kWidth), packs[step]);
    }
  }
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void bev_pool_cuda(Context& context, const TensorView& feats, const TensorView& coords,
                                          const TensorView& output) {
  const TensorView grid = output.flattened(2);
  const int64_t num_rows = feats.sizes[0];
  const RowScatterAdd scatter(context, "bev_pool", grid, num_rows, RowScatterAdd::Fields::kRowsOnly);
  dispatch_index(coords.dtype, [&]<class Index>() {
    launch(context, bev_pool_forward_indices_kernel<Index>, thread_per_item(num_rows),
           BevCells<Index>(coords, output.sizes), num_rows, grid.sizes[2], scatter.rows());
  });
  scatter.run(DenseRows(context, feats).view());
}

DRIVEOPS_CUDA_LAUNCHER void bev_pool_backward_cuda(Context& context, const TensorView& grad_output,
                                                   const TensorView& coords, const TensorView& grad_feats) {
  const DenseTensor dense(context, grad_output, grad_output.dtype,
                          layout_to_gather_from(grad_output, grad_feats, tuned("bev_pool_grid_ratio_to_copy")));
  const TensorView grid = dense.view().flattened(2);
  dispatch_packs(grid.dtype, is_packable(grid, 1), [&]<class T, int kWidth>() {
    dispatch_index(coords.dtype, [&]<class Index>() {
      const int64_t num_rows = grad_feats.sizes[0];
      const int64_t row_packs = grid.sizes[1] / kWidth;
      const int64_t block_rows = std::clamp<int64_t>(tuned("bev_pool_gather_block_packs") / row_packs, 1, kBlockSize);
      const Grid blocks{ceil_div(num_rows, block_rows), kBlockSize, block_rows * static_cast<int64_t>(sizeof(int64_t))};
      launch(context, bev_pool_backward_kernel<T, kWidth, Index>, blocks, grid,
             BevCells<Index>(coords, grad_output.sizes), num_rows, block_rows, FastDivisor(row_packs),
             grad_feats.as<T>());
    });
  });
}

}  // namespace driveops::gpu
