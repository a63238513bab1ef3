// The point-in-box test for a 3-D oriented bounding box (OBB), for every operator, pass and device.
#pragma once

#include <cmath>
#include <cstdint>

#include "driveops/boxes/shapes.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// A position in a box's frame, from its centre.
template <class Real>
struct LocalPoint {
  Real along;
  Real across;
  Real up;
};

template <class Real>
struct BoxFrame {
  Real centre[3];
  Real half_sizes[3];
  Real cosine;
  Real sine;

  [[nodiscard]] DRIVEOPS_INLINE LocalPoint<Real> local(Real x, Real y, Real z) const {
    return {((x - centre[0]) * cosine) + ((y - centre[1]) * sine),
            ((y - centre[1]) * cosine) - ((x - centre[0]) * sine), z - centre[2]};
  }
};

// An axis-aligned bounding box (AABB), along x, y and z.
struct BoxBounds {
  float low[3];
  float high[3];

  // On floats or vectors of them. NaN is never within.
  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE ConditionOf<Value> may_contain(Value x, Value y, Value z) const {
    return both(both(both(x >= low[0], x <= high[0]), both(y >= low[1], y <= high[1])),
                both(z >= low[2], z <= high[2]));
  }
};

// A point is first tested against the AABB in float32, which rejects nearly all, and only then exactly.
struct alignas(16) OrientedBox : BoxBounds, BoxFrame<double> {
  static constexpr int kColumns = 7;

  // A box that is empty or not finite contains nothing.
  DRIVEOPS_INLINE static OrientedBox of(const double (&box)[kColumns]) {
    const Cuboid<double> cuboid = Cuboid<double>::of(box);
    const Bounds<double>& bounds = cuboid.bounds;
    OrientedBox obb{{{1, 1, 1}, {0, 0, 0}},
                    {{box[0], box[1], box[2]},
                     {box[3] / 2, box[4] / 2, box[5] / 2},
                     cuboid.footprint.cosine,
                     cuboid.footprint.sine}};
    if (bounds.size > 0) {
      obb.bound(0, bounds.left, bounds.right);
      obb.bound(1, bounds.bottom, bounds.top);
      obb.bound_height(box[2] - cuboid.half_height, box[2] + cuboid.half_height);
    }
    return obb;
  }

  // For a point that passed `may_contain`. All six faces are inside.
  [[nodiscard]] DRIVEOPS_INLINE bool contains(const LocalPoint<double>& point) const {
    return std::abs(point.along) <= half_sizes[0] && std::abs(point.across) <= half_sizes[1] &&
           std::abs(point.up) <= half_sizes[2];
  }

  // Rounding to float32 is monotonic, so only the rounding of the bounds themselves needs a margin.
  DRIVEOPS_INLINE void bound(int axis, double lower, double upper) {
    const double margin = (std::abs(lower) + std::abs(upper)) * kRelativeRounding;
    low[axis] = static_cast<float>(lower - margin);
    high[axis] = static_cast<float>(upper + margin);
  }

  // No margin: the distance from the centre of a tall box loses digits, and these bounds then decide.
  DRIVEOPS_INLINE void bound_height(double bottom, double top) {
    low[2] = static_cast<float>(bottom);
    high[2] = static_cast<float>(top);
  }
};

// Built from a box whose z is its bottom face. With a height of 0 it contains the points at that z.
struct BottomOrientedBox : OrientedBox {
  DRIVEOPS_INLINE static BottomOrientedBox of(const double (&box)[kColumns]) {
    const double bottom = box[2];
    const double top = bottom + box[5];
    const double middle = bottom + (box[5] / 2);
    const double centred[kColumns] = {box[0], box[1], middle, box[3], box[4], box[5] == 0 ? 1 : box[5], box[6]};
    BottomOrientedBox obb{OrientedBox::of(centred)};
    if (obb.low[0] <= obb.high[0]) {
      obb.half_sizes[2] = maximum(middle - bottom, top - middle);  // so that both faces are inside
      obb.bound_height(bottom, top);
    }
    return obb;
  }
};

// Points [B, N, 3] and the boxes [B, M, 7] of the same samples.
struct PointsAndBoxes {
  TensorView points;
  TensorView boxes;
  bool from_bottom = false;  // whether z is the bottom face, as in BottomOrientedBox

  [[nodiscard]] DRIVEOPS_INLINE int64_t batch_size() const { return points.sizes[0]; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_points() const { return points.sizes[1]; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_boxes() const { return boxes.sizes[1]; }
};

}  // namespace driveops
