// A warp per query walks its cloud's tree, the most promising child first.
#include <algorithm>
#include <bit>

#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/sort.cuh"
#include "driveops/core/cuda/tuning.cuh"
#include "driveops/points/neighbours/kernels.h"
#include "driveops/points/neighbours/tree_columns.cuh"
#include "driveops/points/neighbours/warp_selections.cuh"
#include "driveops/points/tree/morton_forest.cuh"

namespace driveops::gpu {
namespace {

template <class Real>
using Search = BasicSearch<Real, DenseTensor, CloudTable, OwnedForest<Real>, keep_tree_columns<Real>>;

template <class Real>
struct Task {
  MortonForest<Real> forest;
  CloudRows query_rows;
  Queries<Real> queries;
  int64_t k;
};

// The second launch bound: a walk needs up to 80 registers, or 128 in float64, and more with a pile.
template <class Real>
constexpr int kResidentWalks = sizeof(Real) == 8 ? 2 : 3;

// The child with the least goes first. Of boxes that are about as near it is the smallest: a wide one, such as one with
// a far point, holds many queries and has few points near them.
template <class Real>
__device__ __forceinline__ uint32_t promise_of(const Position<Real>& centre, const Box<Real>& box, Real rank) {
  constexpr Real kShareOfFurthest = 1.0 / 256;
  return std::bit_cast<uint32_t>(
      static_cast<float>(rank + (kShareOfFurthest * greatest_squared_distance(centre, box))));
}

template <class Region>
__device__ __forceinline__ bool is_confirmed(const Region& region, int64_t row) {
  if constexpr (Region::kTakesMoreColumns) {
    const auto* values = region.queries.points + (row * region.queries.num_columns);
    if (region.has_more_columns()) return region.confirms([values](int64_t column) { return values[column]; });
  }
  return true;
}

// There is no stack: lane `level` remembers which children of that level's node are left.
template <class Region, class Real, class Selection>
__device__ __forceinline__ void walk(const Task<Real>& task, int64_t query, int64_t cloud, Selection& selection) {
  const Region region(task.queries, query);
  if (!region.is_valid() || query >= task.query_rows.start(cloud + 1)) return;
  const int root_level = task.forest.root_level(cloud);
  const auto* leaves = task.forest.leaves + task.forest.first_slot(cloud, 0);
  unsigned left = kWholeWarp;
  unsigned remembered = 0;
  int index = 0;
  for (int level = root_level; level <= root_level;) {
    const auto& node = task.forest.nodes[task.forest.first_node(cloud, level) + index];
    const Box<Real> box = box_at(node, lane_index());
    const Candidate<Real> child{region.rank(box), static_cast<int32_t>(node.first_rows[lane_index()])};
    const uint32_t promise = Region::kRanksByDistance ? promise_of(region.centre, box, child.rank) : child.row;
    const uint32_t turn = (promise & ~31U) | lane_index();
    int place = -1;
    while (place < 0) {
      const bool waits = ((left >> lane_index()) & 1) != 0 && child.precedes(selection.bound());
      left = __ballot_sync(kWholeWarp, waits);
      if (left == 0) break;
      place = (left & (left - 1)) == 0 ? first_lane(left) : least_lane(waits ? turn : kNoKey) % kWarpSize;
      left ^= 1U << place;
      if (level > 1) break;
      const auto& leaf = leaves[(index * kWarpSize) + place];
      const Candidate<Real> point{region.rank(position_at(leaf.at, lane_index())),
                                  static_cast<int32_t>(leaf.rows[lane_index()])};
      selection.add(point, point.precedes(selection.bound()) && is_confirmed(region, point.row));
      place = -1;
    }
    if (place >= 0) {
      if (lane_index() == level) remembered = left;
      left = kWholeWarp;
      index = (index * kWarpSize) + place;
      --level;
    } else {
      left = __shfl_sync(kWholeWarp, remembered, ++level);
      index /= kWarpSize;
    }
  }
}

// The memory of all queries' piles.
template <class Real>
struct Piles {
  int64_t capacity;
  int32_t* rows;  // [queries, capacity]
  Real* ranks;    // the same, or null for a ball or a cylinder
};

template <class Real, class Region, bool kPiles>
__global__ void __launch_bounds__(kBlockSize, kResidentWalks<Real> - (kPiles ? 1 : 0))
    find(Task<Real> task, Piles<Real> piles, int64_t* all_indices, Real* all_distances) {
  const int64_t query = warp_item();
  if (query >= task.query_rows.num_rows) return;
  const int64_t cloud = task.query_rows.cloud_of(query);
  int64_t* indices = all_indices + (query * task.k);
  Real* distances = Region::kRanksByDistance ? all_distances + (query * task.k) : nullptr;
  auto found = [&] {
    if constexpr (kPiles) {
      const int64_t first = query * piles.capacity;
      return Pile<Real, Region::kRanksByDistance>(task.k, piles.capacity, piles.rows + first,
                                                  Region::kRanksByDistance ? piles.ranks + first : nullptr);
    } else {
      return SortedLanes<Real>(task.k, indices, distances);
    }
  }();
  walk<Region>(task, query, cloud, found);
  found.finish();
  const bool has_bad_counts = task.forest.clouds.has_bad_counts() || task.query_rows.has_bad_counts();
  const int32_t filler = Region::kRanksByDistance ? -1 : __shfl_sync(kWholeWarp, found[lane_index()].row, 0);
  for (int64_t place = lane_index(); place < task.k; place += kWarpSize) {
    const Candidate<Real> own = found[place];
    indices[place] = task.forest.clouds.index_of(cloud, own.row < 0 ? filler : own.row);
    if (Region::kRanksByDistance) distances[place] = has_bad_counts ? kNotANumber<Real> : own.rank;
  }
}

// Also for one past the last query, where the running sum then leaves the total.
template <class Real>
__global__ void __launch_bounds__(kBlockSize, kResidentWalks<Real>) count_pairs(Task<Real> task, int64_t* counts) {
  const int64_t query = warp_item();
  if (query > task.query_rows.num_rows) return;
  Tally<Real> tally{task.k};
  if (query < task.query_rows.num_rows) walk<Ball<Real>>(task, query, task.query_rows.cloud_of(query), tally);
  if (lane_index() == 0) counts[query] = tally.count;
}

struct PairLists {
  const int64_t* starts;  // [queries + 1]
  int64_t padded_count;   // of each query, or 0
  int64_t most_inserted;
  int32_t* piles;    // [2 pairs], unless no query can have more than `most_inserted`
  int64_t* queries;  // [pairs]
  int64_t* points;   // [pairs]
};

// The places that a query leaves of its padded count come after all pairs, and it fills those too.
template <class Real>
__global__ void __launch_bounds__(kBlockSize, kResidentWalks<Real>) write_pairs(Task<Real> task, PairLists lists) {
  const int64_t query = warp_item();
  if (query >= task.query_rows.num_rows) return;
  const Range own{lists.starts[query], lists.starts[query + 1]};
  const int64_t first_spare = lists.starts[task.query_rows.num_rows] + (query * lists.padded_count) - own.begin;
  for (int64_t spare = lane_index(); spare < lists.padded_count - own.size(); spare += kWarpSize)
    lists.queries[first_spare + spare] = lists.points[first_spare + spare] = -1;
  const auto write = [&](auto found) {
    walk<Ball<Real>>(task, query, task.query_rows.cloud_of(query), found);
    found.finish();
    for (int64_t place = lane_index(); place < own.size(); place += kWarpSize) {
      lists.queries[own.begin + place] = query;
      lists.points[own.begin + place] = found[place].row;
    }
  };
  if (own.size() > lists.most_inserted) {
    write(Pile<Real, false>(own.size(), 2 * own.size(), lists.piles + (2 * own.begin), nullptr));
  } else if (own.size() > 0) {
    write(SortedLanes<Real>(own.size(), lists.points + own.begin, nullptr));
  }
}

template <class Real>
Task<Real> task_of(const Search<Real>& search, const SearchProblem& problem) {
  return {search.forest(), search.query_rows(), search.queries(), problem.k};
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void find_neighbours_cuda(Context& context, const SearchProblem& problem,
                                                 const NearestPoints& results) {
  dispatch_region(problem, [&]<class Real, class Region>() {
    const Search<Real> search(context, problem);
    const int64_t num_queries = search.query_rows().num_rows;
    const bool piles_up = problem.k > tuned("search_inserted_results");
    const int64_t capacity = piles_up ? std::min(2 * problem.k, problem.inputs.points.most_points()) : 0;
    const Scratch<int32_t> rows(context, num_queries * capacity);
    const Scratch<Real> ranks(context, Region::kRanksByDistance ? num_queries * capacity : 0);
    launch(context, piles_up ? find<Real, Region, true> : find<Real, Region, false>, warp_per_item(num_queries),
           task_of(search, problem), Piles<Real>{capacity, rows.data(), ranks.data()}, results.indices.as<int64_t>(),
           results.squared_distances.as<Real>());
  });
}

DRIVEOPS_CUDA_LAUNCHER void radius_pairs_cuda(Context& context, const SearchProblem& problem, int64_t num_pairs,
                                              TensorView& pairs) {
  dispatch_real(problem.real, [&]<class Real>() {
    const Search<Real> search(context, problem);
    const int64_t num_queries = search.query_rows().num_rows;
    const Scratch<int64_t> starts(context, num_queries + 1);
    launch(context, count_pairs<Real>, warp_per_item(num_queries + 1), task_of(search, problem), starts.data());
    sum_predecessors(context, starts.data(), num_queries + 1);
    const bool is_padded = num_pairs != kUnlimited;
    pairs = new_output(context, DType::kInt64, {2, is_padded ? num_pairs : wait_for(context, &starts[num_queries])});
    if (pairs.numel() == 0) {
      check_counts(context, Checker("radius_pairs"), "point_counts", search.forest().clouds);
      return check_counts(context, Checker("radius_pairs"), "query_counts", search.query_rows());
    }
    const Scratch<int32_t> piles(context, problem.k > tuned("search_inserted_results") ? pairs.numel() : 0);
    launch(context, write_pairs<Real>, warp_per_item(num_queries), task_of(search, problem),
           PairLists{starts.data(), is_padded ? num_pairs / num_queries : 0, tuned("search_inserted_results"),
                     piles.data(), pairs.as<int64_t>(), pairs.as<int64_t>() + pairs.sizes[1]});
  });
}

}  // namespace driveops::gpu
