// Trilinear grid sampling: picks the gather for the volume's layout. The input's gradient is a scatter-add of rows, or
// plain atomics where the channels are few.
#include <optional>

#include "driveops/camera/grid_sample_3d/passes.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/scatter_add.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

// Lists the terms of the scatter-add, a thread per point. The pass's volume has the strides of flat voxel indices.
template <class Real, int kCorners>
__global__ void __launch_bounds__(kBlockSize)
    grid_sample_3d_backward_input_indices_kernel(GridPass pass, uint32_t* rows, Real* weights) {
  constexpr int kWidth = kCorners < kPackWidth ? 1 : kPackWidth;
  const int64_t point_index = thread_item();
  if (point_index >= pass.num_points()) return;
  const Voxels<Real> voxels = pass.voxels<Real>(point_index, TapUse::kValues);
#pragma unroll
  for (int first = 0; first < kCorners; first += kWidth) {
    Pack<uint32_t, kWidth> corner_rows;
    Pack<Real, kWidth> corner_weights;
#pragma unroll
    for (int index = 0; index < kWidth; ++index) {
      corner_rows.values[index] = voxels.has(first + index)
                                      ? static_cast<uint32_t>(voxels.first + pass.volume.corner_steps[first + index])
                                      : kNoKey;
      corner_weights.values[index] = voxels.weight(first + index);
    }
    store_pack(rows + (point_index * kCorners) + first, corner_rows);
    store_pack(weights + (point_index * kCorners) + first, corner_weights);
  }
}

// A thread per point. The pass's volume is of Real, and `grad_output` is [N, C, points].
template <class T, class Real = RealOf<T>>
__global__ void __launch_bounds__(kBlockSize)
    grid_sample_3d_backward_input_atomic_kernel(GridPass pass, TensorView grad_output) {
  const int64_t point_index = thread_item();
  if (point_index >= pass.num_points()) return;
  const Voxels<Real> voxels = pass.voxels<Real>(point_index, TapUse::kValues);
  const T* upstream = grad_output.as<T>() + (point_index / pass.points_per_sample * grad_output.strides[0]) +
                      (point_index % pass.points_per_sample * grad_output.strides[2]);
  for (int64_t channel = 0; channel < pass.volume.sizes[1]; ++channel) {
    const Real gradient = widen(upstream[channel * grad_output.strides[1]]);
    Real* sums = pass.volume.as<Real>() + (channel * pass.volume.strides[1]);
#pragma unroll
    for (int corner = 0; corner < 8; ++corner) {
      if (voxels.has(corner))
        atomicAdd(sums + (voxels.first + pass.volume.corner_steps[corner]), voxels.weight(corner) * gradient);
    }
  }
}

GridPass pass_over(const TensorView& volume, const DenseTensor& grid, const GridSampleOptions& options) {
  return {Volume(volume), grid.view().data, grid.view().numel() / 3 / volume.sizes[0], options,
          volume.sizes[1] >= tuned("grid_sample_min_channels_to_regroup")};
}

bool has_rows(const TensorView& volume) { return volume.strides[1] == 1 && volume.sizes[1] >= kPackWidth; }

// `sources` is [points, C].
template <class Real>
void scatter_add_corners(Context& context, GridPass pass, const TensorView& sources) {
  const bool nearest = pass.options.mode == Interpolation::kNearest;
  const RowScatterAdd scatter(context, "grid_sample_3d_backward", pass.volume.flattened(2),
                              pass.num_points() * (nearest ? 1 : 8), RowScatterAdd::Fields::kWeights);
  Dims voxels = pass.volume.sizes;
  voxels[1] = 1;
  pass.volume = Volume({nullptr, DType::kOther, voxels, dense_strides(voxels)});
  launch(context,
         nearest ? grid_sample_3d_backward_input_indices_kernel<Real, 1>
                 : grid_sample_3d_backward_input_indices_kernel<Real, 8>,
         thread_per_item(pass.num_points()), pass, scatter.rows(), scatter.weights<Real>());
  scatter.run(sources);
}

template <class T>
void add_corners_atomically(Context& context, GridPass pass, const TensorView& grad_output) {
  const Accumulator sums(context, pass.volume, pass.volume.is_dense() ? Layout::kContiguous : Layout::kChannelsLast);
  pass.volume = Volume(sums.view());
  launch(context, grid_sample_3d_backward_input_atomic_kernel<T>, thread_per_item(pass.num_points()), pass,
         grad_output.flattened(2));
  sums.finish();
}

// The result's gradient in each layout, copied only when a pass asks for it.
class Upstream {
 public:
  Upstream(Context& context, const TensorView& grad_output) : context_(context), grad_output_(grad_output) {}

  const TensorView& planes() { return in_layout(planes_, Layout::kContiguous); }
  TensorView rows() { return as_rows(in_layout(rows_, Layout::kChannelsLast), grad_output_.sizes[1]); }

 private:
  const TensorView& in_layout(std::optional<DenseTensor>& copy, Layout layout) const {
    if (!copy) copy.emplace(context_, grad_output_, grad_output_.dtype, layout);
    return copy->view();
  }

  Context& context_;
  const TensorView& grad_output_;
  std::optional<DenseTensor> planes_;
  std::optional<DenseTensor> rows_;
};

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void grid_sample_3d_cuda(Context& context, const GridSampleProblem& problem,
                                                const TensorView& output) {
  if (problem.input.numel() == 0) {
    clear_tensor(context, output);
    return;
  }
  const DenseTensor grid(context, problem.grid, real_dtype(output.dtype));
  const auto sample = has_rows(problem.input) ? sample_rows : sample_planes;
  sample(context, pass_over(problem.input, grid, problem.options), output.flattened(2));
}

DRIVEOPS_CUDA_LAUNCHER void grid_sample_3d_backward_cuda(Context& context, const GridSampleProblem& problem,
                                                         const TensorView& grad_output,
                                                         const GridSampleGradients& gradients) {
  const TensorView& input = problem.input;
  const bool reads_voxels = input.numel() > 0 && grad_output.numel() > 0;
  const bool grid_has_gradient = reads_voxels && problem.options.mode == Interpolation::kBilinear;
  if (!grid_has_gradient) clear_tensor(context, gradients.grid);
  if (!reads_voxels) {
    clear_tensor(context, gradients.input);
    return;
  }
  const DenseTensor grid(context, problem.grid, real_dtype(input.dtype));
  Upstream upstream(context, grad_output);
  if (gradients.input.numel() > 0) {
    const GridPass pass = pass_over(gradients.input, grid, problem.options);
    dispatch_floating(input.dtype, [&]<class T>() {
      if (context.cuda()->deterministic || input.sizes[1] >= tuned("grid_sample_min_channels_to_list")) {
        scatter_add_corners<RealOf<T>>(context, pass, upstream.rows());
      } else {
        add_corners_atomically<T>(context, pass, upstream.planes());
      }
    });
  }
  if (!grid_has_gradient || gradients.grid.numel() == 0) return;
  const GridPass pass = pass_over(input, grid, problem.options);
  if (has_rows(input)) {
    backward_grid_rows(context, pass, upstream.rows(), gradients.grid);
  } else {
    backward_grid_planes(context, pass, upstream.planes(), gradients.grid);
  }
}

}  // namespace driveops::gpu
