#include "driveops/points/neighbours/neighbours.h"

#include "bindings/torch/torch_context.h"
#include "driveops/points/furthest_point_sample/furthest_point_sample.h"

namespace driveops::torch_binding {
namespace {

SearchInputs search_inputs(const TorchContext& context, const Tensor& points, const Tensor& queries,
                           const OptionalTensor& point_counts, const OptionalTensor& query_counts) {
  return {{context.view(points), context.view(point_counts)}, {context.view(queries), context.view(query_counts)}};
}

auto run_knn(const Tensor& points, const Tensor& queries, const OptionalTensor& point_counts,
             const OptionalTensor& query_counts, int64_t k) {
  TorchContext context("knn", points);
  knn(context, search_inputs(context, points, queries, point_counts, query_counts), k);
  return context.outputs<2>();
}

Tensor run_ball_query(const Tensor& points, const Tensor& queries, const OptionalTensor& point_counts,
                      const OptionalTensor& query_counts, double radius, int64_t num_samples, double min_radius) {
  TorchContext context("ball_query", points);
  ball_query(context, search_inputs(context, points, queries, point_counts, query_counts), radius, num_samples,
             min_radius);
  return context.output();
}

Tensor run_cylinder_query(const Tensor& points, const Tensor& queries, const OptionalTensor& point_counts,
                          const OptionalTensor& query_counts, const Tensor& rotations, double radius,
                          const Reals& height_range, int64_t num_samples) {
  TorchContext context("cylinder_query", points);
  cylinder_query(context, search_inputs(context, points, queries, point_counts, query_counts), context.view(rotations),
                 radius, height_range, num_samples);
  return context.output();
}

Tensor run_radius_pairs(const Tensor& points, const Tensor& queries, const OptionalTensor& point_counts,
                        const OptionalTensor& query_counts, double radius, int64_t max_neighbors, bool padded,
                        bool inclusive) {
  TorchContext context("radius_pairs", points);
  radius_pairs(context, search_inputs(context, points, queries, point_counts, query_counts), radius, max_neighbors,
               padded, inclusive);
  return context.output();
}

Tensor run_cube_pairs(const Tensor& points, const Tensor& queries, const OptionalTensor& point_counts,
                      const OptionalTensor& query_counts, double half_size, int64_t max_neighbors, bool padded) {
  TorchContext context("cube_pairs", points);
  cube_pairs(context, search_inputs(context, points, queries, point_counts, query_counts), half_size, max_neighbors,
             padded);
  return context.output();
}

Tensor run_furthest_point_sample(const Tensor& points, const OptionalTensor& counts, int64_t num_samples,
                                 const OptionalTensor& sample_counts) {
  TorchContext context("furthest_point_sample", points);
  furthest_point_sample(context, {context.view(points), context.view(counts)}, num_samples,
                        context.view(sample_counts));
  return context.output();
}

Tensor run_furthest_point_sample_from_distances(const Tensor& distances, int64_t num_samples) {
  TorchContext context("furthest_point_sample_from_distances", distances);
  furthest_point_sample_from_distances(context, context.view(distances), num_samples);
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("knn", boxed<&run_knn>);
  library.impl("ball_query", boxed<&run_ball_query>);
  library.impl("cylinder_query", boxed<&run_cylinder_query>);
  library.impl("radius_pairs", boxed<&run_radius_pairs>);
  library.impl("cube_pairs", boxed<&run_cube_pairs>);
  library.impl("furthest_point_sample", boxed<&run_furthest_point_sample>);
  library.impl("furthest_point_sample_from_distances", boxed<&run_furthest_point_sample_from_distances>);
}

}  // namespace driveops::torch_binding
