// A counting sort puts the pillars in the order of the canvas's tiles. A task then builds a tile's planes in the cache,
// so the canvas goes to memory once. The backward pass gathers in the same order.
#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "driveops/core/cpu/binned_terms.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/stream.h"
#include "driveops/core/workers.h"
#include "driveops/points/scatter_pillars/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int kTileShift = 11;
constexpr int64_t kTileCells = 1 << kTileShift;
constexpr int64_t kChunkRows = 1024;
constexpr int64_t kTaskBytes = 256;  // of a pillar's features, unless the channels are last

struct Pillar {
  int32_t row;
  int32_t cell;  // within its tile
};

// The work of one task.
struct Tile {
  char* first;  // its first channel of its first cell
  int64_t num_cells;
  Range channels;
  std::span<const Pillar> pillars;  // those that win their cells, in the order of the cells
};

// The gradient, if there is one, in which the pillars that are on no tile get zeros.
struct DroppedRows {
  char* rows = nullptr;
  int64_t num_channels = 0;
  int64_t element_bytes = 0;

  void clear(int64_t row, Range channels) const {
    std::memset(rows + (((row * num_channels) + channels.begin) * element_bytes), 0, channels.size() * element_bytes);
  }
};

class TiledPillars {
 public:
  // `canvas` is [B, C, H, W], and dense.
  TiledPillars(const Workers& workers, const TensorView& coords, const TensorView& canvas, DroppedRows dropped = {})
      : workers_(workers),
        canvas_(by_cell(canvas)),
        dropped_(dropped),
        tiles_{canvas_.sizes[2], kTileCells},
        num_tiles_(canvas_.sizes[0] * tiles_.count()),
        chunks_{coords.sizes[0], std::max(kChunkRows, num_tiles_)},  // since each has a counter for every tile
        binned_(workers.context(), chunks_.count(), num_tiles_, chunks_.total) {
    const Scratch<Listed> listed(workers.context(), chunks_.total);
    Workers(workers.context(), static_cast<double>(chunks_.total) * 100).run(chunks_.count(), [&](int64_t chunk, int) {
      const Range rows = chunks_[chunk];
      const int64_t tiles_per_sample = tiles_.count();
      const PillarCells cells(coords, canvas.sizes);
      int64_t end = rows.begin;
      int64_t previous = -1;
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        if (const PillarCell cell = cells[row]; cell.inside) {
          // Of a run in one cell only the last is sorted, since each would wait for the counter of the one before.
          if (std::exchange(previous, cells.in_batch(cell)) == cells.in_batch(cell)) {
            --end;
            if (dropped.rows != nullptr) dropped.clear(listed[end].pillar.row, {0, dropped.num_channels});
          }
          listed[end++] = {{static_cast<int32_t>(row), static_cast<int32_t>(cell.index & (kTileCells - 1))},
                           (cell.sample * tiles_per_sample) + (cell.index >> kTileShift)};
        } else if (dropped.rows != nullptr) {
          dropped.clear(row, {0, dropped.num_channels});
        }
      }
      binned_.add(chunk, rows.begin, &listed[rows.begin], end - rows.begin, [](Listed term) { return term.tile; });
    });
  }

  void for_each_tile(FunctionRef<void(const Tile&)> body) const {
    const int64_t element_bytes = dtype_bytes(canvas_.dtype);
    const Partition channels{canvas_.sizes[1], canvas_.strides[1] == 1 ? canvas_.sizes[1] : kTaskBytes / element_bytes};
    workers_.run(num_tiles_ * channels.count(), [&](int64_t task, int) {
      const int64_t tile = task % num_tiles_;
      const Range cells = tiles_[tile % tiles_.count()];
      const Range own = channels[task / num_tiles_];
      const int64_t offset = (tile / tiles_.count() * canvas_.strides[0]) + (own.begin * canvas_.strides[1]) +
                             (cells.begin * canvas_.strides[2]);
      Pillar pillars[kTileCells];
      body({canvas_.as<char>() + (offset * element_bytes), cells.size(), own, find_winners(tile, own, pillars)});
    });
  }

 private:
  struct Listed {
    Pillar pillar;
    int64_t tile;
  };

  std::span<const Pillar> find_winners(int64_t tile, Range channels, Pillar* pillars) const {
    int32_t rows[kTileCells];
    const int64_t num_cells = round_up(tiles_[tile % tiles_.count()].size(), kLanes<float>);
    bool is_empty = true;
    const DroppedRows dropped = dropped_;
    binned_.for_each({0, chunks_.count()}, tile, [&](const Listed* begin, const Listed* end) DRIVEOPS_INLINE_LAMBDA {
      if (begin != end && std::exchange(is_empty, false)) std::fill_n(rows, num_cells, -1);
      for (; begin != end; ++begin) {
        const int32_t loser = std::exchange(rows[begin->pillar.cell], begin->pillar.row);
        if (dropped.rows != nullptr && loser >= 0) dropped.clear(loser, channels);
      }
    });
    if (is_empty) return {};
    int32_t cells[kTileCells];
    int64_t count = 0;
    for (int32_t first = 0; first < num_cells; first += kLanes<float>) {
      const unsigned taken = movemask(load_ints<float>(rows + first, AllLanes{}) >= 0);
      count += compress_store(cells + count, lane_indices<float>() + first, taken);
    }
    for (int64_t index = 0; index < count; ++index) pillars[index] = {rows[cells[index]], cells[index]};
    return {pillars, pillars + count};
  }

  Workers workers_;
  TensorView canvas_;  // [B, C, cells]
  DroppedRows dropped_;
  Partition tiles_;  // of a sample's cells
  int64_t num_tiles_;
  Partition chunks_;  // of the rows
  BinnedTerms<Listed> binned_;
};

// Calls `body.template operator()<Bits>()` with the unsigned type of a dtype's size.
template <class Body>
DRIVEOPS_INLINE void dispatch_bits(DType dtype, const Body& body) {
  if (dtype_bytes(dtype) == 2) return body.template operator()<uint16_t>();
  dtype_bytes(dtype) == 4 ? body.template operator()<uint32_t>() : body.template operator()<uint64_t>();
}

// Here and below, `rows` starts at the tile's first channel.
void scatter_rows(const Tile& tile, const char* rows, int64_t row_pitch, int64_t row_bytes, bool streams) {
  if (streams && row_bytes >= 4 * kCacheLineBytes) {
    const char* sources[kTileCells] = {};
    for (const auto [row, cell] : tile.pillars) sources[cell] = rows + (row * row_pitch);
    return gather_rows(tile.first, sources, tile.num_cells, row_bytes, true);
  }
  // Shorter rows go faster with the empty cells between them as one run.
  if (streams && row_bytes % kCacheLineBytes == 0) {
    int64_t written = 0;
    for (const Pillar pillar : tile.pillars) prefetch_row(rows + (pillar.row * row_pitch), row_bytes);
    for (const auto [row, cell] : tile.pillars) {
      stream_zeros(tile.first + written, (cell * row_bytes) - written);
      stream_bytes(tile.first + (cell * row_bytes), rows + (row * row_pitch), row_bytes);
      written = (cell + 1) * row_bytes;
    }
    return clear_bytes(tile.first + written, (tile.num_cells * row_bytes) - written, true);
  }
  std::memset(tile.first, 0, tile.num_cells * row_bytes);
  for (const auto [row, cell] : tile.pillars)
    std::memcpy(tile.first + (cell * row_bytes), rows + (row * row_pitch), row_bytes);
}

// Every plane has its pillars in the same cells, so the zeros between them serve all.
template <class Bits>
void scatter_planes(const Tile& tile, int64_t plane_stride, const Bits* rows, int64_t row_stride, bool streams) {
  constexpr int64_t kPlanes = 4;
  const int64_t bytes = tile.num_cells * sizeof(Bits);
  const int64_t num_channels = tile.channels.size();
  if (!streams && (num_channels < kPlanes || tile.pillars.empty())) {  // the buffer would not repay its copy
    for (int64_t channel = 0; channel < num_channels; ++channel) {
      Bits* plane = reinterpret_cast<Bits*>(tile.first) + (channel * plane_stride);
      std::memset(plane, 0, bytes);
      for (const auto [row, cell] : tile.pillars) plane[cell] = rows[(row * row_stride) + channel];
    }
    return;
  }
  for (const Pillar pillar : tile.pillars) prefetch_row(rows + (pillar.row * row_stride), num_channels);
  alignas(kCacheLineBytes) Bits planes[kPlanes][kTileCells + (kCacheLineBytes / sizeof(Bits))];
  for (Bits* plane : planes) std::memset(plane, 0, bytes);
  for (int64_t channel = 0; channel < num_channels; channel += kPlanes) {
    const int64_t count = std::min(kPlanes, num_channels - channel);
    for (const auto [row, cell] : tile.pillars) {
      const Bits* values = rows + (row * row_stride) + channel;
      for (int64_t step = 0; step < kPlanes; ++step) planes[step][cell] = values[step < count ? step : 0];
    }
    for (int64_t step = 0; step < count; ++step) {
      Bits* target = reinterpret_cast<Bits*>(tile.first) + ((channel + step) * plane_stride);
      write_bytes(target, planes[step], bytes, streams);
    }
  }
  finish_streaming();
}

void gather_cells(const Tile& tile, char* rows, int64_t row_bytes) {
  constexpr size_t kLookahead = 8;
  for (size_t index = 0; index < tile.pillars.size(); ++index) {
    const Pillar upcoming = tile.pillars[minimum(index + kLookahead, tile.pillars.size() - 1)];
    prefetch_row(rows + (upcoming.row * row_bytes), row_bytes);
    prefetch_row(tile.first + (upcoming.cell * row_bytes), row_bytes);
    const auto [row, cell] = tile.pillars[index];
    std::memcpy(rows + (row * row_bytes), tile.first + (cell * row_bytes), row_bytes);
  }
}

// It prefetches just the lines that have pillars, some planes ahead.
template <class Bits>
void gather_planes(const Tile& tile, int64_t plane_stride, Bits* rows, int64_t row_stride) {
  constexpr int64_t kPlanes = 4;
  constexpr int32_t kPerLine = kCacheLineBytes / sizeof(Bits);
  int32_t lines[(kTileCells / kPerLine) + 1];
  int64_t num_lines = 0;
  int32_t previous = -1;
  for (const Pillar pillar : tile.pillars) {
    lines[num_lines] = pillar.cell;
    num_lines += std::exchange(previous, pillar.cell / kPerLine) != pillar.cell / kPerLine ? 1 : 0;
  }
  const auto* planes = reinterpret_cast<const Bits*>(tile.first);
  const int64_t num_channels = tile.channels.size();
  for (int64_t channel = -kPlanes; channel < num_channels; channel += kPlanes) {
    for (int64_t next = channel + kPlanes; next < std::min(channel + (2 * kPlanes), num_channels); ++next) {
      for (int64_t line = 0; line < num_lines; ++line) prefetch(planes + (next * plane_stride) + lines[line]);
    }
    if (channel < 0) {
      for (const Pillar pillar : tile.pillars) prefetch_row(rows + (pillar.row * row_stride), num_channels);
    } else if (channel + kPlanes <= num_channels) {
      for (const auto [row, cell] : tile.pillars) {
        Bits values[kPlanes];
        for (int64_t step = 0; step < kPlanes; ++step) values[step] = planes[((channel + step) * plane_stride) + cell];
        std::memcpy(rows + (row * row_stride) + channel, values, sizeof(values));
      }
    } else {
      for (int64_t last = channel; last < num_channels; ++last) {
        for (const auto [row, cell] : tile.pillars)
          rows[(row * row_stride) + last] = planes[(last * plane_stride) + cell];
      }
    }
  }
}

}  // namespace

void scatter_pillars_cpu(Context& context, const TensorView& features, const TensorView& coords,
                         const TensorView& canvas) {
  const DenseRows rows(context, features);
  const int64_t row_stride = rows.view().strides[0];
  const int64_t plane_stride = by_cell(canvas).strides[1];
  const bool streams = is_streamed(canvas);
  const TiledPillars tiles(Workers(context, static_cast<double>(canvas.numel())), coords, canvas);
  dispatch_bits(canvas.dtype, [&]<class Bits>() {
    tiles.for_each_tile([&](const Tile& tile) {
      if (plane_stride != 1)
        return scatter_planes(tile, plane_stride, rows.view().as<Bits>() + tile.channels.begin, row_stride, streams);
      scatter_rows(tile, rows.view().as<char>(), row_stride * sizeof(Bits), canvas.sizes[1] * sizeof(Bits), streams);
    });
  });
}

void scatter_pillars_backward_cpu(Context& context, const TensorView& grad_output, const TensorView& coords,
                                  const TensorView& grad_features) {
  const DenseTensor canvas(context, grad_output, grad_output.dtype, layout_of_canvas(grad_output));
  const int64_t num_channels = grad_features.sizes[1];
  const int64_t plane_stride = by_cell(canvas.view()).strides[1];
  const Workers workers(context, static_cast<double>(grad_features.numel()) * 4);
  dispatch_bits(grad_features.dtype, [&]<class Bits>() {
    Bits* rows = grad_features.as<Bits>();
    const DroppedRows dropped{grad_features.as<char>(), num_channels, sizeof(Bits)};
    TiledPillars(workers, coords, canvas.view(), dropped).for_each_tile([&](const Tile& tile) {
      if (plane_stride != 1) return gather_planes(tile, plane_stride, rows + tile.channels.begin, num_channels);
      gather_cells(tile, grad_features.as<char>(), num_channels * sizeof(Bits));
    });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
