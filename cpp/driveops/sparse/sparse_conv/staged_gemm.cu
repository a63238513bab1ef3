// Output-stationary implicit GEMM (implicit_gemm.cuh) for wide layers, with a multistage cp.async pipeline. A block's
// four warps share their tiles of both operands in shared memory, which is filled two stages ahead.
#include "driveops/core/cuda/pipeline.cuh"
#include "driveops/sparse/sparse_conv/implicit_gemm.cuh"

namespace driveops::gpu {
namespace {

// kStageDepth channels of one kernel offset. The padding avoids bank conflicts.
template <class M, Major kMajor, int kColumnTiles, class T = typename M::Element>
struct alignas(32) Stage {
  static constexpr int kRows = kStagedWarps / kColumnTiles * kWarpSize;
  static constexpr int kColumns = kColumnTiles * kMaxTileWidth;
  static constexpr int kDepth = kStageDepth<T>;

  __device__ __forceinline__ T* weight_at(int column, int channel) {
    if constexpr (kMajor == Major::kDepth) {
      return &weights[(column * kDepth) + (M::kIsMma ? 0 : column / kPackWidth * kPackWidth) + channel];
    } else {
      return &weights[(channel * kColumns) + (M::kIsMma ? channel / kLaneDepth<M> * 2 * kCopyWidth<T> : 0) + column];
    }
  }

  __device__ __forceinline__ void fetch(const ImplicitGemm<T>& job, int64_t first_position, int first_column,
                                        int kernel_offset, int first_channel) {
    constexpr int kPerRow = kDepth / kCopyWidth<T>;
#pragma unroll
    for (int first = 0; first < kRows * kPerRow; first += kStagedBlockSize) {
      const int row = (first / kPerRow) + (thread_index() / kPerRow);
      const int channel = thread_index() % kPerRow * kCopyWidth<T>;
      const int32_t input = job.input_of(first_position + row, kernel_offset);
      copy_async(&inputs[row][channel], job.features.has(input, first_channel + channel), job.features.data,
                 job.features.offset(input, first_channel + channel));
    }
    constexpr int kPerLine = (kMajor == Major::kDepth ? kDepth : kColumns) / kCopyWidth<T>;
#pragma unroll
    for (int first = 0; first < kColumns * kPerRow; first += kStagedBlockSize) {
      const int line = (first / kPerLine) + (thread_index() / kPerLine);
      const int along = thread_index() % kPerLine * kCopyWidth<T>;
      const int column = kMajor == Major::kDepth ? line : along;
      const int channel = kMajor == Major::kDepth ? along : line;
      copy_async(weight_at(column, channel), first_channel + channel < job.features.num_columns,
                 job.weight.template at_offset<T>(kernel_offset),
                 job.weight.template offset<M, kMajor, kCopyWidth<T>>(first_column + column, first_channel + channel));
    }
  }

  // `first_row` and `first_column` are the warp's in the block.
  template <class Tile>
  __device__ __forceinline__ void add_to(Tile& tile, int first_row, int first_column) {
#pragma unroll 1
    for (int step = 0; step < kDepth; step += kStepDepth<M>) {
      const int channel = step + lane_channel<M>();
      Pack<T, kLaneDepth<M>> a_fragment[kRowsPerLane];
#pragma unroll
      for (int row = 0; row < kRowsPerLane; ++row)
        a_fragment[row] = load_pack<kLaneDepth<M>>(&inputs[first_row + WarpRows::lane_of(row)][channel]);
      tile.add(a_fragment, [&]<int kWidth>(Pack<T, kWidth>& pack, int column, int term) {
        pack = load_pack<kWidth>(weight_at(first_column + column, channel + term));
      });
    }
  }

  T inputs[kRows][kDepth + (M::kIsMma ? 0 : kPackWidth)];
  T weights[kColumns * (kDepth + 1)];
};

// Iterates over the GEMM's K dimension: the kernel offsets of a mask, and the channels of each.
struct KIterator {
  __device__ __forceinline__ void advance(int depth, int num_channels) {
    channel += depth;
    if (channel < num_channels) return;
    channel = 0;
    offsets &= offsets - 1;
  }

  uint32_t offsets;
  int channel = 0;
};

template <class M, Major kMajor, int kColumnTiles>
__global__ void __launch_bounds__(kStagedBlockSize, kResidentStagedBlocks)
    sparse_conv_forward_staged_kernel(ImplicitGemm<typename M::Element> job) {
  using OwnStage = Stage<M, kMajor, kColumnTiles>;
  struct Shared {
    OwnStage stages[kNumStages];
    uint32_t masks[2][kStagedWarps];  // double-buffered, so that one barrier guards them
  };
  auto& block = shared<Shared>();
  const int64_t first_position = int64_t{blockIdx.x / job.num_column_tiles} * OwnStage::kRows;
  const int first_column = static_cast<int>(blockIdx.x % job.num_column_tiles) * OwnStage::kColumns;
  const int warp = thread_index() / kWarpSize;
  const int own_row = warp / kColumnTiles * kWarpSize;
  const int own_column = warp % kColumnTiles * kMaxTileWidth;
  const int num_channels = job.features.num_columns;

  WarpTile<M, kMajor, kMaxTileWidth / kQuadSize> tile;
  WarpRows warp_rows(first_position + own_row);
  for (int first_offset = 0; first_offset < job.rules.kernel_volume; first_offset += kMaskOffsets) {
    const uint32_t own_offsets = warp_rows.offset_mask(job.rules, first_offset);
    uint32_t* masks = block.masks[first_offset / kMaskOffsets % 2];
    if (lane_index() == 0) masks[warp] = own_offsets;
    __syncthreads();
    KIterator fetched{masks[0] | masks[1] | masks[2] | masks[3]};
    KIterator added = fetched;
    run_pipeline(
        block.stages, __popc(fetched.offsets) * static_cast<int>(ceil_div(num_channels, OwnStage::kDepth)),
        [&](OwnStage& stage) {
          stage.fetch(job, first_position, first_column, first_offset + first_lane(fetched.offsets), fetched.channel);
          fetched.advance(OwnStage::kDepth, num_channels);
        },
        [&](OwnStage& stage) {
          if ((own_offsets >> first_lane(added.offsets) & 1U) != 0) stage.add_to(tile, own_row, own_column);
          added.advance(OwnStage::kDepth, num_channels);
        });
  }
  warp_rows.store(job, tile, first_column + own_column);
}

template <class M, Major kMajor, int kColumnTiles>
void launch_staged(const Context& context, const GemmOperands& operands) {
  using OwnStage = Stage<M, kMajor, kColumnTiles>;
  const auto job = operands.job<typename M::Element>(OwnStage::kColumns);
  checked_count(int64_t{kMaskOffsets} * ceil_div(job.features.num_columns, OwnStage::kDepth) + kNumStages);
  launch(context, sparse_conv_forward_staged_kernel<M, kMajor, kColumnTiles>,
         {ceil_div(job.rules.num_outputs, OwnStage::kRows) * job.num_column_tiles, kStagedBlockSize}, job);
}

}  // namespace

void run_staged_gemm(const Context& context, const GemmOperands& operands) {
  const bool fills_two_tiles = ceil_div(operands.num_columns, kMaxTileWidth) % 2 == 0;
  operands.dispatch([&]<class M, Major kMajor>() {
    if constexpr (!std::is_same_v<typename M::Element, double>)
      (fills_two_tiles ? launch_staged<M, kMajor, 2> : launch_staged<M, kMajor, 1>)(context, operands);
  });
}

}  // namespace driveops::gpu
