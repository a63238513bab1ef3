// The CUDA kernels' filters for pairs of boxes, against the same geometry in float64.
#include <algorithm>
#include <array>
#include <numbers>

#include "driveops/boxes/box_iou/filter.h"
#include "driveops/boxes/nms/filter.h"
#include "driveops/boxes/nms/kernels.h"
#include "support/filters.h"

namespace driveops::testing {
namespace {

using Box = std::array<double, 7>;  // x, y, z, length, width, height, angle
using Pair = std::array<Box, 2>;

Box car(Random& random, double spread) {
  return {random.real(-spread, spread), random.real(-spread, spread), random.real(-1.2, -0.8), random.real(3.8, 5),
          random.real(1.6, 2.1),        random.real(1.4, 1.9),        random.real(-4, 4)};
}

// Unrelated cars close by, or a car and a detector's guess at it.
Pair ordinary_pair(Random& random) {
  Pair pair{car(random, 2.5), car(random, 2.5)};
  if (random.one_in(2)) {
    for (int column = 0; column < 7; ++column) pair[1][column] = pair[0][column] + random.real(-0.3, 0.3);
  }
  return pair;
}

// Sides that nearly or quite coincide, corners that just touch, and slivers, in any unit and at any distance.
Pair borderline_pair(Random& random) {
  const auto little = [&]() { return random.one_in(3) ? 0 : any_magnitude(random, -30, -2); };
  const auto place = [&]() { return random.pick({0.0, 1.0, -1.0, 0.25, random.real(-1, 1)}) + little(); };
  Box first = car(random, random.pick({0.0, 1.0, 50.0, 1e6}));
  if (random.one_in(4)) first[4] *= std::exp2(random.real(-25, 0));
  if (random.one_in(4)) first[6] = 0;
  Box second = first;
  const double along = place() * first[3];
  const double across = place() * first[4];
  second[0] += (along * std::cos(first[6])) - (across * std::sin(first[6]));
  second[1] += (along * std::sin(first[6])) + (across * std::cos(first[6]));
  second[2] += place() * first[5];
  for (const int side : {3, 4, 5})
    second[side] *= random.pick({1.0, 1.0, 0.5, std::exp2(random.real(-12, 12))}) + little();
  second[6] += random.pick({0.0, 0.0, std::numbers::pi / 2, std::numbers::pi, random.real(-4, 4)}) + little();
  Pair pair{first, second};
  const double unit = random.one_in(4) ? std::exp2(random.real(-145, 125)) : 1;
  for (Box& box : pair) {
    for (int column = 0; column < 6; ++column) box[column] *= unit;
    if (random.one_in(30)) box[random.integer(0, 6)] = random.pick({0.0, -1.0, 1e-44, random.hostile_value()});
  }
  if (random.one_in(2)) std::swap(pair[0], pair[1]);
  return pair;
}

// Of float32 columns.
template <class Shape, class Value>
Filtered<Shape, Value> filtered(const Box& box) {
  double columns[Shape::kColumns];
  if constexpr (Shape::kColumns == 8) {
    const Polygon<double> corners = rectangle(box[3] / 2, box[4] / 2);
    for (int corner = 0; corner < 4; ++corner) {
      columns[2 * corner] = box[0] + (corners.x[corner] * std::cos(box[6])) - (corners.y[corner] * std::sin(box[6]));
      columns[(2 * corner) + 1] =
          box[1] + (corners.x[corner] * std::sin(box[6])) + (corners.y[corner] * std::cos(box[6]));
    }
  } else {
    constexpr int kFromAbove[] = {0, 1, 3, 4, 6};
    for (int column = 0; column < Shape::kColumns; ++column)
      columns[column] = box[Shape::kColumns == 7 ? column : kFromAbove[column]];
  }
  for (double& column : columns) column = rounded(DType::kFloat32, column);
  return Filtered<Shape, Value>::of(columns);
}

// Calls `settles(random, first, second)` for pairs of one shape.
template <class Shape, class Value, class Settles>
Float64Share sweep(Pair (*draw)(Random&), const Settles& settles) {
  Float64Share share;
  for_each_seed(20, [&](Random& random) {
    for (int trial = 0; trial < 500; ++trial) {
      const Pair pair = draw(random);
      share.count(settles(random, filtered<Shape, Value>(pair[0]), filtered<Shape, Value>(pair[1])));
    }
  });
  return share;
}

IouMode any_mode(Random& random) {
  return random.pick({IouMode::kOverUnion, IouMode::kOverFirst, IouMode::kIntersection});
}

template <class Settles>
void sweep_iou_shapes(Pair (*draw)(Random&), double min_share, double max_share, const Settles& settles) {
  sweep<RotatedBox<double>, FloatPair>(draw, settles).expect_between(min_share, max_share);
  sweep<Cuboid<double>, FloatPair>(draw, settles).expect_between(min_share, max_share);
  sweep<Quadrilateral<double>, FloatPair>(draw, settles).expect_between(min_share, max_share);
}

constexpr auto kSettlesValue = [](Random& random, const auto& first, const auto& second) {
  const IouMode mode = any_mode(random);
  const std::optional<float> value = filtered_iou(first, second, mode);
  if (!value.has_value()) return false;
  const double exact = iou_of(first.exact, second.exact, mode);
  const double allowed =
      mode == IouMode::kIntersection ? 7e-8 * std::min(first.exact.bounds.size, second.exact.bounds.size) : 4.5e-8;
  EXPECT(std::abs(*value - exact) <= std::min(allowed, exact * 0x1p-15));
  return true;
};

constexpr auto kSettlesGradient = []<class Box>(Random& random, const Box& own, const Box& other) {
  if (!own.bounds.is_near(other.bounds)) return true;
  const IouSide side({IouShape::kRotated, any_mode(random)}, TensorView{}, random.one_in(2));
  const auto upstream = static_cast<float>(any_magnitude(random, -30, 30));
  FloatPair sums[Box::kColumns] = {};
  if (!add_filtered_gradient(side, own, other, upstream, sums)) return false;
  double exact[Box::kColumns] = {};
  side.add_gradient(own.exact, other.exact, double{upstream}, exact);
  // Where terms cancel, as for a box within another, the error is a share of those: of the box's own growth.
  const double divisor = (side.mode == IouMode::kOverFirst && !side.is_first ? other : own).exact.bounds.size;
  double terms[Box::kColumns];
  own.exact.backward(other.exact, 0, upstream / (side.mode == IouMode::kIntersection ? 1 : divisor), terms);
  double scale = 0;
  for (const double term : terms) scale = std::max(scale, std::abs(term) * 1e-4);
  for (const double derivative : exact) scale = std::max(scale, std::abs(derivative));
  for (int column = 0; column < Box::kColumns; ++column)
    EXPECT(std::abs(sums[column].high - exact[column]) <= 1e-6 * scale);
  return true;
};

template <class Box>
bool settles_suppression(const Box& kept, const Box& box, double threshold) {
  const SuppressionFilter filter(threshold);
  const Bounds<double>& bounds = kept.exact.bounds;
  const bool exact = bounds.is_near(box.exact.bounds) && may_suppress(bounds, box.exact.bounds, threshold) &&
                     suppresses(kept.exact, box.exact, threshold);
  const std::optional<bool> decision = kept.bounds.is_near(box.bounds) && filter.may_suppress(kept.bounds, box.bounds)
                                           ? filter.suppresses(kept, box)
                                           : false;
  EXPECT(decision.value_or(exact) == exact);
  return decision.has_value();
}

TEST(float_pairs_are_within_their_roundoff) {
  for_each_seed(20, [](Random& random) {
    for (int trial = 0; trial < 1000; ++trial) {
      const double number = any_magnitude(random, -2, 2);
      const FloatPair first = FloatPair::of(number);
      const FloatPair second = FloatPair::of(random.pick({0.0, number, -number}) + any_magnitude(random, -45, 2));
      const auto wide = [](FloatPair pair) { return static_cast<long double>(pair.high) + pair.low; };
      const auto roundoffs = [&](FloatPair actual, long double exact) {
        return std::abs((wide(actual) / exact) - 1) / kRoundoff<FloatPair>;
      };
      EXPECT(roundoffs(first, number) <= 1);
      EXPECT(roundoffs(first + second, wide(first) + wide(second)) <= 1);
      EXPECT(roundoffs(first * second, wide(first) * wide(second)) <= 1);
      EXPECT(roundoffs(first / second, wide(first) / wide(second)) <= 2);
      EXPECT((first < second) == (wide(first) < wide(second)));
    }
  });
}

TEST(filtered_iou_is_accurate_on_borderline_pairs) { sweep_iou_shapes(borderline_pair, 0.05, 0.7, kSettlesValue); }

TEST(filtered_iou_settles_ordinary_pairs) { sweep_iou_shapes(ordinary_pair, 0, 0.003, kSettlesValue); }

TEST(filtered_gradients_are_accurate_on_borderline_pairs) {
  sweep_iou_shapes(borderline_pair, 0.05, 0.9, kSettlesGradient);
}

TEST(filtered_gradients_settle_ordinary_pairs) { sweep_iou_shapes(ordinary_pair, 0, 0.005, kSettlesGradient); }

// Convex, concave and crossed ones. On a lattice their corners repeat, and lie on one another's sides.
TEST(filters_are_accurate_on_any_four_corners) {
  using Quad = Filtered<Quadrilateral<double>, FloatPair>;
  for (const bool on_lattice : {false, true}) {
    Float64Share values;
    Float64Share gradients;
    for_each_seed(10, [&](Random& random) {
      const auto draw = [&]() {
        double columns[8];
        for (double& column : columns)
          column = rounded(DType::kFloat32,
                           on_lattice ? random.integer(0, 4) + any_magnitude(random, -40, -8) : random.real(0, 4));
        return Quad::of(columns);
      };
      for (int trial = 0; trial < 500; ++trial) {
        const Quad first = draw();
        const Quad second = draw();
        values.count(kSettlesValue(random, first, second));
        gradients.count(kSettlesGradient(random, first, second));
      }
    });
    values.expect_between(0, 0.5);
    gradients.expect_between(0, on_lattice ? 0.9 : 0.5);
  }
}

TEST(filtered_suppression_agrees_with_float64_around_the_threshold) {
  const auto settles = [](Random& random, const auto& kept, const auto& box) {
    const double iou = iou_of(kept.exact, box.exact, IouMode::kOverUnion);
    const double close = iou > 0 ? iou * (1 + any_magnitude(random, -40, -5)) : 1e-50;
    return settles_suppression(kept, box, random.pick({close, close, close, iou > 0 ? iou : 1, 0.0, kInfinity}));
  };
  for (const auto draw : {ordinary_pair, borderline_pair}) {
    sweep<RotatedBox<double>, float>(draw, settles).expect_between(0.1, 0.8);
    sweep<AxisAlignedBox<double>, float>(draw, settles).expect_between(0.1, 0.8);
  }
}

TEST(filtered_suppression_settles_ordinary_pairs) {
  const auto settles = [](Random& random, const auto& kept, const auto& box) {
    return settles_suppression(kept, box, random.pick({0.01, 0.2, 0.5, 0.7}));
  };
  sweep<RotatedBox<double>, float>(ordinary_pair, settles).expect_between(0, 0.001);
  sweep<AxisAlignedBox<double>, float>(ordinary_pair, settles).expect_between(0, 0.001);
}

}  // namespace
}  // namespace driveops::testing
