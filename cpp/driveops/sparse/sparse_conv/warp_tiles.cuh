// What the convolution's kernels share. A warp sums a tile of 32 rows and 16, 32 or 64 columns in its registers, and
// its lanes read their factors straight from memory: there is no shared memory, and no barrier.
#pragma once

#include <cstdint>

#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/tensor_cores.cuh"
#include "driveops/core/memory.h"

namespace driveops::gpu {

inline constexpr int kQuadSize = 4;  // lanes that have the same rows
inline constexpr int kNumQuads = kWarpSize / kQuadSize;
inline constexpr int kRowsPerLane = kWarpSize / kNumQuads;
inline constexpr int kTileBlockSize = 2 * kWarpSize;  // small, so that a few thousand sites reach every multiprocessor
inline constexpr int kBusyWarps = 16;                 // of a multiprocessor

// Half types multiply on tensor cores. Where they cannot, they are widened first.
template <class T>
inline constexpr bool kUsesTensorCores = sizeof(T) == 2;

__device__ __forceinline__ int quad_index() { return lane_index() / kQuadSize; }
__device__ __forceinline__ int quad_member() { return lane_index() % kQuadSize; }

inline Grid warp_per_tile(int64_t num_tiles) {
  return {ceil_div(num_tiles * kWarpSize, kTileBlockSize), kTileBlockSize};
}
__device__ __forceinline__ int64_t tile_index() {
  return ((int64_t{blockIdx.x} * kTileBlockSize) + threadIdx.x) / kWarpSize;
}

// Which of a tile's columns is a lane's `place`. The packs of a quad are adjacent.
__device__ __forceinline__ int column_of(int member, int place) {
  return (((place / kPackWidth * kQuadSize) + member) * kPackWidth) + (place % kPackWidth);
}

// sums[i] += factor * pack[i]
template <class Real>
__device__ __forceinline__ void add_multiple(Real* sums, Real factor, const Pack<Real, kPackWidth>& pack) {
#pragma unroll
  for (int index = 0; index < kPackWidth; ++index) sums[index] = std::fma(factor, pack.values[index], sums[index]);
}

// The widest tile that `num_columns` fill more than half of.
inline int tile_width_for(int64_t num_columns, DType dtype) {
  return dtype == DType::kFloat64 || num_columns <= 16 ? 16 : num_columns <= 32 ? 32 : 64;
}

// Calls `body.template operator()<T, kColumns>()`, with the columns that one lane has of a tile.
template <class Body>
void dispatch_tiles(DType dtype, int tile_width, const Body& body) {
  dispatch_floating(dtype, [&]<class T>() {
    if constexpr (!std::is_same_v<T, double>) {
      if (tile_width == 64) return body.template operator()<T, 16>();
      if (tile_width == 32) return body.template operator()<T, 8>();
    }
    return body.template operator()<T, 4>();
  });
}

template <class T>
struct PackedRows {
  T* data;
  int64_t pitch;
  int64_t num_columns;  // with the padding
};

// A matrix in `dtype` whose rows are whole, aligned packs of 16 bytes or more: the tensor itself if it is one, and
// otherwise scratch with zeros after each row.
class PackedMatrix {
 public:
  PackedMatrix(Context& context, const TensorView& tensor, DType dtype)
      : context_(context),
        tensor_(tensor),
        num_columns_(round_up(tensor.sizes[1], pack_width(dtype))),
        scratch_(context, dtype, {fits(tensor, dtype) ? 0 : tensor.sizes[0], num_columns_}) {}

  template <class T>
  [[nodiscard]] PackedRows<T> rows() const {
    const TensorView& view = is_scratch() ? scratch_.view() : tensor_;
    return {view.as<T>(), view.strides[0], num_columns_};
  }

  void read() const {
    if (!is_scratch()) return;
    if (num_columns_ != tensor_.sizes[1]) clear_tensor(context_, scratch_.view());
    copy_tensor(context_, unpadded(), tensor_);
  }

  void write() const {
    if (is_scratch()) copy_tensor(context_, tensor_, unpadded());
  }

 private:
  static int64_t pack_width(DType dtype) { return maximum<int64_t>(16 / dtype_bytes(dtype), kPackWidth); }

  static bool fits(const TensorView& tensor, DType dtype) {
    const int64_t width = pack_width(dtype);
    return tensor.dtype == dtype && tensor.strides[1] == 1 && tensor.sizes[1] % width == 0 &&
           tensor.strides[0] % width == 0 &&
           reinterpret_cast<uintptr_t>(tensor.data) % (width * dtype_bytes(dtype)) == 0;
  }

  [[nodiscard]] bool is_scratch() const { return scratch_.view().numel() > 0; }

  [[nodiscard]] TensorView unpadded() const {
    return {scratch_.view().data, scratch_.view().dtype, tensor_.sizes, scratch_.view().strides};
  }

  Context& context_;
  TensorView tensor_;
  int64_t num_columns_;
  ScratchTensor scratch_;
};

}  // namespace driveops::gpu
