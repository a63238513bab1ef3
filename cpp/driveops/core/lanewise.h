// Arithmetic for geometry that is written once and runs on a `Value`: one float or double, or a vector of them.
// Such code chooses with `?:` and never branches on a Value.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "driveops/core/inline.h"

namespace driveops {

template <class Value>
struct LaneType {
  using Type = std::remove_cvref_t<decltype(std::declval<Value>()[0])>;
};

template <class Value>
  requires std::is_arithmetic_v<Value>
struct LaneType<Value> {
  using Type = Value;
};

template <class Value>
using LaneOf = typename LaneType<Value>::Type;

// What comparing two Values gives.
template <class Value>
using ConditionOf = decltype(Value{} < Value{});

// `number` in every lane. Subtracting +0 changes no number, not even -0, and compiles to nothing.
template <class Value>
DRIVEOPS_INLINE Value splat(LaneOf<Value> number) {
  return number - Value{};
}

// These two give `first` if `second` is NaN. Unlike std::min, they take no reference to a constant of the host,
// which code on a GPU cannot have.
template <class Value>
DRIVEOPS_INLINE Value minimum(Value first, Value second) {
  return second < first ? second : first;
}

template <class Value>
DRIVEOPS_INLINE Value maximum(Value first, Value second) {
  return second > first ? second : first;
}

template <class Value>
DRIVEOPS_INLINE Value magnitude(Value value) {
  if constexpr (std::is_arithmetic_v<Value>) {
    return std::abs(value);
  } else {
    return maximum(value, -value);
  }
}

// NaN gives `low`.
template <class Value>
DRIVEOPS_INLINE Value clamp_value(Value value, LaneOf<Value> low, LaneOf<Value> high) {
  const Value raised = value > low ? value : splat<Value>(low);
  return raised < high ? raised : splat<Value>(high);
}

template <class Value>
DRIVEOPS_INLINE Value round_to_even(Value value) {
  if constexpr (std::is_arithmetic_v<Value>) {
    return std::rint(value);
  } else {
    // From here on every number is whole, so adding it rounds.
    constexpr LaneOf<Value> kWhole = 1 / std::numeric_limits<LaneOf<Value>>::epsilon();
    const Value shift = value < 0 ? splat<Value>(-kWhole) : splat<Value>(kWhole);
    return (value < 0 ? -value : value) < kWhole ? (value + shift) - shift : value;
  }
}

template <class Value>
DRIVEOPS_INLINE Value round_down(Value value) {
  if constexpr (std::is_arithmetic_v<Value>) {
    return std::floor(value);
  } else {
    const Value nearest = round_to_even(value);
    return nearest > value ? nearest - 1 : nearest;
  }
}

// round_down for numbers from 0 to 2^31, in fewer instructions.
template <class Value>
DRIVEOPS_INLINE Value integer_part(Value value) {
  if constexpr (std::is_arithmetic_v<Value>) {
    return std::trunc(value);
  } else {
#ifndef __CUDACC__  // which refuses the vector type even here, where it is never used
    using Whole [[gnu::vector_size(sizeof(Value) / sizeof(LaneOf<Value>) * sizeof(int32_t))]] = int32_t;
    return __builtin_convertvector(__builtin_convertvector(value, Whole), Value);
#endif
  }
}

// Whether both conditions hold, and not by a branch.
template <class Condition>
DRIVEOPS_INLINE Condition both(Condition first, Condition second) {
  return first & second;
}

template <class Condition>
DRIVEOPS_INLINE Condition either(Condition first, Condition second) {
  return first | second;
}

// The comparison of an argmax: NaN beats any number, and the earlier of equal values stays. On scalars or vectors.
template <class Value>
DRIVEOPS_INLINE ConditionOf<Value> greater_or_nan(Value later, Value earlier) {
  // NOLINTNEXTLINE(misc-redundant-expression, readability-simplify-*): both are for NaN
  return both(earlier == earlier, !(later <= earlier));
}

template <class Real>
inline constexpr Real kInf = std::numeric_limits<Real>::infinity();

template <class Real>
inline constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();

}  // namespace driveops
