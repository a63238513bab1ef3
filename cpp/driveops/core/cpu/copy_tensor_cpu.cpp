// Parallel strided copy: the axes are coalesced, and each task copies one tile of a matrix.
#include <algorithm>
#include <cstring>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/stream.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileElements = 32768;
constexpr int64_t kShortSide = 64;
constexpr int64_t kStreamedScale = 4;  // of both: `stream_matrix` cuts a tile into blocks itself

// Ranges of at most about `max_step`, in whole vectors. They are even, since a sliver would be copied element by
// element.
Partition split_evenly(int64_t size, int64_t max_step) {
  return {size, std::min(size, round_up(ceil_div(size, ceil_div(size, max_step)), 16))};
}

}  // namespace

void copy_tensor(Context& context, const TensorView& target, const TensorView& source) {
  if (target.numel() == 0) return;
  const CopyAxes copy = coalesce_axes(target, source);
  const CopyAxis& inner = copy.axes[0];
  const CopyAxis& outer = copy.axes[1];
  // A tile is long along the lines that lie further apart.
  const bool follows_source = inner.source_stride > outer.target_stride;
  const bool streams = is_streamed(target);
  const int64_t scale = streams ? kStreamedScale : 1;
  const int64_t short_side = scale * kShortSide;
  const int64_t elements = scale * kTileElements;
  const Partition columns =
      split_evenly(inner.size, follows_source ? short_side * std::max<int64_t>(elements / short_side / outer.size, 1)
                                              : elements / std::min(outer.size, short_side));
  const Partition rows = split_evenly(outer.size, std::max<int64_t>(elements / columns.step, 1));
  const int64_t num_tiles = target.numel() / inner.size / outer.size * rows.count() * columns.count();
  const auto write = streams ? stream_matrix : copy_matrix;

  Workers(context, static_cast<double>(target.numel())).run(num_tiles, [&](int64_t tile, int) {
    const Range column = columns[tile % columns.count()];
    const Range row = rows[tile / columns.count() % rows.count()];
    int64_t target_offset = (row.begin * outer.target_stride) + (column.begin * inner.target_stride);
    int64_t source_offset = (row.begin * outer.source_stride) + (column.begin * inner.source_stride);
    int64_t matrix = tile / columns.count() / rows.count();
    for (int axis = 2; axis < copy.rank; matrix /= copy.axes[axis++].size) {
      target_offset += matrix % copy.axes[axis].size * copy.axes[axis].target_stride;
      source_offset += matrix % copy.axes[axis].size * copy.axes[axis].source_stride;
    }
    const char* to = target.as<char>() + (target_offset * dtype_bytes(target.dtype));
    const char* from = source.as<char>() + (source_offset * dtype_bytes(source.dtype));
    write({to, target.dtype, outer.target_stride, inner.target_stride},
          {from, source.dtype, outer.source_stride, inner.source_stride}, row.size(), column.size());
  });
}

void clear_tensor(Context& context, const TensorView& target) {
  const int64_t bytes = target.numel() * dtype_bytes(target.dtype);
  Workers(context, static_cast<double>(bytes) / 8).run_ranges(bytes, [&](Range range, int) {
    // Zeros are usually added to at once, and a clear reads nothing that would evict them.
    clear_bytes(target.as<char>() + range.begin, range.size(), bytes >= 2 * kMinStreamedBytes);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
