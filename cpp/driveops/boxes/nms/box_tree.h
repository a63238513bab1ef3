// The boxes that are still in play, in a tree that finds those near a given one.
#pragma once

#include <cstdint>

#include "driveops/boxes/shapes.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/workers.h"

namespace driveops {

// Nodes halve their boxes by label, and then by whichever of the four sides varies most. So it needs no cell size,
// and neither far-off nor huge boxes slow the search for the others.
class BoxTree {
 public:
  static constexpr int kLeafSize = 16;

  struct Entry {
    float sides[4];  // left, right, bottom, top
    int64_t label;
    int32_t index;
    float size;
  };

  // A node's first child follows it, and its second follows the first's subtree.
  struct Subtree {
    int64_t node;
    Range leaves;

    [[nodiscard]] Subtree child(int64_t which) const;
  };

  // A box that is empty or not finite gets sides that meet nothing.
  static Entry entry_of(const Bounds<double>& bounds, int64_t label, int64_t index);

  // Reorders `entries`, which must outlive it. Leaf i then has the places from i * kLeafSize on.
  BoxTree(const Workers& workers, Entry* entries, int64_t count);

  [[nodiscard]] DRIVEOPS_HOST_INLINE bool is_in_play(int64_t place) const {
    return ((in_play_[place / kLeafSize] >> (place % kLeafSize)) & 1) != 0;
  }

  DRIVEOPS_HOST_INLINE void remove(int64_t place) { in_play_[place / kLeafSize] &= ~(1U << (place % kLeafSize)); }

  // The branches are the subtrees of one level, and threads may work on different ones at once. Each costs a box a
  // test, so there are only as many as these workers need.
  [[nodiscard]] int64_t num_branches(const Workers& workers) const;
  [[nodiscard]] Subtree branch(int64_t index, int64_t num_branches) const;

  [[nodiscard]] bool may_reach(const Subtree& branch, int64_t place) const;

  // For a box that may reach a branch, calls `narrow(leaf, candidates)` for those of its leaves with boxes of the same
  // label that may be near, and whose sizes may be within `ratio` of its `size`. `candidates` has a bit per place, and
  // those that the call leaves set go out of play.
  using Narrow = FunctionRef<void(int64_t leaf, uint32_t& candidates)>;
  void remove_around(const Subtree& branch, int64_t place, double size, double ratio, Narrow narrow);

 private:
  struct Node {
    float sides[4];
    int64_t least_label;
    int64_t most_label;
    float least_size;
    float most_size;
  };

  void split(const Subtree& tree);  // sets its root, and parts its entries among the children
  void build(const Subtree& tree);
  bool visit(const Subtree& tree, const Node& sought, Narrow narrow);

  Entry* entries_;
  int64_t count_;
  int64_t num_leaves_;
  Scratch<Node> nodes_;
  Scratch<uint32_t> in_play_;
};

}  // namespace driveops
