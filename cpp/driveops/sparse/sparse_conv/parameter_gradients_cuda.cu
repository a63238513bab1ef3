// The weight's gradient as a split-K implicit GEMM, and the bias's as a column sum. Each chunk of rows writes partial
// sums, and a second kernel reduces those in order, so there are no atomics. For the weight, a warp compacts one kernel
// offset's index pairs in a chunk, and accumulates a tile of 32 input channels by up to 64 output channels.
#include "driveops/core/cuda/pipeline.cuh"
#include "driveops/core/cuda/tuning.cuh"
#include "driveops/sparse/sparse_conv/kernels.h"
#include "driveops/sparse/sparse_conv/operands.cuh"

namespace driveops::gpu {
namespace {

constexpr int kPairsPerLane = 4;  // in one step. With MMA, each lane of a quad has other ones
template <class M>
constexpr int kPairsPerStep = M::kIsMma ? kQuadSize * kPairsPerLane : kPairsPerLane;

// What a warp sums in the direct kernel, and a block in the staged one.
struct Task {
  int64_t chunk;
  int kernel_offset;
  int first_channel;
  int first_column;
};

template <class T>
struct WeightGradientGemm {
  [[nodiscard]] __device__ __forceinline__ Task task(int64_t index, int tile_height, int tile_width) const {
    const int64_t tile = index / (num_column_tiles * num_row_tiles);
    return {tile / rules.kernel_volume, static_cast<int>(tile % rules.kernel_volume),
            static_cast<int>(index / num_column_tiles % num_row_tiles) * tile_height,
            static_cast<int>(index % num_column_tiles) * tile_width};
  }

  template <class Tile>
  __device__ __forceinline__ void store(const Tile& tile, const Task& task, bool is_poisoned) const {
    const int channel = task.first_channel + (quad_index() * kRowsPerLane);
#pragma unroll
    for (int element = 0; element < Tile::kWidth / kQuadSize; ++element) {
      const int column = task.first_column + Tile::column(element);
      const int64_t offset = (task.chunk * strides[0]) + (column * strides[1]) + (task.kernel_offset * strides[2]);
#pragma unroll
      for (int row = 0; row < kRowsPerLane; ++row) {
        if (column < num_columns && channel + row < num_channels)
          sums[offset + ((channel + row) * strides[3])] = is_poisoned ? kNaN<RealOf<T>> : tile.sum(row, element);
      }
    }
  }

  PackedRows<T> features;
  PackedRows<T> gradient;
  Rulebook rules;
  Partition chunks;
  int64_t num_channels;
  int64_t num_columns;
  int64_t num_row_tiles;  // a row is an input channel
  int64_t num_column_tiles;
  RealOf<T>* sums;  // [chunks, O, K, C]
  Dims strides;
};

// One step of the reduction. `load_features(pair)` gives a lane's channels of one of its pairs, and `load_gradient` is
// the tile's.
template <class Tile, class LoadFeatures, class LoadGradient>
__device__ __forceinline__ void add_pairs(Tile& tile, const LoadFeatures& load_features,
                                          const LoadGradient& load_gradient) {
  Pack<typename Tile::T, kPairsPerLane> a_fragment[kRowsPerLane];
#pragma unroll
  for (int pair = 0; pair < kPairsPerLane; ++pair) {
    const Pack<typename Tile::T, kRowsPerLane> channels = load_features(pair);
#pragma unroll
    for (int row = 0; row < kRowsPerLane; ++row) a_fragment[row].values[pair] = channels.values[row];
  }
  tile.add(a_fragment, load_gradient);
}

__device__ __forceinline__ unsigned clear_lowest_bits(unsigned bits, int count) {
  for (int dropped = 0; dropped < count; ++dropped) bits &= bits - 1;
  return bits;
}

template <class M, int kColumns, class T = typename M::Element>
__global__ void __launch_bounds__(kTileBlockSize) sparse_conv_backward_weight_direct_kernel(WeightGradientGemm<T> job) {
  WarpTile<M, Major::kColumns, kColumns> tile;
  const Task task = job.task(tile_index(), kWarpSize, tile.kWidth);
  if (task.chunk >= job.chunks.count()) return;
  const int channel = task.first_channel + (quad_index() * kRowsPerLane);
  const int32_t* entries = job.rules.at_offset(task.kernel_offset);
  const Range rows = job.chunks[task.chunk];
  bool is_bad = false;
  for (int64_t first = rows.begin; first < rows.end; first += kWarpSize) {
    const int32_t input = first + lane_index() < rows.end ? entries[first + lane_index()] : kNoRow;
    is_bad = is_bad || input >= job.rules.num_inputs;
    for (unsigned valid = __ballot_sync(kFullWarpMask, in_range(input, job.rules.num_inputs)); valid != 0;
         valid = clear_lowest_bits(valid, kPairsPerStep<M>)) {
      unsigned own = clear_lowest_bits(valid, M::kIsMma ? quad_member() * kPairsPerLane : 0);
      int32_t inputs[kPairsPerLane];
      int32_t outputs[kPairsPerLane];
#pragma unroll
      for (int pair = 0; pair < kPairsPerLane; ++pair, own &= own - 1) {
        outputs[pair] = own == 0 ? kNoRow : static_cast<int32_t>(first) + first_lane(own);
        inputs[pair] = own == 0 ? kNoRow : entries[outputs[pair]];
      }
      add_pairs(
          tile, [&](int pair) { return job.features.template load<kRowsPerLane>(inputs[pair], channel); },
          [&]<int kWidth>(Pack<T, kWidth>& pack, int column, int pair) {
            pack = job.gradient.template load<kWidth>(outputs[pair], task.first_column + column);
          });
    }
  }
  job.store(tile, task, __ballot_sync(kFullWarpMask, is_bad) != 0);
}

// A block of the staged kernel has two by two tiles.
constexpr int kStagedChannels = 2 * kWarpSize;
constexpr int kStagedColumns = 2 * kMaxTileWidth;
constexpr int kListedPerThread = 4;
constexpr int kListedRows = kListedPerThread * kStagedBlockSize;

// The index pairs of one kernel offset among kListedRows outputs, compacted by ballots and a block scan.
struct PairList {
  // Returns their count. Its barriers end all use of the last list, and of the stages.
  __device__ __forceinline__ int refill(const Rulebook& rules, int kernel_offset, Range outputs, bool& is_poisoned) {
    const int warp = thread_index() / kWarpSize;
    const int64_t first = outputs.begin + (warp * kListedPerThread * kWarpSize) + lane_index();
    int32_t inputs[kListedPerThread];
    unsigned valid[kListedPerThread];
    int own_count = 0;
    bool is_bad = false;
#pragma unroll
    for (int item = 0; item < kListedPerThread; ++item) {
      const int64_t output = first + (item * kWarpSize);
      inputs[item] = output < outputs.end ? rules.at_offset(kernel_offset)[output] : kNoRow;
      is_bad = is_bad || inputs[item] >= rules.num_inputs;
      valid[item] = __ballot_sync(kFullWarpMask, in_range(inputs[item], rules.num_inputs));
      own_count += __popc(valid[item]);
    }
    const unsigned bad_lanes = __ballot_sync(kFullWarpMask, is_bad);
    if (lane_index() == 0) warps[warp] = {own_count, bad_lanes != 0};
    __syncthreads();
    int position = 0;
    int total = 0;
#pragma unroll
    for (int other = 0; other < kStagedWarps; ++other) {
      position += other < warp ? warps[other].count : 0;
      total += warps[other].count;
      is_poisoned = is_poisoned || warps[other].is_bad;
    }
#pragma unroll
    for (int item = 0; item < kListedPerThread; ++item) {
      if ((valid[item] >> lane_index() & 1U) != 0) {
        pairs[position + __popc(valid[item] & ((1U << lane_index()) - 1))] = {
            inputs[item], static_cast<int32_t>(first + (item * kWarpSize))};
      }
      position += __popc(valid[item]);
    }
    __syncthreads();
    return total;
  }

  struct {
    int32_t input;
    int32_t output;
  } pairs[kListedRows];
  struct {
    int count;
    bool is_bad;
  } warps[kStagedWarps];
};

// One row of an operand for each of kStageDepth pairs. The padding avoids bank conflicts within a quad.
template <class T, int kWidth>
struct alignas(32) StagedRows {
  template <class RowOf>
  __device__ __forceinline__ void fetch(const PackedRows<T>& matrix, int first_column, const RowOf& row_of) {
    constexpr int kPerRow = kWidth / kCopyWidth<T>;
#pragma unroll
    for (int first = 0; first < kStageDepth<T> * kPerRow; first += kStagedBlockSize) {
      const int pair = (first / kPerRow) + (thread_index() / kPerRow);
      const int column = thread_index() % kPerRow * kCopyWidth<T>;
      const int32_t row = row_of(pair);
      copy_async(&values[pair][column], matrix.has(row, first_column + column), matrix.data,
                 matrix.offset(row, first_column + column));
    }
  }

  T values[kStageDepth<T>][kWidth + (2 * kCopyWidth<T>)];
};

template <class M, class T = typename M::Element>
__global__ void __launch_bounds__(kStagedBlockSize, kResidentStagedBlocks)
    sparse_conv_backward_weight_staged_kernel(WeightGradientGemm<T> job) {
  struct Stage {
    StagedRows<T, kStagedChannels> features;
    StagedRows<T, kStagedColumns> gradient;
  };
  struct Shared {
    Stage stages[kNumStages];
    PairList list;
  };
  auto& block = shared<Shared>();
  const Task task = job.task(blockIdx.x, kStagedChannels, kStagedColumns);
  const int own_channel = thread_index() / kWarpSize / 2 * kWarpSize;
  const int own_column = thread_index() / kWarpSize % 2 * kMaxTileWidth;

  WarpTile<M, Major::kColumns, kMaxTileWidth / kQuadSize> tile;
  bool is_poisoned = false;
  for (Range outputs = job.chunks[task.chunk]; outputs.begin < outputs.end; outputs.begin += kListedRows) {
    const int count = block.list.refill(job.rules, task.kernel_offset, outputs, is_poisoned);
    int fetched = 0;
    const auto fetch = [&](Stage& stage) {
      const auto* pairs = &block.list.pairs[fetched];
      const int remaining = count - fetched;
      stage.features.fetch(job.features, task.first_channel,
                           [&](int pair) { return pair < remaining ? pairs[pair].input : kNoRow; });
      stage.gradient.fetch(job.gradient, task.first_column,
                           [&](int pair) { return pair < remaining ? pairs[pair].output : kNoRow; });
      fetched += kStageDepth<T>;
    };
    run_pipeline(block.stages, static_cast<int>(ceil_div(count, kStageDepth<T>)), fetch, [&](const Stage& stage) {
#pragma unroll 1
      for (int first = 0; first < kStageDepth<T>; first += kPairsPerStep<M>) {
        const auto line = [&](int pair) { return first + (M::kIsMma ? (pair * kQuadSize) + quad_member() : pair); };
        const int channel = own_channel + (quad_index() * kRowsPerLane);
        add_pairs(
            tile, [&](int pair) { return load_pack<kRowsPerLane>(&stage.features.values[line(pair)][channel]); },
            [&]<int kWidth>(Pack<T, kWidth>& pack, int column, int pair) {
              pack = load_pack<kWidth>(&stage.gradient.values[line(pair)][own_column + column]);
            });
      }
    });
  }
  job.store(tile, {task.chunk, task.kernel_offset, task.first_channel + own_channel, task.first_column + own_column},
            is_poisoned);
}

// The partial sums of the bias's gradient, and the split-K reduction of both gradients. A thread per chunk and column.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    sparse_conv_backward_reduce_kernel(AnyTensor<2> matrix, Partition chunks, int64_t num_chunks, int64_t num_columns,
                                       AnyArray sums) {
  const int64_t chunk = thread_item() / num_columns;
  if (chunk >= num_chunks) return;
  Real sum = 0;
  for (int64_t row = chunks[chunk].begin; row < chunks[chunk].end; ++row)
    sum += matrix.real_at<Real>(row, thread_item() - (chunk * num_columns));
  sums.set(thread_item(), sum);
}

// `sums` is contiguous, with the columns of `matrix` for each chunk of its rows, or once if it has none.
void sum_rows_in_chunks(const Context& context, const TensorView& matrix, int64_t chunk_rows, const TensorView& sums) {
  dispatch_real(matrix.dtype, [&]<class Real>() {
    launch(context, sparse_conv_backward_reduce_kernel<Real>, thread_per_item(sums.numel()), AnyTensor<2>(matrix),
           Partition{matrix.sizes[0], chunk_rows}, sums.numel() / matrix.sizes[1], matrix.sizes[1], AnyArray(sums));
  });
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void sparse_weight_gradient_cuda(Context& context, const Convolution& convolution,
                                                        const TensorView& grad_output, const TensorView& grad_weight) {
  const Dims& sizes = grad_weight.sizes;
  const auto arithmetic = Arithmetic::of(grad_output.dtype, grad_output.dtype != DType::kFloat32 || convolution.tf32);
  const PackedMatrix features(context, convolution.features, arithmetic);
  const PackedMatrix gradient(context, grad_output, arithmetic);
  features.read();
  gradient.read();

  const bool is_staged =
      arithmetic.dtype != DType::kFloat64 && sizes[0] >= tuned("sparse_wgrad_staged_columns") && sizes[2] > kWarpSize;
  const int width = is_staged ? kStagedColumns : arithmetic.tile_width(sizes[0]);
  const int64_t num_row_tiles = ceil_div(sizes[2], is_staged ? kStagedChannels : kWarpSize);
  const int64_t num_column_tiles = ceil_div(sizes[0], width);
  const int64_t tasks_per_chunk = sizes[1] * num_row_tiles * num_column_tiles;
  const int64_t min_tasks = num_multiprocessors() * tuned("sparse_wgrad_warps_per_sm") / (is_staged ? kStagedWarps : 1);
  const int64_t chunk_rows = ceil_div(grad_output.sizes[0], ceil_div(min_tasks, tasks_per_chunk));
  const Partition chunks{grad_output.sizes[0],
                         round_up(maximum(chunk_rows, tuned("sparse_wgrad_min_chunk_rows")), kWarpSize)};
  const int64_t num_tasks = chunks.count() * tasks_per_chunk;
  const ScratchTensor sums(context, real_dtype(arithmetic.dtype), {chunks.count(), grad_weight.numel()});
  dispatch_math(arithmetic, [&]<class M>() {
    using T = typename M::Element;
    // The rulebook is not the grouped one: a mask sort would put all pairs of a rare kernel offset into a few chunks,
    // and unbalance the load.
    const WeightGradientGemm<T> job{
        features.rows<T>(),
        gradient.rows<T>(),
        convolution.rules,
        chunks,
        sizes[2],
        sizes[0],
        num_row_tiles,
        num_column_tiles,
        sums.view().as<RealOf<T>>(),
        {grad_weight.numel(), grad_weight.strides[0], grad_weight.strides[1], grad_weight.strides[2]}};
    if constexpr (!std::is_same_v<T, double>) {
      if (is_staged)
        return launch(context, sparse_conv_backward_weight_staged_kernel<M>, {num_tasks, kStagedBlockSize}, job);
    }
    dispatch_width<M>(width, [&]<int kColumns>() {
      launch(context, sparse_conv_backward_weight_direct_kernel<M, kColumns>, warp_per_tile(num_tasks), job);
    });
  });
  sum_rows_in_chunks(context, sums.view(), kMaxSites, grad_weight);
}

DRIVEOPS_CUDA_LAUNCHER void sparse_bias_gradient_cuda(Context& context, const TensorView& grad_output,
                                                      const TensorView& grad_bias) {
  constexpr int64_t kChunkRows = 256;
  const Dims sizes{ceil_div(grad_output.sizes[0], kChunkRows), grad_bias.numel()};
  const ScratchTensor sums(context, real_dtype(grad_output.dtype), sizes);
  sum_rows_in_chunks(context, grad_output, kChunkRows, sums.view());
  sum_rows_in_chunks(context, sums.view(), kMaxSites, grad_bias);
}

}  // namespace driveops::gpu
