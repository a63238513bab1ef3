// Deformable convolution as im2col and batched GEMM, over tiles of the batch's pixels. The bilinear sampler does a
// tile's im2col and col2im, and the Context the GEMMs. Their operands may be half, but they accumulate in float32 or
// more.
#include <numeric>

#include "driveops/camera/deform_conv2d/column_scale.cuh"
#include "driveops/camera/deform_conv2d/kernels.h"
#include "driveops/camera/sampling/sampler.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

// Columns are [G, pixels, taps, C / G]. To the sampler a row is a slice: channels that share both kinds of group.
struct ChannelSlices {
  explicit ChannelSlices(const ConvSizes& sizes)
      : num_channels(
            std::max<int64_t>(std::gcd(sizes.group_channels(), sizes.num_channels / sizes.num_offset_groups), 1)),
        per_pixel(sizes.num_channels / num_channels),
        per_group(std::max<int64_t>(per_pixel / sizes.num_groups, 1)),
        per_offset_group(std::max<int64_t>(per_pixel / sizes.num_offset_groups, 1)) {}

  int64_t num_channels;
  int64_t per_pixel;
  FastDivisor per_group;
  FastDivisor per_offset_group;
};

// Pixels of the result, numbered through the batch.
struct PixelTile {
  PixelTile(const ConvSizes& sizes, Range pixels)
      : first(checked_count(pixels.end) - pixels.size()),
        count(pixels.size()),
        per_image(sizes.num_pixels()),
        width(sizes.x.output_size) {}

  uint32_t first;
  FastDivisor count;
  FastDivisor per_image;
  FastDivisor width;
};

template <class RealType>
struct Im2colLocator {
  using Real = RealType;
  static constexpr int kCorners = 4;

  [[nodiscard]] __device__ __forceinline__ Sample<Real> at(const SampleIndex& sample_index) const {
    const auto pixel = static_cast<uint32_t>(tile.first + sample_index.query);
    const uint32_t in_image = pixel % tile.per_image;
    const uint32_t tap = static_cast<uint32_t>(sample_index.head) / slices.per_group;
    const uint32_t slice =
        (sample_index.batch * slices.per_group.value()) + (static_cast<uint32_t>(sample_index.head) % slices.per_group);
    Sample<Real> sample = taps.sample<Real>({pixel / tile.per_image, in_image / tile.width, in_image % tile.width,
                                             slice / slices.per_offset_group, tap / kernel_width, tap % kernel_width},
                                            slice, slices.per_pixel);
    sample.weight *= scale.reciprocal();
    return sample;
  }

  ConvTaps taps;
  ChannelSlices slices;
  PixelTile tile;
  FastDivisor kernel_width;
  ColumnScale scale;
};

// Scales, adds the bias and writes the result. A thread per element of `gemm_output`, [O, pixels], which is null where
// there are no channels.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    deform_conv2d_forward_epilogue_kernel(const Real* gemm_output, ColumnScale scale, AnyTensor<1> bias, PixelTile tile,
                                          int64_t num_outputs, AnyArray output) {
  const auto element = static_cast<uint32_t>(thread_item());
  const uint32_t channel = element / tile.count;
  if (channel >= num_outputs) return;
  const uint32_t pixel = tile.first + (element % tile.count);
  const Real sum = (gemm_output == nullptr ? 0 : gemm_output[element] * scale.value()) +
                   (bias.array.data == nullptr ? 0 : bias.real_at<Real>(channel));
  output.set(((((pixel / tile.per_image) * num_outputs) + channel) * tile.per_image.value()) + (pixel % tile.per_image),
             sum);
}

// Copies a tile of the result's gradient to `upstream`, [O, pixels], as an operand of the GEMMs.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    deform_conv2d_backward_load_tile_kernel(AnyTensor<4> grad_output, PixelTile tile, int64_t num_outputs,
                                            AnyArray upstream) {
  const auto element = static_cast<uint32_t>(thread_item());
  const uint32_t channel = element / tile.count;
  if (channel >= num_outputs) return;
  const uint32_t pixel = tile.first + (element % tile.count);
  const uint32_t in_image = pixel % tile.per_image;
  upstream.set(element, grad_output.real_at<Real>(pixel / tile.per_image, channel, in_image / tile.width,
                                                  in_image % tile.width));
}

// A warp per row of `upstream`, [O, pixels]. The first tile's sums replace what is there, here and below.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    deform_conv2d_backward_bias_kernel(AnyArray upstream, int64_t num_outputs, int64_t num_pixels, bool is_first,
                                       Real* sums) {
  const int64_t channel = thread_item() / kWarpSize;
  if (channel >= num_outputs) return;
  Real sum = 0;
  for (int64_t pixel = thread_index() % kWarpSize; pixel < num_pixels; pixel += kWarpSize)
    sum += upstream.real_at<Real>((channel * num_pixels) + pixel);
  sum = warp_reduce_sum(sum, kWarpSize);
  if (thread_index() % kWarpSize == 0) sums[channel] = is_first ? sum : sums[channel] + sum;
}

template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    deform_conv2d_backward_weight_accumulate_kernel(const Real* partial_sums, ColumnScale scale, int64_t count,
                                                    bool is_first, Real* sums) {
  if (thread_item() < count)
    sums[thread_item()] = (is_first ? 0 : sums[thread_item()]) + (partial_sums[thread_item()] * scale.value());
}

// A thread per offset group, tap and pixel sums the gradients of its slices.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    deform_conv2d_backward_offset_mask_kernel(const Real* weights, const Real* positions, ChannelSlices slices,
                                              PixelTile tile, FastDivisor taps, TapGradients gradients) {
  const auto item = static_cast<uint32_t>(thread_item());
  const uint32_t offset_group = item / tile.count / taps;
  const uint32_t first = offset_group * slices.per_offset_group.value();
  if (first >= slices.per_pixel) return;
  const uint32_t pixel = item % tile.count;
  const uint32_t tap = item / tile.count % taps;
  SampleGrad<Real> sum{};
  for (uint32_t slice = first; slice < first + slices.per_offset_group.value(); ++slice) {
    const uint32_t column = (((slice / slices.per_group * tile.count.value()) + pixel) * taps.value()) + tap;
    const int64_t sample = (column * slices.per_group.value()) + (slice % slices.per_group);
    sum = {sum.weight + weights[sample], sum.x + positions[2 * sample], sum.y + positions[(2 * sample) + 1]};
  }
  gradients.set((tile.first + pixel) / tile.per_image, offset_group, tap, (tile.first + pixel) % tile.per_image, sum);
}

// What both passes do to a tile. The result is not empty.
template <class Real>
class TiledConvolution {
 public:
  TiledConvolution(Context& context, const DeformConvProblem& problem, bool makes_columns)
      : context_(context),
        problem_(problem),
        sizes_(problem.sizes),
        slices_(sizes_),
        depth_(sizes_.num_taps() * sizes_.group_channels()),
        operand_dtype_(tuned("deform_conv_half_gemm") != 0 && problem.half_products ? problem.input.dtype
                                                                                    : kDTypeOf<Real>),
        input_(context, problem.input, problem.input.dtype, Layout::kChannelsLast),
        weight_(context, problem.weight, operand_dtype_, Layout::kChannelsLast),
        amaxes_(context, makes_columns && operand_dtype_ == DType::kFloat16 && problem.mask.numel() > 0 ? 2 : 0) {
    if (amaxes_.data() != nullptr) scale_ = compute_column_scale(context, input_.view(), problem.mask, amaxes_.data());
  }

  [[nodiscard]] Partition tiles() const {
    constexpr int64_t kAlignedHalves = 8;  // tensor cores are fastest on rows that start on 16-byte boundaries
    const int64_t num_pixels = sizes_.batch_size * sizes_.num_pixels();
    const int64_t per_pixel = checked_count((sizes_.num_groups * depth_) + sizes_.num_outputs);
    const int64_t max_pixels = std::clamp<int64_t>(tuned("deform_conv_tile_elements") / per_pixel, 1,
                                                   tuned("deform_conv_tile_pixels_per_sm") * num_multiprocessors());
    const int64_t even = ceil_div(num_pixels, ceil_div(num_pixels, max_pixels));
    return {num_pixels, has_half_operands() && even > kAlignedHalves ? round_up(even, kAlignedHalves) : even};
  }

  void forward(Range pixels, const TensorView& output) const {
    const ScratchTensor gemm_output = matrices(kDTypeOf<Real>, depth_ == 0 ? 0 : sizes_.group_outputs(), pixels.size());
    if (depth_ > 0) {
      const ScratchTensor columns = matrices(operand_dtype_, pixels.size(), depth_);
      im2col(pixels, columns.view());
      context_.multiply_matrices(gemm_output.view(), by_group(weight_.view()), transposed(columns));
    }
    launch(context_, deform_conv2d_forward_epilogue_kernel<Real>, thread_per_item(sizes_.num_outputs * pixels.size()),
           gemm_output.view().as<Real>(), scale_, AnyTensor<1>(problem_.bias), PixelTile(sizes_, pixels),
           sizes_.num_outputs, AnyArray(output));
  }

  // `sums` has input, weight and bias in Real and channels last. Only the input's starts as zeros.
  void backward(Range pixels, const TensorView& grad_output, const DeformConvGradients& sums) const {
    const ScratchTensor upstream = matrices(operand_dtype_, sizes_.group_outputs(), pixels.size());
    launch(context_, deform_conv2d_backward_load_tile_kernel<Real>, thread_per_item(upstream.view().numel()),
           AnyTensor<4>(grad_output), PixelTile(sizes_, pixels), sizes_.num_outputs, AnyArray(upstream.view()));
    launch(context_, deform_conv2d_backward_bias_kernel<Real>, thread_per_item(sums.bias.numel() * kWarpSize),
           AnyArray(upstream.view()), sizes_.num_outputs, pixels.size(), pixels.begin == 0, sums.bias.as<Real>());
    if (depth_ == 0) return;

    if (sums.weight.numel() > 0) backward_weight(pixels, upstream.view(), sums.weight);
    const TapGradients tap_gradients(sizes_, sums);
    if (sums.input.numel() == 0 && !tap_gradients.are_needed()) return;
    const ScratchTensor grad_columns = matrices(kDTypeOf<Real>, pixels.size(), depth_);
    context_.multiply_matrices(grad_columns.view(), transposed(upstream), by_group(weight_.view()));
    if (tap_gradients.are_needed()) backward_offset_mask(pixels, grad_columns.view(), tap_gradients);
    if (sums.input.numel() > 0) {
      steps(pixels).scatter_add("deform_conv2d_backward", grad_columns.view(), {0, 1}, slices_.per_pixel, sums.input);
    }
  }

 private:
  [[nodiscard]] bool has_half_operands() const { return operand_dtype_ != kDTypeOf<Real>; }

  [[nodiscard]] ScratchTensor matrices(DType dtype, int64_t rows, int64_t columns) const {
    return {context_, dtype, {sizes_.num_groups, rows, columns}};
  }

  static TensorView transposed(const ScratchTensor& stack) { return stack.view().permuted({0, 2, 1}); }

  // Of a channels-last weight, or its gradient.
  [[nodiscard]] TensorView by_group(const TensorView& weight) const {
    const Dims sizes{sizes_.num_groups, sizes_.group_outputs(), depth_};
    return {weight.data, weight.dtype, sizes, dense_strides(sizes)};
  }

  [[nodiscard]] MapRows map_rows() const { return {{{input_.view()}}, slices_.per_pixel, slices_.num_channels}; }

  template <bool kRealRows = true>
  [[nodiscard]] SamplingSteps<Im2colLocator<Real>, kRealRows> steps(Range pixels, ColumnScale scale = {}) const {
    return {context_,
            {ConvTaps(problem_), slices_, PixelTile(sizes_, pixels), FastDivisor(sizes_.x.kernel_size), scale},
            {sizes_.num_groups, pixels.size(), depth_ / slices_.num_channels, 1, 1, slices_.num_channels}};
  }

  void im2col(Range pixels, const TensorView& columns) const {
    if (has_half_operands()) return steps<false>(pixels, scale_).interpolate(map_rows(), columns);
    steps(pixels).interpolate(map_rows(), columns);
  }

  void backward_weight(Range pixels, const TensorView& upstream, const TensorView& sums) const {
    const ScratchTensor columns = matrices(operand_dtype_, pixels.size(), depth_);
    im2col(pixels, columns.view());
    const bool is_first = pixels.begin == 0;
    if (is_first && scale_.amaxes == nullptr)
      return context_.multiply_matrices(by_group(sums), upstream, columns.view());
    const ScratchTensor partial_sums = matrices(kDTypeOf<Real>, sizes_.group_outputs(), depth_);
    context_.multiply_matrices(partial_sums.view(), upstream, columns.view());
    launch(context_, deform_conv2d_backward_weight_accumulate_kernel<Real>, thread_per_item(sums.numel()),
           partial_sums.view().as<Real>(), scale_, sums.numel(), is_first, sums.as<Real>());
  }

  void backward_offset_mask(Range pixels, const TensorView& grad_columns, const TapGradients& gradients) const {
    const int64_t num_samples = grad_columns.numel() / slices_.num_channels;
    const ScratchTensor weights(context_, kDTypeOf<Real>, {num_samples});
    const ScratchTensor positions(context_, kDTypeOf<Real>, {num_samples, 2});
    steps(pixels).sample_gradients(map_rows(), grad_columns, weights.view(), positions.view());
    launch(context_, deform_conv2d_backward_offset_mask_kernel<Real>,
           thread_per_item(sizes_.num_offset_groups * sizes_.num_taps() * pixels.size()), weights.view().as<Real>(),
           positions.view().as<Real>(), slices_, PixelTile(sizes_, pixels), FastDivisor(sizes_.num_taps()), gradients);
  }

  Context& context_;
  const DeformConvProblem& problem_;
  ConvSizes sizes_;
  ChannelSlices slices_;
  int64_t depth_;  // K of a group's GEMM
  DType operand_dtype_;
  DenseTensor input_;
  DenseTensor weight_;
  Scratch<uint32_t> amaxes_;
  ColumnScale scale_;
};

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void deform_conv2d_cuda(Context& context, const DeformConvProblem& problem,
                                               const TensorView& output) {
  dispatch_real(output.dtype, [&]<class Real>() {
    const TiledConvolution<Real> convolution(context, problem, true);
    const Partition tiles = convolution.tiles();
    for (int64_t tile = 0; tile < tiles.count(); ++tile) convolution.forward(tiles[tile], output);
  });
}

DRIVEOPS_CUDA_LAUNCHER void deform_conv2d_backward_cuda(Context& context, const DeformConvProblem& problem,
                                                        const TensorView& grad_output,
                                                        const DeformConvGradients& gradients) {
  const DType real = real_dtype(grad_output.dtype);
  const Accumulator input(context, gradients.input, Layout::kChannelsLast);
  const DenseStandIn weight(context, gradients.weight, real, Layout::kChannelsLast);
  const DenseStandIn bias(context, gradients.bias, real, Layout::kContiguous);
  if (grad_output.numel() == 0 || problem.sizes.num_channels == 0) {
    clear_tensor(context, gradients.offset);
    clear_tensor(context, gradients.mask);
  }
  if (grad_output.numel() == 0) {
    clear_tensor(context, weight.view());
    clear_tensor(context, bias.view());
  } else {
    dispatch_real(grad_output.dtype, [&]<class Real>() {
      const TiledConvolution<Real> convolution(context, problem, gradients.weight.numel() > 0);
      const Partition tiles = convolution.tiles();
      for (int64_t tile = 0; tile < tiles.count(); ++tile) {
        convolution.backward(tiles[tile], grad_output,
                             {input.view(), gradients.offset, weight.view(), bias.view(), gradients.mask});
      }
    });
  }
  input.finish();
  if (weight.is_scratch()) copy_tensor(context, gradients.weight, weight.view());
  if (bias.is_scratch()) copy_tensor(context, gradients.bias, bias.view());
}

}  // namespace driveops::gpu
