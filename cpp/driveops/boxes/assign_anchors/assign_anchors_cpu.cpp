// Two passes over the pairs that overlap: the first finds each box's best IoU, and the second each anchor's box.
// Anchors come in the order of a grid, so the bounds of a tile of consecutive ones rule out most boxes.
#include <algorithm>
#include <optional>

#include "driveops/boxes/assign_anchors/kernels.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int kWidth = kLanes<float>;
constexpr int kTileSize = 128;

using Rectangle = AlignedRectangle<float>;
using Rectangles = AlignedRectangle<Vec<float>>;

DRIVEOPS_INLINE Rectangles in_all_lanes(const Rectangle& one) {
  return {broadcast(one.left), broadcast(one.bottom), broadcast(one.right), broadcast(one.top)};
}

DRIVEOPS_INLINE Rectangle lane_of(const Rectangles& all, int lane) {
  return {all.left[lane], all.bottom[lane], all.right[lane], all.top[lane]};
}

// A row of a table of boxes for each lane.
DRIVEOPS_INLINE Rectangles read_rectangles(const float* rows, int64_t row_stride, int64_t column_stride) {
  const auto column = [&](int index) DRIVEOPS_INLINE_LAMBDA {
    const float* first = rows + (index * column_stride);
    return from_lanes<Vec<float>>([&](int lane) DRIVEOPS_INLINE_LAMBDA { return first[lane * row_stride]; });
  };
  return nearest_rectangle(column(0), column(1), column(3), column(4), column(6));
}

// The rows of a sample's boxes or of the anchors, from the element `offset` on. Spare lanes overlap nothing.
template <int kRank>
void read_rows(const AnyTensor<kRank>& table, int64_t offset, int64_t count, Rectangles* vectors) {
  const int64_t row_stride = table.strides[kRank - 2];
  const int64_t column_stride = table.strides[kRank - 1];
  int64_t row = 0;
  if (table.array.dtype == DType::kFloat32) {
    for (; row + kWidth <= count; row += kWidth) {
      const float* rows = &table.array.template at<float>(offset + (row * row_stride));
      vectors[row / kWidth] = read_rectangles(rows, row_stride, column_stride);
    }
  }
  for (; row < count; row += kWidth) {
    float rows[kWidth][7] = {};
    for (int64_t lane = 0; lane < minimum<int64_t>(kWidth, count - row); ++lane) {
      for (int column = 0; column < 7; ++column) {
        rows[lane][column] =
            table.array.template real_at<float>(offset + ((row + lane) * row_stride) + (column * column_stride));
      }
    }
    vectors[row / kWidth] = read_rectangles(&rows[0][0], 7, 1);
  }
}

struct AnchorTile {
  AnchorTile(const AnchorJob& job, Range anchors) : num_vectors(static_cast<int>(ceil_div(anchors.size(), kWidth))) {
    read_rows(job.anchors, anchors.begin * job.anchors.strides[0], anchors.size(), vectors);
    for (int64_t index = 0; index < anchors.size(); ++index) {
      const int64_t found = job.anchor_class(anchors.begin + index);
      if (!in_range(found, job.rules.num_classes)) refuse_anchor_class(found, job.rules.num_classes);
      classes[index / kWidth][index % kWidth] = static_cast<int32_t>(found);
    }
  }

  [[nodiscard]] Rectangle bounds() const {
    Rectangles all;
    for (int index = 0; index < num_vectors; ++index) {
      const Rectangles& next = vectors[index];
      all = {minimum(all.left, next.left), minimum(all.bottom, next.bottom), maximum(all.right, next.right),
             maximum(all.top, next.top)};
    }
    return {reduce_min(all.left)[0], reduce_min(all.bottom)[0], -reduce_min(-all.right)[0], -reduce_min(-all.top)[0]};
  }

  [[nodiscard]] int class_of(int anchor) const { return classes[anchor / kWidth][anchor % kWidth]; }

  Rectangles vectors[kTileSize / kWidth];
  Mask<float> classes[kTileSize / kWidth] = {};
  int num_vectors;
};

class BoxTable {
 public:
  BoxTable(Context& context, const AnchorJob& job)
      : job_(job), per_sample_(ceil_div(job.num_boxes, kWidth)), vectors_(context, job.batch_size * per_sample_) {
    if (context.is_planning()) return;
    for (int64_t sample = 0; sample < job.batch_size; ++sample) {
      read_rows(job.boxes, sample * job.boxes.strides[0], job.num_boxes, vectors_.data() + (sample * per_sample_));
    }
  }

  [[nodiscard]] bool any_within(int64_t sample, const Rectangle& bounds) const {
    for (int64_t index = 0; index < per_sample_; ++index) {
      if (within(sample, index, bounds) != 0) return true;
    }
    return false;
  }

  // Calls `visit(anchor in the tile, box, IoU)` for the pairs that meet and overlap, box after box.
  template <class Visit>
  void for_each_pair(int64_t sample, const AnchorTile& tile, const Rectangle& bounds, const Visit& visit) const {
    for (int64_t index = 0; index < per_sample_; ++index) {
      for (unsigned boxes = within(sample, index, bounds); boxes != 0; boxes &= boxes - 1) {
        const int box_lane = __builtin_ctz(boxes);
        const auto box = static_cast<int32_t>((index * kWidth) + box_lane);
        const int box_class = job_.box_class(sample, box);
        const Rectangles rectangle = in_all_lanes(lane_of(vectors_[(sample * per_sample_) + index], box_lane));
        for (int part = 0; part < tile.num_vectors; ++part) {
          unsigned lanes = movemask(has_area(intersection_of(tile.vectors[part], rectangle)));
          if (box_class != AnchorJob::kEveryClass) lanes &= movemask(tile.classes[part] == box_class);
          if (lanes == 0) continue;
          const Vec<float> ious = aligned_iou(tile.vectors[part], rectangle);
          for (; lanes != 0; lanes &= lanes - 1) {
            const int lane = __builtin_ctz(lanes);
            visit((part * kWidth) + lane, box, ious[lane]);
          }
        }
      }
    }
  }

 private:
  [[nodiscard]] DRIVEOPS_INLINE unsigned within(int64_t sample, int64_t index, const Rectangle& bounds) const {
    return movemask(has_area(intersection_of(vectors_[(sample * per_sample_) + index], in_all_lanes(bounds))));
  }

  const AnchorJob& job_;
  int64_t per_sample_;
  Scratch<Rectangles> vectors_;
};

}  // namespace

void assign_anchors_cpu(Context& context, const AnchorJob& job, int64_t* matches) {
  const Partition tiles{job.num_anchors, kTileSize};
  const double per_anchor = 16 + (static_cast<double>(job.batch_size) * static_cast<double>(4 + job.num_boxes) / 4);
  const Workers workers = Workers(context, static_cast<double>(job.num_anchors) * per_anchor).limited_to(tiles.count());
  const BoxTable boxes(context, job);
  const Scratch<Rectangle> bounds(context, tiles.count());

  // A maximum does not depend on how the workers shared the tiles.
  const PerWorker<float> peaks(workers, job.num_peaks());
  if (context.is_planning()) return;
  for (int worker = 0; worker < workers.count(); ++worker) std::fill_n(peaks[worker], job.num_peaks(), 0.0F);
  workers.run_ranges(tiles.count(), [&](Range range, int worker) {
    for (int64_t index = range.begin; index < range.end; ++index) {
      const AnchorTile tile(job, tiles[index]);
      bounds[index] = tile.bounds();
      for (int64_t sample = 0; sample < job.batch_size; ++sample) {
        boxes.for_each_pair(sample, tile, bounds[index], [&](int anchor, int32_t box, float iou) {
          float& peak = peaks[worker][job.peak_index(sample, box, tile.class_of(anchor))];
          peak = maximum(peak, iou);
        });
      }
    }
  });
  for (int worker = 1; worker < workers.count(); ++worker) {
    for (int64_t index = 0; index < job.num_peaks(); ++index) {
      peaks[0][index] = maximum(peaks[0][index], peaks[worker][index]);
    }
  }

  workers.run_ranges(tiles.count(), [&](Range range, int /*worker*/) {
    for (int64_t index = range.begin; index < range.end; ++index) {
      const Range anchors = tiles[index];
      std::optional<AnchorTile> tile;  // most tiles are far from all boxes, and are not read again
      for (int64_t sample = 0; sample < job.batch_size; ++sample) {
        int64_t* target = matches + (sample * job.num_anchors) + anchors.begin;
        std::fill_n(target, anchors.size(), kBackgroundAnchor);
        if (!boxes.any_within(sample, bounds[index])) continue;
        if (!tile) tile.emplace(job, anchors);
        AnchorVerdict verdicts[kTileSize];
        // Each pair rewrites its anchor's match, since most anchors of a tile have no pair.
        boxes.for_each_pair(sample, *tile, bounds[index], [&](int anchor, int32_t box, float iou) {
          const int anchor_class = tile->class_of(anchor);
          verdicts[anchor].meet(box, iou, peaks[0][job.peak_index(sample, box, anchor_class)],
                                job.rules.min_iou[anchor_class]);
          target[anchor] = verdicts[anchor].match(job.rules, anchor_class);
        });
      }
    }
  });
}

}  // namespace driveops::DRIVEOPS_ISA
