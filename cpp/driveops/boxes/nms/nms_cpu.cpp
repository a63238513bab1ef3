// Each kept box removes those that it suppresses, a vector at a time, from the leaves of a tree that are near it.
// The tree holds the boxes' cores, so a high threshold leaves few of a crowd near each other.
#include "driveops/boxes/nms/box_tree.h"
#include "driveops/boxes/nms/front.h"
#include "driveops/boxes/nms/kernels.h"
#include "driveops/boxes/shape_table.h"
#include "driveops/core/radix_sort.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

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

// The boxes by place in the tree.
template <template <class> class Shape>
struct Candidates {
  BoxTree& tree;
  const BoxTree::Entry* entries;
  const ShapeTable<Shape>& table;
  double threshold;

  // The boxes at these places are out of play already.
  DRIVEOPS_INLINE void suppress_in(const BoxTree::Subtree& branch, const int32_t* places, int64_t count) const {
    for (int64_t index = 0; index < count; ++index) {
      if (!tree.may_reach(branch, places[index])) continue;
      const Shape<Doubles> box = table.repeated(places[index]);
      tree.remove_around(branch, places[index], box.bounds.size[0], threshold, [&](int64_t leaf, uint32_t& candidates) {
        keep_suppressed(table, box, threshold, leaf, candidates);
      });
    }
  }
};

// `ranking` has the places, best first. Returns how many it kept.
template <template <class> class Shape>
int64_t select_in_turn(const Candidates<Shape>& boxes, const int32_t* ranking, int64_t count, int64_t most_kept,
                       int64_t* kept) {
  const BoxTree::Subtree whole = boxes.tree.branch(0, 1);
  int64_t num_kept = 0;
  for (int64_t rank = 0; rank < count && num_kept < most_kept; ++rank) {
    if (!boxes.tree.is_in_play(ranking[rank])) continue;
    kept[num_kept++] = boxes.entries[ranking[rank]].index;
    boxes.tree.remove(ranking[rank]);
    boxes.suppress_in(whole, ranking + rank, 1);
  }
  return num_kept;
}

// The same, on several workers.
template <template <class> class Shape>
int64_t select_in_rounds(const Workers& workers, const Candidates<Shape>& boxes, const int32_t* ranking, int64_t count,
                         int64_t most_kept, int64_t* kept) {
  constexpr int kLeastBoxesPerWorker = 4;
  constexpr int kRoomPerSureBox = 4;
  const auto is_in_play = [&](int32_t rank) DRIVEOPS_INLINE_LAMBDA { return boxes.tree.is_in_play(ranking[rank]); };
  const Scratch<bool> is_kept(workers.context(), count);
  Front front;
  int64_t num_sure = 0;
  int64_t num_kept = 0;
  for (int32_t undecided = 0, unseen = 0; undecided < count && num_kept < most_kept;) {
    // Where all boxes meet, a long front would only be read again and again.
    const auto room =
        minimum<int64_t>(Front::kCapacity, minimum(kRoomPerSureBox * (num_sure + 1), most_kept - num_kept));
    for (; unseen < count && front.size() < room; ++unseen) {
      is_kept[unseen] = false;
      if (is_in_play(unseen)) front.add(unseen, boxes.entries[ranking[unseen]]);
    }
    int32_t sure[Front::kCapacity];
    num_sure = 0;
    front.for_each_sure([&](int32_t rank) DRIVEOPS_INLINE_LAMBDA {
      is_kept[rank] = true;
      boxes.tree.remove(sure[num_sure++] = ranking[rank]);
    });
    const Workers team = workers.limited_to(num_sure / kLeastBoxesPerWorker);
    const int64_t num_branches = boxes.tree.num_branches(team);
    team.run(num_branches,
             [&](int64_t branch, int) { boxes.suppress_in(boxes.tree.branch(branch, num_branches), sure, num_sure); });
    front.keep_only(is_in_play);
    for (; undecided < unseen && !is_in_play(undecided) && num_kept < most_kept; ++undecided) {
      if (is_kept[undecided]) kept[num_kept++] = boxes.entries[ranking[undecided]].index;
    }
  }
  return num_kept;
}

template <template <class> class Shape>
int64_t prepare_and_select(Context& context, const NmsProblem& problem, int64_t* kept) {
  const int64_t count = problem.boxes.sizes[0];
  const Workers workers(context, 200.0 * static_cast<double>(count));
  const Scratch<Shape<double>> shapes(context, count);
  const Scratch<BoxTree::Entry> entries(context, count);
  const Scratch<uint64_t> keys(context, count);
  const double share = core_share(problem.iou_threshold);
  workers.run_ranges(count, [&](Range boxes, int) {
    for (int64_t box = boxes.begin; box < boxes.end; ++box) {
      shapes[box] = shape_at<Shape<double>>(problem.boxes, box);
      entries[box] = BoxTree::entry_of(core_of(shapes[box], share),
                                       problem.has_labels() ? problem.labels.integer_at({box}) : 0, box);
      keys[box] = rank_key<uint64_t>(problem.scores.real_at({box}));
    }
  });
  BoxTree tree(workers, entries.data(), count);
  const ShapeTable<Shape> table(context, count, [&](int64_t place) { return shapes[entries[place].index]; });

  const Scratch<int32_t> ranking(context, count);
  for (int32_t place = 0; place < count; ++place) ranking[entries[place].index] = place;
  sort_by_key(context, keys.data(), ranking.data(), count);
  const Candidates<Shape> boxes{tree, entries.data(), table, problem.iou_threshold};
  return workers.count() == 1 ? select_in_turn(boxes, ranking.data(), count, problem.most_kept, kept)
                              : select_in_rounds(workers, boxes, ranking.data(), count, problem.most_kept, kept);
}

int64_t rank_all(Context& context, const NmsProblem& problem, int64_t* kept) {
  const int64_t count = problem.scores.numel();
  const Scratch<uint64_t> keys(context, count);
  const Scratch<int32_t> ranking(context, count);
  for (int32_t box = 0; box < count; ++box) {
    keys[box] = rank_key<uint64_t>(problem.scores.real_at({box}));
    ranking[box] = box;
  }
  sort_by_key(context, keys.data(), ranking.data(), count);
  for (int64_t rank = 0; rank < problem.most_kept; ++rank) kept[rank] = ranking[rank];
  return problem.most_kept;
}

}  // namespace

void nms_cpu(Context& context, const NmsProblem& problem, const TensorView& kept) {
  int64_t num_kept = 0;
  if (problem.keeps_all()) {
    num_kept = rank_all(context, problem, kept.as<int64_t>());
  } else if (problem.most_kept > 0) {
    dispatch_shape(problem.shape, [&]<template <class> class Shape>() {
      num_kept = prepare_and_select<Shape>(context, problem, kept.as<int64_t>());
    });
  }
  for (int64_t index = num_kept; index < kept.sizes[0]; ++index) kept.as<int64_t>()[index] = -1;
}

}  // namespace driveops::DRIVEOPS_ISA
