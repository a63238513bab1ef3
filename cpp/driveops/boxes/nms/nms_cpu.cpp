// Greedy NMS over a BVH. Each kept box queries the BVH, and suppresses boxes in the leaves near it a SIMD vector at a
// time. The BVH holds the boxes' cores (kernels.h), so a high threshold leaves few candidates even in a cluster. Nodes
// whose areas differ too much are skipped too.
#include "driveops/boxes/nms/box_bvh.h"
#include "driveops/boxes/nms/descending_key.h"
#include "driveops/boxes/nms/frontier.h"
#include "driveops/boxes/nms/kernels.h"
#include "driveops/boxes/shape_table.h"
#include "driveops/core/radix_sort.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Clears the bits of the `candidates` in a leaf that `kept` does not suppress.
template <template <class> class Shape>
void mask_suppressed(const ShapeTable<Shape>& table, const Shape<Doubles>& kept, double threshold, int64_t leaf,
                     uint32_t& candidates) {
  uint32_t suppressed = 0;
  for (int first = 0; (candidates >> first) != 0; first += kShapeLanes) {
    const int64_t group = ((leaf * BoxBvh::kLeafSize) + first) / kShapeLanes;
    const uint32_t lanes = (candidates >> first) & movemask(may_suppress(kept.bounds, table.bounds(group), threshold));
    if (lanes != 0) suppressed |= (lanes & movemask(suppresses(kept, table.group(group), threshold))) << first;
  }
  candidates = suppressed;
}

// The boxes by slot in the BVH.
template <template <class> class Shape>
struct Candidates {
  BoxBvh& tree;
  const BoxBvh::Entry* entries;
  const ShapeTable<Shape>& table;
  double threshold;

  // The boxes in these slots are kept, and inactive already.
  DRIVEOPS_INLINE void suppress_in(const BoxBvh::Subtree& branch, const int32_t* slots, int64_t count) const {
    for (int64_t index = 0; index < count; ++index) {
      if (!tree.may_intersect(branch, slots[index])) continue;
      const Shape<Doubles> box = table.repeated(slots[index]);
      tree.suppress_around(
          branch, slots[index], box.bounds.size[0], threshold,
          [&](int64_t leaf, uint32_t& candidates) { mask_suppressed(table, box, threshold, leaf, candidates); });
    }
  }
};

// `ranking` has the slots by descending score. Returns how many it kept.
template <template <class> class Shape>
int64_t select_serial(const Candidates<Shape>& boxes, const int32_t* ranking, int64_t count, int64_t max_kept,
                      int64_t* kept) {
  const BoxBvh::Subtree root = boxes.tree.branch(0, 1);
  int64_t num_kept = 0;
  for (int64_t rank = 0; rank < count && num_kept < max_kept; ++rank) {
    if (!boxes.tree.is_active(ranking[rank])) continue;
    kept[num_kept++] = boxes.entries[ranking[rank]].index;
    boxes.tree.remove(ranking[rank]);
    boxes.suppress_in(root, ranking + rank, 1);
  }
  return num_kept;
}

// The same on several workers. In each round the frontier's isolated boxes are kept, and a task applies them to one
// branch of the BVH.
template <template <class> class Shape>
int64_t select_parallel(const Workers& workers, const Candidates<Shape>& boxes, const int32_t* ranking, int64_t count,
                        int64_t max_kept, int64_t* kept) {
  constexpr int kMinBoxesPerWorker = 4;
  constexpr int kFrontierPerIsolatedBox = 4;
  const auto is_active = [&](int32_t rank) DRIVEOPS_INLINE_LAMBDA { return boxes.tree.is_active(ranking[rank]); };
  const Scratch<bool> is_kept(workers.context(), count);
  Frontier frontier;
  int64_t num_isolated = 0;
  int64_t num_kept = 0;
  for (int32_t undecided = 0, unseen = 0; undecided < count && num_kept < max_kept;) {
    // Where all boxes intersect, a long frontier would only be read again and again.
    const auto frontier_size = minimum<int64_t>(
        Frontier::kCapacity, minimum(kFrontierPerIsolatedBox * (num_isolated + 1), max_kept - num_kept));
    for (; unseen < count && frontier.size() < frontier_size; ++unseen) {
      is_kept[unseen] = false;
      if (is_active(unseen)) frontier.add(unseen, boxes.entries[ranking[unseen]]);
    }
    int32_t isolated[Frontier::kCapacity];
    num_isolated = 0;
    frontier.for_each_isolated([&](int32_t rank) DRIVEOPS_INLINE_LAMBDA {
      is_kept[rank] = true;
      boxes.tree.remove(isolated[num_isolated++] = ranking[rank]);
    });
    const Workers team = workers.limited_to(num_isolated / kMinBoxesPerWorker);
    const int64_t num_branches = boxes.tree.num_branches(team);
    team.run(num_branches, [&](int64_t branch, int) {
      boxes.suppress_in(boxes.tree.branch(branch, num_branches), isolated, num_isolated);
    });
    frontier.keep_only(is_active);
    for (; undecided < unseen && !is_active(undecided) && num_kept < max_kept; ++undecided) {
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
  const Scratch<BoxBvh::Entry> entries(context, count);
  const Scratch<uint64_t> keys(context, count);
  const double shrink = core_scale(problem.iou_threshold);
  workers.run_ranges(count, [&](Range boxes, int) {
    for (int64_t box = boxes.begin; box < boxes.end; ++box) {
      shapes[box] = shape_at<Shape<double>>(problem.boxes, box);
      entries[box] = BoxBvh::entry_of(core_of(shapes[box], shrink),
                                      problem.has_labels() ? problem.labels.integer_at({box}) : 0, box);
      keys[box] = descending_key<uint64_t>(problem.scores.real_at({box}));
    }
  });
  BoxBvh tree(workers, entries.data(), count);
  const ShapeTable<Shape> table(context, count, [&](int64_t slot) { return shapes[entries[slot].index]; });

  const Scratch<int32_t> ranking(context, count);
  if (context.is_planning()) {  // the sort takes more than `select_parallel`
    sort_by_key(context, keys.data(), ranking.data(), count);
    return 0;
  }
  for (int32_t slot = 0; slot < count; ++slot) ranking[entries[slot].index] = slot;
  sort_by_key(context, keys.data(), ranking.data(), count);
  const Candidates<Shape> boxes{tree, entries.data(), table, problem.iou_threshold};
  return workers.count() == 1 ? select_serial(boxes, ranking.data(), count, problem.max_kept, kept)
                              : select_parallel(workers, boxes, ranking.data(), count, problem.max_kept, kept);
}

int64_t top_k_by_score(Context& context, const NmsProblem& problem, int64_t* kept) {
  const int64_t count = problem.scores.numel();
  const Scratch<uint64_t> keys(context, count);
  const Scratch<int32_t> ranking(context, count);
  Workers(context, 8.0 * static_cast<double>(count)).run_ranges(count, [&](Range boxes, int) {
    for (int64_t box = boxes.begin; box < boxes.end; ++box) {
      keys[box] = descending_key<uint64_t>(problem.scores.real_at({box}));
      ranking[box] = static_cast<int32_t>(box);
    }
  });
  sort_by_key(context, keys.data(), ranking.data(), count);
  if (context.is_planning()) return 0;
  for (int64_t rank = 0; rank < problem.max_kept; ++rank) kept[rank] = ranking[rank];
  return problem.max_kept;
}

}  // namespace

void nms_cpu(Context& context, const NmsProblem& problem, const TensorView& kept) {
  int64_t num_kept = 0;
  if (problem.keeps_all()) {
    num_kept = top_k_by_score(context, problem, kept.as<int64_t>());
  } else if (problem.max_kept > 0) {
    dispatch_shape(problem.shape, [&]<template <class> class Shape>() {
      num_kept = prepare_and_select<Shape>(context, problem, kept.as<int64_t>());
    });
  }
  if (context.is_planning()) return;
  for (int64_t index = num_kept; index < kept.sizes[0]; ++index) kept.as<int64_t>()[index] = -1;
}

}  // namespace driveops::DRIVEOPS_ISA
