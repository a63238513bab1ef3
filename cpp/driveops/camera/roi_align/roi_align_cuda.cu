// RoI align as a bilinear gather, with the samples' geometry in shared memory. It reads a channels-last copy of the map
// if the samples are many.
#include <algorithm>
#include <optional>

#include "driveops/camera/roi_align/placed_rois.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/row_tiles.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

// A sample as an element of its image, worked out once for all channels.
template <class Real>
struct alignas(16) PlacedSample {
  __device__ __forceinline__ PlacedSample(const RoiSample<Real>& sample, const TensorView& map)
      : offset(sample.is_on_map() ? (sample.y * map.strides[2]) + (sample.x * map.strides[3]) : -1),
        fractions(sample.fractions) {}

  // `channels` points at pixel (0, 0).
  template <int kWidth, class T>
  __device__ __forceinline__ void add_to(Pack<Real, kWidth>& sum, const TensorView& map, const T* channels,
                                         Real sample_weight) const {
    Pack<T, kWidth> packs[4];
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      packs[corner] = load_pack_if<kWidth>(offset >= 0 && fractions.has(corner), channels,
                                           offset + ((corner / 2 * map.strides[2]) + (corner % 2 * map.strides[3])));
    }
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) accumulate(sum, fractions.weight(corner, sample_weight), packs[corner]);
  }

  int64_t offset;  // negative off the map
  Fractions<Real> fractions;
};

// Calls `visit(sample)` for a bin of any size, but for no more samples than may lie on the map.
template <class Real, class Visit>
__device__ __forceinline__ void for_each_sample(const RoiLattice& lattice, int bin_y, int bin_x, int64_t height,
                                                int64_t width, const Visit& visit) {
  const PixelWindow window = PixelWindow::around({0, width}, {0, height});
  LatticeRun rows = lattice.along_column.in_bin(bin_y);
  if (rows.count > kMaxUnclippedSamples) rows = lattice.lines_in(window, lattice.along_column, rows);
  for (int row = 0; row < static_cast<int>(rows.count); ++row) {
    const double v = rows.first + row;
    LatticeRun run = lattice.along_row.in_bin(bin_x);
    if (run.count > kMaxUnclippedSamples) {
      run = lattice.samples_in(window, lattice.centre_x + (v * lattice.along_column.step_x),
                               lattice.centre_y + (v * lattice.along_column.step_y), run);
    }
    for (int index = 0; index < static_cast<int>(run.count); ++index)
      visit(RoiSample<Real>::at(lattice, run.first + index, v, height, width));
  }
}

// A block per RoI and tile of bins and channels, and a thread per bin and pack. The block works its samples out
// once, into a table. For a RoI with too many, each thread does so for itself. That takes twice the registers,
// so it is left out where the host knows that the table will do.
template <class T, int kWidth, bool kTableSuffices, class Real = RealOf<T>>
__global__ void __launch_bounds__(kBlockSize, kTableSuffices ? kResidentBlocks<T> : 2)
    roi_align_forward_kernel(TensorView map, const DeviceRoi* rois, RowTiles<T, kWidth> tiles, FastDivisor bins_x,
                             int table_size) {
  const RowTile tile = tiles.tile();
  const DeviceRoi& roi = rois[tile.batch];
  const RoiLattice& lattice = roi.lattice;
  const bool has_samples =
      lattice.along_row.num_samples > 0 && lattice.along_column.num_samples > 0 && map.sizes[2] > 0 && map.sizes[3] > 0;
  const double samples_per_bin =
      has_samples ? lattice.along_row.samples_per_bin * lattice.along_column.samples_per_bin : 0;
  const bool uses_table = kTableSuffices || samples_per_bin * tile.num_rows <= table_size;
  const unsigned per_bin = uses_table ? static_cast<unsigned>(samples_per_bin) : 0;
  const auto first_bin = static_cast<unsigned>(tile.first_row);
  const auto sample_weight = static_cast<Real>(roi.sample_weight);
  const Real start = roi.image == kBadRoi ? NAN : 0;
  const T* image = map.as<T>() + (has_samples ? roi.image * map.strides[0] : 0);

  auto* table = reinterpret_cast<PlacedSample<Real>*>(tiles.own_shared());
  for (unsigned index = threadIdx.x; index < per_bin * tile.num_rows; index += kBlockSize) {
    table[index] = {sample_of_bin<Real>(lattice, first_bin + (index / per_bin), bins_x, index % per_bin, map.sizes[2],
                                        map.sizes[3]),
                    map};
  }
  __syncthreads();
  tiles.write(tile, [&](int row, int64_t channel) {
    Pack<Real, kWidth> sum;
#pragma unroll
    for (Real& value : sum.values) value = start;
    if (!has_samples) return sum;
    const T* channels = image + (kWidth > 1 ? channel : channel * map.strides[1]);
    if (uses_table) {
#pragma unroll 1
      for (unsigned index = 0; index < per_bin; ++index)
        PlacedSample<Real>(table[(row * per_bin) + index]).add_to(sum, map, channels, sample_weight);
    } else {
      for_each_sample<Real>(lattice, (first_bin + row) / bins_x, (first_bin + row) % bins_x, map.sizes[2], map.sizes[3],
                            [&](const RoiSample<Real>& sample) {
                              PlacedSample<Real>(sample, map).add_to(sum, map, channels, sample_weight);
                            });
    }
    return sum;
  });
}

// Read in place, each channel of a corner costs a sector of its own. That outweighs copying the map to channels last
// once there is a sample for every few pixels. An adaptive bin is taken to have 2 by 2.
bool repays_transposing(const UncheckedRois& problem) {
  const TensorView& map = problem.map;
  if (map.strides[1] <= 1 || map.sizes[1] < kPackWidth) return false;
  const double ratio =
      problem.rois.options().sampling_ratio > 0 ? static_cast<double>(problem.rois.options().sampling_ratio) : 2;
  const auto pixels_per_sample = static_cast<double>(tuned("roi_align_pixels_per_sample_to_copy"));
  return static_cast<double>(problem.crops.numel()) * ratio * ratio * pixels_per_sample >=
         static_cast<double>(map.numel());
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void roi_align_cuda(Context& context, const UncheckedRois& problem) {
  const DeviceRois rois(context, problem);
  std::optional<DenseTensor> transposed;
  if (repays_transposing(problem)) transposed.emplace(context, problem.map, problem.map.dtype, Layout::kChannelsLast);
  const TensorView& map = transposed ? transposed->view() : problem.map;
  dispatch_packs(map.dtype, is_packable(map, 1), [&]<class T, int kWidth>() {
    constexpr int64_t kSampleBytes = sizeof(PlacedSample<RealOf<T>>);
    const RowTiles<T, kWidth> tiles(problem.crops.flattened(2), tuned("roi_align_tile_channels"));
    const int64_t ratio = problem.rois.options().sampling_ratio;
    const int64_t table_bytes = tuned("roi_align_table_bytes");
    const bool table_suffices = ratio > 0 && tiles.tile_rows() * ratio * ratio * kSampleBytes <= table_bytes;
    const int64_t table_size = table_suffices ? tiles.tile_rows() * ratio * ratio : table_bytes / kSampleBytes;
    launch(context,
           table_suffices ? roi_align_forward_kernel<T, kWidth, true> : roi_align_forward_kernel<T, kWidth, false>,
           tiles.grid(table_size * kSampleBytes), map, rois.data(), tiles, FastDivisor(problem.crops.sizes[3]),
           table_size);
  });
}

}  // namespace driveops::gpu
