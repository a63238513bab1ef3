// What the two kernels of the forward pass share. A warp takes a band of 32 columns of the rules through the taps that
// any of them has, and multiplies zeros for those without. Nothing is gathered into global memory.
#pragma once

#include <cstdint>

#include "driveops/sparse/rule_table.h"
#include "driveops/sparse/sparse_conv/operands.cuh"

namespace driveops::gpu {

inline constexpr int kMaskTaps = 32;  // that are looked through at a time

template <class T>
struct ImplicitGemm {
  PackedRows<T> features;
  WeightTaps weight;
  Rules rules;
  AnyTensor<1> bias;
  int num_biases;
  PackedRows<T> output;
  uint32_t num_strips;  // of columns, each as wide as a warp's or a block's tile

  // Negative for none, and for bad content.
  [[nodiscard]] __device__ __forceinline__ int32_t input_of(int64_t place, int tap) const {
    const int32_t entry = place < rules.num_outputs ? rules.of_tap(tap)[place] : kNoRow;
    return entry < rules.num_inputs ? entry : kNoRow;
  }
};

// A warp's columns of the rules, one for each lane.
class Band {
 public:
  explicit __device__ __forceinline__ Band(int64_t first_place) : place_(first_place + lane_index()) {}

  [[nodiscard]] __device__ __forceinline__ int64_t place() const { return place_; }

  // A bit for each of kMaskTaps taps that any lane has.
  __device__ __forceinline__ uint32_t mask_of_taps(const Rules& rules, int first_tap) {
    const int count = place_ < rules.num_outputs ? minimum<int64_t>(rules.num_taps - first_tap, kMaskTaps) : 0;
    uint32_t mask = 0;
#pragma unroll 9
    for (int bit = 0; bit < count; ++bit) {
      const int32_t entry = rules.of_tap(first_tap + bit)[place_];
      is_bad_ |= entry >= rules.num_inputs;
      mask |= entry >= 0 ? 1U << bit : 0;
    }
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) mask |= __shfl_xor_sync(kWholeWarp, mask, distance);
    return mask;
  }

  // Adds the bias. A row with an entry past the input's rows is NaN.
  template <class T, class Tile>
  __device__ __forceinline__ void store(const ImplicitGemm<T>& job, const Tile& tile, int first_column) const {
    const unsigned bad_rows = __ballot_sync(kWholeWarp, is_bad_);
    const int32_t own_output = place_ < job.rules.num_outputs ? job.rules.output_at(place_) : kNoRow;
    int32_t outputs[kRowsPerLane];
#pragma unroll
    for (int row = 0; row < kRowsPerLane; ++row) outputs[row] = __shfl_sync(kWholeWarp, own_output, lane_of(row));
#pragma unroll
    for (int place = 0; place < Tile::kWidth / kQuadSize; place += kPackWidth) {
      const int column = first_column + Tile::column(place);
      Pack<RealOf<T>, kPackWidth> biases{};
#pragma unroll
      for (int index = 0; index < kPackWidth; ++index) {
        if (column + index < job.num_biases)
          biases.values[index] = job.bias.template real_at<RealOf<T>>(column + index);
      }
#pragma unroll
      for (int row = 0; row < kRowsPerLane; ++row) {
        const bool is_bad = (bad_rows >> lane_of(row) & 1U) != 0;
        Pack<RealOf<T>, kPackWidth> results = biases;
#pragma unroll
        for (int index = 0; index < kPackWidth; ++index)
          results.values[index] += is_bad ? kNotANumber<RealOf<T>> : tile.sum(row, place + index);
        if (job.output.has(outputs[row], column))
          store_pack(job.output.data + job.output.offset(outputs[row], column), narrow_pack<T>(results));
      }
    }
  }

  // The lane whose column of the rules is one of this lane's rows of the tile.
  static __device__ __forceinline__ int lane_of(int row) { return (row * kNumQuads) + quad_index(); }

 private:
  int64_t place_;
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
  [[nodiscard]] ImplicitGemm<T> job(int64_t strip_width) const {
    return {features.rows<T>(),
            weight,
            rules,
            AnyTensor<1>(bias),
            static_cast<int>(bias.numel()),
            output.rows<T>(),
            static_cast<uint32_t>(ceil_div(num_columns, strip_width))};
  }

  // Calls `body.template operator()<Math, kInner>()`.
  template <class Body>
  void dispatch(const Body& body) const {
    dispatch_math(arithmetic, [&]<class M>() {
      if constexpr (!std::is_same_v<typename M::Element, double>) {
        if (weight.inner == Inner::kDepth) return body.template operator()<M, Inner::kDepth>();
      }
      return body.template operator()<M, Inner::kColumns>();
    });
  }

  Arithmetic arithmetic;
  const PackedMatrix& features;
  WeightTaps weight;
  Rules rules;
  TensorView bias;
  const PackedMatrix& output;
  int64_t num_columns;
};

// Not for float64.
void run_staged_gemm(const Context& context, const GemmOperands& operands);

}  // namespace driveops::gpu
