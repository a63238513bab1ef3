// A counting sort puts the pillars in the order of the canvas's tiles. A task then clears a tile and fills it while it
// is in the cache, so the canvas goes to memory once. The backward pass gathers in the same order.
#include <algorithm>
#include <cstring>
#include <span>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/workers.h"
#include "driveops/points/scatter_pillars/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileCells = 4096;
constexpr int64_t kTileChannels = 16;  // a cache line of a pillar's features, unless the channels are last
constexpr int64_t kPlanesAtOnce = 4;   // in a gather: with fewer stores, more cache misses are in flight

struct Pillar {
  int32_t row;
  int32_t cell;  // within its tile
};

// The pillars that win their cells, by tile.
class TiledPillars {
 public:
  // `canvas_sizes` is [B, C, H, W].
  TiledPillars(Context& context, const TensorView& coords, const Dims& canvas_sizes)
      : cells_(coords, canvas_sizes),
        tiles_{cells_.per_sample(), kTileCells},
        places_(context, coords.sizes[0]),
        starts_(context, (canvas_sizes[0] * tiles_.count()) + 1),
        pillars_(context, coords.sizes[0]) {
    const int64_t num_tiles = canvas_sizes[0] * tiles_.count();
    const int64_t num_words = ceil_div(cells_.count(), 64);
    const Scratch<uint64_t> taken(context, num_words);
    if (context.is_planning()) return;
    std::fill_n(taken.data(), num_words, 0);
    std::fill_n(starts_.data(), num_tiles + 1, 0);
    place_and_count(taken.data(), coords.sizes[0]);
    for (int64_t tile = 0; tile < num_tiles; ++tile) starts_[tile + 1] += starts_[tile];
    for (auto row = static_cast<int32_t>(coords.sizes[0] - 1); row >= 0; --row) {
      if (!has(row)) continue;
      pillars_[--starts_[places_[row] / kTileCells]] = {row, static_cast<int32_t>(places_[row] % kTileCells)};
    }
  }

  [[nodiscard]] bool has(int64_t row) const { return places_[row] >= 0; }

  // Calls `body(first, num_cells, channels, pillars)` for each tile of a dense [B, C, cells] and range of channels.
  // `first` points at channel 0 of the tile's first cell. Neighbouring tasks share pages.
  template <class T, class Body>
  void for_each_tile(const Workers& workers, const TensorView& canvas, const Body& body) const {
    const Partition channels{canvas.sizes[1], canvas.strides[1] == 1 ? canvas.sizes[1] : kTileChannels};
    const int64_t num_tiles = tiles_.count();
    workers.run(canvas.sizes[0] * channels.count() * num_tiles, [&](int64_t task, int) {
      const int64_t sample = task / num_tiles / channels.count();
      const Range cells = tiles_[task % num_tiles];
      const int32_t* start = &starts_[(sample * num_tiles) + (task % num_tiles)];
      body(canvas.as<T>() + (sample * canvas.strides[0]) + (cells.begin * canvas.strides[2]), cells.size(),
           channels[task / num_tiles % channels.count()],
           std::span<const Pillar>(pillars_.data() + start[0], pillars_.data() + start[1]));
    });
  }

 private:
  // From the last row to the first, so that a cell that is taken has a later pillar. `taken` has a bit for each cell.
  void place_and_count(uint64_t* taken, int64_t num_rows) {
    for (int64_t row = num_rows - 1; row >= 0; --row) {
      places_[row] = -1;
      const PillarCell cell = cells_[row];
      if (!cell.inside) continue;
      const int64_t index = cells_.in_batch(cell);
      const uint64_t bit = uint64_t{1} << (index % 64);
      if ((taken[index / 64] & bit) != 0) continue;
      taken[index / 64] |= bit;
      places_[row] = (cell.sample * tiles_.count() * kTileCells) + cell.index;
      ++starts_[places_[row] / kTileCells];
    }
  }

  PillarCells cells_;
  Partition tiles_;          // of a sample's cells
  Scratch<int64_t> places_;  // by row: tile * kTileCells + cell, or -1
  Scratch<int32_t> starts_;  // by tile of the batch
  Scratch<Pillar> pillars_;
};

template <class T>
void scatter(const Workers& workers, const TiledPillars& tiles, const TensorView& features, const TensorView& canvas) {
  const T* rows = features.as<T>();
  const int64_t row_stride = features.strides[0];
  const int64_t plane_stride = canvas.strides[1];
  tiles.for_each_tile<T>(workers, canvas, [=](T* tile, int64_t num_cells, Range channels, auto pillars) {
    if (plane_stride == 1) {
      const int64_t row_bytes = channels.size() * sizeof(T);
      std::memset(static_cast<void*>(tile), 0, num_cells * row_bytes);
      for (const auto [row, cell] : pillars)
        std::memcpy(tile + (cell * channels.size()), rows + (row * row_stride), row_bytes);
      return;
    }
    for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
      T* plane = tile + (channel * plane_stride);
      std::memset(static_cast<void*>(plane), 0, num_cells * sizeof(T));
      for (const auto [row, cell] : pillars) plane[cell] = rows[(row * row_stride) + channel];
    }
  });
}

template <class T>
void gather(const Workers& workers, const TiledPillars& tiles, const TensorView& canvas, const TensorView& features) {
  T* rows = features.as<T>();
  const int64_t row_stride = features.sizes[1];
  const int64_t plane_stride = canvas.strides[1];
  const int64_t row_bytes = row_stride * sizeof(T);
  for (int64_t row = 0; row < features.sizes[0]; ++row) {
    if (!tiles.has(row)) std::memset(static_cast<void*>(rows + (row * row_stride)), 0, row_bytes);
  }
  tiles.for_each_tile<T>(workers, canvas, [=](const T* tile, int64_t, Range channels, auto pillars) {
    if (plane_stride == 1) {
      for (const auto [row, cell] : pillars)
        std::memcpy(rows + (row * row_stride), tile + (cell * row_stride), row_bytes);
      return;
    }
    int64_t channel = channels.begin;
    for (; channel + kPlanesAtOnce <= channels.end; channel += kPlanesAtOnce) {
      const T* planes = tile + (channel * plane_stride);
      for (const auto [row, cell] : pillars) {
        T values[kPlanesAtOnce];
        for (int64_t step = 0; step < kPlanesAtOnce; ++step) values[step] = planes[(step * plane_stride) + cell];
        std::memcpy(rows + (row * row_stride) + channel, values, sizeof(values));
      }
    }
    for (; channel < channels.end; ++channel) {
      for (const auto [row, cell] : pillars) rows[(row * row_stride) + channel] = tile[(channel * plane_stride) + cell];
    }
  });
}

}  // namespace

void scatter_pillars_cpu(Context& context, const TensorView& features, const TensorView& coords,
                         const TensorView& canvas) {
  const DenseRows rows(context, features);
  const TiledPillars tiles(context, coords, canvas.sizes);
  const Workers workers(context, static_cast<double>(canvas.numel()));
  dispatch_floating(canvas.dtype, [&]<class T>() { scatter<T>(workers, tiles, rows.view(), by_cell(canvas)); });
}

void scatter_pillars_backward_cpu(Context& context, const TensorView& grad_output, const TensorView& coords,
                                  const TensorView& grad_features) {
  const DenseTensor canvas(context, grad_output, grad_output.dtype, layout_of_canvas(grad_output));
  const TiledPillars tiles(context, coords, grad_output.sizes);
  const Workers workers(context, static_cast<double>(grad_features.numel()));
  const TensorView cells = by_cell(canvas.view());
  dispatch_floating(cells.dtype, [&]<class T>() { gather<T>(workers, tiles, cells, grad_features); });
}

}  // namespace driveops::DRIVEOPS_ISA
