// The forest of the CPU: 16 wide, in the order of a k-d tree, and read a vector of places at a time.
#pragma once

#include <cstring>

#include "driveops/core/cpu/simd.h"
#include "driveops/points/tree/forest.h"

namespace driveops::DRIVEOPS_ISA {

inline constexpr int kTreeBits = 4;
inline constexpr int kTreeWidth = 1 << kTreeBits;
inline constexpr int kMostLevels = 32 / kTreeBits;  // with the leaves

template <class Real>
using KdForest = Forest<Real, kTreeBits>;

template <class Real>
void build_kd_forest(Context& context, const TensorView& points, const KdForest<Real>& forest, int64_t num_searches);

template <class Real>
using OwnedForest = BasicOwnedForest<Real, kTreeBits, build_kd_forest<Real>>;

// One cloud's part of a forest.
template <class Real>
struct Tree {
  Tree(const KdForest<Real>& forest, int64_t cloud)
      : leaves(forest.leaves + forest.first_slot(cloud, 0)),
        num_lowest_nodes(forest.num_blocks(cloud, 1)),
        root_level(forest.root_level(cloud)) {
    for (int level = 1; level <= root_level; ++level) nodes[level] = forest.nodes + forest.first_node(cloud, level);
  }

  Leaf<Real, kTreeWidth>* leaves;
  Node<Real, kTreeWidth>* nodes[kMostLevels] = {};  // by level
  int64_t num_lowest_nodes;
  int root_level;
};

// Calls `body(first)` for each vector of a leaf's or a node's places.
template <class Real, class Body>
DRIVEOPS_INLINE void for_each_part(const Body& body) {
#pragma GCC unroll 8
  for (int first = 0; first < kTreeWidth; first += kLanes<Real>) body(first);
}

template <class Real>
DRIVEOPS_INLINE Mask<Real> load_rows(const RowFor<Real>* rows) {
  Mask<Real> lanes;
  std::memcpy(&lanes, rows, sizeof(lanes));
  return lanes;
}

template <class Real>
DRIVEOPS_INLINE Position<Vec<Real>> load_positions(const Real (&at)[3][kTreeWidth], int first) {
  return {{load(at[0] + first), load(at[1] + first), load(at[2] + first)}};
}

template <class Real>
DRIVEOPS_INLINE Box<Vec<Real>> load_boxes(const Node<Real, kTreeWidth>& node, int first) {
  return {load_positions(node.low, first), load_positions(node.high, first)};
}

}  // namespace driveops::DRIVEOPS_ISA
