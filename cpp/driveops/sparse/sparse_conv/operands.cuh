// The GEMM's operands as its kernels read them: in place if they are aligned, and otherwise a padded copy.
#pragma once

#include <cstdint>

#include "driveops/core/memory.h"
#include "driveops/sparse/sparse_conv/warp_tiles.cuh"

namespace driveops::gpu {

template <class T>
struct PackedRows {
  template <int kWidth>
  [[nodiscard]] __device__ __forceinline__ Pack<T, kWidth> load(int64_t row, int64_t column) const {
    return load_pack_if<kWidth>(has(row, column), data, offset(row, column));
  }

  // A negative row is none.
  [[nodiscard]] __device__ __forceinline__ bool has(int64_t row, int64_t column) const {
    return row >= 0 && column < num_columns;
  }
  [[nodiscard]] __device__ __forceinline__ int64_t offset(int64_t row, int64_t column) const {
    return (row * pitch) + column;
  }

  T* data;
  int64_t pitch;
  int num_columns;  // with the padding
};

// A matrix whose rows are aligned for an Arithmetic: the tensor itself if they are, and otherwise zero-padded scratch.
class PackedMatrix {
 public:
  PackedMatrix(Context& context, const TensorView& tensor, Arithmetic arithmetic);

  template <class T>
  [[nodiscard]] PackedRows<T> rows() const {
    const TensorView& view = is_scratch() ? scratch_.view() : tensor_;
    return {view.as<T>(), view.strides[0], num_columns_};
  }

  void read() const;
  void write() const;

 private:
  [[nodiscard]] bool is_scratch() const { return scratch_.view().numel() > 0; }

  Context& context_;
  TensorView tensor_;
  int num_columns_;
  ScratchTensor scratch_;
};

// The input channels that a lane loads at once, and that its warp multiplies in one step.
template <class M>
inline constexpr int kLaneDepth = M::kIsMma ? kCopyWidth<typename M::Element> : kPackWidth;
template <class M>
inline constexpr int kStepDepth = M::kIsMma ? kQuadSize * kLaneDepth<M> : kPackWidth;

// The GEMM's B operand: a matrix for each kernel offset, addressed in 32 bits. A column is an output channel.
struct WeightSlices {
  template <class T>
  [[nodiscard]] __device__ __forceinline__ const T* at_offset(int64_t kernel_offset) const {
    return static_cast<const T*>(data) + (kernel_offset * offset_stride);
  }

  // Of a pack of kWidth along the contiguous axis. Columns past the last are clamped, since their sums are dropped.
  template <class M, Major kMajor, int kWidth>
  [[nodiscard]] __device__ __forceinline__ uint32_t offset(int column, uint32_t channel) const {
    if constexpr (kMajor == Major::kColumns) {
      return (channel * line_stride) + minimum(column, num_columns - kWidth);
    } else {
      return (minimum(column, num_columns - 1) * line_stride) + (channel / kStepDepth<M> * step_stride) +
             (channel % kStepDepth<M>);
    }
  }

  const void* data;
  int64_t offset_stride;
  uint32_t line_stride;  // of the axis that is not contiguous
  uint32_t step_stride;  // of kStepDepth channels, where those are contiguous
  int num_columns;       // with the padding, if any
  Major layout;
};

// An [O, K, C] weight, whose channels are padded as the rows of a PackedMatrix are.
class PackedWeight {
 public:
  PackedWeight(Context& context, const TensorView& weight, Arithmetic arithmetic);

  [[nodiscard]] const WeightSlices& slices() const { return slices_; }

 private:
  ScratchTensor scratch_;
  WeightSlices slices_;
};

}  // namespace driveops::gpu
