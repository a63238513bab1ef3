// Output-stationary implicit GEMM (implicit_gemm.cuh): the choice of kernel, and the direct one for narrow layers. Its
// lanes load their fragments straight from global memory, with no shared memory and no barrier.
#include <array>
#include <optional>

#include "driveops/core/cuda/tuning.cuh"
#include "driveops/sparse/sparse_conv/implicit_gemm.cuh"
#include "driveops/sparse/sparse_conv/kernels.h"

namespace driveops::gpu {
namespace {

template <class M, Major kMajor, int kColumns, class T = typename M::Element>
__device__ __forceinline__ void accumulate_offset(WarpTile<M, kMajor, kColumns>& tile, const ImplicitGemm<T>& job,
                                                  int kernel_offset, int32_t own_input, int first_column) {
  int32_t inputs[kRowsPerLane];
#pragma unroll
  for (int row = 0; row < kRowsPerLane; ++row)
    inputs[row] = __shfl_sync(kFullWarpMask, own_input, WarpRows::lane_of(row));
  const T* weights = job.weight.template at_offset<T>(kernel_offset);
#pragma unroll 1
  for (int step = 0; step < job.features.num_columns; step += kStepDepth<M>) {
    const int channel = step + lane_channel<M>();
    Pack<T, kLaneDepth<M>> a_fragment[kRowsPerLane];
#pragma unroll
    for (int row = 0; row < kRowsPerLane; ++row)
      a_fragment[row] = job.features.template load<kLaneDepth<M>>(inputs[row], channel);
    tile.add(a_fragment, [&]<int kWidth>(Pack<T, kWidth>& pack, int column, int term) {
      pack = load_pack_if<kWidth>(!M::kIsMma || channel < job.features.num_columns, weights,
                                  job.weight.template offset<M, kMajor, kWidth>(first_column + column, channel + term));
    });
  }
}

// These allow 80, 128 and 168 registers for the three widths, and more where a lane holds more operands. Left to
// choose, ptxas spills a few to fit one more block.
template <class M, int kColumns>
constexpr int kResidentBlocks =
    sizeof(typename M::Element) == 8 ? 8 : std::array{12, 8, M::kIsMma ? 6 : 4}[kColumns / 8];

template <class M, Major kMajor, int kColumns>
__global__ void __launch_bounds__(kTileBlockSize, kResidentBlocks<M, kColumns>)
    sparse_conv_forward_direct_kernel(ImplicitGemm<typename M::Element> job) {
  const int64_t first_position = tile_index() / job.num_column_tiles * kWarpSize;
  if (first_position >= job.rules.num_outputs) return;
  WarpTile<M, kMajor, kColumns> tile;
  const int first_column = static_cast<int>(tile_index() % job.num_column_tiles) * tile.kWidth;
  WarpRows warp_rows(first_position);
  for (int first_offset = 0; first_offset < job.rules.kernel_volume; first_offset += kMaskOffsets) {
    for (uint32_t offsets = warp_rows.offset_mask(job.rules, first_offset); offsets != 0; offsets &= offsets - 1) {
      const int kernel_offset = first_offset + first_lane(offsets);
      accumulate_offset(tile, job, kernel_offset, job.input_of(warp_rows.position(), kernel_offset), first_column);
    }
  }
  warp_rows.store(job, tile, first_column);
}

void run_direct_gemm(const Context& context, const GemmOperands& operands) {
  const int64_t num_row_tiles = ceil_div(operands.rules.num_outputs, kWarpSize);
  const int64_t min_tiles = num_multiprocessors() * tuned("sparse_conv_tiles_per_sm");
  int width = operands.arithmetic.tile_width(operands.num_columns);
  while (width > 16 && num_row_tiles * ceil_div(operands.num_columns, width) < min_tiles) width /= 2;
  operands.dispatch([&]<class M, Major kMajor>() {
    const auto job = operands.job<typename M::Element>(width);
    dispatch_width<M>(width, [&]<int kColumns>() {
      launch(context, sparse_conv_forward_direct_kernel<M, kMajor, kColumns>,
             warp_per_tile(num_row_tiles * job.num_column_tiles), job);
    });
  });
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void sparse_conv_cuda(Context& context, const Convolution& convolution,
                                             const TensorView& output) {
  const Dims& sizes = convolution.weight.sizes;
  const bool allows_mma = output.dtype == DType::kFloat32 ? convolution.tf32 : convolution.weight.dtype == output.dtype;
  const Arithmetic arithmetic = Arithmetic::of(output.dtype, allows_mma);
  const PackedMatrix features(context, convolution.features, arithmetic);
  const PackedMatrix results(context, output, arithmetic);
  const PackedWeight weight(context, convolution.weight, arithmetic);
  const Epilogue& epilogue = convolution.epilogue;
  const PackedMatrix residual(context, epilogue.residual, arithmetic);
  features.read();
  residual.read();

  Rulebook rules = convolution.grouped.value_or(convolution.rules);
  std::optional<Scratch<int32_t>> own_groups;
  if (!convolution.grouped && sizes[0] * sizes[2] >= tuned("sparse_group_min_weights") && is_worth_grouping(rules)) {
    own_groups.emplace(context, (rules.kernel_volume + 1) * rules.num_outputs);
    group_rules_cuda(context, rules, own_groups->data());
    rules = rules.grouped_in(own_groups->data());
  }

  const int64_t min_staged_columns =
      arithmetic.is_mma ? tuned("sparse_conv_staged_mma_columns") : tuned("sparse_conv_staged_fma_columns");
  const bool is_staged = arithmetic.dtype != DType::kFloat64 && sizes[0] >= min_staged_columns;
  (is_staged ? run_staged_gemm : run_direct_gemm)(
      context, {arithmetic, features, weight.slices(), rules, convolution.bias, epilogue.scale, residual, epilogue.relu,
                results, sizes[0]});
  results.write();
}

}  // namespace driveops::gpu
