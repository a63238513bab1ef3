// Multi-scale deformable and geometric kernel attention, as a locator for the bilinear sampler.
#include "driveops/camera/attention/kernels.h"
#include "driveops/camera/sampling/sampler.cuh"

namespace driveops::gpu {
namespace {

template <class RealType, Attention kKind>
struct AttentionLocator {
  using Real = RealType;
  static constexpr int kCorners = kKind == Attention::kDeformable ? 4 : 1;

  explicit AttentionLocator(const AttentionInputs& inputs)
      : maps(inputs), locations(inputs.sampling_locations), weights(inputs.weights) {}

  [[nodiscard]] __device__ __forceinline__ Sample<Real> at(const SampleIndex& sample_index) const {
    const HeadMap map = maps.checked(sample_index);
    if (!map.valid) return Sample<Real>::bad();
    const Real weight = weights.real_at<Real>(sample_index.batch, sample_index.query, sample_index.head,
                                              sample_index.level, sample_index.point);
    const int64_t x = locations.offset_of(sample_index.batch, sample_index.query, sample_index.head, sample_index.level,
                                          sample_index.point, 0);
    const int64_t y = x + locations.strides[5];
    if constexpr (kKind == Attention::kDeformable) {
      return deformable_sample(map, maps.num_heads(), locations.array.real_at<Real>(x),
                               locations.array.real_at<Real>(y), weight);
    } else {
      return pixel_sample(map, maps.num_heads(), locations.array.integer_at(x), locations.array.integer_at(y), weight);
    }
  }

  HeadMaps maps;
  AnyTensor<6> locations;
  AnyTensor<5> weights;
};

// Calls `body(sampler)`.
template <class Body>
void with_sampler(Context& context, const AttentionProblem& problem, const Body& body) {
  dispatch_real(problem.inputs.value.dtype, [&]<class Real>() {
    if (problem.inputs.kind == Attention::kDeformable) {
      body(Sampler(context, AttentionLocator<Real, Attention::kDeformable>(problem.inputs), problem.shape));
    } else {
      body(Sampler(context, AttentionLocator<Real, Attention::kGeometricKernel>(problem.inputs), problem.shape));
    }
  });
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void attention_cuda(Context& context, const AttentionProblem& problem,
                                           const TensorView& output) {
  with_sampler(context, problem, [&](const auto& sampler) { sampler.forward({{problem.inputs.value}}, output); });
}

DRIVEOPS_CUDA_LAUNCHER void attention_backward_cuda(Context& context, const AttentionProblem& problem,
                                                    const TensorView& grad_output, const SamplingGradients& gradients) {
  with_sampler(context, problem, [&](const auto& sampler) {
    sampler.backward(name_of(problem.inputs.kind, true), {{problem.inputs.value}}, grad_output, gradients);
  });
}

}  // namespace driveops::gpu
