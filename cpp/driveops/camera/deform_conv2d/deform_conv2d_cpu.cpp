// Deformable convolution as fused im2col and GEMM. A task owns a tile of pixels. Tap by tap it samples their channels,
// and multiplies them by the weight while they are in its cache.
#include "driveops/camera/deform_conv2d/im2col.h"
#include "driveops/camera/deform_conv2d/tile_gemm.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

template <class Real, class Sampling>
void convolve(Context& context, const DeformConvProblem& problem, const TensorView& output) {
  const ConvSizes& sizes = problem.sizes;
  const ConvTiles tiles(problem);
  const TapMatrices<Real> weight(context, sizes, TapMatrices<Real>::Columns::kOutputs);
  weight.read(context, problem.weight);
  const DenseTensor bias(context, problem.bias, kDTypeOf<Real>);

  const Workers workers = tiles.workers(context).limited_to(tiles.count());
  const Sampling sampling(context, problem, tiles);
  const TensorView none{nullptr, output.dtype, {0}, {1}};
  const typename Sampling::Im2col im2col(sampling, workers, {none, none, none, none, none});
  const TileGemm<Real> gemm(problem, tiles);
  gemm.pack_weight(workers, weight);
  const TileTransposer<Real> transposer(workers, tiles.layout(sizes.num_channels, Sampling::kByChannel),
                                        gemm.columns());
  const PerWorker<Real> columns(workers, gemm.columns().size);
  const PerWorker<Real> sums(workers, gemm.outputs().size);
  const TiledTensor results(context, output);
  workers.map_pages(output);
  workers.run(tiles.count(), [&](int64_t index, int worker) {
    const ConvTile tile = tiles[index];
    const int64_t num_pixels = tile.pixels.size();
    const MatrixView own_sums = gemm.outputs().view(sums[worker]);
    if (problem.bias.numel() > 0) {
      copy_matrix(own_sums, {bias.view().as<Real>(), 0, 1}, num_pixels, sizes.num_outputs);
    } else {
      clear_matrix(own_sums, num_pixels, sizes.num_outputs);
    }
    for (int64_t tap = 0; tap < sizes.num_taps() && sizes.num_channels > 0; ++tap) {
      transposer.fill(columns[worker], num_pixels, worker,
                      [&](Real* sampled) { im2col.read(tile, tap, worker, sampled, nullptr); });
      gemm.pack_channels(columns[worker], gemm.columns(), num_pixels);
      gemm.add_to_outputs(sums[worker], columns[worker], weight, tap, num_pixels);
    }
    copy_matrix(results.at(tile), own_sums, num_pixels, sizes.num_outputs);
  });
}

}  // namespace

void deform_conv2d_cpu(Context& context, const DeformConvProblem& problem, const TensorView& output) {
  dispatch_sampling(problem.sizes, output.dtype,
                    [&]<class Real, class Sampling>() { convolve<Real, Sampling>(context, problem, output); });
}

}  // namespace driveops::DRIVEOPS_ISA
