// A top-down BVH build by median splits, as for a k-d tree. Each range of points is split across its longest side, at a
// whole number of leaves or nodes near its middle. Splitting by count keeps the tree balanced despite outliers and
// ties.
#include <algorithm>
#include <bit>
#include <cstring>

#include "driveops/core/workers.h"
#include "driveops/points/bvh/kd_bvh.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Sorting costs about as much as this many linear scans of all points.
constexpr int64_t kMinSearchesToSort = 32;

// Up to so many keys, counting each one's rank is quicker than further rounds of quickselect.
constexpr int64_t kMaxRankedKeys = 32;

// Points as a structure of arrays: x, y, z and the bits of the row. The arrays are padded to whole leaves.
template <class Real>
struct Planes {
  static constexpr int kCount = 4;
  static constexpr int kRows = 3;

  DRIVEOPS_INLINE Real* operator[](int plane) const { return data + (plane * pitch); }
  [[nodiscard]] DRIVEOPS_INLINE Planes from(int64_t first) const { return {data + first, pitch}; }

  Real* data;
  int64_t pitch;
};

// A bit for each lane of a vector that starts `remaining` elements before the end.
template <class Real>
DRIVEOPS_INLINE unsigned lanes_below(int64_t remaining) {
  return (1U << minimum<int64_t>(remaining, kLanes<Real>)) - 1;
}

template <class Real>
DRIVEOPS_INLINE Real median(Real first, Real second, Real third) {
  return maximum(minimum(first, second), minimum(maximum(first, second), third));
}

template <class Real>
DRIVEOPS_INLINE Real side_length(const Real* keys, int64_t count) {
  Vec<Real> low = load(keys + count - kLanes<Real>);  // the last vector may overlap the one before
  Vec<Real> high = low;
  for (int64_t first = 0; first + kLanes<Real> < count; first += kLanes<Real>) {
    low = minimum(low, load(keys + first));
    high = maximum(high, load(keys + first));
  }
  return -reduce_min(-high)[0] - reduce_min(low)[0];
}

// The keys below `value` come first, and so many of those that equal it.
template <class Real>
struct Cut {
  Real value;
  int64_t num_ties;
};

template <class Real>
DRIVEOPS_INLINE Cut<Real> select_by_rank(const Real* keys, int64_t count, int64_t rank) {
  const auto wanted = static_cast<RowFor<Real>>(rank);
  Vec<Real> negated = broadcast(kInf<Real>);
  auto num_ties = splat<Mask<Real>>(wanted);
  for (int64_t first = 0; first < count; first += kLanes<Real>) {
    const Vec<Real> own = load(keys + first);
    auto spare = splat<Mask<Real>>(wanted);  // less the number of smaller keys
    for (int64_t other = 0; other < count; ++other) spare += broadcast(keys[other]) < own;
    const Mask<Real> fits = both(spare >= 0, lane_indices<Real>() < static_cast<RowFor<Real>>(count - first));
    negated = fits ? minimum(negated, -own) : negated;
    num_ties = fits ? minimum(num_ties, spare) : num_ties;
  }
  return {-reduce_min(negated)[0], reduce_min(num_ties)[0]};
}

// Quickselect on copies of the keys: the cut that `rank` of them come before.
template <class Real>
Cut<Real> select(const Real* keys, int64_t count, int64_t rank, Planes<Real> spare) {
  uint64_t random_state = count;  // pivots from fixed positions would alias with a lidar's rings
  for (int pair = 0; count > kMaxRankedKeys; pair ^= 2) {
    const auto draw = [&] {
      random_state = (random_state * 6364136223846793005ULL) + 1442695040888963407ULL;
      return keys[(random_state >> 32) * count >> 32];
    };
    const auto draw_median = [&] { return median<Real>(draw(), draw(), draw()); };
    const Real pivot = count > 256 ? median<Real>(draw_median(), draw_median(), draw_median()) : draw_median();
    Real* lower = spare[pair];
    Real* higher = spare[pair + 1];
    int64_t num_lower = 0;
    int64_t num_higher = 0;
    for (int64_t first = 0; first < count; first += kLanes<Real>) {
      const Vec<Real> own = load(keys + first);
      const unsigned lanes = lanes_below<Real>(count - first);
      num_lower += compress_store(lower + num_lower, own, movemask(own < pivot) & lanes);
      num_higher += compress_store(higher + num_higher, own, movemask(own > pivot) & lanes);
    }
    const bool is_lower = rank < num_lower;
    if (!is_lower && rank < count - num_higher) return {pivot, rank - num_lower};
    rank -= is_lower ? 0 : count - num_higher;
    keys = is_lower ? lower : higher;
    count = is_lower ? num_lower : num_higher;
  }
  return select_by_rank(keys, count, rank);
}

// It is stable, so rows ascend within each part. Ties go to low rows, and a search should reach those first.
template <class Real>
void partition(Planes<Real> points, int64_t count, int axis, Cut<Real> cut, Planes<Real> spare) {
  int64_t num_first = 0;
  int64_t num_second = 0;
  for (int64_t first = 0; first < count; first += kLanes<Real>) {
    const Vec<Real> keys = load(points[axis] + first);
    const unsigned lanes = lanes_below<Real>(count - first);
    unsigned goes_first = movemask(keys < cut.value) & lanes;
    if (cut.num_ties > 0) {
      for (unsigned ties = movemask(keys == cut.value) & lanes; ties != 0 && cut.num_ties > 0; ties &= ties - 1) {
        goes_first |= ties & -ties;
        --cut.num_ties;
      }
    }
    Vec<Real> own[Planes<Real>::kCount];
    for (int plane = 0; plane < Planes<Real>::kCount; ++plane) own[plane] = load(points[plane] + first);
    int moved = 0;
    for (int plane = 0; plane < Planes<Real>::kCount; ++plane) {
      moved = compress_store(points[plane] + num_first, own[plane], goes_first);
      compress_store(spare[plane] + num_second, own[plane], lanes ^ goes_first);
    }
    num_first += moved;
    num_second += kLanes<Real> - moved;
  }
  for (int64_t first = 0; first < count - num_first; first += kLanes<Real>) {
    for (int plane = 0; plane < Planes<Real>::kCount; ++plane)
      store(points[plane] + num_first + first, load(spare[plane] + first));
  }
}

// The points of all clouds, each at the slot that it would have in the leaves. Those are not written yet, so the leaves
// of a range serve as its scratch.
template <class Real>
struct Splitter {
  // Returns where the second part begins, or the end if the range needs no further order.
  [[nodiscard]] int64_t split(Range range) const {
    const int64_t count = range.size();
    if (count <= kBvhWidth) return range.end;
    const Planes<Real> own = points.from(range.begin);
    const Real sides[3] = {side_length(own[0], count), side_length(own[1], count), side_length(own[2], count)};
    const int axis = sides[0] >= maximum(sides[1], sides[2]) ? 0 : sides[1] >= sides[2] ? 1 : 2;
    if (sides[axis] == 0) return range.end;
    const int unit_bits = (std::bit_width(static_cast<uint64_t>(count - 1)) - 1) / kBvhBits * kBvhBits;
    const int64_t num_first = (((count - 1) >> unit_bits) + 1) / 2 << unit_bits;
    const Planes<Real> spare{reinterpret_cast<Real*>(leaves + (range.begin / kBvhWidth)), round_up(count, kBvhWidth)};
    partition(own, count, axis, select(own[axis], count, num_first, spare), spare);
    return range.begin + num_first;
  }

  void split_all(Range range) const {
    for (int64_t middle = split(range); middle != range.end; middle = split(range)) {
      split_all({range.begin, middle});
      range.begin = middle;
    }
  }

  Planes<Real> points;
  Leaf<Real, kBvhWidth>* leaves;
};

bool sorting_pays(const CloudRows& clouds, int64_t num_searches) {
  int64_t max_points = 0;  // all searches may be in the largest cloud
  for (int64_t cloud = 0; cloud < clouds.num_clouds; ++cloud) max_points = std::max(max_points, clouds[cloud].size());
  return std::min(num_searches, kMaxRows) * max_points >= kMinSearchesToSort * clouds.num_rows;
}

// Splits in rounds until there are ranges for all workers.
template <class Real>
void order(const Workers& workers, const Splitter<Real>& splitter, const Range* clouds, int64_t num_clouds) {
  const int64_t min_ranges = workers.count() == 1 ? 1 : 4 * workers.count();
  const Scratch<Range> ranges(workers.context(), std::max(num_clouds, 2 * min_ranges));
  if (workers.context().is_planning()) return;
  std::memcpy(ranges.data(), clouds, num_clouds * sizeof(Range));
  int64_t count = num_clouds;
  for (; count < min_ranges; count *= 2) {
    workers.run(count, [&](int64_t part, int) {
      const Range whole = ranges[part];
      const int64_t middle = splitter.split(whole);
      ranges[part] = {whole.begin, middle};
      ranges[count + part] = {middle, whole.end};
    });
  }
  workers.run(count, [&](int64_t part, int) { splitter.split_all(ranges[part]); });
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

// A node of level 1 and its leaves.
template <class Real>
void fill_leaves(Planes<Real> points, int64_t count, Leaf<Real, kBvhWidth>* leaves, Node<Real, kBvhWidth>& node) {
  clear(node);
  for (int64_t child = 0; child < kBvhWidth && child * kBvhWidth < count; ++child) {
    const Planes<Real> own = points.from(child * kBvhWidth);
    Leaf<Real, kBvhWidth>& leaf = leaves[child];
    for (int axis = 0; axis < 3; ++axis) std::memcpy(leaf.at[axis], own[axis], sizeof(leaf.at[axis]));
    std::memcpy(leaf.rows, own[Planes<Real>::kRows], sizeof(leaf.rows));
    for (int64_t slot = count - (child * kBvhWidth); slot < kBvhWidth; ++slot) {
      for (auto& along_axis : leaf.at) along_axis[slot] = kNaN<Real>;
      leaf.rows[slot] = kSentinelRow;
    }
    set_child_bounds(node, child, leaf.at, leaf.at, leaf.rows);
  }
}

}  // namespace

template <class Real>
void build_kd_bvh(Context& context, const TensorView& points, const KdBvh<Real>& bvh, int64_t num_searches) {
  static_assert(sizeof(Leaf<Real, kBvhWidth>) == Planes<Real>::kCount * kBvhWidth * sizeof(Real));
  const int64_t num_clouds = bvh.clouds.num_clouds;
  const int64_t num_columns = points.sizes[points.sizes.rank() - 1];
  const Workers workers(context, static_cast<double>(bvh.clouds.num_rows) * 50);

  const int64_t pitch = bvh.total_blocks(0) * kBvhWidth;
  const Scratch<Real> memory(context, Planes<Real>::kCount * pitch);
  const Planes<Real> planes{memory.data(), pitch};
  const Scratch<Range> finite(context, num_clouds);  // each cloud's points
  workers.run(num_clouds, [&](int64_t cloud, int) {
    const Range rows = bvh.clouds[cloud];
    const int64_t begin = bvh.first_block(cloud, 0) * kBvhWidth;
    int64_t end = begin;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Position<Real> position = position_of(points.as<Real>(), num_columns, row);
      for (int axis = 0; axis < 3; ++axis) planes[axis][end] = position.at[axis];
      planes[Planes<Real>::kRows][end] = reinterpret<Real>(static_cast<RowFor<Real>>(row));
      end += is_finite(position) ? 1 : 0;
    }
    finite[cloud] = {begin, end};
  });
  if (context.is_planning() || sorting_pays(bvh.clouds, num_searches))
    order(workers, Splitter<Real>{planes, bvh.leaves}, finite.data(), num_clouds);

  const int64_t parts = ceil_div(workers.count(), std::max<int64_t>(num_clouds, 1));  // of each cloud
  workers.run(num_clouds * parts, [&](int64_t task, int) {
    const int64_t cloud = task / parts;
    const CloudBvh<Real> tree(bvh, cloud);
    const int64_t end = tree.num_lowest_nodes * ((task % parts) + 1) / parts;
    for (int64_t node = tree.num_lowest_nodes * (task % parts) / parts; node < end; ++node) {
      const int64_t first = std::min(finite[cloud].begin + (node * kBvhWidth * kBvhWidth), finite[cloud].end);
      fill_leaves(planes.from(first), finite[cloud].end - first, tree.leaves + (node * kBvhWidth), tree.nodes[1][node]);
    }
  });
  Workers(context, static_cast<double>(bvh.total_blocks(1)) * 100).run(num_clouds, [&](int64_t cloud, int) {
    const CloudBvh<Real> tree(bvh, cloud);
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
