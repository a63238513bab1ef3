// Output-stationary implicit GEMM: what the direct and the staged kernel share. GEMM rows are outputs, columns are
// output channels, and the reduction runs over kernel offsets and input channels. A warp accumulates 32 outputs in
// registers. It skips the kernel offsets that none of them has, and multiplies zeros for the other missing entries. The
// features' gradient is the same GEMM on the inverse rulebook, so no sum needs atomics.
//
// The gather is fused. The Context's GEMM would need an im2col buffer of 27 times the features for a 3x3x3 kernel, and
// by the count of bytes, writing and reading that takes longer than this kernel. It would also round half results
// twice.
#pragma once

#include <cstdint>

#include "driveops/sparse/rulebook.h"
#include "driveops/sparse/sparse_conv/operands.cuh"

namespace driveops::gpu {

inline constexpr int kMaskOffsets = 32;  // kernel offsets in one bitmask

template <class T>
struct ImplicitGemm {
  PackedRows<T> features;
  WeightSlices weight;
  Rulebook rules;
  AnyTensor<1> bias;
  int num_biases;
  AnyTensor<1> scale;
  int num_scales;
  PackedRows<T> residual;  // without columns if there is none
  bool relu;
  PackedRows<T> output;
  uint32_t num_column_tiles;  // each as wide as a warp's or a block's tile

  // Negative for none, and for an entry that is out of range.
  [[nodiscard]] __device__ __forceinline__ int32_t input_of(int64_t position, int kernel_offset) const {
    const int32_t entry = position < rules.num_outputs ? rules.at_offset(kernel_offset)[position] : kNoRow;
    return entry < rules.num_inputs ? entry : kNoRow;
  }
};

// A warp's 32 rows of the GEMM, one for each lane. A row's position is its column in the (grouped) rulebook.
class WarpRows {
 public:
  explicit __device__ __forceinline__ WarpRows(int64_t first_position) : position_(first_position + lane_index()) {}

  [[nodiscard]] __device__ __forceinline__ int64_t position() const { return position_; }

  // A bit for each of kMaskOffsets kernel offsets that any lane has.
  __device__ __forceinline__ uint32_t offset_mask(const Rulebook& rules, int first_offset) {
    const int count =
        position_ < rules.num_outputs ? minimum<int64_t>(rules.kernel_volume - first_offset, kMaskOffsets) : 0;
    uint32_t mask = 0;
#pragma unroll 9
    for (int bit = 0; bit < count; ++bit) {
      const int32_t entry = rules.at_offset(first_offset + bit)[position_];
      is_bad_ |= entry >= rules.num_inputs;
      mask |= entry >= 0 ? 1U << bit : 0;
    }
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
      mask |= __shfl_xor_sync(kFullWarpMask, mask, distance);
    return mask;
  }

  // Applies the epilogue, and scatters the rows to their outputs. A row with an out-of-range entry is NaN.
  template <class T, class Tile>
  __device__ __forceinline__ void store(const ImplicitGemm<T>& job, const Tile& tile, int first_column) const {
    const unsigned bad_rows = __ballot_sync(kFullWarpMask, is_bad_);
    const int32_t own_output = position_ < job.rules.num_outputs ? job.rules.output_at(position_) : kNoRow;
    int32_t outputs[kRowsPerLane];
#pragma unroll
    for (int row = 0; row < kRowsPerLane; ++row) outputs[row] = __shfl_sync(kFullWarpMask, own_output, lane_of(row));
#pragma unroll
    for (int element = 0; element < Tile::kWidth / kQuadSize; element += kPackWidth) {
      const int column = first_column + Tile::column(element);
      Pack<RealOf<T>, kPackWidth> biases{};
      Pack<RealOf<T>, kPackWidth> scales;
#pragma unroll
      for (int index = 0; index < kPackWidth; ++index) {
        if (column + index < job.num_biases)
          biases.values[index] = job.bias.template real_at<RealOf<T>>(column + index);
        scales.values[index] =
            column + index < job.num_scales ? job.scale.template real_at<RealOf<T>>(column + index) : 1;
      }
#pragma unroll
      for (int row = 0; row < kRowsPerLane; ++row) {
        const bool is_bad = (bad_rows >> lane_of(row) & 1U) != 0;
        const Pack<T, kPackWidth> residuals = job.residual.template load<kPackWidth>(outputs[row], column);
        Pack<RealOf<T>, kPackWidth> results;
#pragma unroll
        for (int index = 0; index < kPackWidth; ++index) {
          const RealOf<T> sum = is_bad ? kNaN<RealOf<T>> : tile.sum(row, element + index);
          const RealOf<T> result =
              std::fma(sum, scales.values[index], biases.values[index]) + widen(residuals.values[index]);
          results.values[index] = job.relu && result < 0 ? 0 : result;
        }
        if (job.output.has(outputs[row], column))
          store_pack(job.output.data + job.output.offset(outputs[row], column), narrow_pack<T>(results));
      }
    }
  }

  // The lane that holds the rulebook's entry for one of this lane's rows of the tile.
  static __device__ __forceinline__ int lane_of(int row) { return (row * kNumQuads) + quad_index(); }

 private:
  int64_t position_;
  bool is_bad_ = false;
};

// The first of a lane's channels in a step.
template <class M>
__device__ __forceinline__ int lane_channel() {
  return M::kIsMma ? quad_member() * kLaneDepth<M> : 0;
}

// One call, in any type.
struct GemmOperands {
  template <class T>
  [[nodiscard]] ImplicitGemm<T> job(int64_t tile_width) const {
    return {features.rows<T>(),
            weight,
            rules,
            AnyTensor<1>(bias),
            static_cast<int>(bias.numel()),
            AnyTensor<1>(scale),
            static_cast<int>(scale.numel()),
            residual.rows<T>(),
            relu,
            output.rows<T>(),
            static_cast<uint32_t>(ceil_div(num_columns, tile_width))};
  }

  // Calls `body.template operator()<Math, kMajor>()`.
  template <class Body>
  void dispatch(const Body& body) const {
    dispatch_math(arithmetic, [&]<class M>() {
      if constexpr (!std::is_same_v<typename M::Element, double>) {
        if (weight.layout == Major::kDepth) return body.template operator()<M, Major::kDepth>();
      }
      return body.template operator()<M, Major::kColumns>();
    });
  }

  Arithmetic arithmetic;
  const PackedMatrix& features;
  WeightSlices weight;
  Rulebook rules;
  TensorView bias;
  TensorView scale;
  const PackedMatrix& residual;
  bool relu;
  const PackedMatrix& output;
  int64_t num_columns;
};

// Not for float64.
void run_staged_gemm(const Context& context, const GemmOperands& operands);

}  // namespace driveops::gpu
