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

// ONNX has no memory formats.
void run_scatter_pillars(Context& context, const Tensor& features, const Tensor& coords, const Dims& grid_size,
                         bool /*channels_last*/) {
  scatter_pillars(context, features, coords, grid_size);
}

void run_knn(Context& context, const Tensor& points, const Tensor& queries, const OptionalTensor& point_counts,
             const OptionalTensor& query_counts, int64_t k) {
  knn(context, {{points, point_counts}, {queries, query_counts}}, k);
}

void run_ball_query(Context& context, const Tensor& points, const Tensor& queries, const OptionalTensor& point_counts,
                    const OptionalTensor& query_counts, double radius, int64_t num_samples, double min_radius) {
  ball_query(context, {{points, point_counts}, {queries, query_counts}}, radius, num_samples, min_radius);
}

void run_cylinder_query(Context& context, const Tensor& points, const Tensor& queries,
                        const OptionalTensor& point_counts, const OptionalTensor& query_counts, const Tensor& rotations,
                        double radius, const Reals& height_range, int64_t num_samples) {
  cylinder_query(context, {{points, point_counts}, {queries, query_counts}}, rotations, radius, height_range,
                 num_samples);
}

void run_radius_pairs(Context& context, const Tensor& points, const Tensor& queries, const OptionalTensor& point_counts,
                      const OptionalTensor& query_counts, double radius, int64_t max_neighbors, bool padded,
                      OptionalFlag inclusive) {
  radius_pairs(context, {{points, point_counts}, {queries, query_counts}}, radius, max_neighbors, padded,
               inclusive.value_or(false));
}

void run_cube_pairs(Context& context, const Tensor& points, const Tensor& queries, const OptionalTensor& point_counts,
                    const OptionalTensor& query_counts, double half_size, int64_t max_neighbors, bool padded) {
  cube_pairs(context, {{points, point_counts}, {queries, query_counts}}, half_size, max_neighbors, padded);
}

void run_voxel_query(Context& context, const Tensor& points, const Tensor& queries, const Tensor& query_coords,
                     const Tensor& index_grid, const Dims& query_range, double radius, int64_t num_samples) {
  voxel_query(context, {points, queries, query_coords, index_grid}, query_range, radius, num_samples);
}

void run_chamfer_distance(Context& context, const Tensor& points, const Tensor& targets,
                          const OptionalTensor& point_counts, const OptionalTensor& target_counts) {
  chamfer_distance(context, {{points, point_counts}, {targets, target_counts}});
}

void run_furthest_point_sample(Context& context, const Tensor& points, const OptionalTensor& counts,
                               int64_t num_samples, const OptionalTensor& sample_counts) {
  furthest_point_sample(context, {points, counts}, num_samples, sample_counts);
}

void run_interpolate_points(Context& context, const Tensor& features, const Tensor& indices, const Tensor& weights) {
  interpolate_points(context, {features, indices, weights});
}

void run_vector_pool(Context& context, const Tensor& features, const Tensor& points, const Tensor& queries,
                     const Tensor& pairs, const OptionalTensor& cells, double half_size, const Dims& grid_size,
                     CellPooling mode) {
  vector_pool(context, features, {points, queries, pairs, cells, half_size, grid_size}, mode);
}

void run_cast_rays(Context& context, const Tensor& origins, const Tensor& directions, const Tensor& occupancy,
                   double threshold) {
  cast_rays(context, {origins, directions, occupancy}, threshold);
}

void run_render_rays(Context& context, const Tensor& origins, const Tensor& directions, const Tensor& densities) {
  render_rays(context, {origins, directions, densities});
}

void run_splat_gaussians(Context& context, const Tensor& features, const Tensor& means, const Tensor& precisions,
                         const Tensor& opacities, const Tensor& windows, const Tensor& points, bool occupancy) {
  splat_gaussians(context, {features, means, precisions, opacities, windows, points, occupancy});
}

}  // namespace

std::vector<Node> point_nodes() {
  return {
      node("ball_query", DType::kInt64, run_ball_query),
      node("cast_rays", {{"distances", kUnstated}, {"voxels", DType::kInt64}, {"hits", DType::kBool}}, run_cast_rays),
      node("chamfer_distance", {{"distances", kUnstated}, {"argmax", DType::kInt64}}, run_chamfer_distance),
      node("cube_pairs", DType::kInt64, run_cube_pairs),
      node("cylinder_query", DType::kInt64, run_cylinder_query),
      node("furthest_point_sample", DType::kInt64, run_furthest_point_sample),
      node("furthest_point_sample_from_distances", DType::kInt64, furthest_point_sample_from_distances),
      node("group_points", kUnstated, group_points),
      node("interpolate_points", kUnstated, run_interpolate_points),
      node("knn", {{"squared_distances", kUnstated}, {"indices", DType::kInt64}}, run_knn),
      node("radius_pairs", DType::kInt64, run_radius_pairs),
      node("rank_in_group", DType::kInt64, rank_in_group),
      node("render_rays", kUnstated, run_render_rays),
      node("scatter_pillars", kUnstated, run_scatter_pillars),
      node("segment_reduce", {{"features", kUnstated}, {"argmax", DType::kInt32}}, segment_reduce),
      node("splat_gaussians", kUnstated, run_splat_gaussians),
      node("vector_pool",
           {{"features", kUnstated}, {"offsets", kUnstated}, {"counts", DType::kInt32}, {"cells", DType::kInt32}},
           run_vector_pool),
      node("voxel_coords", DType::kInt32, run_voxel_coords),
      node("voxel_query", DType::kInt64, run_voxel_query),
      node("voxel_reduce", {{"features", kUnstated}, {"record", DType::kInt32}}, voxel_reduce),
      node(
          "voxelize",
          {{"voxels", kUnstated}, {"indices", DType::kInt64}, {"coords", DType::kInt32}, {"num_points", DType::kInt32}},
          run_voxelize),
      node("voxelize_dynamic", {{"indices", DType::kInt64}, {"coords", DType::kInt32}, {"num_points", DType::kInt32}},
           run_voxelize_dynamic),
  };
}

}  // namespace driveops::ort_binding
