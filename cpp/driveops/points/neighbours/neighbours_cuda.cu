// Branch-and-bound top-k search in a BVH, with a warp per query. The traversal is depth first, the best child first,
// and a lane tests one child or point. Listing pairs counts, scans the counts, and searches again to write. For many
// columns, `knn` has no BVH, and the warp goes through all points.
#include <algorithm>
#include <bit>

#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/sort.cuh"
#include "driveops/core/cuda/tuning.cuh"
#include "driveops/points/bvh/morton_bvh.cuh"
#include "driveops/points/neighbours/bvh_columns.cuh"
#include "driveops/points/neighbours/kernels.h"
#include "driveops/points/neighbours/warp_top_k.cuh"

namespace driveops::gpu {
namespace {

template <class Real>
using Search = BasicSearch<Real, DenseTensor, CloudTable, OwnedBvh<Real>, project_to_bvh_columns<Real>>;

template <class Real>
struct Task {
  [[nodiscard]] __device__ __forceinline__ const CloudRows& clouds() const { return bvh.clouds; }

  MortonBvh<Real> bvh;
  CloudRows query_rows;
  Queries<Real> queries;
  int64_t k;
};

// A search of all pairs, without a BVH.
template <class Real>
struct AllPairsTask {
  [[nodiscard]] __device__ __forceinline__ const CloudRows& clouds() const { return point_rows; }

  CloudRows point_rows;
  CloudRows query_rows;
  const Real* columns;  // [columns, points], so that a warp reads together
  const Real* centres;  // [queries, columns]
  int64_t num_columns;
  int64_t k;
};

// The second launch bound: a traversal needs up to 80 registers, or 128 in float64, and more with a BufferedTopK.
template <class Real>
constexpr int kResidentTraversals = sizeof(Real) == 8 ? 2 : 3;

// The child with the lowest value goes first. Of boxes that are about as near it is the smallest: a wide one, such as
// one with an outlier, contains many queries and has few points near them.
template <class Real>
__device__ __forceinline__ uint32_t priority_of(const Position<Real>& centre, const Box<Real>& box, Real key) {
  constexpr Real kMaxDistanceWeight = 1.0 / 256;
  return std::bit_cast<uint32_t>(static_cast<float>(key + (kMaxDistanceWeight * max_squared_distance(centre, box))));
}

template <class Region>
__device__ __forceinline__ bool is_confirmed(const Region& region, int64_t row) {
  if constexpr (Region::kAllowsExtraColumns) {
    const auto* values = region.queries.points + (row * region.queries.num_columns);
    if (region.has_extra_columns()) return region.confirms([values](int64_t column) { return values[column]; });
  }
  return true;
}

// The point with its own key, unless the lower bound that it has already rules it out.
template <class Region, class Real>
__device__ __forceinline__ Candidate<Real> in_all_columns(const Region& region, const Queries<Real>& queries,
                                                          Candidate<Real> point, Candidate<Real> threshold) {
  if constexpr (Region::kKeysAreLowerBounds) {
    if (point.precedes(threshold)) {
      const Real* values = queries.points + (point.row * queries.num_columns);
      return {region.full_key([values](int64_t column) { return values[column]; }), point.row};
    }
  }
  return point;
}

// Stackless: lane `level` saves the mask of the pending children of that level's node.
template <class Region, class Real, class TopK>
__device__ __forceinline__ void traverse(const Task<Real>& task, int64_t query, int64_t cloud, TopK& top_k) {
  const Region region(task.queries, query);
  if (!region.is_valid() || query >= task.query_rows.start(cloud + 1)) return;
  const int root_level = task.bvh.root_level(cloud);
  const auto* leaves = task.bvh.leaves + task.bvh.first_block(cloud, 0);
  unsigned pending = kFullWarpMask;
  unsigned saved_pending = 0;
  int index = 0;
  for (int level = root_level; level <= root_level;) {
    const auto& node = task.bvh.nodes[task.bvh.first_node(cloud, level) + index];
    const Box<Real> box = box_at(node, lane_index());
    const Candidate<Real> child{region.key(box), static_cast<int32_t>(node.min_rows[lane_index()])};
    const uint32_t priority = Region::kSortsByDistance ? priority_of(region.centre, box, child.key) : child.row;
    const uint32_t visit_order = (priority & ~31U) | lane_index();
    int slot = -1;
    while (slot < 0) {
      const bool is_pending = ((pending >> lane_index()) & 1) != 0 && child.precedes(top_k.threshold());
      pending = __ballot_sync(kFullWarpMask, is_pending);
      if (pending == 0) break;
      slot = (pending & (pending - 1)) == 0 ? first_lane(pending)
                                            : warp_reduce_min(is_pending ? visit_order : kNoKey) % kWarpSize;
      pending ^= 1U << slot;
      if (level > 1) break;
      const auto& leaf = leaves[(index * kWarpSize) + slot];
      const Candidate<Real> in_bvh{region.key(position_at(leaf.at, lane_index())),
                                   static_cast<int32_t>(leaf.rows[lane_index()])};
      const Candidate<Real> point = in_all_columns(region, task.queries, in_bvh, top_k.threshold());
      top_k.add(point, point.precedes(top_k.threshold()) && is_confirmed(region, point.row));
      slot = -1;
    }
    if (slot >= 0) {
      if (lane_index() == level) saved_pending = pending;
      pending = kFullWarpMask;
      index = (index * kWarpSize) + slot;
      --level;
    } else {
      pending = __shfl_sync(kFullWarpMask, saved_pending, ++level);
      index /= kWarpSize;
    }
  }
}

template <class Region, class Real, class TopK>
__device__ __forceinline__ void traverse(const AllPairsTask<Real>& task, int64_t query, int64_t cloud, TopK& top_k) {
  const Real* centre = task.centres + (query * task.num_columns);
  if (!is_finite(centre, task.num_columns) || query >= task.query_rows.start(cloud + 1)) return;
  const Range rows = task.point_rows[cloud];
  for (int64_t first = rows.begin; first < rows.end; first += kWarpSize) {
    const int64_t row = minimum(first + lane_index(), rows.end - 1);
    const auto value_in = [&](int64_t column) { return task.columns[(column * task.point_rows.num_rows) + row]; };
    const Candidate<Real> point{squared_distance(centre, task.num_columns, value_in), static_cast<int32_t>(row)};
    top_k.add(point, first + lane_index() < rows.end && point.precedes(top_k.threshold()));
  }
}

// The scratch of all queries' BufferedTopK.
template <class Real>
struct TopKBuffers {
  int64_t capacity;
  int32_t* rows;  // [queries, capacity]
  Real* keys;     // the same, or null for a ball or a cylinder
};

// A warp per query. With a Ball or a Cylinder for `Region` it is ball_query or cylinder_query, whose top-k is by index.
template <class Real, class Region, bool kBuffered, class AnyTask>
__global__ void __launch_bounds__(kBlockSize, kResidentTraversals<Real> - (kBuffered ? 1 : 0))
    knn_forward_kernel(AnyTask task, TopKBuffers<Real> buffers, int64_t* all_indices, Real* all_distances) {
  const int64_t query = warp_item();
  if (query >= task.query_rows.num_rows) return;
  const int64_t cloud = task.query_rows.cloud_of(query);
  int64_t* indices = all_indices + (query * task.k);
  Real* distances = Region::kSortsByDistance ? all_distances + (query * task.k) : nullptr;
  auto found = [&] {
    if constexpr (kBuffered) {
      const int64_t first = query * buffers.capacity;
      return BufferedTopK<Real, Region::kSortsByDistance>(task.k, buffers.capacity, buffers.rows + first,
                                                          Region::kSortsByDistance ? buffers.keys + first : nullptr);
    } else {
      return InsertionTopK<Real>(task.k, indices, distances);
    }
  }();
  traverse<Region>(task, query, cloud, found);
  found.finish();
  const bool has_bad_counts = task.clouds().has_bad_counts() || task.query_rows.has_bad_counts();
  const int32_t filler = Region::kSortsByDistance ? -1 : __shfl_sync(kFullWarpMask, found[lane_index()].row, 0);
  for (int64_t slot = lane_index(); slot < task.k; slot += kWarpSize) {
    const Candidate<Real> own = found[slot];
    indices[slot] = task.clouds().index_of(cloud, own.row < 0 ? filler : own.row);
    if (Region::kSortsByDistance) distances[slot] = has_bad_counts ? kNaN<Real> : own.key;
  }
}

// Also writes a 0 past the last query, where the exclusive scan then leaves the total. With a Cube for `Region`,
// this kernel and the next are cube_pairs.
template <class Real, class Region>
__global__ void __launch_bounds__(kBlockSize, kResidentTraversals<Real>)
    radius_pairs_forward_count_kernel(Task<Real> task, int64_t* counts) {
  const int64_t query = warp_item();
  if (query > task.query_rows.num_rows) return;
  HitCounter<Real> counter{task.k};
  if (query < task.query_rows.num_rows) traverse<Region>(task, query, task.query_rows.cloud_of(query), counter);
  if (lane_index() == 0) counts[query] = counter.count;
}

struct PairLists {
  const int64_t* starts;  // [queries + 1]
  int64_t padded_count;   // of each query, or 0
  int64_t max_inserted;
  int32_t* buffers;  // [2 pairs], unless no query can have more than `max_inserted`
  int64_t* queries;  // [pairs]
  int64_t* points;   // [pairs]
};

// What a query leaves of its padded count comes after all pairs, and it fills that too.
template <class Real, class Region>
__global__ void __launch_bounds__(kBlockSize, kResidentTraversals<Real>)
    radius_pairs_forward_write_kernel(Task<Real> task, PairLists lists) {
  const int64_t query = warp_item();
  if (query >= task.query_rows.num_rows) return;
  const Range own{lists.starts[query], lists.starts[query + 1]};
  const int64_t first_padding = lists.starts[task.query_rows.num_rows] + (query * lists.padded_count) - own.begin;
  for (int64_t padding = lane_index(); padding < lists.padded_count - own.size(); padding += kWarpSize)
    lists.queries[first_padding + padding] = lists.points[first_padding + padding] = -1;
  const auto write = [&](auto found) {
    traverse<Region>(task, query, task.query_rows.cloud_of(query), found);
    found.finish();
    for (int64_t slot = lane_index(); slot < own.size(); slot += kWarpSize) {
      lists.queries[own.begin + slot] = query;
      lists.points[own.begin + slot] = found[slot].row;
    }
  };
  if (own.size() > lists.max_inserted) {
    write(BufferedTopK<Real, false>(own.size(), 2 * own.size(), lists.buffers + (2 * own.begin), nullptr));
  } else if (own.size() > 0) {
    write(InsertionTopK<Real>(own.size(), lists.points + own.begin, nullptr));
  }
}

template <class Real>
Task<Real> task_of(const Search<Real>& search, const SearchProblem& problem) {
  return {search.bvh(), search.query_rows(), search.queries(), problem.k};
}

template <class Real, class Region, class AnyTask>
void launch_top_k(Context& context, const SearchProblem& problem, const AnyTask& task, const NearestPoints& results) {
  const int64_t num_queries = task.query_rows.num_rows;
  const bool is_buffered = problem.k > tuned("search_inserted_results");
  const int64_t capacity = is_buffered ? std::min(2 * problem.k, problem.inputs.points.most_points()) : 0;
  const Scratch<int32_t> rows(context, num_queries * capacity);
  const Scratch<Real> keys(context, Region::kSortsByDistance ? num_queries * capacity : 0);
  launch(
      context,
      is_buffered ? knn_forward_kernel<Real, Region, true, AnyTask> : knn_forward_kernel<Real, Region, false, AnyTask>,
      warp_per_item(num_queries), task, TopKBuffers<Real>{capacity, rows.data(), keys.data()},
      results.indices.as<int64_t>(), results.squared_distances.as<Real>());
}

template <class Real>
void search_all_pairs(Context& context, const SearchProblem& problem, const NearestPoints& results) {
  const auto& [points, queries] = problem.inputs;
  const DenseTensor columns(context, points.points.permuted(points.is_batched() ? Dims{2, 0, 1} : Dims{1, 0}),
                            problem.real);
  const DenseTensor centres(context, queries.points, problem.real);
  const CloudTable point_table(context, points);
  const CloudTable query_table(context, queries);
  const AllPairsTask<Real> task{point_table.rows(),        query_table.rows(),   columns.view().as<Real>(),
                                centres.view().as<Real>(), points.num_columns(), problem.k};
  launch_top_k<Real, Nearest<Real>>(context, problem, task, results);
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void find_neighbours_cuda(Context& context, const SearchProblem& problem,
                                                 const NearestPoints& results) {
  if (tests_all_pairs(problem))
    return dispatch_real(problem.real, [&]<class Real>() { search_all_pairs<Real>(context, problem, results); });
  dispatch_region(problem, [&]<class Real, class Region>() {
    const Search<Real> search(context, problem);
    launch_top_k<Real, Region>(context, problem, task_of(search, problem), results);
  });
}

DRIVEOPS_CUDA_LAUNCHER void radius_pairs_cuda(Context& context, const SearchProblem& problem, int64_t num_pairs,
                                              TensorView& pairs) {
  dispatch_pair_region(problem, [&]<class Real, class Region>() {
    const Search<Real> search(context, problem);
    const int64_t num_queries = search.query_rows().num_rows;
    const Scratch<int64_t> starts(context, num_queries + 1);
    launch(context, radius_pairs_forward_count_kernel<Real, Region>, warp_per_item(num_queries + 1),
           task_of(search, problem), starts.data());
    exclusive_scan(context, starts.data(), num_queries + 1);
    const bool is_padded = num_pairs != kUnlimited;
    if (!is_padded) num_pairs = copy_to_host(context, &starts[num_queries], num_queries * most_neighbours(problem));
    pairs = new_output(context, DType::kInt64, {2, num_pairs});
    if (pairs.numel() == 0) {
      const Checker check(problem.kind == RegionKind::kCube ? "cube_pairs" : "radius_pairs");
      check_counts(context, check, "point_counts", search.bvh().clouds);
      return check_counts(context, check, "query_counts", search.query_rows());
    }
    const Scratch<int32_t> buffers(context, problem.k > tuned("search_inserted_results") ? pairs.numel() : 0);
    launch(context, radius_pairs_forward_write_kernel<Real, Region>, warp_per_item(num_queries),
           task_of(search, problem),
           PairLists{starts.data(), is_padded ? num_pairs / num_queries : 0, tuned("search_inserted_results"),
                     buffers.data(), pairs.as<int64_t>(), pairs.as<int64_t>() + pairs.sizes[1]});
  });
}

}  // namespace driveops::gpu
