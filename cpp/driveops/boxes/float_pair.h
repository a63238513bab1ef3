// Double-word (float-float) arithmetic: a number as the unevaluated sum of two float32, for geometry that needs more
// than 24 bits on a GPU whose float64 is slow. It relies on each operation being rounded as written, without FMA
// contraction. Whatever overflows becomes NaN.
#pragma once

#include <cmath>

#include "driveops/core/inline.h"
#include "driveops/core/lanewise.h"

namespace driveops {

// The relative error of one operation, short of underflow. A FloatPair's division counts as two.
template <class Value>
inline constexpr float kRoundoff = 0x1p-24F;

// Each operator's relative error is given in units of u^2 = 2^-48.
struct FloatPair {
  float high;  // the float32 nearest to the number
  float low;

  FloatPair() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): for the constants of geometry that is written for any Value
  DRIVEOPS_INLINE FloatPair(float number) : high(number), low(0) {}
  DRIVEOPS_INLINE FloatPair(float high, float low) : high(high), low(low) {}

  DRIVEOPS_INLINE static FloatPair of(double number) {
    const auto high = static_cast<float>(number);
    return fast_two_sum(high, static_cast<float>(number - high));
  }

  [[nodiscard]] DRIVEOPS_INLINE double widened() const { return double{high} + low; }

  // Error 3, however much cancels.
  DRIVEOPS_INLINE friend FloatPair operator+(FloatPair first, FloatPair second) {
    const FloatPair highs = two_sum(first.high, second.high);
    const FloatPair lows = two_sum(first.low, second.low);
    const FloatPair partial = fast_two_sum(highs.high, highs.low + lows.high);
    return fast_two_sum(partial.high, partial.low + lows.low);
  }

  // Error 6: the last two steps round 2u and 3u of it, and the product of the lows is left out.
  DRIVEOPS_INLINE friend FloatPair operator*(FloatPair first, FloatPair second) {
    const float high = first.high * second.high;
    const float residual = std::fma(first.high, second.high, -high);
    return fast_two_sum(high, std::fma(first.low, second.high, std::fma(first.high, second.low, residual)));
  }

  // Error 11: 2 and 3 in the remainder, which is under 3u, and 6 in dividing that by the high part alone.
  DRIVEOPS_INLINE friend FloatPair operator/(FloatPair first, FloatPair second) {
    const float high = first.high / second.high;
    const float residual = std::fma(-high, second.high, first.high) + first.low;
    return fast_two_sum(high, std::fma(-high, second.low, residual) / second.high);
  }

  DRIVEOPS_INLINE friend FloatPair operator-(FloatPair number) { return {-number.high, -number.low}; }
  DRIVEOPS_INLINE friend FloatPair operator-(FloatPair first, FloatPair second) { return first + -second; }
  DRIVEOPS_INLINE FloatPair& operator+=(FloatPair other) { return *this = *this + other; }
  DRIVEOPS_INLINE friend FloatPair magnitude(FloatPair number) { return number.high < 0 ? -number : number; }

  DRIVEOPS_INLINE friend bool operator==(FloatPair first, FloatPair second) {
    return both(first.high == second.high, first.low == second.low);
  }
  DRIVEOPS_INLINE friend bool operator<(FloatPair first, FloatPair second) {
    return either(first.high < second.high, both(first.high == second.high, first.low < second.low));
  }
  DRIVEOPS_INLINE friend bool operator>(FloatPair first, FloatPair second) { return second < first; }
  DRIVEOPS_INLINE friend bool operator>=(FloatPair first, FloatPair second) {
    return either(second < first, first == second);
  }

 private:
  // Knuth's error-free TwoSum.
  DRIVEOPS_INLINE static FloatPair two_sum(float first, float second) {
    const float sum = first + second;
    const float of_second = sum - first;
    return {sum, (first - (sum - of_second)) + (second - of_second)};
  }

  // Dekker's Fast2Sum: the same, where the first is 0 or has no lower exponent than the second.
  DRIVEOPS_INLINE static FloatPair fast_two_sum(float first, float second) {
    const float sum = first + second;
    return {sum, second - (sum - first)};
  }
};

template <>
inline constexpr float kRoundoff<FloatPair> = 0x1p-45F;

template <>
struct LaneType<FloatPair> {
  using Type = float;
};

}  // namespace driveops
