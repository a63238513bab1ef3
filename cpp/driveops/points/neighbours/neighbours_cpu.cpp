// Branch-and-bound top-k search in a BVH. Each query traverses its cloud's BVH depth first, the best child first, and
// prunes what cannot beat its k-th point. Listing pairs counts, scans the counts, and searches again to write.
#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/workers.h"
#include "driveops/points/neighbours/all_pairs.h"
#include "driveops/points/neighbours/extra_columns.h"
#include "driveops/points/neighbours/kernels.h"
#include "driveops/points/neighbours/nearest_scan.h"
#include "driveops/points/neighbours/top_k.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Up to so many points, a search by index is faster by a linear scan of the leaves in input order, without a sort.
constexpr int64_t kMaxScannedPoints = 64 * kLanes<float>;

// A plan is for the sorted BVH, which takes more scratch.
bool prefers_linear_scan(const Context& context, const SearchProblem& problem) {
  const Clouds& clouds = problem.inputs.points;
  if (problem.kind == RegionKind::kNearest || context.is_planning()) return false;
  if (!clouds.counts) return clouds.most_points() <= kMaxScannedPoints;
  for (int64_t cloud = 0; cloud < clouds.num_clouds(); ++cloud) {
    if (clouds.counts->integer_at({cloud}) > kMaxScannedPoints) return false;
  }
  return true;
}

template <class Real>
struct Search : BasicSearch<Real, DenseTensor, CloudTable, OwnedBvh<Real>, project_to_bvh_columns<Real>> {
  Search(Context& context, const SearchProblem& problem, bool is_linear_scan)
      : Search::BasicSearch(context, problem, is_linear_scan),
        is_linear_scan(is_linear_scan),
        full_leaves(context, this->bvh(), this->queries()) {}

  bool is_linear_scan;
  FullLeaves<Real> full_leaves;
};

template <class Real, class Region, class TopK>
class Traversal {
 public:
  DRIVEOPS_INLINE Traversal(const Search<Real>& search, const CloudBvh<Real>& tree, const Region& region, TopK& top_k)
      : full_leaves_(search.full_leaves), tree_(tree), region_(region), top_k_(top_k) {}

  DRIVEOPS_INLINE void descend() {
    if (region_.is_valid()) visit_node(tree_.root_level, 0);
  }

  // Through the leaves in storage order.
  DRIVEOPS_INLINE void linear_scan() {
    if (!region_.is_valid()) return;
    for (int64_t index = 0; index < tree_.num_lowest_nodes; ++index) {
      const Node<Real, kBvhWidth>& node = tree_.nodes[1][index];
      unsigned children = 0;
      for_each_slot_vector<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
        children |= movemask(region_.key(load_boxes(node, first)) == 0) << first;
      });
      for (; children != 0; children &= children - 1) {
        if (top_k_.threshold().key == 0) return;  // it is full
        visit_leaf(tree_.leaves[(index * kBvhWidth) + std::countr_zero(children)]);
      }
    }
  }

 private:
  static constexpr RowFor<Real> kNever = std::numeric_limits<RowFor<Real>>::max();

  [[nodiscard]] DRIVEOPS_INLINE Mask<Real> beats_threshold(Vec<Real> keys, Mask<Real> rows) const {
    const Candidate<Real> threshold = top_k_.threshold();
    return precedes(keys, rows, broadcast(threshold.key), splat<Mask<Real>>(threshold.row));
  }

  [[nodiscard]] DRIVEOPS_INLINE Vec<Real> keys_of(const Leaf<Real, kBvhWidth>& leaf, int first) const {
    if constexpr (Region::kKeysAreLowerBounds) {
      return full_leaves_.keys(region_, leaf, first);
    } else {
      return region_.key(load_positions(leaf.at, first));
    }
  }

  // Returns whether it had a candidate.
  DRIVEOPS_INLINE bool visit_leaf(const Leaf<Real, kBvhWidth>& leaf) {
    alignas(kVectorBytes) Real keys[kBvhWidth];
    unsigned slots = 0;
    for_each_slot_vector<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
      const Vec<Real> own = keys_of(leaf, first);
      store(keys + first, own);
      slots |= movemask(beats_threshold(own, load_rows<Real>(leaf.rows + first))) << first;
    });
    if constexpr (Region::kAllowsExtraColumns) {
      if (region_.has_extra_columns() && slots != 0) slots &= full_leaves_.confirmed(region_, leaf);
    }
    if (Region::kSortsByDistance && slots == 0) return false;
    top_k_.add(keys, leaf.rows, slots);
    return slots != 0;
  }

  void visit_node(int level, int64_t index) {
    const Node<Real, kBvhWidth>& node = tree_.nodes[level][index];
    Vec<Real> keys[kBvhWidth / kLanes<Real>];
    Mask<Real> visit_order[kBvhWidth / kLanes<Real>];  // the minimum goes next; its low bits are its slot
    for_each_slot_vector<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
      const Vec<Real> own = keys[first / kLanes<Real>] = region_.key(load_boxes(node, first));
      const Mask<Real> priority =
          Region::kSortsByDistance ? reinterpret<Mask<Real>>(own) : load_rows<Real>(node.min_rows + first) >> 1;
      visit_order[first / kLanes<Real>] = (priority & -kBvhWidth) | (lane_indices<Real>() + first);
    });
    RowFor<Real> last = -1;
    const auto is_pending = [&](int first) DRIVEOPS_INLINE_LAMBDA {
      return both(visit_order[first / kLanes<Real>] > last,
                  beats_threshold(keys[first / kLanes<Real>], load_rows<Real>(node.min_rows + first)));
    };
    while (true) {
      auto next = splat<Mask<Real>>(kNever);
      for_each_slot_vector<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
        next = is_pending(first) ? minimum(next, visit_order[first / kLanes<Real>]) : next;
      });
      if (movemask(next != kNever) == 0) return;
      last = reduce_min(next)[0];
      const int64_t child = (index * kBvhWidth) + (last & (kBvhWidth - 1));
      if (level > 1) {
        visit_node(level - 1, child);
      } else if (!visit_leaf(tree_.leaves[child]) && Region::kSortsByDistance) {
        break;
      }
    }
    // The best leaf gave nothing, so ordering the rest would cost more than reading them. Where boxes prune nothing, as
    // from the centre of a sphere, that makes the search a linear scan.
    unsigned children = 0;
    for_each_slot_vector<Real>([&](int first)
                                   DRIVEOPS_INLINE_LAMBDA { children |= movemask(is_pending(first)) << first; });
    for (; children != 0; children &= children - 1)
      visit_leaf(tree_.leaves[(index * kBvhWidth) + std::countr_zero(children)]);
  }

  const FullLeaves<Real>& full_leaves_;
  const CloudBvh<Real>& tree_;
  const Region region_;
  TopK& top_k_;
};

// Calls `body(query, cloud, tree, worker)` for each query.
template <class Real, class Body>
void for_each_query(const Workers& workers, const Search<Real>& search, const Body& body) {
  const CloudRows& queries = search.query_rows();
  workers.run_ranges(queries.num_rows, [&](Range part, int worker) {
    for (int64_t cloud = queries.cloud_of(part.begin); part.size() > 0; ++cloud) {
      const CloudBvh<Real> tree(search.bvh(), cloud);
      for (const int64_t end = std::min(part.end, queries.start(cloud + 1)); part.begin < end; ++part.begin)
        body(part.begin, cloud, tree, worker);
    }
  });
}

template <class Real>
Workers workers_for(Context& context, const Search<Real>& search, int64_t k) {
  return {context, static_cast<double>(search.query_rows().num_rows) * (500 + (50 * static_cast<double>(k)))};
}

// Calls `write(query, cloud, top_k, count)` with each query's first k points, of which the last may be missing.
template <class Region, class Real, class Write>
void for_each_top_k(const Workers& workers, const Search<Real>& search, int64_t max_count, const Write& write) {
  const CloudRows clouds = search.bvh().clouds;
  const int64_t k = clamp_value(max_count, 1, std::max<int64_t>(clouds.step, 1));
  const bool is_planning = workers.context().is_planning();
  if constexpr (!Region::kSortsByDistance) {
    const PerWorker<RowFor<Real>> lists(workers, search.is_linear_scan || is_planning ? k + kBvhWidth : 0);
    if (search.is_linear_scan) {
      return for_each_query(workers, search, [&](int64_t query, int64_t cloud, const CloudBvh<Real>& tree, int worker) {
        FirstK<Real> list(k, lists[worker]);
        Traversal(search, tree, Region(search.queries(), query), list).linear_scan();
        write(query, cloud, list, list.finish());
      });
    }
  }
  using Large = std::conditional_t<Region::kSortsByDistance, BufferedTopK<Real>, BitmapTopK<Real>>;
  const bool is_small = k <= InsertionTopK<Real>::kCapacity / (Region::kSortsByDistance ? 1 : 4);
  const int64_t capacity = is_small ? 0 : Large::memory_for(k, clouds.step);
  const PerWorker<typename Large::Element> memory(workers, capacity);
  if (is_planning) return;
  for (int worker = 0; worker < workers.count(); ++worker) {
    for (int64_t slot = 0; slot < capacity; ++slot) memory[worker][slot] = {};
  }
  for_each_query(workers, search, [&](int64_t query, int64_t cloud, const CloudBvh<Real>& tree, int worker) {
    const auto run = [&](auto&& top_k) DRIVEOPS_INLINE_LAMBDA {
      Traversal(search, tree, Region(search.queries(), query), top_k).descend();
      write(query, cloud, top_k, top_k.finish());
    };
    if (is_small) {
      run(InsertionTopK<Real>(k));
    } else {
      run(Large(k, clouds[cloud], memory[worker]));
    }
  });
}

template <class Real, class Region>
void search_neighbours(Context& context, const SearchProblem& problem, const NearestPoints& results) {
  const bool can_scan =
      Region::kSortsByDistance && !Region::kKeysAreLowerBounds && problem.k <= NearestScan<Real>::kMaxK;
  if (can_scan && !context.is_planning()) {  // its scratch is a part of a Search's
    if (const NearestScan<Real> scan(context, problem); scan.beats_a_bvh()) return scan.run(results);
  }
  const Search<Real> search(context, problem, prefers_linear_scan(context, problem));
  const CloudRows clouds = search.bvh().clouds;
  const int64_t k = problem.k;
  const auto write = [&](int64_t query, int64_t cloud, const auto& found, int64_t count) DRIVEOPS_INLINE_LAMBDA {
    int64_t* indices = results.indices.as<int64_t>() + (query * k);
    const int64_t shift = clouds.index_of(cloud, 0);
    const int64_t filler = Region::kSortsByDistance || count == 0 ? -1 : clouds.index_of(cloud, found[0].row);
    for (int64_t slot = 0; slot < count; ++slot) indices[slot] = found[slot].row < 0 ? filler : found[slot].row + shift;
    for (int64_t slot = count; slot < k; ++slot) indices[slot] = filler;
    if constexpr (Region::kSortsByDistance) {
      Real* distances = results.squared_distances.as<Real>() + (query * k);
      for (int64_t slot = 0; slot < count; ++slot) distances[slot] = found[slot].key;
      for (int64_t slot = count; slot < k; ++slot) distances[slot] = kInf<Real>;
    }
  };
  for_each_top_k<Region>(workers_for(context, search, k), search, k, write);
}

// Turns the counts from `starts[1]` on into offsets, and returns the largest count.
int64_t accumulate_counts(int64_t* starts, int64_t num_queries) {
  int64_t max_count = starts[0] = 0;
  for (int64_t query = 0; query < num_queries; ++query) {
    max_count = std::max(max_count, starts[query + 1]);
    starts[query + 1] += starts[query];
  }
  return max_count;
}

template <class Real, class Region>
TensorView list_pairs(Context& context, const SearchProblem& problem, int64_t num_pairs) {
  const Search<Real> search(context, problem, prefers_linear_scan(context, problem));
  const int64_t num_queries = search.query_rows().num_rows;
  const Workers workers = workers_for(context, search, 16);
  const Scratch<int64_t> starts(context, num_queries + 1);
  for_each_query(workers, search, [&](int64_t query, int64_t, const CloudBvh<Real>& tree, int) {
    HitCounter<Real> counter{problem.k};
    Traversal traversal(search, tree, Region(search.queries(), query), counter);
    search.is_linear_scan ? traversal.linear_scan() : traversal.descend();
    starts[query + 1] = counter.count;
  });
  const bool is_planning = context.is_planning();
  const int64_t max_count = is_planning ? most_neighbours(problem) : accumulate_counts(starts.data(), num_queries);
  const int64_t num_found = is_planning ? num_queries * max_count : starts[num_queries];

  const TensorView pairs = new_output(context, DType::kInt64, {2, std::max(num_pairs, num_found)});
  if (pairs.numel() == 0) return pairs;
  auto* queries = pairs.as<int64_t>();
  int64_t* points = queries + pairs.sizes[1];
  for (int64_t pair = num_found; pair < num_pairs && !is_planning; ++pair) queries[pair] = points[pair] = -1;
  for_each_top_k<Region>(workers, search, max_count, [&](int64_t query, int64_t, const auto& found, int64_t) {
    const Range own{starts[query], starts[query + 1]};
    for (int64_t pair = own.begin; pair < own.end; ++pair) {
      queries[pair] = query;
      points[pair] = found[pair - own.begin].row;
    }
  });
  return pairs;
}

}  // namespace

void find_neighbours_cpu(Context& context, const SearchProblem& problem, const NearestPoints& results) {
  if (tests_all_pairs(problem)) return find_nearest_of_all_pairs(context, problem, results);
  dispatch_region(problem,
                  [&]<class Real, class Region>() { search_neighbours<Real, Region>(context, problem, results); });
}

void radius_pairs_cpu(Context& context, const SearchProblem& problem, int64_t num_pairs, TensorView& pairs) {
  dispatch_pair_region(
      problem, [&]<class Real, class Region>() { pairs = list_pairs<Real, Region>(context, problem, num_pairs); });
}

}  // namespace driveops::DRIVEOPS_ISA
