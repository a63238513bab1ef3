// Goes through the pixels of the batch in tiles. The sampling engine makes a tile's columns, or takes their gradient
// apart, and the Context multiplies. Columns and products are float32 or more.
#include <numeric>

#include "driveops/camera/deform_conv2d/kernels.h"
#include "driveops/camera/sampling/sampler.cuh"

namespace driveops::gpu {
namespace {

// Columns are [G, pixels, taps, C / G]. To the engine a row is a segment: channels that share both kinds of group.
struct Segments {
  explicit Segments(const ConvSizes& sizes)
      : num_channels(
            std::max<int64_t>(std::gcd(sizes.group_channels(), sizes.num_channels / sizes.num_offset_groups), 1)),
        per_pixel(sizes.num_channels / num_channels),
        per_group(std::max<int64_t>(per_pixel / sizes.num_groups, 1)),
        per_offset_group(std::max<int64_t>(per_pixel / sizes.num_offset_groups, 1)) {}

  int64_t num_channels;
  int64_t per_pixel;
  Divisor per_group;
  Divisor per_offset_group;
};

// Pixels of the result, numbered through the batch.
struct PixelTile {
  PixelTile(const ConvSizes& sizes, Range pixels)
      : first(checked_count(pixels.end) - pixels.size()),
        count(pixels.size()),
        per_image(sizes.num_pixels()),
        width(sizes.x.output_size) {}

  uint32_t first;
  Divisor count;
  Divisor per_image;
  Divisor width;
};

template <class RealType>
struct ColumnFront {
  using Real = RealType;
  static constexpr int kCorners = 4;

  [[nodiscard]] __device__ __forceinline__ Sample<Real> at(const SamplePlace& place) const {
    const auto pixel = static_cast<uint32_t>(tile.first + place.query);
    const uint32_t in_image = pixel % tile.per_image;
    const uint32_t tap = static_cast<uint32_t>(place.head) / segments.per_group;
    const uint32_t segment =
        (place.batch * segments.per_group.value()) + (static_cast<uint32_t>(place.head) % segments.per_group);
    return taps.sample<Real>({pixel / tile.per_image, in_image / tile.width, in_image % tile.width,
                              segment / segments.per_offset_group, tap / kernel_width, tap % kernel_width},
                             segment, segments.per_pixel);
  }

  ConvTaps taps;
  Segments segments;
  PixelTile tile;
  Divisor kernel_width;
};

// A thread per element of `products`, [O, pixels], which is null where there are no channels.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    write_tile(const Real* products, AnyTensor<1> bias, PixelTile tile, int64_t num_outputs, AnyArray output) {
  const auto element = static_cast<uint32_t>(thread_item());
  const uint32_t channel = element / tile.count;
  if (channel >= num_outputs) return;
  const uint32_t pixel = tile.first + (element % tile.count);
  const Real sum =
      (products == nullptr ? 0 : products[element]) + (bias.array.data == nullptr ? 0 : bias.real_at<Real>(channel));
  output.set(((((pixel / tile.per_image) * num_outputs) + channel) * tile.per_image.value()) + (pixel % tile.per_image),
             sum);
}

// The reverse, for the result's gradient.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    read_tile(AnyTensor<4> grad_output, PixelTile tile, int64_t num_outputs, Real* upstream) {
  const auto element = static_cast<uint32_t>(thread_item());
  const uint32_t channel = element / tile.count;
  if (channel >= num_outputs) return;
  const uint32_t pixel = tile.first + (element % tile.count);
  const uint32_t in_image = pixel % tile.per_image;
  upstream[element] =
      grad_output.real_at<Real>(pixel / tile.per_image, channel, in_image / tile.width, in_image % tile.width);
}

// A warp per row of `upstream`, [O, pixels].
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    add_row_sums(const Real* upstream, int64_t num_outputs, int64_t num_pixels, Real* sums) {
  const int64_t channel = thread_item() / kWarpSize;
  if (channel >= num_outputs) return;
  Real sum = 0;
  for (int64_t pixel = thread_index() % kWarpSize; pixel < num_pixels; pixel += kWarpSize)
    sum += upstream[(channel * num_pixels) + pixel];
  sum = sum_lanes(sum, kWarpSize);
  if (thread_index() % kWarpSize == 0) sums[channel] += sum;
}

template <class Real>
__global__ void __launch_bounds__(kBlockSize) add_elements(const Real* terms, int64_t count, Real* sums) {
  if (thread_item() < count) sums[thread_item()] += terms[thread_item()];
}

// A thread per offset group, tap and pixel sums the slopes of its segments.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    write_slopes(const Real* weights, const Real* positions, Segments segments, PixelTile tile, Divisor taps,
                 TapGradients gradients) {
  const auto item = static_cast<uint32_t>(thread_item());
  const uint32_t offset_group = item / tile.count / taps;
  const uint32_t first = offset_group * segments.per_offset_group.value();
  if (first >= segments.per_pixel) return;
  const uint32_t pixel = item % tile.count;
  const uint32_t tap = item / tile.count % taps;
  SampleSlopes<Real> sum{};
  for (uint32_t segment = first; segment < first + segments.per_offset_group.value(); ++segment) {
    const uint32_t column = (((segment / segments.per_group * tile.count.value()) + pixel) * taps.value()) + tap;
    const int64_t sample = (column * segments.per_group.value()) + (segment % segments.per_group);
    sum = {sum.weight + weights[sample], sum.x + positions[2 * sample], sum.y + positions[(2 * sample) + 1]};
  }
  gradients.set((tile.first + pixel) / tile.per_image, offset_group, tap, (tile.first + pixel) % tile.per_image, sum);
}

// What both passes do to a tile. The result is not empty.
template <class Real>
class TiledConvolution {
 public:
  TiledConvolution(Context& context, const DeformConvProblem& problem)
      : context_(context),
        problem_(problem),
        sizes_(problem.sizes),
        segments_(sizes_),
        depth_(sizes_.num_taps() * sizes_.group_channels()),
        input_(context, problem.input, problem.input.dtype, Layout::kChannelsLast),
        weight_(context, problem.weight, kDTypeOf<Real>, Layout::kChannelsLast) {}

  // Wide enough for a product to fill the GPU, unless that takes too much memory.
  [[nodiscard]] Partition tiles() const {
    constexpr int64_t kMostElements = 1 << 26;
    const int64_t num_pixels = sizes_.batch_size * sizes_.num_pixels();
    const int64_t per_pixel = checked_count((sizes_.num_groups * depth_) + sizes_.num_outputs);
    const int64_t most = std::clamp<int64_t>(kMostElements / per_pixel, 1, 64 * num_multiprocessors());
    return {num_pixels, ceil_div(num_pixels, ceil_div(num_pixels, most))};
  }

  void forward(Range pixels, const TensorView& output) const {
    const ScratchTensor products = matrices(depth_ == 0 ? 0 : sizes_.group_outputs(), pixels.size());
    if (depth_ > 0) {
      const ScratchTensor columns = matrices(pixels.size(), depth_);
      steps(pixels).blend(map_rows(), columns.view());
      context_.multiply_matrices(products.view(), weight(), transposed(columns));
    }
    launch(context_, write_tile<Real>, thread_per_item(sizes_.num_outputs * pixels.size()), products.view().as<Real>(),
           AnyTensor<1>(problem_.bias), PixelTile(sizes_, pixels), sizes_.num_outputs, AnyArray(output));
  }

  // `sums` has Accumulators for input, weight and bias, channels last.
  void backward(Range pixels, const TensorView& grad_output, const DeformConvGradients& sums) const {
    const ScratchTensor upstream = matrices(sizes_.group_outputs(), pixels.size());
    launch(context_, read_tile<Real>, thread_per_item(upstream.view().numel()), AnyTensor<4>(grad_output),
           PixelTile(sizes_, pixels), sizes_.num_outputs, upstream.view().as<Real>());
    launch(context_, add_row_sums<Real>, thread_per_item(sums.bias.numel() * kWarpSize), upstream.view().as<Real>(),
           sizes_.num_outputs, pixels.size(), sums.bias.as<Real>());
    if (depth_ == 0) return;

    const ScratchTensor columns = matrices(pixels.size(), depth_);  // and then their gradient
    if (sums.weight.numel() > 0) {
      const ScratchTensor terms = matrices(sizes_.group_outputs(), depth_);
      steps(pixels).blend(map_rows(), columns.view());
      context_.multiply_matrices(terms.view(), upstream.view(), columns.view());
      launch(context_, add_elements<Real>, thread_per_item(sums.weight.numel()), terms.view().as<Real>(),
             sums.weight.numel(), sums.weight.as<Real>());
    }
    const TapGradients tap_gradients(sizes_, sums);
    if (sums.input.numel() == 0 && !tap_gradients.are_needed()) return;
    context_.multiply_matrices(columns.view(), transposed(upstream), weight());
    if (tap_gradients.are_needed()) differentiate_taps(pixels, columns.view(), tap_gradients);
    if (sums.input.numel() > 0) {
      steps(pixels).spread("deform_conv2d_backward", columns.view(), {0, 1}, segments_.per_pixel, sums.input);
    }
  }

 private:
  [[nodiscard]] ScratchTensor matrices(int64_t rows, int64_t columns) const {
    return {context_, kDTypeOf<Real>, {sizes_.num_groups, rows, columns}};
  }

  static TensorView transposed(const ScratchTensor& stack) { return stack.view().permuted({0, 2, 1}); }

  [[nodiscard]] TensorView weight() const {
    const Dims sizes{sizes_.num_groups, sizes_.group_outputs(), depth_};
    return {weight_.view().data, kDTypeOf<Real>, sizes, dense_strides(sizes)};
  }

  [[nodiscard]] MapRows map_rows() const { return {{{input_.view()}}, segments_.per_pixel, segments_.num_channels}; }

  [[nodiscard]] SamplingSteps<ColumnFront<Real>, true> steps(Range pixels) const {
    return {context_,
            {ConvTaps(problem_), segments_, PixelTile(sizes_, pixels), Divisor(sizes_.x.kernel_size)},
            {sizes_.num_groups, pixels.size(), depth_ / segments_.num_channels, 1, 1, segments_.num_channels}};
  }

  void differentiate_taps(Range pixels, const TensorView& grad_columns, const TapGradients& gradients) const {
    const int64_t num_samples = grad_columns.numel() / segments_.num_channels;
    const ScratchTensor weights(context_, kDTypeOf<Real>, {num_samples});
    const ScratchTensor positions(context_, kDTypeOf<Real>, {num_samples, 2});
    steps(pixels).differentiate(map_rows(), grad_columns, weights.view(), positions.view());
    launch(context_, write_slopes<Real>, thread_per_item(sizes_.num_offset_groups * sizes_.num_taps() * pixels.size()),
           weights.view().as<Real>(), positions.view().as<Real>(), segments_, PixelTile(sizes_, pixels),
           Divisor(sizes_.num_taps()), gradients);
  }

  Context& context_;
  const DeformConvProblem& problem_;
  ConvSizes sizes_;
  Segments segments_;
  int64_t depth_;  // of a group's product
  DenseTensor input_;
  DenseTensor weight_;
};

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void deform_conv2d_cuda(Context& context, const DeformConvProblem& problem,
                                               const TensorView& output) {
  dispatch_real(output.dtype, [&]<class Real>() {
    const TiledConvolution<Real> convolution(context, problem);
    const Partition tiles = convolution.tiles();
    for (int64_t tile = 0; tile < tiles.count(); ++tile) convolution.forward(tiles[tile], output);
  });
}

DRIVEOPS_CUDA_LAUNCHER void deform_conv2d_backward_cuda(Context& context, const DeformConvProblem& problem,
                                                        const TensorView& grad_output,
                                                        const DeformConvGradients& gradients) {
  const DType real = real_dtype(grad_output.dtype);
  const Accumulator input(context, gradients.input, Layout::kChannelsLast);
  const Accumulator weight(context, gradients.weight, Layout::kChannelsLast, real);
  const Accumulator bias(context, gradients.bias, Layout::kContiguous, real);
  if (grad_output.numel() == 0 || problem.sizes.num_channels == 0) {
    clear_tensor(context, gradients.offset);
    clear_tensor(context, gradients.mask);
  }
  if (grad_output.numel() > 0) {
    dispatch_real(grad_output.dtype, [&]<class Real>() {
      const TiledConvolution<Real> convolution(context, problem);
      const Partition tiles = convolution.tiles();
      for (int64_t tile = 0; tile < tiles.count(); ++tile) {
        convolution.backward(tiles[tile], grad_output,
                             {input.view(), gradients.offset, weight.view(), bias.view(), gradients.mask});
      }
    });
  }
  input.finish();
  weight.finish();
  bias.finish();
}

}  // namespace driveops::gpu
