// Two launches: one packs the weight, and in the other a warp takes 32 output rows through all taps. It skips a tap
// that none of them has, and otherwise multiplies zeros for those without. Nothing is gathered into memory.
#include "driveops/sparse/sparse_conv/kernels.h"
#include "driveops/sparse/sparse_conv/warp_tiles.cuh"

namespace driveops::gpu {
namespace {

// The input channels that a lane loads at once, and that its warp multiplies in one step.
template <class T>
constexpr int kLaneDepth = kUsesTensorCores<T> ? 8 : kPackWidth;
template <class T>
constexpr int kStepDepth = kUsesTensorCores<T> ? kQuadSize * kLaneDepth<T> : kPackWidth;

// [K][strips of output channels][depth * width], padded with zeros.
template <class T>
struct PackedWeight {
  T* values;
  int64_t num_strips;
  int64_t depth;
  int width;

  [[nodiscard]] __device__ __forceinline__ const T* strip(int64_t tap, int64_t index) const {
    return values + (((tap * num_strips) + index) * depth * width);
  }
};

// A strip is [depth][width], or for tensor cores in the order of the loads: [steps][tiles of 8 columns][lanes][8].
template <class T>
__global__ void __launch_bounds__(kBlockSize)
    pack_weight(AnyTensor<3> weight, int64_t num_columns, int64_t num_channels, int64_t count, PackedWeight<T> packed) {
  if (thread_item() >= count) return;
  const int64_t strip = thread_item() / (packed.depth * packed.width);
  const int64_t place = thread_item() % (packed.depth * packed.width);
  int64_t channel = place / packed.width;  // NOLINT(misc-const-correctness): changed for tensor cores
  int64_t column = place % packed.width;
  if constexpr (kUsesTensorCores<T>) {
    const auto in_step = static_cast<int>(place % (kStepDepth<T> * packed.width));
    const int tile = in_step / (kWarpSize * kLaneDepth<T>);
    const int quad = in_step / kStepDepth<T> % kNumQuads;
    channel = (channel / kStepDepth<T> * kStepDepth<T>)+(in_step % kStepDepth<T>);
    column = column_of(quad / 2, (2 * tile) + (quad % 2));
  }
  column += strip % packed.num_strips * packed.width;
  const bool exists = column < num_columns && channel < num_channels;
  packed.values[thread_item()] =
      narrow<T>(exists ? weight.real_at<RealOf<T>>(column, strip / packed.num_strips, channel) : 0);
}

template <class T, int kColumns>
using Sums = RealOf<T>[kRowsPerLane][kColumns];

template <class T, int kColumns>
__device__ __forceinline__ void add_tap(Sums<T, kColumns>& sums, const PackedRows<T>& features,
                                        const int32_t (&rows)[kRowsPerLane], const T* weights) {
  constexpr int kWidth = kQuadSize * kColumns;
  for (int64_t step = 0; step < features.num_columns; step += kStepDepth<T>, weights += kStepDepth<T> * kWidth) {
    const int64_t channel = step + (kUsesTensorCores<T> ? quad_member() * kLaneDepth<T> : 0);
    Pack<T, kLaneDepth<T>> inputs[kRowsPerLane];
#pragma unroll
    for (int row = 0; row < kRowsPerLane; ++row) {
      const bool exists = rows[row] >= 0 && channel < features.num_columns;
      inputs[row] = load_pack_if<kLaneDepth<T>>(exists, features.data, (rows[row] * features.pitch) + channel);
    }
    if constexpr (kUsesTensorCores<T>) {
      using Words = Pack<uint32_t, 4>;
#pragma unroll
      for (int tile = 0; tile < kColumns / 2; ++tile) {
        const auto right = std::bit_cast<Words>(load_pack<8>(weights + (((tile * kWarpSize) + lane_index()) * 8)));
#pragma unroll
        for (int part = 0; part < 4; ++part) {
          const int row = part % 2 * 2;
          const int word = part / 2 * 2;
          const auto upper = std::bit_cast<Words>(inputs[row]);
          const auto lower = std::bit_cast<Words>(inputs[row + 1]);
          multiply_tiles<T>(&sums[row][2 * tile], &sums[row + 1][2 * tile], &upper.values[word], &lower.values[word],
                            &right.values[word]);
        }
      }
    } else {
#pragma unroll
      for (int depth = 0; depth < kPackWidth; ++depth) {
#pragma unroll
        for (int place = 0; place < kColumns; place += kPackWidth) {
          const auto factors = load_pack<kPackWidth>(weights + (depth * kWidth) + column_of(quad_member(), place));
#pragma unroll
          for (int row = 0; row < kRowsPerLane; ++row)
            add_multiple(&sums[row][place], inputs[row].values[depth], factors);
        }
      }
    }
  }
}

template <class T, int kColumns>
__global__ void __launch_bounds__(kTileBlockSize)
    convolve(PackedRows<T> features, PackedWeight<T> weight, Rules rules, AnyTensor<1> bias, int64_t num_biases,
             PackedRows<T> output) {
  const int64_t strip = tile_index() % weight.num_strips;
  const int64_t first_row = tile_index() / weight.num_strips * kWarpSize;
  if (first_row >= rules.num_outputs) return;
  const auto own_column = [&](int place) { return (strip * weight.width) + column_of(quad_member(), place); };
  const auto entry_of = [&](int64_t tap) {
    const int64_t row = first_row + lane_index();
    return tap < rules.num_taps && row < rules.num_outputs ? rules.of_tap(tap)[row] : kNoRow;
  };

  Sums<T, kColumns> sums = {};
  bool is_bad = false;
  int32_t upcoming = entry_of(0);
  for (int64_t tap = 0; tap < rules.num_taps; ++tap) {
    is_bad = is_bad || upcoming >= rules.num_inputs;
    const int32_t entry = is_bad ? kNoRow : upcoming;
    upcoming = entry_of(tap + 1);
    if (__ballot_sync(kWholeWarp, entry >= 0) == 0) continue;
    int32_t rows[kRowsPerLane];
#pragma unroll
    for (int row = 0; row < kRowsPerLane; ++row)
      rows[row] = __shfl_sync(kWholeWarp, entry, (row * kNumQuads) + quad_index());
    add_tap<T, kColumns>(sums, features, rows, weight.strip(tap, strip));
  }

  const unsigned bad_rows = __ballot_sync(kWholeWarp, is_bad);
#pragma unroll
  for (int place = 0; place < kColumns; place += kPackWidth) {
    const int64_t column = own_column(place);
    Pack<RealOf<T>, kPackWidth> biases{};
#pragma unroll
    for (int index = 0; index < kPackWidth; ++index) {
      if (column + index < num_biases) biases.values[index] = bias.real_at<RealOf<T>>(column + index);
    }
#pragma unroll
    for (int row = 0; row < kRowsPerLane; ++row) {
      const int in_tile = (row * kNumQuads) + quad_index();
      Pack<RealOf<T>, kPackWidth> results = biases;
#pragma unroll
      for (int index = 0; index < kPackWidth; ++index)
        results.values[index] += (bad_rows >> in_tile & 1U) != 0 ? kNotANumber<RealOf<T>> : sums[row][place + index];
      if (first_row + in_tile < rules.num_outputs && column < output.num_columns)
        store_pack(output.data + ((first_row + in_tile) * output.pitch) + column, narrow_pack<T>(results));
    }
  }
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void sparse_conv_cuda(Context& context, const Convolution& convolution,
                                             const TensorView& output) {
  const Dims& sizes = convolution.weight.sizes;
  const bool stays_half = convolution.weight.dtype == output.dtype && has_tensor_cores(output.dtype);
  const DType dtype = stays_half ? output.dtype : real_dtype(output.dtype);
  const PackedMatrix features(context, convolution.features, dtype);
  const PackedMatrix results(context, output, dtype);
  features.read();

  const int64_t num_bands = ceil_div(output.sizes[0], kWarpSize);
  const int64_t enough_tiles = num_multiprocessors() * kBusyWarps / 4;
  int width = tile_width_for(sizes[0], dtype);
  while (width > 16 && num_bands * ceil_div(sizes[0], width) < enough_tiles) width /= 2;
  const int64_t num_strips = ceil_div(sizes[0], width);
  dispatch_tiles(dtype, width, [&]<class T, int kColumns>() {
    const int64_t depth = round_up(sizes[2], kStepDepth<T>);
    const int64_t count = sizes[1] * num_strips * depth * width;
    const Scratch<T> values(context, count);
    const PackedWeight<T> weight{values.data(), num_strips, depth, width};
    launch(context, pack_weight<T>, thread_per_item(count), AnyTensor<3>(convolution.weight), sizes[0], sizes[2], count,
           weight);
    launch(context, convolve<T, kColumns>, warp_per_tile(num_bands * num_strips), features.rows<T>(), weight,
           convolution.rules, AnyTensor<1>(convolution.bias), convolution.bias.numel(), results.rows<T>());
  });
  results.write();
}

}  // namespace driveops::gpu
