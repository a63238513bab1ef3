#include "driveops/boxes/nms/box_tree.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <span>
#include <utility>

namespace driveops {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Rounding to float32 keeps the order of numbers but may make them equal, so touching counts.
bool meet(const float (&first)[4], const float (&second)[4]) {
  return static_cast<bool>((first[0] <= second[1]) & (second[0] <= first[1]) & (first[2] <= second[3]) &
                           (second[2] <= first[3]));
}

// Keeps the order of numbers, too.
float rounded(double value) {
  constexpr double kMost = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(value, -kMost, kMost));
}

bool has_area(const BoxTree::Entry& entry) { return entry.sides[0] <= entry.sides[1]; }

// Without a branch, which no processor could predict.
template <class GoesFirst>
BoxTree::Entry* partition(BoxTree::Entry* begin, BoxTree::Entry* end, const GoesFirst goes_first) {
  BoxTree::Entry* border = begin;
  for (BoxTree::Entry& entry : std::span(begin, end)) {
    const bool moves = goes_first(entry);
    std::swap(entry, *border);
    border += static_cast<int>(moves);
  }
  return border;
}

// Puts the entries that are least on one side before `middle`. The library's search finishes, which bounds the time.
void part_by_side(BoxTree::Entry* begin, BoxTree::Entry* middle, BoxTree::Entry* end, int side) {
  const auto key = [side](const BoxTree::Entry& entry) { return entry.sides[side]; };
  for (auto rounds = 2 * std::bit_width(static_cast<size_t>(end - begin)); rounds > 0 && end - begin > 4; --rounds) {
    const auto [low, high] = std::minmax({key(*begin), key(end[-1])});
    const float pivot = std::clamp(key(*middle), low, high);
    BoxTree::Entry* border = partition(begin, end, [=](const auto& entry) { return key(entry) < pivot; });
    if (border == begin) {
      border = partition(begin, end, [=](const auto& entry) { return key(entry) == pivot; });
      if (middle < border) return;
    }
    if (middle == border) return;
    (middle < border ? end : begin) = border;
  }
  std::ranges::nth_element(begin, middle, end, {}, key);
}

}  // namespace

BoxTree::Entry BoxTree::entry_of(const Bounds<double>& bounds, int64_t label, int64_t index) {
  Entry entry{{kInfinity, -kInfinity, kInfinity, -kInfinity}, label, static_cast<int32_t>(index), 0};
  if (bounds.size > 0) {
    const double sides[4] = {bounds.left, bounds.right, bounds.bottom, bounds.top};
    for (int side = 0; side < 4; ++side) entry.sides[side] = rounded(sides[side]);
    entry.size = rounded(bounds.size);
  }
  return entry;
}

BoxTree::BoxTree(const Workers& workers, Entry* entries, int64_t count)
    : entries_(entries),
      count_(count),
      num_leaves_(ceil_div(count, kLeafSize)),
      nodes_(workers.context(), (2 * num_leaves_) - 1),
      in_play_(workers.context(), num_leaves_) {
  // The top goes level by level, until there are branches for all workers.
  const int64_t last_width = num_branches(workers);
  for (int64_t width = 1; width < last_width; width *= 2)
    workers.run(width, [&](int64_t index, int) { split(branch(index, width)); });
  workers.run(last_width, [&](int64_t index, int) { build(branch(index, last_width)); });
}

int64_t BoxTree::num_branches(const Workers& workers) const {
  if (workers.count() == 1) return 1;
  return static_cast<int64_t>(std::bit_ceil(std::min<uint64_t>(2 * workers.count(), num_leaves_ / 2)));
}

BoxTree::Subtree BoxTree::branch(int64_t index, int64_t num_branches) const {
  Subtree tree{0, {0, num_leaves_}};
  for (int64_t bit = num_branches / 2; bit > 0; bit /= 2) tree = tree.child((index & bit) == 0 ? 0 : 1);
  return tree;
}

BoxTree::Subtree BoxTree::Subtree::child(int64_t which) const {
  const int64_t half = leaves.size() / 2;
  return which == 0 ? Subtree{node + 1, {leaves.begin, leaves.begin + half}}
                    : Subtree{node + (2 * half), {leaves.begin + half, leaves.end}};
}

void BoxTree::build(const Subtree& tree) {
  split(tree);
  if (tree.leaves.size() == 1) return;
  build(tree.child(0));
  build(tree.child(1));
}

void BoxTree::split(const Subtree& tree) {
  const auto [node, leaves] = tree;
  const std::span entries(entries_ + (leaves.begin * kLeafSize), entries_ + std::min(leaves.end * kLeafSize, count_));
  float least[4] = {kInfinity, kInfinity, kInfinity, kInfinity};
  float most[4] = {-kInfinity, -kInfinity, -kInfinity, -kInfinity};
  Node& whole = nodes_[node];
  whole.least_label = whole.most_label = entries[0].label;
  float least_size = kInfinity;
  float most_size = 0;
  for (const Entry& entry : entries) {
    whole.least_label = std::min(whole.least_label, entry.label);
    whole.most_label = std::max(whole.most_label, entry.label);
    if (!has_area(entry)) continue;
    least_size = minimum(least_size, entry.size);
    most_size = maximum(most_size, entry.size);
    for (int side = 0; side < 4; ++side) {
      least[side] = minimum(least[side], entry.sides[side]);
      most[side] = maximum(most[side], entry.sides[side]);
    }
  }
  for (int side = 0; side < 4; ++side) whole.sides[side] = side % 2 == 0 ? least[side] : most[side];
  whole.least_size = least_size;
  whole.most_size = most_size;
  if (leaves.size() == 1) {
    in_play_[leaves.begin] = (1U << entries.size()) - 1;
    return;
  }

  const auto middle = entries.begin() + (tree.child(0).leaves.size() * kLeafSize);
  int widest = 0;
  for (int side = 1; side < 4; ++side) {
    if (most[side] - least[side] > most[widest] - least[widest]) widest = side;
  }
  if (whole.least_label == whole.most_label) {
    part_by_side(entries.data(), &*middle, entries.data() + entries.size(), widest);
  } else {
    std::ranges::nth_element(entries, middle, {},
                             [widest](const Entry& entry) { return std::pair(entry.label, entry.sides[widest]); });
  }
}

bool BoxTree::may_reach(const Subtree& branch, int64_t place) const {
  return has_area(entries_[place]) && meet(nodes_[branch.node].sides, entries_[place].sides);
}

void BoxTree::remove_around(const Subtree& branch, int64_t place, double size, double ratio, Narrow narrow) {
  const Entry& box = entries_[place];
  const double least = ratio * (1 - kRoundingShare);
  const Node sought{{box.sides[0], box.sides[1], box.sides[2], box.sides[3]},
                    box.label,
                    box.label,
                    rounded(size * least),
                    least > 0 ? rounded(size / least) : kInfinity};
  visit(branch, sought, narrow);
}

// Returns whether the node may still have boxes in play. One that has none is given sides that meet nothing.
bool BoxTree::visit(const Subtree& tree, const Node& sought, Narrow narrow) {
  const auto [node, leaves] = tree;
  Node& whole = nodes_[node];
  if (!meet(whole.sides, sought.sides) || sought.most_label < whole.least_label ||
      sought.least_label > whole.most_label || sought.most_size < whole.least_size ||
      sought.least_size > whole.most_size) {
    return whole.sides[0] != kInfinity;
  }
  bool has_boxes = false;
  if (leaves.size() == 1) {
    uint32_t& in_play = in_play_[leaves.begin];
    uint32_t candidates = in_play;
    if (whole.least_label != whole.most_label) {
      for (int lane = 0; (in_play >> lane) != 0; ++lane) {
        if (entries_[(leaves.begin * kLeafSize) + lane].label != sought.least_label) candidates &= ~(1U << lane);
      }
    }
    narrow(leaves.begin, candidates);
    in_play &= ~candidates;
    has_boxes = in_play != 0;
  } else {
    has_boxes = visit(tree.child(0), sought, narrow);
    has_boxes |= visit(tree.child(1), sought, narrow);
  }
  if (!has_boxes) whole.sides[0] = kInfinity;
  return has_boxes;
}

}  // namespace driveops
