// RoI align's gradient. With a small, fixed sampling ratio it is a scatter-add of rows. With any other, the host does
// not know how many terms there are, or they are too many to list. It is then output-stationary: a block owns a tile of
// the map, and gathers the samples that lie on it.
#include "driveops/camera/roi_align/placed_rois.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/scatter_add.cuh"
#include "driveops/core/cuda/sort.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

// Lists the terms of the scatter-add. A thread per sample, numbered through the bins of each RoI.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    roi_align_backward_indices_kernel(UncheckedRois problem, const DeviceRoi* rois, FastDivisor bins_x,
                                      uint32_t* pixels, Real* weights) {
  const auto per_bin =
      static_cast<unsigned>(problem.rois.options().sampling_ratio * problem.rois.options().sampling_ratio);
  const unsigned num_bins = bins_x.value() * problem.crops.sizes[2];
  const auto sample_index = static_cast<unsigned>(thread_item());
  if (sample_index / per_bin / num_bins >= problem.rois.count()) return;
  const DeviceRoi& roi = rois[sample_index / per_bin / num_bins];
  const int64_t height = problem.map.sizes[2];
  const int64_t width = problem.map.sizes[3];
  const auto sample = sample_of_bin<Real>(roi.lattice, sample_index / per_bin % num_bins, bins_x,
                                          sample_index % per_bin, height, width);
  const int64_t first = (((roi.image * height) + sample.y) * width) + sample.x;
  Pack<uint32_t, 4> corner_pixels;
  Pack<Real, 4> corner_weights;
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const bool counts = roi.image != kBadRoi && sample.is_on_map() && sample.fractions.has(corner);
    corner_pixels.values[corner] = counts ? static_cast<uint32_t>(first + (corner / 2 * width) + (corner % 2)) : kNoKey;
    corner_weights.values[corner] = sample.fractions.weight(corner, static_cast<Real>(roi.sample_weight));
  }
  store_pack(pixels + (int64_t{4} * sample_index), corner_pixels);
  store_pack(weights + (int64_t{4} * sample_index), corner_weights);
}

template <class Real>
void scatter_add_corners(Context& context, const UncheckedRois& problem, const TensorView& bins) {
  const int64_t num_samples =
      bins.sizes[0] * problem.rois.options().sampling_ratio * problem.rois.options().sampling_ratio;
  const RowScatterAdd scatter(context, "RoI align", problem.map.flattened(2), 4 * num_samples,
                              RowScatterAdd::Fields::kWeights);
  const DeviceRois rois(context, problem);
  launch(context, roi_align_backward_indices_kernel<Real>, thread_per_item(num_samples), problem, rois.data(),
         FastDivisor(problem.crops.sizes[3]), scatter.rows(), scatter.weights<Real>());
  scatter.run(bins);
}

constexpr int kTileSide = 8;
constexpr int kTilePixels = kTileSide * kTileSide;
constexpr int kTileThreads = 64;  // one per channel

// The samples of a RoI that may lie on a tile: a rectangle of its lattice.
struct LatticePatch {
  int64_t roi;
  double first_u;
  double first_v;
  uint32_t count_u;
  uint32_t count_v;
};

template <class Real>
struct TileSample {
  RoiSample<Real> sample;  // relative to the tile
  int64_t bin;             // numbered through the RoIs
};

template <class Real>
struct TileState {
  BlockList<LatticePatch, kTileThreads> patches;
  BlockList<TileSample<Real>, kTileThreads> samples;
  Real sums[kTilePixels][kTileThreads + 1];  // padded against bank conflicts
};

struct MapTile {
  int64_t image;
  int64_t first_channel;
  int left;
  int top;
};

__device__ __forceinline__ int bin_of(const LatticeAxis& axis, double steps, int64_t num_bins) {
  // Samples lie half a step from any border, so rounding cannot move them.
  return static_cast<int>(
      clamp_value((steps + (axis.num_samples / 2)) / axis.samples_per_bin, 0, static_cast<double>(num_bins - 1)));
}

// A thread per sample lists those that touch the tile, and a thread per channel then adds the list in its order.
template <class T, class Real>
__device__ __forceinline__ void add_patch(const UncheckedRois& problem, const DeviceRoi& roi, const LatticePatch& patch,
                                          const T* bins, const MapTile& tile, TileState<Real>& state) {
  const int64_t num_channels = problem.map.sizes[1];
  const int64_t channel = tile.first_channel + thread_index();
  const auto sample_weight = static_cast<Real>(roi.sample_weight);
  const int64_t num_samples = int64_t{patch.count_u} * patch.count_v;
  for (int64_t first = 0; first < num_samples; first += kTileThreads) {
    const int64_t sample_index = first + thread_index();
    const int64_t row = sample_index / patch.count_u;
    const double u = patch.first_u + static_cast<double>(sample_index - (row * patch.count_u));
    const double v = patch.first_v + static_cast<double>(row);
    auto sample = RoiSample<Real>::at(roi.lattice, u, v, problem.map.sizes[2], problem.map.sizes[3]);
    const bool on_map = sample_index < num_samples && sample.is_on_map();
    sample.x -= tile.left;
    sample.y -= tile.top;
    const int count = state.samples.refill(
        on_map && in_range(sample.x + 1, kTileSide + 1) && in_range(sample.y + 1, kTileSide + 1), [&]() {
          const int64_t bin_row =
              (patch.roi * problem.crops.sizes[2]) + bin_of(roi.lattice.along_column, v, problem.crops.sizes[2]);
          return TileSample<Real>{
              sample, (bin_row * problem.crops.sizes[3]) + bin_of(roi.lattice.along_row, u, problem.crops.sizes[3])};
        });
    if (channel >= num_channels) continue;
#pragma unroll 4
    for (int index = 0; index < count; ++index) {
      const TileSample<Real> listed = state.samples.entries[index];
      const Real gradient = widen(bins[(listed.bin * num_channels) + channel]);
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const int x = listed.sample.x + (corner % 2);
        const int y = listed.sample.y + (corner / 2);
        if (!listed.sample.fractions.has(corner) || !in_range(x, kTileSide) || !in_range(y, kTileSide)) continue;
        Real& sum = state.sums[(y * kTileSide) + x][thread_index()];
        sum = std::fma(listed.sample.fractions.weight(corner, sample_weight), gradient, sum);
      }
    }
  }
}

template <class T, class Real>
__device__ __forceinline__ void write_tile(const TensorView& map, const MapTile& tile, const TileState<Real>& state) {
  static_assert(kTileThreads == kTilePixels);
  const bool channels_last = map.strides[1] == 1;
  for (int step = 0; step < kTilePixels; ++step) {
    const int pixel = channels_last ? step : thread_index();
    const int column = channels_last ? thread_index() : step;
    const int64_t channel = tile.first_channel + column;
    const int x = tile.left + (pixel % kTileSide);
    const int y = tile.top + (pixel / kTileSide);
    if (channel >= map.sizes[1] || y >= map.sizes[2] || x >= map.sizes[3]) continue;
    map.as<T>()[(tile.image * map.strides[0]) + (channel * map.strides[1]) + (y * map.strides[2]) +
                (x * map.strides[3])] = narrow<T>(state.sums[pixel][column]);
  }
}

// A block per tile of pixels and channels, which it sums in shared memory, RoI after RoI, and writes once.
template <class T, class Real = RealOf<T>>
__global__ void __launch_bounds__(kTileThreads, 1)
    roi_align_backward_tiled_kernel(UncheckedRois problem, const DeviceRoi* rois, SortedItems by_image,
                                    const T* bins /* [R * h * w, C] */) {
  auto& state = shared<TileState<Real>>();
  const auto tiles_x = static_cast<unsigned>(ceil_div(problem.map.sizes[3], kTileSide));
  const auto tiles_y = static_cast<unsigned>(ceil_div(problem.map.sizes[2], kTileSide));
  const auto channel_tiles = static_cast<unsigned>(ceil_div(problem.map.sizes[1], kTileThreads));
  const unsigned plane = blockIdx.x / tiles_x / tiles_y;
  const MapTile tile{plane / channel_tiles, int64_t{plane % channel_tiles} * kTileThreads,
                     static_cast<int>(blockIdx.x % tiles_x * kTileSide),
                     static_cast<int>(blockIdx.x / tiles_x % tiles_y * kTileSide)};
  for (auto& pixel : state.sums) pixel[thread_index()] = 0;

  const KeySegment segment = by_image.segments[tile.image];
  for (uint32_t first = segment.begin; first < segment.end; first += kTileThreads) {
    const int64_t index = by_image.items[minimum(first + threadIdx.x, segment.end - 1)];
    const PixelBox box = rois[index].pixels;
    const bool overlaps = box.left < tile.left + kTileSide && box.right > tile.left && box.top < tile.top + kTileSide &&
                          box.bottom > tile.top;
    const int count = state.patches.refill(overlaps && first + threadIdx.x < segment.end, [&]() {
      const RoiLattice& lattice = rois[index].lattice;
      const PixelWindow window =
          PixelWindow::around({tile.left, tile.left + kTileSide}, {tile.top, tile.top + kTileSide});
      const LatticeRun u = lattice.lines_in(window, lattice.along_row, lattice.along_row.all());
      const LatticeRun v = lattice.lines_in(window, lattice.along_column, lattice.along_column.all());
      return LatticePatch{index, u.first, v.first, static_cast<uint32_t>(u.count), static_cast<uint32_t>(v.count)};
    });
    for (int listed = 0; listed < count; ++listed) {
      const LatticePatch patch = state.patches.entries[listed];
      add_patch(problem, rois[patch.roi], patch, bins, tile, state);
    }
  }
  __syncthreads();
  write_tile<T>(problem.map, tile, state);
}

template <class T>
void sum_by_tile(Context& context, const UncheckedRois& problem, const TensorView& bins) {
  const Dims& sizes = problem.map.sizes;
  const Scratch<uint32_t> images(context, problem.rois.count());
  const DeviceRois rois(context, problem, images.data());
  const KeySort by_image(context, images.data(), problem.rois.count(), sizes[0]);
  const int64_t num_tiles =
      sizes[0] * ceil_div(sizes[1], kTileThreads) * ceil_div(sizes[2], kTileSide) * ceil_div(sizes[3], kTileSide);
  launch(context, roi_align_backward_tiled_kernel<T>, {num_tiles, kTileThreads}, problem, rois.data(),
         by_image.sorted(), bins.as<T>());
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void roi_align_backward_cuda(Context& context, const UncheckedRois& problem) {
  const DenseTensor upstream(context, problem.crops, problem.crops.dtype, Layout::kChannelsLast);
  const TensorView bins = as_rows(upstream.view(), problem.crops.sizes[1]);
  const int64_t ratio = problem.rois.options().sampling_ratio;
  dispatch_floating(bins.dtype, [&]<class T>() {
    if (ratio > 0 && ratio <= tuned("roi_align_listed_ratio")) {
      scatter_add_corners<RealOf<T>>(context, problem, bins);
    } else {
      sum_by_tile<T>(context, problem, bins);
    }
  });
}

}  // namespace driveops::gpu
