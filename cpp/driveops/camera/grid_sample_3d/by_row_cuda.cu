// Trilinear gather on a channels-last volume: neighbouring threads read neighbouring packs of one voxel.
#include "driveops/camera/grid_sample_3d/passes.cuh"
#include "driveops/core/cuda/row_tiles.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

template <class T, int kWidth, class Real = RealOf<T>>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    grid_sample_3d_forward_channels_last_kernel(GridPass pass, RowTiles<T, kWidth> tiles) {
  const RowTile tile = tiles.tile();
  auto* points = reinterpret_cast<Voxels<Real>*>(tiles.own_shared());
  if (thread_index() < tile.num_rows) {
    points[thread_index()] =
        pass.voxels<Real>((tile.batch * pass.points_per_sample) + tile.first_row + thread_index(), TapUse::kValues);
  }
  __syncthreads();
  tiles.write(tile, [&](int row, int64_t channel) {
    const Voxels<Real> voxels = points[row];
    Pack<T, kWidth> packs[8];
    voxels.load(pass.volume, channel, packs);
    return voxels.interpolate(packs);
  });
}

// A team of lanes per point. Teams past the last point repeat it, because the whole warp must shuffle.
template <class T, int kWidth, class Real = RealOf<T>>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T> / 2)
    grid_sample_3d_backward_grid_channels_last_kernel(GridPass pass, const T* grad_output, int team_size,
                                                      AnyArray grad_grid) {
  const int64_t team = thread_item() / team_size;
  const int64_t point_index = minimum(team, pass.num_points() - 1);
  const int lane = thread_index() % team_size;
  const int64_t num_channels = pass.volume.sizes[1];
  const Voxels<Real> voxels = pass.voxels<Real>(point_index, TapUse::kGradients);
  Real dots[8] = {};
#pragma unroll 1
  for (int64_t channel = lane * kWidth; channel < num_channels; channel += team_size * kWidth) {
    Pack<T, kWidth> packs[8];
    voxels.load(pass.volume, channel, packs);
    const Pack<T, kWidth> upstream = load_pack<kWidth>(grad_output + (point_index * num_channels) + channel);
#pragma unroll
    for (int corner = 0; corner < 8; ++corner) dots[corner] = add_dot(dots[corner], upstream, packs[corner]);
  }
  Real grads[3] = {};
  add_trilinear_gradients(dots, voxels.fractions, Real{1}, grads);
#pragma unroll
  for (Real& grad : grads) grad = warp_reduce_sum(grad, team_size);
  if (lane == 0 && team == point_index) pass.store_gradient(grad_grid, point_index, voxels.inside != 0, grads);
}

}  // namespace

void sample_rows(Context& context, const GridPass& pass, const TensorView& output) {
  dispatch_packs(output.dtype, is_packable(pass.volume, 1), [&]<class T, int kWidth>() {
    const RowTiles<T, kWidth> tiles(output, tuned("grid_sample_tile_channels"));
    launch(context, grid_sample_3d_forward_channels_last_kernel<T, kWidth>,
           tiles.grid(tiles.tile_rows() * sizeof(Voxels<RealOf<T>>)), pass, tiles);
  });
}

void backward_grid_rows(Context& context, const GridPass& pass, const TensorView& grad_output,
                        const TensorView& grad_grid) {
  const bool packable = is_packable(pass.volume, 1) && is_packable(grad_output, 1);
  dispatch_packs(grad_output.dtype, packable, [&]<class T, int kWidth>() {
    const int team_size = team_size_for(pass.volume.sizes[1] / kWidth, tuned("grid_sample_point_lanes"));
    launch(context, grid_sample_3d_backward_grid_channels_last_kernel<T, kWidth>,
           thread_per_item(pass.num_points() * team_size), pass, grad_output.as<T>(), team_size, AnyArray(grad_grid));
  });
}

}  // namespace driveops::gpu
