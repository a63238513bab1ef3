#include "driveops/points/vector_pool/vector_pool.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

auto run_vector_pool(const Tensor& features, const Tensor& points, const Tensor& queries, const Tensor& pairs,
                     const OptionalTensor& cells, double half_size, const Integers& grid_size, int64_t mode,
                     bool deterministic) {
  TorchContext context("vector_pool", features, deterministic);
  const Neighbourhoods neighbourhoods{
      context.view(points), context.view(queries), context.view(pairs), context.view(cells), half_size,
      Dims(grid_size)};
  vector_pool(context, context.view(features), neighbourhoods, static_cast<CellPooling>(mode));
  return context.outputs<4>();
}

Tensor run_vector_pool_backward(const Tensor& grad_output, const Tensor& points, const Tensor& queries,
                                const Tensor& pairs, const OptionalTensor& cells, double half_size,
                                const Integers& grid_size, int64_t mode, bool deterministic) {
  TorchContext context("vector_pool_backward", grad_output, deterministic);
  const Neighbourhoods neighbourhoods{
      context.view(points), context.view(queries), context.view(pairs), context.view(cells), half_size,
      Dims(grid_size)};
  vector_pool_backward(context, context.view(grad_output), neighbourhoods, static_cast<CellPooling>(mode));
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("vector_pool", boxed<&run_vector_pool>);
  library.impl("_vector_pool_backward", boxed<&run_vector_pool_backward>);
}

}  // namespace driveops::torch_binding
