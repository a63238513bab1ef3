// Sums over all rows. Each chunk of rows gets sums of its own, and a second kernel adds those in order, so there are no
// atomics. For the weight, a warp takes one tap's pairs in a chunk, for 32 input channels and a strip of output ones.
#include "driveops/sparse/sparse_conv/kernels.h"
#include "driveops/sparse/sparse_conv/warp_tiles.cuh"

namespace driveops::gpu {
namespace {

constexpr int kPairsPerLane = 4;  // in one step. On tensor cores, each lane of a quad has other ones
constexpr int64_t kLeastChunkRows = 256;

template <class T>
struct WeightSums {
  PackedRows<T> features;
  PackedRows<T> gradient;
  Rules rules;
  Partition chunks;
  int64_t num_channels;
  int64_t num_columns;
  int64_t num_bands;  // of input channels
  int64_t num_strips;
  RealOf<T>* sums;  // [chunks, O, K, C]
};

__device__ __forceinline__ unsigned without_lowest(unsigned bits, int count) {
  for (int dropped = 0; dropped < count; ++dropped) bits &= bits - 1;
  return bits;
}

// One channel of the lane's pairs, as `multiply_tiles` takes it.
template <class T, int kWidth>
__device__ __forceinline__ Pack<uint32_t, 2> across_pairs(const Pack<T, kWidth> (&rows)[kPairsPerLane], int channel) {
  return {{rows[0].values[channel].bits | (uint32_t{rows[1].values[channel].bits} << 16),
           rows[2].values[channel].bits | (uint32_t{rows[3].values[channel].bits} << 16)}};
}

// Adds the pairs of the outputs `first_row` + i for the lowest bits i of `named`.
template <class T, int kColumns>
__device__ __forceinline__ void add_pairs(RealOf<T> (&sums)[kRowsPerLane][kColumns], const WeightSums<T>& job,
                                          const int32_t* entries, int64_t first_row, unsigned named, int64_t channel,
                                          int64_t first_column) {
  constexpr int kNumTiles = kColumns / 2;
  Pack<T, kRowsPerLane> inputs[kPairsPerLane];
  Pack<T, kNumTiles> of_tiles[kPairsPerLane];  // NOLINT(misc-const-correctness): written for tensor cores
#pragma unroll
  for (int pair = 0; pair < kPairsPerLane; ++pair, named &= named - 1) {
    const int64_t output = first_row + first_lane(named);
    const int64_t input = named != 0 ? entries[output] : 0;
    inputs[pair] = load_pack_if<kRowsPerLane>(named != 0 && channel < job.features.num_columns, job.features.data,
                                              (input * job.features.pitch) + channel);
    const auto load_gradient = [&]<int kWidth>(int64_t column, Pack<T, kWidth>& pack) {
      pack = load_pack_if<kWidth>(named != 0 && column < job.gradient.num_columns, job.gradient.data,
                                  (output * job.gradient.pitch) + column);
    };
    if constexpr (kUsesTensorCores<T>) {
      load_gradient(first_column + (quad_index() * kNumTiles), of_tiles[pair]);
    } else {
#pragma unroll
      for (int place = 0; place < kColumns; place += kPackWidth) {
        Pack<T, kPackWidth> factors;
        load_gradient(first_column + column_of(quad_member(), place), factors);
#pragma unroll
        for (int row = 0; row < kRowsPerLane; ++row) add_multiple(&sums[row][place], inputs[pair].values[row], factors);
      }
    }
  }
  if constexpr (kUsesTensorCores<T>) {
#pragma unroll
    for (int tile = 0; tile < kNumTiles; ++tile) {
#pragma unroll
      for (int row = 0; row < kRowsPerLane; row += 2) {
        multiply_tiles<T>(&sums[row][2 * tile], &sums[row + 1][2 * tile], across_pairs(inputs, row).values,
                          across_pairs(inputs, row + 1).values, across_pairs(of_tiles, tile).values);
      }
    }
  }
}

template <class T, int kColumns>
__global__ void __launch_bounds__(kTileBlockSize) sum_chunks(WeightSums<T> job) {
  const Rules& rules = job.rules;
  const int64_t first_column = tile_index() % job.num_strips * (kQuadSize * kColumns);
  const int64_t channel = (tile_index() / job.num_strips % job.num_bands * kWarpSize) + (quad_index() * kRowsPerLane);
  const int64_t tap = tile_index() / (job.num_strips * job.num_bands) % rules.num_taps;
  const int64_t chunk = tile_index() / (job.num_strips * job.num_bands * rules.num_taps);
  if (chunk >= job.chunks.count()) return;

  RealOf<T> sums[kRowsPerLane][kColumns] = {};
  const int32_t* entries = rules.of_tap(tap);
  const Range rows = job.chunks[chunk];
  bool is_bad = false;
  for (int64_t first_row = rows.begin; first_row < rows.end; first_row += kWarpSize) {
    const int32_t entry = first_row + lane_index() < rows.end ? entries[first_row + lane_index()] : kNoRow;
    is_bad = is_bad || entry >= rules.num_inputs;
    constexpr int kSkipped = kUsesTensorCores<T> ? kPairsPerLane : 0;  // from one lane of a quad to the next
    for (unsigned named = __ballot_sync(kWholeWarp, in_range(entry, rules.num_inputs)); named != 0;
         named = without_lowest(named, kPairsPerLane + ((kQuadSize - 1) * kSkipped))) {
      add_pairs(sums, job, entries, first_row, without_lowest(named, quad_member() * kSkipped), channel, first_column);
    }
  }

  const bool is_spoiled = __ballot_sync(kWholeWarp, is_bad) != 0;
#pragma unroll
  for (int place = 0; place < kColumns; ++place) {
    const int on_tensor_cores = (((2 * quad_member()) + (place % 2)) * (kColumns / 2)) + (place / 2);
    const int64_t column = first_column + (kUsesTensorCores<T> ? on_tensor_cores : column_of(quad_member(), place));
    const int64_t offset =
        (((((chunk * job.num_columns) + column) * rules.num_taps) + tap) * job.num_channels) + channel;
#pragma unroll
    for (int row = 0; row < kRowsPerLane; ++row) {
      if (column < job.num_columns && channel + row < job.num_channels)
        job.sums[offset + row] = is_spoiled ? kNotANumber<RealOf<T>> : sums[row][place];
    }
  }
}

// A thread per chunk and column.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    sum_rows(AnyTensor<2> matrix, Partition chunks, int64_t num_chunks, int64_t num_columns, AnyArray sums) {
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
    launch(context, sum_rows<Real>, thread_per_item(sums.numel()), AnyTensor<2>(matrix),
           Partition{matrix.sizes[0], chunk_rows}, sums.numel() / matrix.sizes[1], matrix.sizes[1], AnyArray(sums));
  });
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void sparse_weight_gradient_cuda(Context& context, const Convolution& convolution,
                                                        const TensorView& grad_output, const TensorView& grad_weight) {
  const Dims& sizes = grad_weight.sizes;
  const DType dtype = has_tensor_cores(grad_output.dtype) ? grad_output.dtype : real_dtype(grad_output.dtype);
  const PackedMatrix features(context, convolution.features, dtype);
  const PackedMatrix gradient(context, grad_output, dtype);
  features.read();
  gradient.read();

  const int width = tile_width_for(sizes[0], dtype);
  const int64_t num_bands = ceil_div(sizes[2], kWarpSize);
  const int64_t num_strips = ceil_div(sizes[0], width);
  const int64_t tiles_per_chunk = sizes[1] * num_bands * num_strips;
  const int64_t num_rows = grad_output.sizes[0];
  const int64_t chunk_rows = ceil_div(num_rows, ceil_div(num_multiprocessors() * kBusyWarps, tiles_per_chunk));
  const Partition chunks{num_rows, round_up(maximum(chunk_rows, kLeastChunkRows), kWarpSize)};
  const ScratchTensor sums(context, real_dtype(dtype), {chunks.count(), grad_weight.numel()});
  dispatch_tiles(dtype, width, [&]<class T, int kColumns>() {
    const WeightSums<T> job{
        features.rows<T>(), gradient.rows<T>(), convolution.rules,          chunks, sizes[2], sizes[0],
        num_bands,          num_strips,         sums.view().as<RealOf<T>>()};
    launch(context, sum_chunks<T, kColumns>, warp_per_tile(chunks.count() * tiles_per_chunk), job);
  });
  sum_rows_in_chunks(context, sums.view(), kMostSites, grad_weight);
}

DRIVEOPS_CUDA_LAUNCHER void sparse_bias_gradient_cuda(Context& context, const TensorView& grad_output,
                                                      const TensorView& grad_bias) {
  const Dims sizes{ceil_div(grad_output.sizes[0], kLeastChunkRows), grad_bias.numel()};
  const ScratchTensor sums(context, real_dtype(grad_output.dtype), sizes);
  sum_rows_in_chunks(context, grad_output, kLeastChunkRows, sums.view());
  sum_rows_in_chunks(context, sums.view(), kMostSites, grad_bias);
}

}  // namespace driveops::gpu
