#include "bindings/onnxruntime/node.h"
#include "driveops/driveops.h"

namespace driveops::ort_binding {
namespace {

void run_voxelize(Context& context, const Tensor& points, const OptionalTensor& counts, const Reals& voxel_size,
                  const Reals& point_range, int64_t max_points, int64_t max_voxels, bool padded) {
  voxelize(context, {{points, counts}, voxel_size, point_range}, max_points, {max_voxels, padded});
}

void run_voxelize_dynamic(Context& context, const Tensor& points, const OptionalTensor& counts, const Reals& voxel_size,
                          const Reals& point_range, int64_t max_voxels, bool padded) {
  voxelize_dynamic(context, {{points, counts}, voxel_size, point_range}, {max_voxels, padded});
}

void run_voxel_coords(Context& context, const Tensor& points, const OptionalTensor& counts, const Reals& voxel_size,
                      const Reals& point_range) {
  voxel_coords(context, {{points, counts}, voxel_size, point_range});
}

void run_voxel_reduce(Context& context, const Tensor& features, const Tensor& indices, int64_t num_voxels,
                      Reduction mode) {
  voxel_reduce(context, features, indices, num_voxels, mode);
}

// ONNX has no memory formats.
void run_scatter_pillars(Context& context, const Tensor& features, const Tensor& coords, const Dims& grid_size,
                         bool /*channels_last*/) {
  scatter_pillars(context, features, coords, grid_size);
}

}  // namespace

std::vector<Node> point_nodes() {
  return {
      node("scatter_pillars", {kUnstated}, run_scatter_pillars),
      node("voxel_coords", {DType::kInt32}, run_voxel_coords),
      node("voxel_reduce", {kUnstated, DType::kInt32}, run_voxel_reduce),
      node("voxelize", {kUnstated, DType::kInt64, DType::kInt32, DType::kInt32}, run_voxelize, {1, 0}),
      node("voxelize_dynamic", {DType::kInt64, DType::kInt32, DType::kInt32}, run_voxelize_dynamic),
  };
}

}  // namespace driveops::ort_binding
