// Depth-weighted attention, as a locator of corners for the bilinear sampler. A thread per sample turns their dot
// products into gradients, and that of `depth` is a chunked scatter-add of single elements.
#include "driveops/camera/depth_weighted_attention/kernels.h"
#include "driveops/camera/sampling/sampler.cuh"

namespace driveops::gpu {
namespace {

constexpr const char* kBackwardName = "depth_weighted_attention_backward";

template <class Real>
struct VolumeSample {
  Sample<Real> pixels;  // whose rows are the pixels of one batch element
  ZeroPaddedTap<Real> bins;

  [[nodiscard]] __device__ __forceinline__ VolumeStencil<Real> stencil() const { return {pixels, bins}; }
  [[nodiscard]] __device__ __forceinline__ int32_t bin(int side) const {
    return static_cast<int32_t>(bins.lower) + side;
  }
};

// The inputs, in any dtype and strides.
template <class Real>
struct Volumes {
  explicit Volumes(const DepthAttentionInputs& inputs)
      : maps(head_maps_of(inputs)),
        depth(inputs.depth),
        locations(inputs.sampling_locations),
        weights(inputs.weights),
        num_pixels(inputs.depth.sizes[1]),
        num_bins(static_cast<int32_t>(inputs.depth.sizes[3])),
        shares_depth(inputs.depth.sizes[2] == 1) {}

  [[nodiscard]] __device__ __forceinline__ VolumeSample<Real> at(const SampleIndex& index) const {
    const HeadMap map = maps.checked(index);
    if (!map.valid) return {Sample<Real>::bad(), {}};
    const int64_t x = locations.offset_of(index.batch, index.query, index.head, index.level, index.point, 0);
    const auto coordinate = [&](int axis) { return locations.array.real_at<Real>(x + (axis * locations.strides[5])); };
    const Real weight = weights.real_at<Real>(index.batch, index.query, index.head, index.level, index.point);
    const Real position = bin_position(coordinate(2), num_bins);
    const HeadMap pixels{maps.level(index.level).start, map.height, map.width, true};
    return {pixels_around(pixels, num_bins, coordinate(0), coordinate(1), position, weight),
            zero_padded_tap(position, num_bins)};
  }

  [[nodiscard]] __device__ __forceinline__ DepthPair<Real> depths(const SampleIndex& index,
                                                                  const VolumeSample<Real>& sample, int corner) const {
    const auto read = [&](int side) -> Real {
      if (!sample.pixels.has(corner) || !sample.bins.inside[side]) return 0;
      return depth.real_at<Real>(index.batch, sample.pixels.row(corner, 1), shares_depth ? 0 : index.head,
                                 sample.bin(side));
    };
    return {read(0), read(1)};
  }

  // In a dense [B, S, heads, ...].
  [[nodiscard]] __device__ __forceinline__ int64_t row(const SampleIndex& index, const VolumeSample<Real>& sample,
                                                       int corner, bool has_heads) const {
    const int64_t pixel = (index.batch * num_pixels) + sample.pixels.row(corner, 1);
    return has_heads ? (pixel * maps.num_heads()) + index.head : pixel;
  }

  HeadMaps maps;
  AnyTensor<4> depth;
  AnyTensor<6> locations;
  AnyTensor<5> weights;
  int64_t num_pixels;
  int32_t num_bins;
  bool shares_depth;
};

// Four points for each sample: weighted for the result, or else all that are inside, for their dot products.
template <class RealType>
struct CornerLocator {
  using Real = RealType;
  static constexpr int kCorners = 1;

  [[nodiscard]] __device__ __forceinline__ Sample<Real> at(SampleIndex index) const {
    const auto corner = static_cast<int>(index.point & 3);
    index.point >>= 2;
    const VolumeSample<Real> sample = volumes.at(index);
    if (std::isnan(sample.pixels.fraction_x)) return sample.pixels;
    const int64_t row = volumes.row(index, sample, corner, true);
    if (!is_weighted) return corner_sample<Real>(sample.pixels.has(corner) ? 1 : 0, 0, row);
    const Real score = sample.stencil().score(volumes.depths(index, sample, corner));
    return corner_sample(sample.pixels.contributes(corner) ? 1 : 0, sample.stencil().share(corner) * score, row);
  }

  Volumes<Real> volumes;
  bool is_weighted;
};

__device__ __forceinline__ SampleIndex unravel(const SampleIndexer& indexer, int64_t sample) {
  const auto row = static_cast<uint32_t>(sample / indexer.samples_per_row);
  return indexer.unravel(row, sample - (int64_t{row} * indexer.samples_per_row));
}

// A thread per sample.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    depth_weighted_attention_backward_samples_kernel(const __grid_constant__ Volumes<Real> volumes,
                                                     SampleIndexer indexer, const Real* dots, AnyArray grad_weights,
                                                     AnyArray grad_locations) {
  const int64_t own = thread_item();
  if (own >= int64_t{indexer.num_rows} * indexer.samples_per_row) return;
  const SampleIndex index = unravel(indexer, own);
  const VolumeSample<Real> sample = volumes.at(index);
  DepthPair<Real> depths[4];
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) depths[corner] = volumes.depths(index, sample, corner);
  const Pack<Real, 4> own_dots = load_pack<4>(dots + (4 * own));
  const VolumeGrad<Real> grads = sample.stencil().gradients(own_dots.values, depths, volumes.num_bins);
  if (grad_weights.data != nullptr) grad_weights.set(own, grads.planar.weight);
  if (grad_locations.data == nullptr) return;
  grad_locations.set(3 * own, grads.planar.x);
  grad_locations.set((3 * own) + 1, grads.planar.y);
  grad_locations.set((3 * own) + 2, grads.z);
}

// Lists the two terms of each dot product. A thread per corner of some samples.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    depth_weighted_attention_backward_indices_kernel(const __grid_constant__ Volumes<Real> volumes,
                                                     SampleIndexer indexer, Range samples, uint32_t* targets,
                                                     Real* weights) {
  const int64_t own = thread_item();
  if (own >= 4 * samples.size()) return;
  const auto corner = static_cast<int>(own & 3);
  const SampleIndex index = unravel(indexer, samples.begin + (own >> 2));
  const VolumeSample<Real> sample = volumes.at(index);
  const int64_t lower = (volumes.row(index, sample, corner, !volumes.shares_depth) * volumes.num_bins) + sample.bin(0);
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const bool adds = sample.pixels.contributes(corner) && sample.stencil().bin_contributes(side);
    targets[(2 * own) + side] = adds ? static_cast<uint32_t>(lower + side) : kNoKey;
    weights[(2 * own) + side] = sample.stencil().share(corner) * sample.bins.weight(side);
  }
}

template <class Real>
Sampler<CornerLocator<Real>> sampler_of(Context& context, const DepthAttentionProblem& problem, bool is_weighted) {
  return {context, {Volumes<Real>(problem.inputs), is_weighted}, problem.corners_shape()};
}

template <class Real>
void depth_gradient(Context& context, const DepthAttentionProblem& problem, const Real* dots,
                    const TensorView& grad_depth) {
  const Accumulator sums(context, grad_depth, Layout::kContiguous, kDTypeOf<Real>);
  const Partition parts{problem.shape.num_samples(), ceil_div(terms_per_chunk(), 8)};
  for (int64_t part = 0; part < parts.count(); ++part) {
    const int64_t num_corners = 4 * parts[part].size();
    const RowScatterAdd scatter(context, kBackwardName, as_target(sums.view(), 1), 2 * num_corners,
                                RowScatterAdd::Fields::kWeights);
    launch(context, depth_weighted_attention_backward_indices_kernel<Real>, thread_per_item(num_corners),
           Volumes<Real>(problem.inputs), SampleIndexer(problem.shape), parts[part], scatter.rows(),
           scatter.weights<Real>());
    scatter.add(view_of(dots + (4 * parts[part].begin), {num_corners, 1}));
  }
  sums.finish();
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void depth_weighted_attention_cuda(Context& context, const DepthAttentionProblem& problem,
                                                          const TensorView& output) {
  dispatch_real(output.dtype, [&]<class Real>() {
    sampler_of<Real>(context, problem, true).forward({{problem.inputs.value}}, output);
  });
}

DRIVEOPS_CUDA_LAUNCHER void depth_weighted_attention_backward_cuda(Context& context,
                                                                   const DepthAttentionProblem& problem,
                                                                   const TensorView& grad_output,
                                                                   const DepthAttentionGradients& gradients) {
  dispatch_real(grad_output.dtype, [&]<class Real>() {
    const Maps maps{{problem.inputs.value}};
    if (gradients.value.numel() > 0) {
      sampler_of<Real>(context, problem, true)
          .backward(kBackwardName, maps, grad_output, corner_gradients(gradients.value, no_gradient()));
    }
    const int64_t num_samples = problem.shape.num_samples();
    if (num_samples == 0 || grad_output.numel() == 0) {
      return clear_all_but_value<clear_tensor>(context, gradients);
    }
    const bool for_samples = gradients.sampling_locations.numel() > 0 || gradients.weights.numel() > 0;
    if (!for_samples && gradients.depth.numel() == 0) return;
    const ScratchTensor dots(context, kDTypeOf<Real>, {num_samples, 4});
    sampler_of<Real>(context, problem, false)
        .backward(kBackwardName, maps, grad_output, corner_gradients(no_gradient(), dots.view()));
    if (for_samples) {
      launch(context, depth_weighted_attention_backward_samples_kernel<Real>, thread_per_item(num_samples),
             Volumes<Real>(problem.inputs), SampleIndexer(problem.shape), dots.view().as<Real>(),
             AnyArray(gradients.weights), AnyArray(gradients.sampling_locations));
    }
    if (gradients.depth.numel() > 0) depth_gradient(context, problem, dots.view().as<Real>(), gradients.depth);
  });
}

}  // namespace driveops::gpu
