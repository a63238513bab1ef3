// The kernels' arguments, and what both devices share: the suppression test, and a spatial hash of the kept centres.
//
// A label's cells are two to four radii wide, so a circle touches at most four. Kept centres are over a radius apart,
// so a cell holds few of them however the input crowds, and a centre is decided in constant time.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "driveops/boxes/nms_circle/nms_circle.h"
#include "driveops/core/any_array.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/cuda_library.h"
#include "driveops/core/hash.h"

namespace driveops {

struct CircleProblem {
  TensorView centers;  // [B, N, 2]
  TensorView scores;   // [B, N]
  TensorView labels;   // [B, N], or of rank 0 if there are none
  TensorView radii;    // [L], or of rank 0 if all labels have `radius`
  double radius;
  int64_t max_kept;  // of a sample

  // Of a sample's hash table, which is then at most a quarter full.
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_slots() const { return 4 * max_kept; }
};

DRIVEOPS_INLINE bool is_valid_radius(double radius) {
  return radius >= 0 && radius <= std::numeric_limits<double>::max();
}

template <class Real>
using BitsOf = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;

// What follows from a radius.
template <class Real>
struct Reach {
  Real max_squared;  // the greatest finite Real that is at most the radius squared; or -1, and nothing is in reach
  Real cells_per_unit;

  DRIVEOPS_INLINE static Reach of(double radius) {
    if (!is_valid_radius(radius)) return {-1, 0};
    const auto squared = minimum<double>(radius * radius, std::numeric_limits<Real>::max());
    auto rounded = static_cast<Real>(squared);
    if (rounded > squared) rounded = std::bit_cast<Real>(std::bit_cast<BitsOf<Real>>(rounded) - 1);
    // The margins are for squares that underflow or round down. A power of two then scales positions exactly.
    // Where the CPU flushes subnormals to zero, only the floor keeps the cells of a radius of 0 from having no width.
    const double root = maximum(std::sqrt(double{rounded} + std::numeric_limits<Real>::denorm_min()), 0x1p-537);
    const double max_offset = root * (1 + 0x1p-20);
    const auto power_below = std::bit_cast<double>(std::bit_cast<uint64_t>(max_offset) & (uint64_t{0x7ff} << 52));
    return {rounded, static_cast<Real>(0.25 / power_below)};
  }
};

template <class Real>
struct Center {
  Real x;
  Real y;
  int64_t label;
};

// The centres that one is tested against.
template <class Real>
struct Circle {
  Center<Real> center;
  Reach<Real> reach;

  [[nodiscard]] DRIVEOPS_INLINE bool may_contain_any() const {
    return reach.max_squared >= 0 && std::isfinite(center.x) && std::isfinite(center.y);
  }

  [[nodiscard]] DRIVEOPS_INLINE bool contains(const Center<Real>& other) const {
    const Real dx = center.x - other.x;
    const Real dy = center.y - other.y;
    return (dx * dx) + (dy * dy) <= reach.max_squared && center.label == other.label;
  }
};

// Reads the circle of each centre.
template <class Real>
class Circles {
 public:
  DRIVEOPS_HOST_INLINE explicit Circles(const CircleProblem& problem)
      : centers_(problem.centers),
        labels_(problem.labels),
        radii_(problem.radii),
        num_radii_(problem.radii.sizes.rank() == 1 ? problem.radii.sizes[0] : -1),
        common_(Reach<Real>::of(problem.radius)) {}

  [[nodiscard]] DRIVEOPS_INLINE Center<Real> center_at(int64_t sample, int64_t index) const {
    return {centers_.real_at<Real>(sample, index, 0), centers_.real_at<Real>(sample, index, 1),
            labels_.array.data == nullptr ? 0 : labels_.integer_at(sample, index)};
  }

  [[nodiscard]] DRIVEOPS_INLINE Reach<Real> reach_of(int64_t label) const {
    if (num_radii_ < 0) return common_;
    return Reach<Real>::of(in_range(label, num_radii_) ? radii_.real_at<double>(label) : -1);
  }

 private:
  AnyTensor<3> centers_;
  AnyTensor<2> labels_;
  AnyTensor<1> radii_;
  int64_t num_radii_;
  Reach<Real> common_;
};

// Along one axis, the keys of a position's own cell and of the nearer neighbour. Cells are numbered in floating point,
// which no position overflows: where whole numbers run out, different positions are more than a cell apart.
struct CellPair {
  uint64_t own;
  uint64_t neighbour;

  template <class Real>
  DRIVEOPS_INLINE static CellPair of(Real position, Real cells_per_unit) {
    const Real scaled = position * cells_per_unit;
    const Real cell = std::floor(std::isfinite(scaled) ? scaled : position) + Real{0};  // never -0
    const Real next = cell + std::copysign(Real{1}, (scaled - cell) - Real{0.5});
    return {std::bit_cast<BitsOf<Real>>(cell), std::bit_cast<BitsOf<Real>>(next)};
  }
};

// A hash table with linear probing, in which a cell has a slot for each of its centres.
template <class Real>
struct KeptCenters {
  Center<Real>* centers;  // in the order in which they were kept
  uint32_t* slots;        // 1 + an index of those, or 0 if free
  uint32_t num_slots;

  // The circle `may_contain_any`, here and below.
  [[nodiscard]] DRIVEOPS_INLINE bool any_in(const Circle<Real>& circle) const {
    const CellPair x = CellPair::of(circle.center.x, circle.reach.cells_per_unit);
    const CellPair y = CellPair::of(circle.center.y, circle.reach.cells_per_unit);
    return any_from(slot_of(x.own, y.own, circle), circle) || any_from(slot_of(x.neighbour, y.own, circle), circle) ||
           any_from(slot_of(x.own, y.neighbour, circle), circle) ||
           any_from(slot_of(x.neighbour, y.neighbour, circle), circle);
  }

  // `claim(slot, value)` writes the value if the slot is free, and returns whether it was.
  template <class Claim>
  DRIVEOPS_INLINE void insert(uint32_t position, const Circle<Real>& circle, const Claim& claim) const {
    centers[position] = circle.center;
    uint32_t slot = slot_of(CellPair::of(circle.center.x, circle.reach.cells_per_unit).own,
                            CellPair::of(circle.center.y, circle.reach.cells_per_unit).own, circle);
    while (!claim(slots + slot, position + 1)) slot = after(slot);
  }

  [[nodiscard]] DRIVEOPS_INLINE uint32_t slot_of(uint64_t x, uint64_t y, const Circle<Real>& circle) const {
    // Whole numbers differ only in their high bits, which a product would not carry down.
    const auto mixed = [](uint64_t bits, uint64_t odd) DRIVEOPS_INLINE_LAMBDA { return (bits ^ (bits >> 32)) * odd; };
    const uint64_t key = mixed(x, 0xbf58476d1ce4e5b9ULL) + mixed(y, 0x94d049bb133111ebULL) +
                         mixed(static_cast<uint64_t>(circle.center.label), 0xff51afd7ed558ccdULL);
    return static_cast<uint32_t>(first_slot(key, num_slots));
  }

  [[nodiscard]] DRIVEOPS_INLINE uint32_t after(uint32_t slot) const { return slot + 1 == num_slots ? 0 : slot + 1; }

  [[nodiscard]] DRIVEOPS_INLINE bool any_from(uint32_t slot, const Circle<Real>& circle) const {
    for (; slots[slot] != 0; slot = after(slot)) {
      if (circle.contains(centers[slots[slot] - 1])) return true;
    }
    return false;
  }
};

// `kept` is [B, K].
DRIVEOPS_DECLARE_CPU_KERNELS(void nms_circle_cpu(Context& context, const CircleProblem& problem,
                                                 const TensorView& kept);)

DRIVEOPS_CUDA_LAUNCHER void nms_circle_cuda(Context& context, const CircleProblem& problem, const TensorView& kept);

}  // namespace driveops
