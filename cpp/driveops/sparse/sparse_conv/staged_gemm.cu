// The forward pass of wide layers. A block's four warps share their rows and weights through shared memory, which is
// filled two steps ahead.
#include "driveops/core/cuda/pipeline.cuh"
#include "driveops/sparse/sparse_conv/implicit_gemm.cuh"

namespace driveops::gpu {
namespace {

// kStageDepth channels of one tap. The padding keeps the lanes that load together in different banks.
template <class M, Inner kInner, int kStrips, class T = typename M::Element>
struct alignas(32) Stage {
  static constexpr int kRows = kStagedWarps / kStrips * kWarpSize;
  static constexpr int kColumns = kStrips * kMaxTileWidth;
  static constexpr int kDepth = kStageDepth<T>;

  __device__ __forceinline__ T* weight_at(int column, int channel) {
    if constexpr (kInner == Inner::kDepth) {
      return &weights[(column * kDepth) + (M::kIsMma ? 0 : column / kPackWidth * kPackWidth) + channel];
    } else {
      return &weights[(channel * kColumns) + (M::kIsMma ? channel / kLaneDepth<M> * 2 * kCopyWidth<T> : 0) + column];
    }
  }

  __device__ __forceinline__ void fetch(const ImplicitGemm<T>& job, int64_t first_place, int first_column, int tap,
                                        int first_channel) {
    constexpr int kPerRow = kDepth / kCopyWidth<T>;
#pragma unroll
    for (int first = 0; first < kRows * kPerRow; first += kStagedBlockSize) {
      const int row = (first / kPerRow) + (thread_index() / kPerRow);
      const int channel = thread_index() % kPerRow * kCopyWidth<T>;
      const int32_t input = job.input_of(first_place + row, tap);
      copy_async(&inputs[row][channel], job.features.has(input, first_channel + channel), job.features.data,
                 job.features.offset(input, first_channel + channel));
    }
    constexpr int kPerLine = (kInner == Inner::kDepth ? kDepth : kColumns) / kCopyWidth<T>;
#pragma unroll
    for (int first = 0; first < kColumns * kPerRow; first += kStagedBlockSize) {
      const int line = (first / kPerLine) + (thread_index() / kPerLine);
      const int along = thread_index() % kPerLine * kCopyWidth<T>;
      const int column = kInner == Inner::kDepth ? line : along;
      const int channel = kInner == Inner::kDepth ? along : line;
      copy_async(weight_at(column, channel), first_channel + channel < job.features.num_columns,
                 job.weight.template of_tap<T>(tap),
                 job.weight.template offset<M, kInner, kCopyWidth<T>>(first_column + column, first_channel + channel));
    }
  }

  // `first_row` and `first_column` are the warp's in the block.
  template <class Tile>
  __device__ __forceinline__ void add_to(Tile& tile, int first_row, int first_column) {
#pragma unroll 1
    for (int step = 0; step < kDepth; step += kStepDepth<M>) {
      const int channel = step + lane_channel<M>();
      Pack<T, kLaneDepth<M>> left[kRowsPerLane];
#pragma unroll
      for (int row = 0; row < kRowsPerLane; ++row)
        left[row] = load_pack<kLaneDepth<M>>(&inputs[first_row + Band::lane_of(row)][channel]);
      tile.add(left, [&]<int kWidth>(Pack<T, kWidth>& pack, int column, int term) {
        pack = load_pack<kWidth>(weight_at(first_column + column, channel + term));
      });
    }
  }

  T inputs[kRows][kDepth + (M::kIsMma ? 0 : kPackWidth)];
  T weights[kColumns * (kDepth + 1)];
};

// Walks the taps of a mask, and the channels of each.
struct Cursor {
  __device__ __forceinline__ void advance(int depth, int num_channels) {
    channel += depth;
    if (channel < num_channels) return;
    channel = 0;
    taps &= taps - 1;
  }

  uint32_t taps;
  int channel = 0;
};

template <class M, Inner kInner, int kStrips>
__global__ void __launch_bounds__(kStagedBlockSize, kResidentStagedBlocks)
    sparse_conv_staged_kernel(ImplicitGemm<typename M::Element> job) {
  using OwnStage = Stage<M, kInner, kStrips>;
  struct Shared {
    OwnStage stages[kNumStages];
    uint32_t masks[2][kStagedWarps];  // used in turn, so that one barrier guards them
  };
  auto& block = shared<Shared>();
  const int64_t first_place = int64_t{blockIdx.x / job.num_strips} * OwnStage::kRows;
  const int first_column = static_cast<int>(blockIdx.x % job.num_strips) * OwnStage::kColumns;
  const int warp = thread_index() / kWarpSize;
  const int own_row = warp / kStrips * kWarpSize;
  const int own_column = warp % kStrips * kMaxTileWidth;
  const int num_channels = job.features.num_columns;

  WarpTile<M, kInner, kMaxTileWidth / kQuadSize> tile;
  Band band(first_place + own_row);
  for (int first_tap = 0; first_tap < job.rules.num_taps; first_tap += kMaskTaps) {
    const uint32_t own_taps = band.mask_of_taps(job.rules, first_tap);
    uint32_t* masks = block.masks[first_tap / kMaskTaps % 2];
    if (lane_index() == 0) masks[warp] = own_taps;
    __syncthreads();
    Cursor fetched{masks[0] | masks[1] | masks[2] | masks[3]};
    Cursor added = fetched;
    run_pipeline(
        block.stages, __popc(fetched.taps) * static_cast<int>(ceil_div(num_channels, OwnStage::kDepth)),
        [&](OwnStage& stage) {
          stage.fetch(job, first_place, first_column, first_tap + first_lane(fetched.taps), fetched.channel);
          fetched.advance(OwnStage::kDepth, num_channels);
        },
        [&](OwnStage& stage) {
          if ((own_taps >> first_lane(added.taps) & 1U) != 0) stage.add_to(tile, own_row, own_column);
          added.advance(OwnStage::kDepth, num_channels);
        });
  }
  band.store(job, tile, first_column + own_column);
}

template <class M, Inner kInner, int kStrips>
void launch_staged(const Context& context, const GemmOperands& operands) {
  using OwnStage = Stage<M, kInner, kStrips>;
  const auto job = operands.job<typename M::Element>(OwnStage::kColumns);
  checked_count(int64_t{kMaskTaps} * ceil_div(job.features.num_columns, OwnStage::kDepth) + kNumStages);
  launch(context, sparse_conv_staged_kernel<M, kInner, kStrips>,
         {ceil_div(job.rules.num_outputs, OwnStage::kRows) * job.num_strips, kStagedBlockSize}, job);
}

}  // namespace

void run_staged_gemm(const Context& context, const GemmOperands& operands) {
  const bool fills_two_strips = ceil_div(operands.num_columns, kMaxTileWidth) % 2 == 0;
  operands.dispatch([&]<class M, Inner kInner>() {
    if constexpr (!std::is_same_v<typename M::Element, double>)
      (fills_two_strips ? launch_staged<M, kInner, 2> : launch_staged<M, kInner, 1>)(context, operands);
  });
}

}  // namespace driveops::gpu
