// The choice of kernel, and the one for narrow layers. Its lanes load their operands straight from global memory:
// there is no shared memory, and no barrier.
#include <array>
#include <optional>

#include "driveops/core/cuda/tuning.cuh"
#include "driveops/sparse/sparse_conv/implicit_gemm.cuh"
#include "driveops/sparse/sparse_conv/kernels.h"

namespace driveops::gpu {
namespace {

template <class M, Inner kInner, int kColumns, class T = typename M::Element>
__device__ __forceinline__ void add_tap(WarpTile<M, kInner, kColumns>& tile, const ImplicitGemm<T>& job, int tap,
                                        int32_t own_input, int first_column) {
  int32_t inputs[kRowsPerLane];
#pragma unroll
  for (int row = 0; row < kRowsPerLane; ++row) inputs[row] = __shfl_sync(kWholeWarp, own_input, Band::lane_of(row));
  const T* weights = job.weight.template of_tap<T>(tap);
#pragma unroll 1
  for (int step = 0; step < job.features.num_columns; step += kStepDepth<M>) {
    const int channel = step + lane_channel<M>();
    Pack<T, kLaneDepth<M>> left[kRowsPerLane];
#pragma unroll
    for (int row = 0; row < kRowsPerLane; ++row)
      left[row] = job.features.template load<kLaneDepth<M>>(inputs[row], channel);
    tile.add(left, [&]<int kWidth>(Pack<T, kWidth>& pack, int column, int term) {
      pack = load_pack_if<kWidth>(!M::kIsMma || channel < job.features.num_columns, weights,
                                  job.weight.template offset<M, kInner, kWidth>(first_column + column, channel + term));
    });
  }
}

// These allow 80, 128 and 168 registers for the three widths, and more where a lane holds more operands. Left to
// choose, ptxas spills a few to fit one more block.
template <class M, int kColumns>
constexpr int kResidentBlocks =
    sizeof(typename M::Element) == 8 ? 8 : std::array{12, 8, M::kIsMma ? 6 : 4}[kColumns / 8];

template <class M, Inner kInner, int kColumns>
__global__ void __launch_bounds__(kTileBlockSize, kResidentBlocks<M, kColumns>)
    sparse_conv_direct_kernel(ImplicitGemm<typename M::Element> job) {
  const int64_t first_place = tile_index() / job.num_strips * kWarpSize;
  if (first_place >= job.rules.num_outputs) return;
  WarpTile<M, kInner, kColumns> tile;
  const int first_column = static_cast<int>(tile_index() % job.num_strips) * tile.kWidth;
  Band band(first_place);
  for (int first_tap = 0; first_tap < job.rules.num_taps; first_tap += kMaskTaps) {
    for (uint32_t taps = band.mask_of_taps(job.rules, first_tap); taps != 0; taps &= taps - 1) {
      const int tap = first_tap + first_lane(taps);
      add_tap(tile, job, tap, job.input_of(band.place(), tap), first_column);
    }
  }
  band.store(job, tile, first_column);
}

void run_direct_gemm(const Context& context, const GemmOperands& operands) {
  const int64_t num_bands = ceil_div(operands.rules.num_outputs, kWarpSize);
  const int64_t enough_tiles = num_multiprocessors() * tuned("sparse_conv_tiles_per_sm");
  int width = operands.arithmetic.tile_width(operands.num_columns);
  while (width > 16 && num_bands * ceil_div(operands.num_columns, width) < enough_tiles) width /= 2;
  operands.dispatch([&]<class M, Inner kInner>() {
    const auto job = operands.job<typename M::Element>(width);
    dispatch_width<M>(width, [&]<int kColumns>() {
      launch(context, sparse_conv_direct_kernel<M, kInner, kColumns>, warp_per_tile(num_bands * job.num_strips), job);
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
  features.read();

  Rules rules = convolution.grouped.value_or(convolution.rules);
  std::optional<Scratch<int32_t>> own_groups;
  if (!convolution.grouped && sizes[0] * sizes[2] >= tuned("sparse_group_least_weights") && repays_grouping(rules)) {
    own_groups.emplace(context, (rules.num_taps + 1) * rules.num_outputs);
    group_rules_cuda(context, rules, own_groups->data());
    rules = rules.grouped_in(own_groups->data());
  }

  const int64_t least_staged =
      arithmetic.is_mma ? tuned("sparse_conv_staged_mma_columns") : tuned("sparse_conv_staged_fma_columns");
  const bool is_staged = arithmetic.dtype != DType::kFloat64 && sizes[0] >= least_staged;
  (is_staged ? run_staged_gemm : run_direct_gemm)(
      context, {arithmetic, features, weight.taps(), rules, convolution.bias, results, sizes[0]});
  results.write();
}

}  // namespace driveops::gpu
