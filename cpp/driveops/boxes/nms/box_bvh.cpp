#include "driveops/boxes/nms/box_bvh.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <span>
#include <utility>

namespace driveops {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Rounding to float32 is monotonic but may make numbers equal, so touching counts.
bool intersects(const float (&first)[4], const float (&second)[4]) {
  return static_cast<bool>((first[0] <= second[1]) & (second[0] <= first[1]) & (first[2] <= second[3]) &
                           (second[2] <= first[3]));
}

// Monotonic, too.
float rounded(double value) {
  constexpr double kMaxValue = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(value, -kMaxValue, kMaxValue));
}

bool has_area(const BoxBvh::Entry& entry) { return entry.sides[0] <= entry.sides[1]; }

// Branchless Lomuto partition: the predicate is unpredictable.
template <class GoesFirst>
BoxBvh::Entry* partition(BoxBvh::Entry* begin, BoxBvh::Entry* end, const GoesFirst goes_first) {
  BoxBvh::Entry* split_point = begin;
  for (BoxBvh::Entry& entry : std::span(begin, end)) {
    const bool moves = goes_first(entry);
    std::swap(entry, *split_point);
    split_point += static_cast<int>(moves);
  }
  return split_point;
}

// Quickselect: puts the entries that are smallest on one side before `middle`. std::nth_element finishes, which bounds
// the time.
void quickselect_by_side(BoxBvh::Entry* begin, BoxBvh::Entry* middle, BoxBvh::Entry* end, int side) {
  const auto key = [side](const BoxBvh::Entry& entry) { return entry.sides[side]; };
  for (auto rounds = 2 * std::bit_width(static_cast<size_t>(end - begin)); rounds > 0 && end - begin > 4; --rounds) {
    const auto [low, high] = std::minmax({key(*begin), key(end[-1])});
    const float pivot = std::clamp(key(*middle), low, high);
    BoxBvh::Entry* split_point = partition(begin, end, [=](const auto& entry) { return key(entry) < pivot; });
    if (split_point == begin) {
      split_point = partition(begin, end, [=](const auto& entry) { return key(entry) == pivot; });
      if (middle < split_point) return;
    }
    if (middle == split_point) return;
    (middle < split_point ? end : begin) = split_point;
  }
  std::ranges::nth_element(begin, middle, end, {}, key);
}

}  // namespace

BoxBvh::Entry BoxBvh::entry_of(const Bounds<double>& bounds, int64_t label, int64_t index) {
  Entry entry{{kInfinity, -kInfinity, kInfinity, -kInfinity}, label, static_cast<int32_t>(index), 0};
  if (bounds.size > 0) {
    const double sides[4] = {bounds.left, bounds.right, bounds.bottom, bounds.top};
    for (int side = 0; side < 4; ++side) entry.sides[side] = rounded(sides[side]);
    entry.size = rounded(bounds.size);
  }
  return entry;
}

BoxBvh::BoxBvh(const Workers& workers, Entry* entries, int64_t count)
    : entries_(entries),
      count_(count),
      num_leaves_(ceil_div(count, kLeafSize)),
      nodes_(workers.context(), (2 * num_leaves_) - 1),
      active_(workers.context(), num_leaves_) {
  // The top is built level by level, until there are branches for all workers.
  const int64_t last_width = num_branches(workers);
  for (int64_t width = 1; width < last_width; width *= 2)
    workers.run(width, [&](int64_t index, int) { split(branch(index, width)); });
  workers.run(last_width, [&](int64_t index, int) { build(branch(index, last_width)); });
}

int64_t BoxBvh::num_branches(const Workers& workers) const {
  if (workers.count() == 1) return 1;
  return static_cast<int64_t>(std::bit_ceil(std::min<uint64_t>(2 * workers.count(), num_leaves_ / 2)));
}

BoxBvh::Subtree BoxBvh::branch(int64_t index, int64_t num_branches) const {
  Subtree tree{0, {0, num_leaves_}};
  for (int64_t bit = num_branches / 2; bit > 0; bit /= 2) tree = tree.child((index & bit) == 0 ? 0 : 1);
  return tree;
}

BoxBvh::Subtree BoxBvh::Subtree::child(int64_t which) const {
  const int64_t half = leaves.size() / 2;
  return which == 0 ? Subtree{node + 1, {leaves.begin, leaves.begin + half}}
                    : Subtree{node + (2 * half), {leaves.begin + half, leaves.end}};
}

void BoxBvh::build(const Subtree& tree) {
  split(tree);
  if (tree.leaves.size() == 1) return;
  build(tree.child(0));
  build(tree.child(1));
}

void BoxBvh::split(const Subtree& tree) {
  const auto [node, leaves] = tree;
  const std::span entries(entries_ + (leaves.begin * kLeafSize), entries_ + std::min(leaves.end * kLeafSize, count_));
  float min_sides[4] = {kInfinity, kInfinity, kInfinity, kInfinity};
  float max_sides[4] = {-kInfinity, -kInfinity, -kInfinity, -kInfinity};
  Node& summary = nodes_[node];
  summary.min_label = summary.max_label = entries[0].label;
  float min_size = kInfinity;
  float max_size = 0;
  for (const Entry& entry : entries) {
    summary.min_label = std::min(summary.min_label, entry.label);
    summary.max_label = std::max(summary.max_label, entry.label);
    if (!has_area(entry)) continue;
    min_size = minimum(min_size, entry.size);
    max_size = maximum(max_size, entry.size);
    for (int side = 0; side < 4; ++side) {
      min_sides[side] = minimum(min_sides[side], entry.sides[side]);
      max_sides[side] = maximum(max_sides[side], entry.sides[side]);
    }
  }
  for (int side = 0; side < 4; ++side) summary.sides[side] = side % 2 == 0 ? min_sides[side] : max_sides[side];
  summary.min_size = min_size;
  summary.max_size = max_size;
  if (leaves.size() == 1) {
    active_[leaves.begin] = (1U << entries.size()) - 1;
    return;
  }

  const auto middle = entries.begin() + (tree.child(0).leaves.size() * kLeafSize);
  int widest = 0;
  for (int side = 1; side < 4; ++side) {
    if (max_sides[side] - min_sides[side] > max_sides[widest] - min_sides[widest]) widest = side;
  }
  if (summary.min_label == summary.max_label) {
    quickselect_by_side(entries.data(), &*middle, entries.data() + entries.size(), widest);
  } else {
    std::ranges::nth_element(entries, middle, {},
                             [widest](const Entry& entry) { return std::pair(entry.label, entry.sides[widest]); });
  }
}

bool BoxBvh::may_intersect(const Subtree& branch, int64_t slot) const {
  return has_area(entries_[slot]) && intersects(nodes_[branch.node].sides, entries_[slot].sides);
}

void BoxBvh::suppress_around(const Subtree& branch, int64_t slot, double size, double ratio, LeafTest test_leaf) {
  const Entry& box = entries_[slot];
  const double min_ratio = ratio * (1 - kRelativeRounding);
  const Node query{{box.sides[0], box.sides[1], box.sides[2], box.sides[3]},
                   box.label,
                   box.label,
                   rounded(size * min_ratio),
                   min_ratio > 0 ? rounded(size / min_ratio) : kInfinity};
  visit(branch, query, test_leaf);
}

// Returns whether the node may still have active boxes. One that has none is given an AABB that intersects nothing.
bool BoxBvh::visit(const Subtree& tree, const Node& query, LeafTest test_leaf) {
  const auto [node, leaves] = tree;
  Node& summary = nodes_[node];
  if (!intersects(summary.sides, query.sides) || query.max_label < summary.min_label ||
      query.min_label > summary.max_label || query.max_size < summary.min_size || query.min_size > summary.max_size) {
    return summary.sides[0] != kInfinity;
  }
  bool has_boxes = false;
  if (leaves.size() == 1) {
    uint32_t& active = active_[leaves.begin];
    uint32_t candidates = active;
    if (summary.min_label != summary.max_label) {
      for (int lane = 0; (active >> lane) != 0; ++lane) {
        if (entries_[(leaves.begin * kLeafSize) + lane].label != query.min_label) candidates &= ~(1U << lane);
      }
    }
    test_leaf(leaves.begin, candidates);
    active &= ~candidates;
    has_boxes = active != 0;
  } else {
    has_boxes = visit(tree.child(0), query, test_leaf);
    has_boxes |= visit(tree.child(1), query, test_leaf);
  }
  if (!has_boxes) summary.sides[0] = kInfinity;
  return has_boxes;
}

}  // namespace driveops
