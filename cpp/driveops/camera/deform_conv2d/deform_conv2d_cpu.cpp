// A task owns a tile of pixels. Tap by tap it samples their rows of channels, and multiplies them while they are
// in its cache.
#include "driveops/camera/deform_conv2d/conv_tiles.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

template <class Real>
void convolve(Context& context, const DeformConvProblem& problem, const TensorView& output) {
  const ConvSizes& sizes = problem.sizes;
  const ConvTiles tiles(problem);
  const DenseTensor input(context, problem.input, problem.input.dtype, Layout::kChannelsLast);
  const TapMatrices<Real> weight(context, sizes, TapMatrices<Real>::Columns::kOutputs);
  weight.read(context, problem.weight);
  const DenseTensor bias(context, problem.bias, kDTypeOf<Real>);

  const Workers workers = tiles.workers(context).limited_to(tiles.count());
  const SampleLists<Real> lists(workers, tiles.map_rows(input.view()), 4, tiles.most_samples());
  const int64_t column_pitch = tile_pitch(sizes.num_channels);
  const int64_t sum_pitch = tile_pitch(sizes.num_outputs);
  const PerWorker<Real> columns(workers, tiles.most_pixels() * column_pitch);
  const PerWorker<Real> sums(workers, tiles.most_pixels() * sum_pitch);
  workers.map_pages(output);
  workers.run(tiles.count(), [&](int64_t index, int worker) {
    const ConvTile tile = tiles[index];
    const int64_t num_pixels = tile.pixels.size();
    const MatrixView own_sums(sums[worker], sum_pitch, 1);
    if (problem.bias.numel() > 0) {
      copy_matrix(own_sums, {bias.view().as<Real>(), 0, 1}, num_pixels, sizes.num_outputs);
    } else {
      clear_matrix(own_sums, num_pixels, sizes.num_outputs);
    }
    for (int64_t tap = 0; tap < sizes.num_taps() && sizes.num_channels > 0; ++tap) {
      SampleList<Real> list = lists[worker];
      tiles.list(tile, tap, {0, sizes.num_offset_groups}, list);
      list.blend({columns[worker], num_pixels, column_pitch, sizes.num_offset_groups});
      for (int64_t group = 0; group < sizes.num_groups; ++group) {
        Product<Real>{sums[worker] + (group * sizes.group_outputs()),
                      sum_pitch,
                      columns[worker] + (group * sizes.group_channels()),
                      column_pitch,
                      1,
                      weight.of(tap, group),
                      weight.pitch(),
                      num_pixels,
                      sizes.group_outputs(),
                      sizes.group_channels()}
            .add();
      }
    }
    copy_matrix(tile_of(output, tile), own_sums, num_pixels, sizes.num_outputs);
  });
}

}  // namespace

void deform_conv2d_cpu(Context& context, const DeformConvProblem& problem, const TensorView& output) {
  dispatch_real(output.dtype, [&]<class Real>() { convolve<Real>(context, problem, output); });
}

}  // namespace driveops::DRIVEOPS_ISA
