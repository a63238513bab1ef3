// Each range of points is split across its longest side, at a whole number of leaves or nodes near its middle. Splits
// by rank keep the tree as good beside far outliers and among duplicates.
#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "driveops/core/workers.h"
#include "driveops/points/tree/kd_forest.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Ordering costs about as much as this many searches through all points.
constexpr int64_t kSearchesThatRepayOrdering = 32;

template <class Real>
struct alignas(4 * sizeof(Real)) Record {
  Position<Real> position;
  RowFor<Real> row;
};

// Moves those that `goes_first` to the front, without a branch, and returns where they end.
template <class Real, class Test>
Record<Real>* partition(Record<Real>* begin, Record<Real>* end, int axis, const Test& goes_first) {
  Record<Real>* border = begin;
  for (Record<Real>* next = begin; next != end; ++next) {
    const bool moves = goes_first(next->position.at[axis]);
    const Record<Real> record = *next;
    *next = *border;
    *border = record;
    border += moves ? 1 : 0;
  }
  return border;
}

template <class Real>
DRIVEOPS_INLINE Real median(Real first, Real second, Real third) {
  return maximum(minimum(first, second), minimum(maximum(first, second), third));
}

// Leaves no record before `middle` with a greater coordinate than one from there on.
template <class Real>
void select(Record<Real>* begin, Record<Real>* middle, Record<Real>* end, int axis) {
  uint64_t chance = end - begin;  // pivots from fixed places would fall in step with a sensor's rings
  while (begin < middle && middle < end) {
    const auto draw = [&] {
      chance = (chance * 6364136223846793005ULL) + 1442695040888963407ULL;
      return begin[(chance >> 32) * (end - begin) >> 32].position.at[axis];
    };
    const auto draw_median = [&] { return median<Real>(draw(), draw(), draw()); };
    const Real pivot = end - begin > 128 ? median<Real>(draw_median(), draw_median(), draw_median()) : draw_median();
    Record<Real>* border = partition(begin, end, axis, [pivot](Real value) { return value < pivot; });
    if (border == begin) {  // the pivot is the least, so its equals are in place
      begin = partition(begin, end, axis, [pivot](Real value) { return value <= pivot; });
    } else {
      (border <= middle ? begin : end) = border;
    }
  }
}

// Along x, y and z. The fourth lane is unused.
template <class Real>
struct Extent {
  using Sides = VectorOf<Real, 4>;

  DRIVEOPS_INLINE Extent(const Record<Real>* begin, const Record<Real>* end) {
    for (; begin != end; ++begin) {
      const Sides at{begin->position.at[0], begin->position.at[1], begin->position.at[2], 0};
      low = at < low ? at : low;
      high = at > high ? at : high;
    }
  }

  Sides low = Sides{} + kInfinite<Real>;
  Sides high = Sides{} - kInfinite<Real>;
};

// Returns where the second part begins, or the end if the range needs no further order.
template <class Real>
int64_t split(Record<Real>* records, Range range) {
  if (range.size() <= kTreeWidth) return range.end;
  Record<Real>* begin = records + range.begin;
  Record<Real>* end = records + range.end;
  const Extent<Real> extent(begin, end);
  const auto sides = extent.high - extent.low;
  const int axis = sides[0] >= maximum(sides[1], sides[2]) ? 0 : sides[1] >= sides[2] ? 1 : 2;
  if (sides[axis] == 0) {  // ties go to low rows, so a search is to meet those first
    std::sort(begin, end, [](const Record<Real>& first, const Record<Real>& second) { return first.row < second.row; });
    return range.end;
  }
  const int unit_bits = (std::bit_width(static_cast<uint64_t>(range.size() - 1)) - 1) / kTreeBits * kTreeBits;
  const int64_t num_first = (((range.size() - 1) >> unit_bits) + 1) / 2 << unit_bits;
  select(begin, begin + num_first, end, axis);
  return range.begin + num_first;
}

template <class Real>
void split_all(Record<Real>* records, Range range) {
  for (int64_t middle = split(records, range); middle != range.end; middle = split(records, range)) {
    split_all(records, {range.begin, middle});
    range.begin = middle;
  }
}

// Splits in rounds until there are ranges for all workers.
template <class Real>
void order(const Workers& workers, Record<Real>* records, const Range* clouds, int64_t num_clouds) {
  const int64_t enough = workers.count() == 1 ? 1 : 4 * workers.count();
  const Scratch<Range> ranges(workers.context(), std::max(num_clouds, 2 * enough));
  std::memcpy(ranges.data(), clouds, num_clouds * sizeof(Range));
  int64_t count = num_clouds;
  for (; count < enough; count *= 2) {
    workers.run(count, [&](int64_t part, int) {
      const Range whole = ranges[part];
      const int64_t middle = split(records, whole);
      ranges[part] = {whole.begin, middle};
      ranges[count + part] = {middle, whole.end};
    });
  }
  workers.run(count, [&](int64_t part, int) { split_all(records, ranges[part]); });
}

template <class Real>
void describe(Node<Real, kTreeWidth>& parent, int64_t place, const Real (&low)[3][kTreeWidth],
              const Real (&high)[3][kTreeWidth], const RowFor<Real>* rows) {
  for (int axis = 0; axis < 3; ++axis) {
    Vec<Real> least = broadcast(kInfinite<Real>);
    Vec<Real> least_negated = least;
    for_each_part<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
      least = minimum(least, load(low[axis] + first));
      least_negated = minimum(least_negated, -load(high[axis] + first));
    });
    parent.low[axis][place] = least_lane(least)[0];
    parent.high[axis][place] = -least_lane(least_negated)[0];
  }
  Mask<Real> first_row = load_rows<Real>(rows);
  for_each_part<Real>([&](int first)
                          DRIVEOPS_INLINE_LAMBDA { first_row = minimum(first_row, load_rows<Real>(rows + first)); });
  parent.first_rows[place] = least_lane(first_row)[0];
}

template <class Real>
void clear(Node<Real, kTreeWidth>& node) {
  for (int place = 0; place < kTreeWidth; ++place) {
    for (int axis = 0; axis < 3; ++axis) {
      node.low[axis][place] = kInfinite<Real>;
      node.high[axis][place] = -kInfinite<Real>;
    }
    node.first_rows[place] = kPastAllRows;
  }
}

// A node of level 1 and its leaves, which take the place of `records`.
template <class Real>
void fill_leaves(const Record<Real>* records, int64_t count, Leaf<Real, kTreeWidth>* leaves,
                 Node<Real, kTreeWidth>& node) {
  constexpr Record<Real> kAbsent{{{kNotANumber<Real>, kNotANumber<Real>, kNotANumber<Real>}}, kPastAllRows};
  clear(node);
  for (int64_t child = 0; child < kTreeWidth && child * kTreeWidth < count; ++child) {
    Leaf<Real, kTreeWidth> leaf;
    for (int place = 0; place < kTreeWidth; ++place) {
      const Record<Real> record =
          (child * kTreeWidth) + place < count ? records[(child * kTreeWidth) + place] : kAbsent;
      for (int axis = 0; axis < 3; ++axis) leaf.at[axis][place] = record.position.at[axis];
      leaf.rows[place] = record.row;
    }
    describe(node, child, leaf.at, leaf.at, leaf.rows);
    std::memcpy(leaves + child, &leaf, sizeof(leaf));
  }
}

}  // namespace

template <class Real>
void build_kd_forest(Context& context, const TensorView& points, const KdForest<Real>& forest, int64_t num_searches) {
  static_assert(sizeof(Leaf<Real, kTreeWidth>) == kTreeWidth * sizeof(Record<Real>));
  auto* records = reinterpret_cast<Record<Real>*>(forest.leaves);
  const int64_t num_clouds = forest.clouds.num_clouds;
  const int64_t num_columns = points.sizes[points.sizes.rank() - 1];
  const Workers workers(context, static_cast<double>(forest.clouds.num_rows) * 100);

  const Scratch<Range> finite(context, num_clouds);  // each cloud's records
  workers.run(num_clouds, [&](int64_t cloud, int) {
    const Range rows = forest.clouds[cloud];
    const int64_t begin = forest.first_slot(cloud, 0) * kTreeWidth;
    int64_t end = begin;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Position<Real> position = position_of(points.as<Real>(), num_columns, row);
      records[end] = {position, static_cast<RowFor<Real>>(row)};
      end += is_finite(position) ? 1 : 0;
    }
    finite[cloud] = {begin, end};
  });
  int64_t most_points = 0;  // all searches may be in the largest cloud
  for (int64_t cloud = 0; cloud < num_clouds; ++cloud) most_points = std::max(most_points, forest.clouds[cloud].size());
  if (std::min(num_searches, kMostRows) * most_points >= kSearchesThatRepayOrdering * forest.clouds.num_rows)
    order(workers, records, finite.data(), num_clouds);

  workers.run(num_clouds, [&](int64_t cloud, int) {
    const Tree<Real> tree(forest, cloud);
    for (int64_t node = 0; node < forest.num_blocks(cloud, 1); ++node) {
      const int64_t first = std::min(finite[cloud].begin + (node * kTreeWidth * kTreeWidth), finite[cloud].end);
      fill_leaves(records + first, finite[cloud].end - first, tree.leaves + (node * kTreeWidth), tree.nodes[1][node]);
    }
    for (int level = 2; level <= tree.root_level; ++level) {
      for (int64_t block = 0; block < forest.num_blocks(cloud, level - 1); ++block) {
        const auto& child = tree.nodes[level - 1][block];
        auto& parent = tree.nodes[level][block / kTreeWidth];
        if (block % kTreeWidth == 0) clear(parent);
        describe(parent, block % kTreeWidth, child.low, child.high, child.first_rows);
      }
    }
  });
}

template void build_kd_forest(Context&, const TensorView&, const KdForest<float>&, int64_t);
template void build_kd_forest(Context&, const TensorView&, const KdForest<double>&, int64_t);

}  // namespace driveops::DRIVEOPS_ISA
