// An integer atomic gives each cell to its last pillar, so the result is repeatable. A contiguous canvas is then
// written once, by a gather. One with its channels last is cleared, and gets whole rows.
#include <type_traits>

#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/points/scatter_pillars/kernels.h"

namespace driveops::gpu {
namespace {

constexpr int kChannelsPerThread = 16;

// A cell holds the least claim, and kNoKey if it has no pillar. The function is its own inverse.
__device__ __forceinline__ uint32_t claim_of(int64_t row) { return static_cast<uint32_t>(kNoKey - 1 - row); }

// A thread per pillar. The backward pass repeats this step.
__global__ void __launch_bounds__(kBlockSize)
    scatter_pillars_forward_claim_kernel(PillarCells cells, int64_t num_rows, uint32_t* claims) {
  const int64_t row = thread_item();
  if (row >= num_rows) return;
  const PillarCell cell = cells[row];
  if (cell.inside) atomicMin(&claims[cells.in_batch(cell)], claim_of(row));
}

struct ClaimedCells {
  PillarCells cells;
  const uint32_t* claims;  // [B, H * W]
  int64_t num_rows;

  // Not inside if a later row has it.
  __device__ __forceinline__ PillarCell operator[](int64_t row) const {
    PillarCell cell = cells[row];
    cell.inside = cell.inside && claims[cells.in_batch(cell)] == claim_of(row);
    return cell;
  }
};

// `claims` has room for each cell of the batch.
ClaimedCells claim(const Context& context, const PillarCells& cells, int64_t num_rows, uint32_t* claims) {
  memset_async(context, claims, cells.count() * static_cast<int64_t>(sizeof(uint32_t)), 0xff);
  launch(context, scatter_pillars_forward_claim_kernel, thread_per_item(num_rows), cells, num_rows, claims);
  return {cells, claims, num_rows};
}

// A thread per cell and range of channels. `canvas` is a contiguous [B, C, cells].
template <class T>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    scatter_pillars_forward_planes_kernel(const T* features, int64_t row_stride, const uint32_t* claims,
                                          TensorView canvas) {
  const int64_t num_cells = canvas.sizes[2];
  const int64_t num_ranges = ceil_div(canvas.sizes[1], kChannelsPerThread);
  const int64_t range = thread_item() / num_cells;
  const int64_t sample = range / num_ranges;
  if (sample >= canvas.sizes[0]) return;
  const int64_t cell = thread_item() - (range * num_cells);
  const int64_t first = (range - (sample * num_ranges)) * kChannelsPerThread;
  const int count = minimum<int64_t>(kChannelsPerThread, canvas.sizes[1] - first);
  const uint32_t winner = claims[(sample * num_cells) + cell];
  const int64_t offset = winner == kNoKey ? 0 : (claim_of(winner) * row_stride) + first;
  T values[kChannelsPerThread];
#pragma unroll
  for (int step = 0; step < kChannelsPerThread; ++step)
    values[step] = load_pack_if<1>(winner != kNoKey && step < count, features, offset + step).values[0];
  T* target = canvas.as<T>() + (sample * canvas.strides[0]) + (first * num_cells) + cell;
#pragma unroll
  for (int step = 0; step < kChannelsPerThread; ++step) {
    if (step < count) target[step * num_cells] = values[step];
  }
}

// A warp per pillar. `canvas` is [B, C, cells] with its channels last.
template <class T>
__global__ void __launch_bounds__(kBlockSize)
    scatter_pillars_forward_rows_kernel(const T* features, int64_t row_stride, ClaimedCells cells, TensorView canvas) {
  const int64_t row = warp_item();
  if (row >= cells.num_rows) return;
  const PillarCell cell = cells[row];
  if (!cell.inside) return;
  T* target = canvas.as<T>() + (cell.sample * canvas.strides[0]) + (cell.index * canvas.strides[2]);
  for (int64_t channel = lane_index(); channel < canvas.sizes[1]; channel += kWarpSize)
    target[channel] = features[(row * row_stride) + channel];
}

// A warp per pillar. `canvas` is [B, C, cells].
template <class T>
__global__ void __launch_bounds__(kBlockSize)
    scatter_pillars_backward_kernel(TensorView canvas, ClaimedCells cells, T* grad_features) {
  const int64_t row = warp_item();
  if (row >= cells.num_rows) return;
  const PillarCell cell = cells[row];
  const int64_t offset = (cell.sample * canvas.strides[0]) + (cell.index * canvas.strides[2]);
  for (int64_t channel = lane_index(); channel < canvas.sizes[1]; channel += kWarpSize) {
    grad_features[(row * canvas.sizes[1]) + channel] =
        load_pack_if<1>(cell.inside, canvas.as<T>(), offset + (channel * canvas.strides[1])).values[0];
  }
}

// A copy needs only the size of its elements, so the half types share their kernels.
template <class Body>
void dispatch_size(DType dtype, const Body& body) {
  dispatch_floating(dtype,
                    [&]<class T>() { body.template operator()<std::conditional_t<sizeof(T) == 2, uint16_t, T>>(); });
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void scatter_pillars_cuda(Context& context, const TensorView& features, const TensorView& coords,
                                                 const TensorView& canvas) {
  const PillarCells cells(coords, canvas.sizes);
  const Scratch<uint32_t> claims(context, cells.count());
  const ClaimedCells claimed = claim(context, cells, coords.sizes[0], claims.data());
  const DenseRows dense(context, features);
  const TensorView& rows = dense.view();
  dispatch_size(canvas.dtype, [&]<class T>() {
    if (canvas.is_dense()) {
      const Grid grid = thread_per_item(cells.count() * ceil_div(canvas.sizes[1], kChannelsPerThread));
      launch(context, scatter_pillars_forward_planes_kernel<T>, grid, rows.as<T>(), rows.strides[0], claims.data(),
             by_cell(canvas));
      return;
    }
    clear_tensor(context, canvas);
    launch(context, scatter_pillars_forward_rows_kernel<T>, warp_per_item(claimed.num_rows), rows.as<T>(),
           rows.strides[0], claimed, by_cell(canvas));
  });
}

DRIVEOPS_CUDA_LAUNCHER void scatter_pillars_backward_cuda(Context& context, const TensorView& grad_output,
                                                          const TensorView& coords, const TensorView& grad_features) {
  const PillarCells cells(coords, grad_output.sizes);
  const Scratch<uint32_t> claims(context, cells.count());
  const ClaimedCells claimed = claim(context, cells, coords.sizes[0], claims.data());
  const DenseTensor canvas(context, grad_output, grad_output.dtype, layout_of_canvas(grad_output));
  dispatch_size(grad_output.dtype, [&]<class T>() {
    launch(context, scatter_pillars_backward_kernel<T>, warp_per_item(claimed.num_rows), by_cell(canvas.view()),
           claimed, grad_features.as<T>());
  });
}

}  // namespace driveops::gpu
