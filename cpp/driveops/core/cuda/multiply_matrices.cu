// A batched GEMM for programs that have no cuBLAS. Each sum takes its terms in order, so results repeat.
#include <cmath>

#include "driveops/core/any_array.h"
#include "driveops/core/cuda/launch.cuh"
#include "driveops/core/cuda/shared_memory.cuh"
#include "driveops/core/cuda_services.h"

namespace driveops::gpu {
namespace {

// A block is a square of threads, each with kSums by kSums results that lie kSide apart.
constexpr int kSide = 16;
constexpr int kSums = 4;
constexpr int kTile = kSide * kSums;
static_assert(kSide * kSide == kBlockSize);

// kSide terms of a tile's rows and columns. The odd length spreads them over the banks.
template <class Real>
struct Stage {
  Real left[kTile][kSide + 1];
  Real right[kTile][kSide + 1];
};

template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    multiply_matrices_kernel(AnyTensor<3> left, AnyTensor<3> right, int64_t num_rows, int64_t num_columns,
                             int64_t depth, Real* result) {
  auto& stage = shared<Stage<Real>>();
  const int64_t tiles_across = ceil_div(num_columns, kTile);
  const int64_t tiles_down = ceil_div(num_rows, kTile);
  const int64_t matrix = blockIdx.x / tiles_across / tiles_down;
  const int64_t top = blockIdx.x / tiles_across % tiles_down * kTile;
  const int64_t first_column = blockIdx.x % tiles_across * kTile;
  const int x = threadIdx.x % kSide;
  const int y = threadIdx.x / kSide;

  Real sums[kSums * kSums] = {};
  for (int64_t first_term = 0; first_term < depth; first_term += kSide) {
    // Adjacent threads read adjacent terms, which is how deform_conv2d's forward pass stores both operands.
    const int64_t term = first_term + x;
    for (int line = y; line < kTile; line += kSide) {
      const int64_t row = top + line;
      const int64_t column = first_column + line;
      stage.left[line][x] = term < depth && row < num_rows ? left.real_at<Real>(matrix, row, term) : 0;
      stage.right[line][x] = term < depth && column < num_columns ? right.real_at<Real>(matrix, term, column) : 0;
    }
    __syncthreads();
    for (int step = 0; step < kSide; ++step) {
#pragma unroll
      for (int sum = 0; sum < kSums * kSums; ++sum) {
        sums[sum] = std::fma(stage.left[y + (sum / kSums * kSide)][step], stage.right[x + (sum % kSums * kSide)][step],
                             sums[sum]);
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int sum = 0; sum < kSums * kSums; ++sum) {
    const int64_t row = top + y + (sum / kSums * kSide);
    const int64_t column = first_column + x + (sum % kSums * kSide);
    if (row < num_rows && column < num_columns)
      result[(((matrix * num_rows) + row) * num_columns) + column] = sums[sum];
  }
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void multiply_matrices_cuda(const Context& context, const TensorView& result,
                                                   const TensorView& left, const TensorView& right) {
  const Dims& sizes = result.sizes;
  const Grid grid{sizes[0] * ceil_div(sizes[1], kTile) * ceil_div(sizes[2], kTile)};
  dispatch_real(result.dtype, [&]<class Real>() {
    launch(context, multiply_matrices_kernel<Real>, grid, AnyTensor<3>(left), AnyTensor<3>(right), sizes[1], sizes[2],
           left.sizes[2], result.as<Real>());
  });
}

}  // namespace driveops::gpu
