// The forest of a GPU: a warp wide, in Morton order.
#pragma once

#include "driveops/core/cuda/block.cuh"
#include "driveops/points/tree/forest.h"

namespace driveops::gpu {

inline constexpr int kTreeBits = 5;

template <class Real>
using MortonForest = Forest<Real, kTreeBits>;

template <class Real>
void build_morton_forest(Context& context, const TensorView& points, const MortonForest<Real>& forest,
                         int64_t num_searches);

template <class Real>
using OwnedForest = BasicOwnedForest<Real, kTreeBits, build_morton_forest<Real>>;

template <class Real>
__device__ __forceinline__ Position<Real> position_at(const Real (&at)[3][kWarpSize], int place) {
  return {{at[0][place], at[1][place], at[2][place]}};
}

template <class Real>
__device__ __forceinline__ Box<Real> box_at(const Node<Real, kWarpSize>& node, int place) {
  return {position_at(node.low, place), position_at(node.high, place)};
}

template <class Real>
__device__ __forceinline__ void set_child(Node<Real, kWarpSize>& node, int place, const Box<Real>& box,
                                          RowFor<Real> first_row) {
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    node.low[axis][place] = box.low.at[axis];
    node.high[axis][place] = box.high.at[axis];
  }
  node.first_rows[place] = first_row;
}

template <class Real>
__device__ __forceinline__ Box<Real> empty_box() {
  return {{{kInfinite<Real>, kInfinite<Real>, kInfinite<Real>}},
          {{-kInfinite<Real>, -kInfinite<Real>, -kInfinite<Real>}}};
}

}  // namespace driveops::gpu
