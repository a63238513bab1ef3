// Each kept box removes those that it suppresses, a vector at a time, from the leaves of a tree that are near it.
#include <algorithm>

#include "driveops/boxes/nms/box_tree.h"
#include "driveops/boxes/nms/kernels.h"
#include "driveops/boxes/shape_table.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

struct Ranked {
  uint64_t key;
  int32_t index;
  int32_t place;  // in the tree
};

// Clears the bits of the `candidates` in a leaf that `kept` does not suppress.
template <template <class> class Shape>
void keep_suppressed(const ShapeTable<Shape>& table, const Shape<Doubles>& kept, double threshold, int64_t leaf,
                     uint32_t& candidates) {
  uint32_t suppressed = 0;
  for (int first = 0; (candidates >> first) != 0; first += kShapeLanes) {
    const int64_t group = ((leaf * BoxTree::kLeafSize) + first) / kShapeLanes;
    const uint32_t lanes = (candidates >> first) & set_lanes(may_suppress(kept.bounds, table.bounds(group), threshold));
    if (lanes != 0) suppressed |= (lanes & set_lanes(suppresses(kept, table.group(group), threshold))) << first;
  }
  candidates = suppressed;
}

// Returns how many it kept.
template <template <class> class Shape>
int64_t select(Context& context, const NmsProblem& problem, int64_t* kept) {
  const int64_t count = problem.boxes.sizes[0];
  const Scratch<Shape<double>> shapes(context, count);
  const Scratch<BoxTree::Entry> entries(context, count);
  Workers(context, 200.0 * static_cast<double>(count)).run_ranges(count, [&](Range boxes, int) {
    for (int64_t box = boxes.begin; box < boxes.end; ++box) {
      shapes[box] = shape_at<Shape<double>>(problem.boxes, box);
      entries[box] =
          BoxTree::entry_of(shapes[box].bounds, problem.has_labels() ? problem.labels.integer_at({box}) : 0, box);
    }
  });
  BoxTree tree(context, entries.data(), count);
  const ShapeTable<Shape> table(context, count, [&](int64_t place) { return shapes[entries[place].index]; });

  const Scratch<Ranked> ranking(context, count);
  for (int32_t place = 0; place < count; ++place) {
    const int32_t index = entries[place].index;
    ranking[place] = {rank_key<uint64_t>(problem.scores.real_at({index})), index, place};
  }
  std::sort(ranking.data(), ranking.data() + count, [](const Ranked& first, const Ranked& second) {
    return first.key != second.key ? first.key < second.key : first.index < second.index;
  });

  int64_t num_kept = 0;
  for (int64_t rank = 0; rank < count && num_kept < problem.most_kept; ++rank) {
    if (!tree.is_in_play(ranking[rank].place)) continue;
    kept[num_kept++] = ranking[rank].index;
    const Shape<Doubles> box = table.repeated(ranking[rank].place);
    tree.remove_around(ranking[rank].place, [&](int64_t leaf, uint32_t& candidates) {
      keep_suppressed(table, box, problem.iou_threshold, leaf, candidates);
    });
  }
  return num_kept;
}

}  // namespace

void nms_cpu(Context& context, const NmsProblem& problem, const TensorView& kept) {
  int64_t num_kept = 0;
  if (problem.most_kept > 0) {
    dispatch_shape(problem.shape, [&]<template <class> class Shape>() {
      num_kept = select<Shape>(context, problem, kept.as<int64_t>());
    });
  }
  for (int64_t index = num_kept; index < kept.sizes[0]; ++index) kept.as<int64_t>()[index] = -1;
}

}  // namespace driveops::DRIVEOPS_ISA
