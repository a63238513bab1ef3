#include "driveops/points/voxelize/voxelize.h"

#include "bindings/torch/torch_context.h"
#include "driveops/points/voxel_reduce/voxel_reduce.h"

namespace driveops::torch_binding {
namespace {

auto run_voxelize(const Tensor& points, const OptionalTensor& counts, const Reals& voxel_size, const Reals& point_range,
                  int64_t max_points, int64_t max_voxels, bool padded) {
  TorchContext context("voxelize", points);
  voxelize(context, {{context.view(points), context.view(counts)}, voxel_size, point_range}, max_points,
           {max_voxels, padded});
  auto results = context.outputs<4>();
  std::swap(std::get<0>(results), std::get<1>(results));  // torch's opcheck needs a floating-point result first
  return results;
}

auto run_voxelize_dynamic(const Tensor& points, const OptionalTensor& counts, const Reals& voxel_size,
                          const Reals& point_range, int64_t max_voxels, bool padded) {
  TorchContext context("voxelize_dynamic", points);
  voxelize_dynamic(context, {{context.view(points), context.view(counts)}, voxel_size, point_range},
                   {max_voxels, padded});
  return context.outputs<3>();
}

Tensor run_voxel_coords(const Tensor& points, const OptionalTensor& counts, const Reals& voxel_size,
                        const Reals& point_range) {
  TorchContext context("voxel_coords", points);
  voxel_coords(context, {{context.view(points), context.view(counts)}, voxel_size, point_range});
  return context.output();
}

auto run_voxel_reduce(const Tensor& features, const Tensor& indices, int64_t num_voxels, int64_t mode,
                      bool deterministic) {
  TorchContext context("voxel_reduce", features, deterministic);
  voxel_reduce(context, context.view(features), context.view(indices), num_voxels, static_cast<Reduction>(mode));
  return context.outputs<2>();
}

Tensor run_voxel_reduce_backward(const Tensor& grad_output, const Tensor& indices, const Tensor& record, int64_t mode) {
  TorchContext context("voxel_reduce_backward", grad_output);
  voxel_reduce_backward(context, context.view(grad_output), context.view(indices), context.view(record),
                        static_cast<Reduction>(mode));
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("voxelize", boxed<&run_voxelize>);
  library.impl("voxelize_dynamic", boxed<&run_voxelize_dynamic>);
  library.impl("voxel_coords", boxed<&run_voxel_coords>);
  library.impl("voxel_reduce", boxed<&run_voxel_reduce>);
  library.impl("_voxel_reduce_backward", boxed<&run_voxel_reduce_backward>);
}

}  // namespace driveops::torch_binding
