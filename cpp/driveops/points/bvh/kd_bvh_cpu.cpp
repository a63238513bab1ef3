// A top-down BVH build by median splits, as for a k-d tree. Each range of points is split across its longest side, at a
// whole number of leaves or nodes near its middle. Splitting by count keeps the tree balanced despite outliers and
// ties.
#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "driveops/core/workers.h"
#include "driveops/points/bvh/kd_bvh.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Sorting costs about as much as this many linear scans of all points.
constexpr int64_t kMinSearchesToSort = 32;

template <class Real>
struct alignas(4 * sizeof(Real)) Record {
  Position<Real> position;
  RowFor<Real> row;
};

// Branchless Lomuto partition: moves those that `goes_first` to the front, and returns where they end.
template <class Real, class Test>
Record<Real>* partition(Record<Real>* begin, Record<Real>* end, int axis, const Test& goes_first) {
  Record<Real>* split_point = begin;
  for (Record<Real>* next = begin; next != end; ++next) {
    const bool moves = goes_first(next->position.at[axis]);
    const Record<Real> record = *next;
    *next = *split_point;
    *split_point = record;
    split_point += moves ? 1 : 0;
  }
  return split_point;
}

template <class Real>
DRIVEOPS_INLINE Real median(Real first, Real second, Real third) {
  return maximum(minimum(first, second), minimum(maximum(first, second), third));
}

// Leaves no record before `middle` with a greater coordinate than one from there on.
template <class Real>
void quickselect(Record<Real>* begin, Record<Real>* middle, Record<Real>* end, int axis) {
  uint64_t random_state = end - begin;  // pivots from fixed positions would alias with a lidar's rings
  while (begin < middle && middle < end) {
    const auto draw = [&] {
      random_state = (random_state * 6364136223846793005ULL) + 1442695040888963407ULL;
      return begin[(random_state >> 32) * (end - begin) >> 32].position.at[axis];
    };
    const auto draw_median = [&] { return median<Real>(draw(), draw(), draw()); };
    const Real pivot = end - begin > 128 ? median<Real>(draw_median(), draw_median(), draw_median()) : draw_median();
    Record<Real>* split_point = partition(begin, end, axis, [pivot](Real value) { return value < pivot; });
    if (split_point == begin) {  // the pivot is the minimum, so its equals are in place
      begin = partition(begin, end, axis, [pivot](Real value) { return value <= pivot; });
    } else {
      (split_point <= middle ? begin : end) = split_point;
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

  Sides low = Sides{} + kInf<Real>;
  Sides high = Sides{} - kInf<Real>;
};

// Returns where the second part begins, or the end if the range needs no further order.
template <class Real>
int64_t split(Record<Real>* records, Range range) {
  if (range.size() <= kBvhWidth) return range.end;
  Record<Real>* begin = records + range.begin;
  Record<Real>* end = records + range.end;
  const Extent<Real> extent(begin, end);
  const auto sides = extent.high - extent.low;
  const int axis = sides[0] >= maximum(sides[1], sides[2]) ? 0 : sides[1] >= sides[2] ? 1 : 2;
  if (sides[axis] == 0) {  // ties go to low rows, so a search should reach those first
    std::sort(begin, end, [](const Record<Real>& first, const Record<Real>& second) { return first.row < second.row; });
    return range.end;
  }
  const int unit_bits = (std::bit_width(static_cast<uint64_t>(range.size() - 1)) - 1) / kBvhBits * kBvhBits;
  const int64_t num_first = (((range.size() - 1) >> unit_bits) + 1) / 2 << unit_bits;
  quickselect(begin, begin + num_first, end, axis);
  return range.begin + num_first;
}

template <class Real>
void split_all(Record<Real>* records, Range range) {
  for (int64_t middle = split(records, range); middle != range.end; middle = split(records, range)) {
    split_all(records, {range.begin, middle});
    range.begin = middle;
  }
}

bool sorting_pays(const CloudRows& clouds, int64_t num_searches) {
  int64_t max_points = 0;  // all searches may be in the largest cloud
  for (int64_t cloud = 0; cloud < clouds.num_clouds; ++cloud) max_points = std::max(max_points, clouds[cloud].size());
  return std::min(num_searches, kMaxRows) * max_points >= kMinSearchesToSort * clouds.num_rows;
}

// Splits in rounds until there are ranges for all workers.
template <class Real>
void order(const Workers& workers, Record<Real>* records, const Range* clouds, int64_t num_clouds) {
  const int64_t min_ranges = workers.count() == 1 ? 1 : 4 * workers.count();
  const Scratch<Range> ranges(workers.context(), std::max(num_clouds, 2 * min_ranges));
  if (workers.context().is_planning()) return;
  std::memcpy(ranges.data(), clouds, num_clouds * sizeof(Range));
  int64_t count = num_clouds;
  for (; count < min_ranges; count *= 2) {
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
void set_child_bounds(Node<Real, kBvhWidth>& parent, int64_t slot, const Real (&low)[3][kBvhWidth],
                      const Real (&high)[3][kBvhWidth], const RowFor<Real>* rows) {
  for (int axis = 0; axis < 3; ++axis) {
    Vec<Real> min_value = broadcast(kInf<Real>);
    Vec<Real> min_negated = min_value;
    for_each_slot_vector<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
      min_value = minimum(min_value, load(low[axis] + first));
      min_negated = minimum(min_negated, -load(high[axis] + first));
    });
    parent.low[axis][slot] = reduce_min(min_value)[0];
    parent.high[axis][slot] = -reduce_min(min_negated)[0];
  }
  Mask<Real> min_row = load_rows<Real>(rows);
  for_each_slot_vector<Real>([&](int first)
                                 DRIVEOPS_INLINE_LAMBDA { min_row = minimum(min_row, load_rows<Real>(rows + first)); });
  parent.min_rows[slot] = reduce_min(min_row)[0];
}

template <class Real>
void clear(Node<Real, kBvhWidth>& node) {
  for (int slot = 0; slot < kBvhWidth; ++slot) {
    for (int axis = 0; axis < 3; ++axis) {
      node.low[axis][slot] = kInf<Real>;
      node.high[axis][slot] = -kInf<Real>;
    }
    node.min_rows[slot] = kSentinelRow;
  }
}

// A node of level 1 and its leaves, which overwrite `records` in place.
template <class Real>
void fill_leaves(const Record<Real>* records, int64_t count, Leaf<Real, kBvhWidth>* leaves,
                 Node<Real, kBvhWidth>& node) {
  constexpr Record<Real> kEmpty{{{kNaN<Real>, kNaN<Real>, kNaN<Real>}}, kSentinelRow};
  clear(node);
  for (int64_t child = 0; child < kBvhWidth && child * kBvhWidth < count; ++child) {
    Leaf<Real, kBvhWidth> leaf;
    for (int slot = 0; slot < kBvhWidth; ++slot) {
      const Record<Real> record = (child * kBvhWidth) + slot < count ? records[(child * kBvhWidth) + slot] : kEmpty;
      for (int axis = 0; axis < 3; ++axis) leaf.at[axis][slot] = record.position.at[axis];
      leaf.rows[slot] = record.row;
    }
    set_child_bounds(node, child, leaf.at, leaf.at, leaf.rows);
    std::memcpy(leaves + child, &leaf, sizeof(leaf));
  }
}

}  // namespace

template <class Real>
void build_kd_bvh(Context& context, const TensorView& points, const KdBvh<Real>& bvh, int64_t num_searches) {
  static_assert(sizeof(Leaf<Real, kBvhWidth>) == kBvhWidth * sizeof(Record<Real>));
  auto* records = reinterpret_cast<Record<Real>*>(bvh.leaves);
  const int64_t num_clouds = bvh.clouds.num_clouds;
  const int64_t num_columns = points.sizes[points.sizes.rank() - 1];
  const Workers workers(context, static_cast<double>(bvh.clouds.num_rows) * 100);

  const Scratch<Range> finite(context, num_clouds);  // each cloud's records
  workers.run(num_clouds, [&](int64_t cloud, int) {
    const Range rows = bvh.clouds[cloud];
    const int64_t begin = bvh.first_block(cloud, 0) * kBvhWidth;
    int64_t end = begin;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Position<Real> position = position_of(points.as<Real>(), num_columns, row);
      records[end] = {position, static_cast<RowFor<Real>>(row)};
      end += is_finite(position) ? 1 : 0;
    }
    finite[cloud] = {begin, end};
  });
  if (context.is_planning() || sorting_pays(bvh.clouds, num_searches))
    order(workers, records, finite.data(), num_clouds);

  workers.run(num_clouds, [&](int64_t cloud, int) {
    const CloudBvh<Real> tree(bvh, cloud);
    for (int64_t node = 0; node < bvh.num_blocks(cloud, 1); ++node) {
      const int64_t first = std::min(finite[cloud].begin + (node * kBvhWidth * kBvhWidth), finite[cloud].end);
      fill_leaves(records + first, finite[cloud].end - first, tree.leaves + (node * kBvhWidth), tree.nodes[1][node]);
    }
    for (int level = 2; level <= tree.root_level; ++level) {
      for (int64_t block = 0; block < bvh.num_blocks(cloud, level - 1); ++block) {
        const auto& child = tree.nodes[level - 1][block];
        auto& parent = tree.nodes[level][block / kBvhWidth];
        if (block % kBvhWidth == 0) clear(parent);
        set_child_bounds(parent, block % kBvhWidth, child.low, child.high, child.min_rows);
      }
    }
  });
}

template void build_kd_bvh(Context&, const TensorView&, const KdBvh<float>&, int64_t);
template void build_kd_bvh(Context&, const TensorView&, const KdBvh<double>&, int64_t);

}  // namespace driveops::DRIVEOPS_ISA
