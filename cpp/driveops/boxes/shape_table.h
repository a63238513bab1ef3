// Shapes for the CPU kernels as an array of structures of arrays (AoSoA): a SIMD vector holds one field of several.
#pragma once

#include <cstdint>

#include "driveops/boxes/shapes.h"
#include "driveops/core/cpu/pairs.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {

using Doubles = Vec<double>;
inline constexpr int kShapeLanes = kLanes<double>;

// Row `index` of a tensor [N, columns].
template <class Shape>
DRIVEOPS_INLINE Shape shape_at(const TensorView& boxes, int64_t index) {
  double columns[Shape::kColumns];
  dispatch_floating(boxes.dtype, [&]<class T>() {
    for (int column = 0; column < Shape::kColumns; ++column) {
      columns[column] = widen(boxes.as<T>()[(index * boxes.strides[0]) + (column * boxes.strides[1])]);
    }
  });
  return Shape::of(columns);
}

// In groups of kShapeLanes, the last of which is padded with empty shapes.
template <template <class> class Shape>
class ShapeTable {
 public:
  // `shape(index)` gives a Shape<double>.
  template <class Make>
  ShapeTable(Context& context, int64_t count, const Make& shape)
      : num_groups_(ceil_div(count, kShapeLanes)), groups_(context, num_groups_) {
    Workers(context, 200.0 * static_cast<double>(count)).run_ranges(num_groups_, [&](Range groups, int) {
      for (int64_t group = groups.begin; group < groups.end; ++group) {
        // All are made before any is read, since store forwarding fails from narrow stores to a wide load.
        Shape<double> shapes[kShapeLanes];
        for (int lane = 0; lane < kShapeLanes; ++lane) {
          const int64_t index = (group * kShapeLanes) + lane;
          shapes[lane] = index < count ? shape(index) : Shape<double>{};
          if (index >= count) shapes[lane].bounds = empty_bounds();
        }
        for (int field = 0; field < kFields; ++field) {
          groups_[group].values[field] = from_lanes<Doubles>([&](int lane) DRIVEOPS_INLINE_LAMBDA {
            return load_word<double>(reinterpret_cast<const char*>(shapes + lane) + (field * sizeof(double)));
          });
        }
      }
    });
  }

  ShapeTable(Context& context, const TensorView& boxes)
      : ShapeTable(context, boxes.sizes[0], [&](int64_t index) { return shape_at<Shape<double>>(boxes, index); }) {}

  [[nodiscard]] DRIVEOPS_INLINE int64_t num_groups() const { return num_groups_; }

  [[nodiscard]] DRIVEOPS_INLINE Shape<Doubles> group(int64_t index) const {
    return reinterpret<Shape<Doubles>>(groups_[index]);
  }

  // Without loading the rest of the group.
  [[nodiscard]] DRIVEOPS_INLINE Bounds<Doubles> bounds(int64_t index) const {
    const Doubles* fields = groups_[index].values;
    return {fields[0], fields[1], fields[2], fields[3], fields[4]};
  }

  // One shape in every lane.
  [[nodiscard]] DRIVEOPS_INLINE Shape<Doubles> repeated(int64_t index) const {
    Fields<Doubles> fields;
    for (int field = 0; field < kFields; ++field)
      fields.values[field] = broadcast(groups_[index / kShapeLanes].values[field][index % kShapeLanes]);
    return reinterpret<Shape<Doubles>>(fields);
  }

  // Shape `indices[i]` in lane i.
  [[nodiscard]] DRIVEOPS_INLINE Shape<Doubles> gathered(const int64_t* indices) const {
    const double* lanes[kShapeLanes];
    for (int lane = 0; lane < kShapeLanes; ++lane)
      lanes[lane] =
          reinterpret_cast<const double*>(&groups_[indices[lane] / kShapeLanes]) + (indices[lane] % kShapeLanes);
    Fields<Doubles> fields;
    for (int field = 0; field < kFields; ++field)
      fields.values[field] =
          from_lanes<Doubles>([&](int lane) DRIVEOPS_INLINE_LAMBDA { return lanes[lane][field * kShapeLanes]; });
    return reinterpret<Shape<Doubles>>(fields);
  }

 private:
  static constexpr int kFields = sizeof(Shape<double>) / sizeof(double);

  template <class Value>
  struct Fields {
    Value values[kFields];
  };

  int64_t num_groups_;
  Scratch<Fields<Doubles>> groups_;
};

}  // namespace driveops::DRIVEOPS_ISA
