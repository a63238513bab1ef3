// Lift-splat: unprojection to cells behind a float32 filter, and a scatter-add of features weighted by depth. The
// gradients are gathers along each pixel's ray, without atomics.
#include <algorithm>
#include <optional>

#include "driveops/camera/lift_splat/filtered_frustum.h"
#include "driveops/camera/lift_splat/kernels.h"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/divisor.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/scatter_add.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

constexpr int kCellsPerThread = 8;  // enough to repay the wait for the frustum
constexpr int kDepthsPerTeam = 16;

struct PreparedCamera {
  CameraFrustum<double> exact;
  FilteredFrustum filtered;
  bool is_bad;
};

// A thread per camera.
__global__ void __launch_bounds__(kBlockSize, 1)
    frustum_cells_forward_prepare_kernel(Rig rig, int64_t num_cameras, PreparedCamera* cameras) {
  if (thread_item() >= num_cameras) return;
  const CameraFrustum<double> exact = rig.frustum(thread_item());
  cameras[thread_item()] = {exact, FilteredFrustum(rig, exact),
                            !exact.to_original.is_finite() || !exact.to_grid.is_finite()};
}

// A block per camera and range of its `num_points`. Only the frustum that most points take is held in registers.
template <bool kFilters>
__global__ void __launch_bounds__(kBlockSize, 2)
    frustum_cells_forward_kernel(Rig rig, const PreparedCamera* cameras, uint32_t num_points,
                                 FastDivisor blocks_per_camera, FastDivisor height, FastDivisor width, int32_t* cells) {
  const uint32_t camera = blockIdx.x / blocks_per_camera;
  const PreparedCamera held = cameras[camera];
  const auto cell_of = [&](int32_t column, int32_t row, uint32_t bin) {
    if constexpr (kFilters) {
      const std::optional<int32_t> cell = held.filtered.cell(column, row, rig.depth<float>(bin));
      if (cell.has_value()) return *cell;
      return cameras[camera].exact.cell(rig.u(column), rig.v(row), rig.depth(bin));
    } else {
      return held.exact.cell(rig.u(column), rig.v(row), rig.depth(bin));
    }
  };
  const uint32_t first = blockIdx.x % blocks_per_camera * kCellsPerThread * kBlockSize;
  const uint32_t end = minimum(first + (kCellsPerThread * kBlockSize), num_points);
  for (uint32_t point = first + threadIdx.x; point < end; point += kBlockSize) {
    cells[(int64_t{camera} * num_points) + point] =
        held.is_bad ? kBadCamera : cell_of(point % width, point / width % height, point / width / height);
  }
}

// A thread per point, in the order of image, column, depth and row: the scatter-add then meets a cell's points
// together.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    frustum_pool_forward_indices_kernel(FrustumSizes sizes, AnyTensor<5> all_cells, AnyTensor<5> depth,
                                        FastDivisor height, FastDivisor depths, FastDivisor width, FastDivisor cameras,
                                        uint32_t* rows, Real* weights, uint32_t* sources) {
  if (thread_item() >= sizes.num_points()) return;
  const auto point = static_cast<uint32_t>(thread_item());
  const uint32_t y = point % height;
  const uint32_t bin = point / height % depths;
  const uint32_t x = point / height / depths % width;
  const uint32_t image = point / height / depths / width;
  const int64_t cell = all_cells.integer_at(image / cameras, image % cameras, bin, y, x);
  const bool is_bad = is_bad_cell(cell, sizes);
  const bool counts = is_bad || in_range(cell, sizes.num_cells);
  rows[point] = counts ? static_cast<uint32_t>((image / cameras * sizes.num_cells) + (is_bad ? 0 : cell)) : kNoKey;
  weights[point] = is_bad ? NAN : depth.real_at<Real>(image / cameras, image % cameras, bin, y, x);
  sources[point] = (((image * height.value()) + y) * width.value()) + x;
}

// A pixel's points, and its rows of features and of the grid's gradient.
template <class T>
struct PixelRay {
  __device__ __forceinline__ PixelRay(const FrustumSizes& sizes, const AnyTensor<5>& all_cells, int64_t pixel,
                                      const T* grid)
      : image(pixel / (sizes.height * sizes.width)),
        y((pixel - (image * sizes.height * sizes.width)) / sizes.width),
        x(pixel - (((image * sizes.height) + y) * sizes.width)),
        batch(image / sizes.num_cameras),
        camera(image - (batch * sizes.num_cameras)),
        first_cell(all_cells.offset_of(batch, camera, 0, y, x)),
        own_grid(grid + (batch * sizes.num_cells * sizes.num_channels)) {}

  int64_t image;
  int64_t y;
  int64_t x;
  int64_t batch;
  int64_t camera;
  int64_t first_cell;
  const T* own_grid;
};

// A thread per pixel and pack sums along the pixel's ray. `grid` is [B, cells, C].
template <class T, int kWidth, class Real = RealOf<T>>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T> / 2)
    frustum_pool_backward_feats_kernel(FrustumSizes sizes, AnyTensor<5> all_cells, AnyTensor<5> depth, const T* grid,
                                       T* grad_feats) {
  const int64_t pixel = thread_item() / (sizes.num_channels / kWidth);
  if (pixel >= sizes.num_images() * sizes.height * sizes.width) return;
  const int64_t channel = (thread_item() * kWidth) - (pixel * sizes.num_channels);
  const PixelRay<T> ray(sizes, all_cells, pixel, grid);
  const int64_t first_depth = depth.offset_of(ray.batch, ray.camera, 0, ray.y, ray.x);
  Pack<Real, kWidth> sum{};
#pragma unroll 4
  for (int64_t bin = 0; bin < sizes.num_depths; ++bin) {
    const int64_t cell = all_cells.array.integer_at(ray.first_cell + (bin * all_cells.strides[2]));
    const Real weight = depth.array.real_at<Real>(first_depth + (bin * depth.strides[2]));
    const bool counts = in_range(cell, sizes.num_cells);
    accumulate(sum, counts ? weight : 0,
               load_pack_if<kWidth>(counts, ray.own_grid + channel, (counts ? cell : 0) * sizes.num_channels));
  }
  store_pack(grad_feats + (thread_item() * kWidth), narrow_pack<T>(sum));
}

// A team of lanes per pixel and kDepthsPerTeam depths. `feats` is [pixels, C].
template <class T, int kWidth, class Real = RealOf<T>>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T> * 3 / 4)
    frustum_pool_backward_depth_kernel(FrustumSizes sizes, AnyTensor<5> all_cells, const T* feats, const T* grid,
                                       int team_size, AnyArray grad_depth) {
  const int64_t num_pixels = sizes.num_images() * sizes.height * sizes.width;
  const int64_t team = (int64_t{blockIdx.x} * (kBlockSize / team_size)) + (thread_index() / team_size);
  const int64_t first_bin = team / num_pixels * kDepthsPerTeam;
  const int64_t pixel = team % num_pixels;
  const int lane = thread_index() % team_size;
  const PixelRay<T> ray(sizes, all_cells, pixel, grid);
#pragma unroll 1
  for (int64_t bin = first_bin; bin < first_bin + kDepthsPerTeam; ++bin) {
    const int64_t cell = bin < sizes.num_depths
                             ? all_cells.array.integer_at(ray.first_cell + (bin * all_cells.strides[2]))
                             : kOutsideGrid;
    Real dot = 0;
    for (int64_t channel = lane * kWidth; in_range(cell, sizes.num_cells) && channel < sizes.num_channels;
         channel += team_size * kWidth) {
      dot = add_dot(dot, load_pack<kWidth>(feats + (pixel * sizes.num_channels) + channel),
                    load_pack<kWidth>(ray.own_grid + (cell * sizes.num_channels) + channel));
    }
    dot = warp_reduce_sum(dot, team_size);
    if (lane != 0 || bin >= sizes.num_depths) continue;
    grad_depth.set((((((ray.image * sizes.num_depths) + bin) * sizes.height) + ray.y) * sizes.width) + ray.x, dot);
  }
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void frustum_cells_cuda(Context& context, const Rig& rig, const TensorView& cells) {
  const int64_t num_images = cells.sizes[0] * cells.sizes[1];
  const Scratch<PreparedCamera> cameras(context, num_images);
  launch(context, frustum_cells_forward_prepare_kernel, thread_per_item(num_images), rig, num_images, cameras.data());
  const uint32_t num_points = checked_count(cells.numel() / num_images);
  const int64_t blocks_per_camera = ceil_div(num_points, kCellsPerThread * kBlockSize);
  launch(context,
         tuned("frustum_filters") != 0 ? frustum_cells_forward_kernel<true> : frustum_cells_forward_kernel<false>,
         {num_images * blocks_per_camera}, rig, cameras.data(), num_points, FastDivisor(blocks_per_camera),
         FastDivisor(cells.sizes[3]), FastDivisor(cells.sizes[4]), cells.as<int32_t>());
}

DRIVEOPS_CUDA_LAUNCHER void frustum_pool_cuda(Context& context, const FrustumProblem& problem,
                                              const TensorView& output) {
  const FrustumSizes& sizes = problem.sizes;
  if (sizes.num_points() == 0) return clear_tensor(context, output);
  const RowScatterAdd scatter(context, "frustum_pool", output.flattened(2), sizes.num_points(),
                              RowScatterAdd::Fields::kWeightsAndSources);
  dispatch_real(output.dtype, [&]<class Real>() {
    launch(context, frustum_pool_forward_indices_kernel<Real>, thread_per_item(sizes.num_points()), sizes,
           AnyTensor<5>(problem.cells), AnyTensor<5>(problem.depth), FastDivisor(sizes.height),
           FastDivisor(sizes.num_depths), FastDivisor(sizes.width), FastDivisor(sizes.num_cameras), scatter.rows(),
           scatter.weights<Real>(), scatter.sources());
  });
  scatter.run(as_rows(DenseTensor(context, problem.feats, output.dtype).view(), sizes.num_channels));
}

DRIVEOPS_CUDA_LAUNCHER void frustum_pool_backward_cuda(Context& context, const FrustumProblem& problem,
                                                       const TensorView& grad_output,
                                                       const FrustumGradients& gradients) {
  const FrustumSizes& sizes = problem.sizes;
  if (sizes.num_channels == 0) return clear_tensor(context, gradients.depth);
  const DenseTensor dense(context, grad_output, grad_output.dtype, Layout::kChannelsLast);
  const TensorView grid = as_rows(dense.view(), sizes.num_channels);
  const AnyTensor<5> cells(problem.cells);
  dispatch_packs(grid.dtype, is_packable(grid, 1), [&]<class T, int kWidth>() {
    launch(context, frustum_pool_backward_feats_kernel<T, kWidth>, thread_per_item(gradients.feats.numel() / kWidth),
           sizes, cells, AnyTensor<5>(problem.depth), grid.as<T>(), gradients.feats.as<T>());
  });
  if (gradients.depth.numel() == 0) return;
  const DenseTensor dense_feats(context, problem.feats, grid.dtype);
  const TensorView feats = as_rows(dense_feats.view(), sizes.num_channels);
  dispatch_packs(grid.dtype, is_packable(grid, 1) && is_packable(feats, 1), [&]<class T, int kWidth>() {
    const int team_size =
        team_size_for(ceil_div(sizes.num_channels / kWidth, tuned("frustum_gradient_lane_packs")), kWarpSize);
    const int64_t num_teams = feats.sizes[0] * ceil_div(sizes.num_depths, kDepthsPerTeam);
    launch(context, frustum_pool_backward_depth_kernel<T, kWidth>, thread_per_item(num_teams * team_size), sizes, cells,
           feats.as<T>(), grid.as<T>(), team_size, AnyArray(gradients.depth));
  });
}

}  // namespace driveops::gpu
