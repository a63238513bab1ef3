// The voxel traversal of Amanatides and Woo, in the order that rays.h defines. Each crossing is one division and not a
// running sum, so errors do not add up, and a ray through an edge meets its faces at exactly one distance.
#pragma once

#include <cmath>
#include <cstdint>

#include "driveops/core/arithmetic.h"

namespace driveops {

// Where a ray passes a face.
struct Crossing {
  static constexpr int kStart = -1;

  double distance = 0;
  int axis = kStart;  // 0 for x, or kStart at the origin of a ray
};

// A ray along one axis of the grid, or of a part of it, whose faces are the whole numbers of `faces` and its end.
class AxisWalk {
 public:
  // Adding 0 turns a direction of -0 into +0, which meets the faces ahead at +inf.
  DRIVEOPS_INLINE AxisWalk(double origin, double direction, Range faces)
      : origin_(origin),
        direction_(direction + 0.0),
        step_(direction < 0 ? -1 : 1),
        last_face_(static_cast<double>(direction < 0 ? faces.begin : faces.end)),
        face_(static_cast<double>(direction < 0 ? faces.end : faces.begin)) {}

  [[nodiscard]] DRIVEOPS_INLINE int64_t sign() const { return direction_ < 0 ? -1 : 1; }

  // These three are for a walk that has not started.
  [[nodiscard]] DRIVEOPS_INLINE bool may_meet_grid() const {
    return (origin_ * 0) + (direction_ * 0) == 0 && face_ != last_face_ && !is_behind(last_face_);
  }
  [[nodiscard]] DRIVEOPS_INLINE double exit() const { return distance_to(last_face_); }
  [[nodiscard]] DRIVEOPS_INLINE Crossing later_entry(const Crossing& entry, int axis) const {
    if (is_behind(face_)) return entry;
    const double own = distance_to(face_);
    const bool is_later = own >= entry.distance;
    return {is_later ? own : entry.distance, is_later ? axis : entry.axis};
  }

  // Moves to the first face after `entry`, and returns whether there is one. That is a binary search, because a
  // position that is rounded from far away need not agree with the order of the crossings.
  DRIVEOPS_INLINE bool start(const Crossing& entry, int axis) {
    if (entry.axis == Crossing::kStart) {
      face_ = std::floor(origin_) + maximum(step_, 0.0);
    } else if (entry.axis == axis) {
      face_ += step_;
    } else {
      for (auto count = static_cast<int64_t>(std::abs(last_face_ - face_)) + 1; count > 1; count -= count / 2) {
        const int64_t half = count / 2;
        const double face = face_ + (step_ * static_cast<double>(half));
        const double own = distance_to(face);
        if (is_behind(face) || own < entry.distance || (own == entry.distance && axis > entry.axis)) face_ = face;
      }
      if (face_ == last_face_) return false;
      face_ += step_;
    }
    next_ = distance_to(face_);
    return true;
  }

  [[nodiscard]] DRIVEOPS_INLINE double next() const { return next_; }
  [[nodiscard]] DRIVEOPS_INLINE bool is_at_end() const { return face_ == last_face_; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t voxel() const { return static_cast<int64_t>(face_ - maximum(step_, 0.0)); }

  DRIVEOPS_INLINE void advance() {
    face_ += step_;
    next_ = distance_to(face_);
  }

 private:
  [[nodiscard]] DRIVEOPS_INLINE double distance_to(double face) const { return (face - origin_) / direction_; }
  [[nodiscard]] DRIVEOPS_INLINE bool is_behind(double face) const { return (face <= origin_) == (step_ > 0); }

  double origin_;
  double direction_;
  double step_;
  double last_face_;
  double face_;  // the next
  double next_ = 0;
};

// One voxel on a ray's way.
struct Passage {
  int64_t voxel;  // (z * Y + y) * X + x
  Crossing enter;
  Crossing leave;
  bool is_last;

  [[nodiscard]] DRIVEOPS_INLINE double length() const { return leave.distance - enter.distance; }
};

// Where a ray enters the part of the grid that its axes span, and where it leaves it.
DRIVEOPS_INLINE Crossing entry_of(const AxisWalk& x, const AxisWalk& y, const AxisWalk& z) {
  return x.later_entry(y.later_entry(z.later_entry({}, 2), 1), 0);
}

DRIVEOPS_INLINE Crossing exit_of(const AxisWalk& x, const AxisWalk& y, const AxisWalk& z) {
  const double distance = minimum(x.exit(), minimum(y.exit(), z.exit()));
  return {distance, z.exit() == distance ? 2 : y.exit() == distance ? 1 : 0};
}

// The axes are named members, since an array with a variable index would lie in a GPU's local memory.
struct VoxelWalk {
  // Calls `visit(passage)` for each voxel, until that returns true. There are fewer than X + Y + Z. Returns where
  // the ray enters the first, or its start if there is none.
  template <class Visit>
  DRIVEOPS_INLINE Crossing run(const Visit& visit) {
    if (!x.may_meet_grid() || !y.may_meet_grid() || !z.may_meet_grid()) return {};
    if (exit_of(x, y, z).distance == kInf<double>) return {};
    const Crossing entry = entry_of(x, y, z);
    if (!x.start(entry, 0) || !y.start(entry, 1) || !z.start(entry, 2)) return {};

    Crossing enter = entry;
    int64_t voxel = (z.voxel() * z_stride) + (y.voxel() * y_stride) + x.voxel();
    const auto pass = [&](AxisWalk& walk, int axis, int64_t step) DRIVEOPS_INLINE_LAMBDA {
      const Passage passage{voxel, enter, {walk.next(), axis}, walk.is_at_end()};
      enter = passage.leave;
      voxel += step;
      walk.advance();
      return passage;
    };
    const int64_t x_step = x.sign();
    const int64_t y_step = y.sign() * y_stride;
    const int64_t z_step = z.sign() * z_stride;
    while (true) {
      const Passage passage = z.next() <= minimum(x.next(), y.next()) ? pass(z, 2, z_step)
                              : y.next() <= x.next()                  ? pass(y, 1, y_step)
                                                                      : pass(x, 0, x_step);
      if (visit(passage) || passage.is_last) return entry;
    }
  }

  AxisWalk x;
  AxisWalk y;
  AxisWalk z;
  int64_t y_stride;
  int64_t z_stride;
};

}  // namespace driveops
