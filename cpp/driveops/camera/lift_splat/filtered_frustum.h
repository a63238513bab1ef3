// A floating-point filter for frustum cells: it finds them in float32 beside an error bound, for the points where that
// is sure to agree with float64.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "driveops/camera/lift_splat/frustum.h"

namespace driveops {

// Its points are in cells from the grid's corner, so a grid far from the origin costs no precision.
//
// The same sums of magnitudes bound the error, in roundings: 7 in the original pixel (2 of u, 1 of the matrix, 1 of
// the product and 3 of the sum), 15 in its product with the depth, 20 in the position, and 21 once the bound is added.
class FilteredFrustum {
 public:
  DRIVEOPS_INLINE FilteredFrustum(const Rig& rig, const CameraFrustum<double>& exact)
      : step_u_(static_cast<float>(rig.u(1))), step_v_(static_cast<float>(rig.v(1))) {
    const auto& [x, y, z] = exact.axes;
    const auto in_cells = [&](const Point3<double>& length) {
      return Point3<double>{length.x * cells_per_length(x), length.y * cells_per_length(y),
                            length.z * cells_per_length(z)};
    };
    const auto& [columns, shift] = exact.to_grid;
    Affine<double> to_cells{{in_cells(columns[0]), in_cells(columns[1]), in_cells(columns[2])},
                            in_cells({shift.x - x.low, shift.y - y.low, shift.z - z.low})};
    const auto narrowed = [](double value) { return static_cast<float>(value); };
    rounded_ = {mapped(exact.to_original, narrowed), mapped(to_cells, narrowed), {}};
    for (int axis = 0; axis < 3; ++axis) {
      rounded_.axes[axis].lower_bound = narrowed(exact.axes[axis].lower_bound);
      rounded_.axes[axis].num_cells = narrowed(exact.axes[axis].num_cells);
    }

    // Float64 subtracts the corner last, and so rounds at the size of both.
    const auto offset = [](double shift, double low) {
      return std::abs(shift - low) + ((std::abs(shift) + std::abs(low)) * 0x1p-27);
    };
    to_cells.shift = in_cells({offset(shift.x, x.low), offset(shift.y, y.low), offset(shift.z, z.low)});
    const auto size = [](double value) { return static_cast<float>(std::abs(value)) + kMinMagnitude; };
    magnitudes_ = {mapped(exact.to_original, size), mapped(to_cells, size), {}};
  }

  // None if it takes float64. Whatever overflows leaves a bound that is not finite.
  [[nodiscard]] DRIVEOPS_INLINE std::optional<int32_t> cell(int32_t column, int32_t row, float depth) const {
    constexpr float kError = 24 * 0x1p-24F;
    const float u = static_cast<float>(column) * step_u_;
    const float v = static_cast<float>(row) * step_v_;
    const Point3<float> point = rounded_.point(u, v, depth);
    const Point3<float> size = magnitudes_.point(u, v, std::abs(depth) + kMinMagnitude);
    const Point3<float> low{point.x - (size.x * kError), point.y - (size.y * kError), point.z - (size.z * kError)};
    const Point3<float> high{point.x + (size.x * kError), point.y + (size.y * kError), point.z + (size.z * kError)};
    const auto misses = [](const GridAxis<float>& axis, float min_position, float max_position) {
      return either(max_position<axis.lower_bound, min_position> axis.num_cells);
    };
    const auto& [x, y, z] = rounded_.axes;
    if (misses(x, low.x, high.x) || misses(y, low.y, high.y) || misses(z, low.z, high.z)) return kOutsideGrid;
    const int32_t lowest = rounded_.cell_at(low);
    if (lowest == kOutsideGrid || lowest != rounded_.cell_at(high)) return std::nullopt;
    return lowest;
  }

 private:
  // With no magnitude below it, a rounding of one is more than any underflow.
  static constexpr float kMinMagnitude = 0x1p-40F;

  // NaN if float32 cannot count the cells, or float64 could overflow where float32 does not.
  DRIVEOPS_INLINE static double cells_per_length(const GridAxis<double>& axis) {
    const bool in_range = axis.num_cells <= 0x1p24 && axis.extent > 0x1p-100 && axis.extent < 0x1p100;
    return in_range ? axis.num_cells / axis.extent : kNaN<double>;
  }

  template <class Map>
  DRIVEOPS_INLINE static Affine<float> mapped(const Affine<double>& affine, const Map& map) {
    const auto each = [&](const Point3<double>& of) { return Point3<float>{map(of.x), map(of.y), map(of.z)}; };
    return {{each(affine.columns[0]), each(affine.columns[1]), each(affine.columns[2])}, each(affine.shift)};
  }

  CameraFrustum<float> rounded_;
  CameraFrustum<float> magnitudes_;
  float step_u_;
  float step_v_;
};

}  // namespace driveops
