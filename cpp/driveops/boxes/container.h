// A 3-D box as what points lie in, for every operator, pass and device.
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

// Along x, y and z.
struct BoxBounds {
  float low[3];
  float high[3];

  // On floats or vectors of them. NaN is never within.
  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE ConditionOf<Value> may_hold(Value x, Value y, Value z) const {
    return both(both(both(x >= low[0], x <= high[0]), both(y >= low[1], y <= high[1])),
                both(z >= low[2], z <= high[2]));
  }
};

// A point is first tested against the bounds in float32, which rules out nearly all, and only then exactly.
struct alignas(16) Container : BoxBounds, BoxFrame<double> {
  static constexpr int kColumns = 7;

  // One that is empty or not finite holds nothing.
  DRIVEOPS_INLINE static Container of(const double (&box)[kColumns]) {
    const Cuboid<double> cuboid = Cuboid<double>::of(box);
    const Bounds<double>& bounds = cuboid.bounds;
    Container container{{{1, 1, 1}, {0, 0, 0}},
                        {{box[0], box[1], box[2]},
                         {box[3] / 2, box[4] / 2, box[5] / 2},
                         cuboid.footprint.cosine,
                         cuboid.footprint.sine}};
    if (bounds.size > 0) {
      container.bound(0, bounds.left, bounds.right);
      container.bound(1, bounds.bottom, bounds.top);
      container.bound_height(box[2] - cuboid.half_height, box[2] + cuboid.half_height);
    }
    return container;
  }

  // For a point that it may hold. All six faces are inside.
  [[nodiscard]] DRIVEOPS_INLINE bool holds(const LocalPoint<double>& point) const {
    return std::abs(point.along) <= half_sizes[0] && std::abs(point.across) <= half_sizes[1] &&
           std::abs(point.up) <= half_sizes[2];
  }

  // Rounding to float32 keeps the order of numbers, so only the rounding of the bounds themselves needs room.
  DRIVEOPS_INLINE void bound(int axis, double least, double most) {
    const double room = (std::abs(least) + std::abs(most)) * kRoundingShare;
    low[axis] = static_cast<float>(least - room);
    high[axis] = static_cast<float>(most + room);
  }

  // Without room: the distance from the centre of a tall box loses digits, and these bounds then decide.
  DRIVEOPS_INLINE void bound_height(double bottom, double top) {
    low[2] = static_cast<float>(bottom);
    high[2] = static_cast<float>(top);
  }
};

// Of a box whose z is its bottom face. With a height of 0 it holds the points at that z.
struct StandingContainer : Container {
  DRIVEOPS_INLINE static StandingContainer of(const double (&box)[kColumns]) {
    const double bottom = box[2];
    const double top = bottom + box[5];
    const double middle = bottom + (box[5] / 2);
    const double centred[kColumns] = {box[0], box[1], middle, box[3], box[4], box[5] == 0 ? 1 : box[5], box[6]};
    StandingContainer container{Container::of(centred)};
    if (container.low[0] <= container.high[0]) {
      container.half_sizes[2] = maximum(middle - bottom, top - middle);  // so that both faces are inside
      container.bound_height(bottom, top);
    }
    return container;
  }
};

// Points [B, N, 3] and the boxes [B, M, 7] of the same samples.
struct PointsAndBoxes {
  TensorView points;
  TensorView boxes;
  bool from_bottom = false;  // whether the boxes are those of StandingContainer

  [[nodiscard]] DRIVEOPS_INLINE int64_t batch_size() const { return points.sizes[0]; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_points() const { return points.sizes[1]; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_boxes() const { return boxes.sizes[1]; }
};

}  // namespace driveops
