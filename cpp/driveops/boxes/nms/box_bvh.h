// A bounding volume hierarchy (BVH) over the boxes of NMS. It finds the active boxes near a given one, which are those
// that are neither kept nor suppressed yet.
#pragma once

#include <cstdint>

#include "driveops/boxes/shapes.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/workers.h"

namespace driveops {

// Built by median splits: by label, and then by whichever of the four sides varies most. So it needs no cell size, and
// neither distant nor huge boxes slow the search for the others.
class BoxBvh {
 public:
  static constexpr int kLeafSize = 16;

  struct Entry {
    float sides[4];  // left, right, bottom, top
    int64_t label;
    int32_t index;
    float size;
  };

  // Nodes are in depth-first order: the first child follows its parent, and the second follows the first's subtree.
  struct Subtree {
    int64_t node;
    Range leaves;

    [[nodiscard]] Subtree child(int64_t which) const;
  };

  // A box that is empty or not finite gets sides that intersect nothing.
  static Entry entry_of(const Bounds<double>& bounds, int64_t label, int64_t index);

  // Reorders `entries`, which must outlive it. A box's slot is its index in that order, and leaf i has the slots from i
  // * kLeafSize on.
  BoxBvh(const Workers& workers, Entry* entries, int64_t count);

  [[nodiscard]] DRIVEOPS_HOST_INLINE bool is_active(int64_t slot) const {
    return ((active_[slot / kLeafSize] >> (slot % kLeafSize)) & 1) != 0;
  }

  DRIVEOPS_HOST_INLINE void remove(int64_t slot) { active_[slot / kLeafSize] &= ~(1U << (slot % kLeafSize)); }

  // The branches are the subtrees of one level, and threads may work on different ones at once. Each costs a box a
  // test, so there are only as many as these workers need.
  [[nodiscard]] int64_t num_branches(const Workers& workers) const;
  [[nodiscard]] Subtree branch(int64_t index, int64_t num_branches) const;

  [[nodiscard]] bool may_intersect(const Subtree& branch, int64_t slot) const;

  // For a box that may intersect a branch, calls `test_leaf(leaf, candidates)` for those of its leaves with boxes of
  // the same label that may be near, and whose sizes may be within `ratio` of its `size`. `candidates` has a bit per
  // slot, and those that the call leaves set are suppressed.
  using LeafTest = FunctionRef<void(int64_t leaf, uint32_t& candidates)>;
  void suppress_around(const Subtree& branch, int64_t slot, double size, double ratio, LeafTest test_leaf);

 private:
  struct Node {
    float sides[4];
    int64_t min_label;
    int64_t max_label;
    float min_size;
    float max_size;
  };

  void split(const Subtree& tree);  // sets its root, and partitions its entries among the children
  void build(const Subtree& tree);
  bool visit(const Subtree& tree, const Node& query, LeafTest test_leaf);

  Entry* entries_;
  int64_t count_;
  int64_t num_leaves_;
  Scratch<Node> nodes_;
  Scratch<uint32_t> active_;
};

}  // namespace driveops
