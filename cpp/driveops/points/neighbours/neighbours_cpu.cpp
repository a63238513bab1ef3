// Each query walks its cloud's tree, the most promising child first, and skips what cannot beat its k-th point.
#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/workers.h"
#include "driveops/points/neighbours/kernels.h"
#include "driveops/points/neighbours/selections.h"
#include "driveops/points/neighbours/wide_points.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Up to so many points, a ball or a cylinder is quicker through all leaves in the given order, which needs no sorting.
constexpr int64_t kMostScannedPoints = 64 * kLanes<float>;

bool suits_scanning(const SearchProblem& problem) {
  const Clouds& clouds = problem.inputs.points;
  if (problem.kind == RegionKind::kNearest) return false;
  if (!clouds.counts) return clouds.most_points() <= kMostScannedPoints;
  for (int64_t cloud = 0; cloud < clouds.num_clouds(); ++cloud) {
    if (clouds.counts->integer_at({cloud}) > kMostScannedPoints) return false;
  }
  return true;
}

template <class Real>
struct Search : BasicSearch<Real, DenseTensor, CloudTable, OwnedForest<Real>, keep_tree_columns<Real>> {
  Search(Context& context, const SearchProblem& problem, bool scans)
      : Search::BasicSearch(context, problem, scans),
        scans(scans),
        wide_leaves(context, this->forest(), this->queries()) {}

  bool scans;
  WideLeaves<Real> wide_leaves;
};

template <class Real, class Region, class Selection>
class Walk {
 public:
  DRIVEOPS_INLINE Walk(const Search<Real>& search, const Tree<Real>& tree, const Region& region, Selection& selection)
      : wide_leaves_(search.wide_leaves), tree_(tree), region_(region), selection_(selection) {}

  DRIVEOPS_INLINE void descend() {
    if (region_.is_valid()) visit_node(tree_.root_level, 0);
  }

  // Through the leaves in their order.
  DRIVEOPS_INLINE void scan() {
    if (!region_.is_valid()) return;
    for (int64_t index = 0; index < tree_.num_lowest_nodes; ++index) {
      const Node<Real, kTreeWidth>& node = tree_.nodes[1][index];
      unsigned children = 0;
      for_each_part<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
        children |= set_lanes(region_.rank(load_boxes(node, first)) == 0) << first;
      });
      for (; children != 0; children &= children - 1) {
        if (selection_.bound().rank == 0) return;  // it is full
        visit_leaf(tree_.leaves[(index * kTreeWidth) + std::countr_zero(children)]);
      }
    }
  }

 private:
  static constexpr RowFor<Real> kNever = std::numeric_limits<RowFor<Real>>::max();

  [[nodiscard]] DRIVEOPS_INLINE Mask<Real> can_matter(Vec<Real> ranks, Mask<Real> rows) const {
    const Candidate<Real> bound = selection_.bound();
    return precedes(ranks, rows, broadcast(bound.rank), splat<Mask<Real>>(bound.row));
  }

  // Returns whether it had a candidate.
  DRIVEOPS_INLINE bool visit_leaf(const Leaf<Real, kTreeWidth>& leaf) {
    alignas(kVectorBytes) Real ranks[kTreeWidth];
    unsigned places = 0;
    for_each_part<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
      const Vec<Real> own = region_.rank(load_positions(leaf.at, first));
      store(ranks + first, own);
      places |= set_lanes(can_matter(own, load_rows<Real>(leaf.rows + first))) << first;
    });
    if constexpr (Region::kTakesMoreColumns) {
      if (region_.has_more_columns() && places != 0) places &= wide_leaves_.confirmed(region_, leaf);
    }
    if (Region::kRanksByDistance && places == 0) return false;
    selection_.add(ranks, leaf.rows, places);
    return places != 0;
  }

  void visit_node(int level, int64_t index) {
    const Node<Real, kTreeWidth>& node = tree_.nodes[level][index];
    Vec<Real> ranks[kTreeWidth / kLanes<Real>];
    Mask<Real> turns[kTreeWidth / kLanes<Real>];  // the least goes next, and its low bits are its place
    for_each_part<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
      const Vec<Real> own = ranks[first / kLanes<Real>] = region_.rank(load_boxes(node, first));
      const Mask<Real> promise =
          Region::kRanksByDistance ? reinterpret<Mask<Real>>(own) : load_rows<Real>(node.first_rows + first) >> 1;
      turns[first / kLanes<Real>] = (promise & -kTreeWidth) | (lane_numbers<Real>() + first);
    });
    RowFor<Real> last = -1;
    const auto waits = [&](int first) DRIVEOPS_INLINE_LAMBDA {
      return both(turns[first / kLanes<Real>] > last,
                  can_matter(ranks[first / kLanes<Real>], load_rows<Real>(node.first_rows + first)));
    };
    while (true) {
      auto next = splat<Mask<Real>>(kNever);
      for_each_part<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
        next = waits(first) ? minimum(next, turns[first / kLanes<Real>]) : next;
      });
      if (set_lanes(next != kNever) == 0) return;
      last = least_lane(next)[0];
      const int64_t child = (index * kTreeWidth) + (last & (kTreeWidth - 1));
      if (level > 1) {
        visit_node(level - 1, child);
      } else if (!visit_leaf(tree_.leaves[child]) && Region::kRanksByDistance) {
        break;
      }
    }
    // The most promising leaf gave nothing, so putting the rest in order would cost more than reading them. Where
    // boxes rule nothing out, as from the centre of a sphere, that makes the search a plain pass over the points.
    unsigned children = 0;
    for_each_part<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA { children |= set_lanes(waits(first)) << first; });
    for (; children != 0; children &= children - 1)
      visit_leaf(tree_.leaves[(index * kTreeWidth) + std::countr_zero(children)]);
  }

  const WideLeaves<Real>& wide_leaves_;
  const Tree<Real>& tree_;
  const Region region_;
  Selection& selection_;
};

// Calls `body(query, cloud, tree, worker)` for each query.
template <class Real, class Body>
void for_each_query(const Workers& workers, const Search<Real>& search, const Body& body) {
  const CloudRows& queries = search.query_rows();
  workers.run_ranges(queries.num_rows, [&](Range part, int worker) {
    for (int64_t cloud = queries.cloud_of(part.begin); part.size() > 0; ++cloud) {
      const Tree<Real> tree(search.forest(), cloud);
      for (const int64_t end = std::min(part.end, queries.start(cloud + 1)); part.begin < end; ++part.begin)
        body(part.begin, cloud, tree, worker);
    }
  });
}

template <class Real>
Workers workers_for(Context& context, const Search<Real>& search, int64_t k) {
  return {context, static_cast<double>(search.query_rows().num_rows) * (500 + (50 * static_cast<double>(k)))};
}

// Calls `write(query, cloud, selection, count)` with each query's first k points, of which the last may be missing.
template <class Region, class Real, class Write>
void select(const Workers& workers, const Search<Real>& search, int64_t most, const Write& write) {
  const CloudRows clouds = search.forest().clouds;
  const int64_t k = clamp_value(most, 1, std::max<int64_t>(clouds.step, 1));
  if constexpr (!Region::kRanksByDistance) {
    if (search.scans) {
      const PerWorker<RowFor<Real>> lists(workers, k + kTreeWidth);
      return for_each_query(workers, search, [&](int64_t query, int64_t cloud, const Tree<Real>& tree, int worker) {
        RowList<Real> list(k, lists[worker]);
        Walk(search, tree, Region(search.queries(), query), list).scan();
        write(query, cloud, list, list.finish());
      });
    }
  }
  using Large = std::conditional_t<Region::kRanksByDistance, Pile<Real>, RowBits<Real>>;
  const bool is_small = k <= SortedVectors<Real>::kCapacity / (Region::kRanksByDistance ? 1 : 4);
  const int64_t room = is_small ? 0 : Large::memory_for(k, clouds.step);
  const PerWorker<typename Large::Element> memory(workers, room);
  for (int worker = 0; worker < workers.count(); ++worker) {
    for (int64_t place = 0; place < room; ++place) memory[worker][place] = {};
  }
  for_each_query(workers, search, [&](int64_t query, int64_t cloud, const Tree<Real>& tree, int worker) {
    const auto run = [&](auto&& selection) DRIVEOPS_INLINE_LAMBDA {
      Walk(search, tree, Region(search.queries(), query), selection).descend();
      write(query, cloud, selection, selection.finish());
    };
    if (is_small) {
      run(SortedVectors<Real>(k));
    } else {
      run(Large(k, clouds[cloud], memory[worker]));
    }
  });
}

template <class Real, class Region>
void find(Context& context, const SearchProblem& problem, const NearestPoints& results) {
  const Search<Real> search(context, problem, suits_scanning(problem));
  const CloudRows clouds = search.forest().clouds;
  const int64_t k = problem.k;
  const auto write = [&](int64_t query, int64_t cloud, const auto& found, int64_t count) DRIVEOPS_INLINE_LAMBDA {
    int64_t* indices = results.indices.as<int64_t>() + (query * k);
    const int64_t shift = clouds.index_of(cloud, 0);
    const int64_t filler = Region::kRanksByDistance || count == 0 ? -1 : clouds.index_of(cloud, found[0].row);
    for (int64_t place = 0; place < count; ++place)
      indices[place] = found[place].row < 0 ? filler : found[place].row + shift;
    for (int64_t place = count; place < k; ++place) indices[place] = filler;
    if constexpr (Region::kRanksByDistance) {
      Real* distances = results.squared_distances.as<Real>() + (query * k);
      for (int64_t place = 0; place < count; ++place) distances[place] = found[place].rank;
      for (int64_t place = count; place < k; ++place) distances[place] = kInfinite<Real>;
    }
  };
  select<Region>(workers_for(context, search, k), search, k, write);
}

template <class Real>
TensorView list_pairs(Context& context, const SearchProblem& problem, int64_t num_pairs) {
  const Search<Real> search(context, problem, suits_scanning(problem));
  const int64_t num_queries = search.query_rows().num_rows;
  const Workers workers = workers_for(context, search, 16);
  const Scratch<int64_t> starts(context, num_queries + 1);
  for_each_query(workers, search, [&](int64_t query, int64_t, const Tree<Real>& tree, int) {
    Tally<Real> tally{problem.k};
    Walk walk(search, tree, Ball<Real>(search.queries(), query), tally);
    search.scans ? walk.scan() : walk.descend();
    starts[query + 1] = tally.count;
  });
  int64_t most = starts[0] = 0;
  for (int64_t query = 0; query < num_queries; ++query) {
    most = std::max(most, starts[query + 1]);
    starts[query + 1] += starts[query];
  }

  const TensorView pairs = new_output(context, DType::kInt64, {2, std::max(num_pairs, starts[num_queries])});
  if (pairs.numel() == 0) return pairs;
  auto* queries = pairs.as<int64_t>();
  int64_t* points = queries + pairs.sizes[1];
  for (int64_t pair = starts[num_queries]; pair < num_pairs; ++pair) queries[pair] = points[pair] = -1;
  select<Ball<Real>>(workers, search, most, [&](int64_t query, int64_t, const auto& found, int64_t) {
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
  dispatch_region(problem, [&]<class Real, class Region>() { find<Real, Region>(context, problem, results); });
}

void radius_pairs_cpu(Context& context, const SearchProblem& problem, int64_t num_pairs, TensorView& pairs) {
  dispatch_real(problem.real, [&]<class Real>() { pairs = list_pairs<Real>(context, problem, num_pairs); });
}

}  // namespace driveops::DRIVEOPS_ISA
