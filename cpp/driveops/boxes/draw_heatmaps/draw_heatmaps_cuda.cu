// A gather, so that each cell is written once: there is no fill and no atomic, and a huge box is shared by all blocks.
#include <cmath>

#include "driveops/boxes/draw_heatmaps/kernels.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/launch.cuh"

namespace driveops::gpu {
namespace {

constexpr int kTileWidth = kWarpSize;
constexpr int kTileHeight = kBlockSize / kTileWidth;

struct Tiling {
  int64_t num_classes;
  Partition rows;
  Partition columns;
};

struct ListedPeak {
  Peak peak;
  double falloff;
};

// A block per tile of a class's map, and a thread per cell. The block lists the Gaussians that reach the tile. A thread
// keeps the greatest exponent, and so needs one exponential at most.
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<double>)
    draw_heatmaps_forward_kernel(Peaks peaks, Tiling tiling, AnyArray heatmaps) {
  auto& listed = shared<BlockList<ListedPeak, kBlockSize>>();
  const int64_t band = blockIdx.x / tiling.columns.count();
  const int64_t plane = band / tiling.rows.count();
  const int64_t sample = plane / tiling.num_classes;
  const int64_t label = plane % tiling.num_classes;
  const Range rows = tiling.rows[band % tiling.rows.count()];
  const Range columns = tiling.columns[blockIdx.x % tiling.columns.count()];
  const int64_t row = rows.begin + (thread_index() / kTileWidth);
  const int64_t column = columns.begin + (thread_index() % kTileWidth);

  double exponent = -kInf<double>;
  for (int64_t first = 0; first < peaks.count; first += kBlockSize) {
    const int64_t index = first + thread_index();
    Peak own{};
    bool reaches = index < peaks.count && peaks.is_drawn_in(label, sample, index);
    if (reaches) {
      own = peaks.at(sample, index);
      reaches = own.window(own.row, rows).size() > 0 && own.window(own.column, columns).size() > 0;
    }
    const int count = listed.refill(reaches, [&] { return ListedPeak{own, own.falloff()}; });
    for (int entry = 0; entry < count; ++entry) {
      const auto [peak, falloff] = listed.entries[entry];
      const double across = magnitude(static_cast<double>(column) - peak.column);
      const double down = magnitude(static_cast<double>(row) - peak.row);
      if (maximum(across, down) <= peak.radius)
        exponent = maximum(exponent, ((across * across) + (down * down)) * falloff);
    }
  }
  if (row >= rows.end || column >= columns.end) return;
  heatmaps.set((((plane * tiling.rows.total) + row) * tiling.columns.total) + column,
               exponent > -kInf<double> ? std::exp(exponent) : 0.0);
}

}  // namespace

// NOLINTNEXTLINE(misc-const-correctness): the CPU's kernel has the same type
DRIVEOPS_CUDA_LAUNCHER void draw_heatmaps_cuda(Context& context, const Peaks& peaks, const TensorView& heatmaps) {
  const Tiling tiling{heatmaps.sizes[1], {heatmaps.sizes[2], kTileHeight}, {heatmaps.sizes[3], kTileWidth}};
  const int64_t num_tiles = heatmaps.sizes[0] * tiling.num_classes * tiling.rows.count() * tiling.columns.count();
  launch(context, draw_heatmaps_forward_kernel, Grid{num_tiles}, peaks, tiling, AnyArray(heatmaps));
}

}  // namespace driveops::gpu
