// The BVH of a GPU: a warp wide, in Morton order.
#pragma once

#include "driveops/core/cuda/block.cuh"
#include "driveops/points/bvh/bvh.h"

namespace driveops::gpu {

inline constexpr int kBvhBits = 5;

template <class Real>
using MortonBvh = BatchedBvh<Real, kBvhBits>;

template <class Real>
void build_morton_bvh(Context& context, const TensorView& points, const MortonBvh<Real>& bvh, int64_t num_searches);

template <class Real>
using OwnedBvh = BasicOwnedBvh<Real, kBvhBits, build_morton_bvh<Real>>;

template <class Real>
__device__ __forceinline__ Position<Real> position_at(const Real (&at)[3][kWarpSize], int slot) {
  return {{at[0][slot], at[1][slot], at[2][slot]}};
}

template <class Real>
__device__ __forceinline__ Box<Real> box_at(const Node<Real, kWarpSize>& node, int slot) {
  return {position_at(node.low, slot), position_at(node.high, slot)};
}

template <class Real>
__device__ __forceinline__ void set_child(Node<Real, kWarpSize>& node, int slot, const Box<Real>& box,
                                          RowFor<Real> min_row) {
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    node.low[axis][slot] = box.low.at[axis];
    node.high[axis][slot] = box.high.at[axis];
  }
  node.min_rows[slot] = min_row;
}

template <class Real>
__device__ __forceinline__ Box<Real> empty_box() {
  return {{{kInf<Real>, kInf<Real>, kInf<Real>}}, {{-kInf<Real>, -kInf<Real>, -kInf<Real>}}};
}

}  // namespace driveops::gpu
