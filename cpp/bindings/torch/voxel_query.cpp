#include "driveops/points/voxel_query/voxel_query.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor run_voxel_query(const Tensor& points, const Tensor& queries, const Tensor& query_coords,
                       const Tensor& index_grid, const Integers& query_range, double radius, int64_t num_samples) {
  TorchContext context("voxel_query", points);
  voxel_query(context,
              {context.view(points), context.view(queries), context.view(query_coords), context.view(index_grid)},
              Dims(query_range), radius, num_samples);
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) { library.impl("voxel_query", boxed<&run_voxel_query>); }

}  // namespace driveops::torch_binding
