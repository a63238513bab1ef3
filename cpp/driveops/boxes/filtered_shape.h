// Shapes for the CUDA kernels' floating-point filters, from float32 or half inputs. A filter, as in computational
// geometry, evaluates a pair in low precision (float or FloatPair) beside a bound on the error, and falls back to
// float64 only where that bound leaves the result open. Consumer GPUs and Orin run float64 at 1/32 to 1/64 of the rate
// of float32.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "driveops/boxes/float_pair.h"
#include "driveops/boxes/shapes.h"

namespace driveops {

// A shape with each field replaced by `map(field, power)`, where the field's unit is a length to that power.
template <class Value, class Map, class To = std::invoke_result_t<Map, Value, int>>
DRIVEOPS_INLINE Bounds<To> mapped(const Bounds<Value>& bounds, const Map& map, int num_axes = 2) {
  return {map(bounds.left, 1), map(bounds.right, 1), map(bounds.bottom, 1), map(bounds.top, 1),
          map(bounds.size, num_axes)};
}

template <class Value, class Map, class To = std::invoke_result_t<Map, Value, int>>
DRIVEOPS_INLINE AxisAlignedBox<To> mapped(const AxisAlignedBox<Value>& box, const Map& map) {
  return {mapped(box.bounds, map), map(box.x, 1), map(box.y, 1), map(box.half_width, 1), map(box.half_height, 1)};
}

template <class Value, class Map, class To = std::invoke_result_t<Map, Value, int>>
DRIVEOPS_INLINE RotatedBox<To> mapped(const RotatedBox<Value>& box, const Map& map) {
  return {mapped(box.bounds, map), map(box.x, 1),      map(box.y, 1),   map(box.half_width, 1),
          map(box.half_height, 1), map(box.cosine, 0), map(box.sine, 0)};
}

template <class Value, class Map, class To = std::invoke_result_t<Map, Value, int>>
DRIVEOPS_INLINE Cuboid<To> mapped(const Cuboid<Value>& box, const Map& map) {
  return {mapped(box.bounds, map, 3), mapped(box.footprint, map), map(box.z, 1), map(box.half_height, 1)};
}

template <class Value, class Map, class To = std::invoke_result_t<Map, Value, int>>
DRIVEOPS_INLINE Quadrilateral<To> mapped(const Quadrilateral<Value>& quad, const Map& map) {
  const auto& [x, y] = quad.corners;
  return {mapped(quad.bounds, map),
          {{map(x[0], 1), map(x[1], 1), map(x[2], 1), map(x[3], 1)},
           {map(y[0], 1), map(y[1], 1), map(y[2], 1), map(y[3], 1)}},
          map(quad.swaps, 0),
          map(quad.irregular, 0)};
}

// For `mapped`: multiplies lengths by a power of two.
template <class Real>
struct Scaling {
  Real factor;

  template <class Value>
  DRIVEOPS_INLINE Value operator()(Value field, int power) const {
    const Real scale = power == 0 ? 1 : power == 1 ? factor : power == 2 ? factor * factor : factor * factor * factor;
    if constexpr (std::is_same_v<Value, FloatPair>) {
      return {field.high * scale, field.low * scale};
    } else {
      return field * scale;
    }
  }
};

// For `mapped`: from double to either Value, or from FloatPair to float.
template <class Value>
struct Narrowing {
  DRIVEOPS_INLINE Value operator()(FloatPair field, int /*power*/) const { return field.high; }
  DRIVEOPS_INLINE Value operator()(double field, int /*power*/) const {
    if constexpr (std::is_same_v<Value, FloatPair>) {
      return FloatPair::of(field);
    } else {
      return static_cast<float>(field);
    }
  }
};

// `Shape` is of doubles, and `Value` is float or FloatPair.
template <class Shape, class Value>
struct alignas(16) Filtered {
  static constexpr int kColumns = Shape::kColumns;
  using Rounded = decltype(mapped(Shape{}, Narrowing<Value>{}));

  Bounds<float> bounds;  // rounded outwards from those of `exact`
  float unit;            // a power of two near its extent, or NaN if it is empty or out of the filters' range
  Rounded rounded;       // in that unit. Centres, sides and corners are exact
  Shape exact;

  DRIVEOPS_INLINE static Filtered of(const double (&columns)[kColumns]) {
    constexpr uint64_t kExponent = uint64_t{0x7ff} << 52;
    const Shape exact = Shape::of(columns);
    const auto [left, right, bottom, top, size] = exact.bounds;
    const auto unit = std::bit_cast<double>(std::bit_cast<uint64_t>((right - left) + (top - bottom)) & kExponent);
    const auto scaled = mapped(exact, Scaling<double>{1 / unit});
    // These ranges and that of `fits` keep what a pair computes from overflow, and from underflow that would matter.
    bool in_range = is_within(unit, 0x1p-100, 0x1p100) && is_within(scaled.bounds.size, 0x1p-20, 0x1p20);
    mapped(scaled, [&](double field, int /*power*/) {
      in_range = in_range && (field == 0 || is_within(std::abs(field), 0x1p-60, 0x1p40));
      return field;
    });
    const auto down = [](double side) { return std::nextafter(static_cast<float>(side), -kInf<float>); };
    return {{down(left), -down(-right), down(bottom), -down(-top), static_cast<float>(size)},
            in_range ? static_cast<float>(unit) : kNaN<float>,
            mapped(scaled, Narrowing<Value>{}),
            exact};
  }

  // Whether it can be rescaled to another unit, which is a power of two.
  [[nodiscard]] DRIVEOPS_INLINE bool fits(float other_unit) const {
    return is_within(unit, other_unit * 0x1p-16F, other_unit * 0x1p16F);
  }

  [[nodiscard]] DRIVEOPS_INLINE Rounded in_unit(float other_unit) const {
    return mapped(rounded, Scaling<float>{unit / other_unit});
  }
};

}  // namespace driveops
