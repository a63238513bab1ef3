// A warp per query walks its cloud's tree, the most promising child first. Lane i keeps the i-th point found, and every
// 32nd after it in the result itself, so no memory passes between lanes.
#include <bit>

#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/sort.cuh"
#include "driveops/points/neighbours/kernels.h"
#include "driveops/points/tree/morton_forest.cuh"

namespace driveops::gpu {
namespace {

template <class Real>
using Search = BasicSearch<Real, DenseTensor, CloudTable, OwnedForest<Real>>;

template <class Real>
struct Candidate {
  Real rank = kInfinite<Real>;
  int32_t row = -1;  // with that rank, nothing that counts precedes it

  [[nodiscard]] __device__ __forceinline__ bool precedes(const Candidate& other) const {
    return driveops::precedes(rank, row, other.rank, other.row);
  }
  // Field by field, since a choice between two objects would put both on the stack.
  __device__ __forceinline__ static Candidate choose(bool takes_first, Candidate first, Candidate second) {
    return {takes_first ? first.rank : second.rank, takes_first ? first.row : second.row};
  }
  [[nodiscard]] __device__ __forceinline__ Candidate of_lane(int lane) const {
    return {__shfl_sync(kWholeWarp, rank, lane), __shfl_sync(kWholeWarp, row, lane)};
  }
};

// The k least so far, for a k above 0. `rows` has room for k, and so has `ranks` unless all that count are 0.
template <class Real>
class SortedLanes {
 public:
  __device__ __forceinline__ SortedLanes(int64_t k, int64_t* rows, Real* ranks) : k_(k), rows_(rows), ranks_(ranks) {}

  [[nodiscard]] __device__ __forceinline__ Candidate<Real> bound() const { return bound_; }

  __device__ __forceinline__ void add(const Candidate<Real>& own, bool counts) {
    for (unsigned lanes = __ballot_sync(kWholeWarp, counts); lanes != 0;) {
      const int lane = first_lane(lanes);
      insert(own.of_lane(lane));
      lanes = __ballot_sync(kWholeWarp, counts && lane_index() > lane && own.precedes(bound_));
    }
  }

  // `place` is one of this lane's.
  __device__ __forceinline__ Candidate<Real> operator[](int64_t place) const {
    if (place < kWarpSize) return first_;
    if (place >= size_) return {};
    return {ranks_ == nullptr ? 0 : ranks_[place], static_cast<int32_t>(rows_[place])};
  }

 private:
  // It goes through 32 places at a time, and each time pushes the greatest on.
  __device__ __forceinline__ void insert(Candidate<Real> given) {
    const int64_t size = minimum(size_ + 1, k_);
    for (int64_t first = 0; first < size; first += kWarpSize) {
      const int64_t place = first + lane_index();
      Candidate<Real> own = (*this)[place];
      const bool moves = given.precedes(own);
      const Candidate<Real> before =
          Candidate<Real>::choose(moves, own, given).of_lane((lane_index() + kWarpSize - 1) % kWarpSize);
      if (moves) own = Candidate<Real>::choose(lane_index() == 0, given, before);
      if (first == 0) {
        first_ = own;
      } else if (moves && place < size) {
        rows_[place] = own.row;
        if (ranks_ != nullptr) ranks_[place] = own.rank;
      }
      if (first + kWarpSize < size) {
        given = before.of_lane(0);
      } else if (size == k_) {
        bound_ = own.of_lane(static_cast<int>(k_ - 1 - first));
      }
    }
    size_ = size;
  }

  int64_t k_;
  int64_t* rows_;
  Real* ranks_;
  int64_t size_ = 0;
  Candidate<Real> first_;
  Candidate<Real> bound_;
};

// Only counts, up to k.
template <class Real>
struct Tally {
  int64_t k;
  int64_t count = 0;

  [[nodiscard]] __device__ __forceinline__ Candidate<Real> bound() const {
    return {count < k ? kInfinite<Real> : 0, -1};
  }

  __device__ __forceinline__ void add(const Candidate<Real>& /*own*/, bool counts) {
    count = minimum<int64_t>(count + __popc(__ballot_sync(kWholeWarp, counts)), k);
  }
};

template <class Real>
struct Task {
  MortonForest<Real> forest;
  CloudRows query_rows;
  Queries<Real> queries;
  int64_t k;
};

// The second launch bound: a walk needs up to 80 registers, or 128 in float64.
template <class Real>
constexpr int kResidentWalks = sizeof(Real) == 8 ? 2 : 3;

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
    const Candidate<Real> child{region.rank(box_at(node, lane_index())),
                                static_cast<int32_t>(node.first_rows[lane_index()])};
    const uint32_t promise =
        Region::kRanksByDistance ? std::bit_cast<uint32_t>(static_cast<float>(child.rank)) : child.row;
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
      selection.add(point,
                    point.precedes(selection.bound()) && (!region.has_more_columns() || region.confirms(point.row)));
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

template <class Real, class Region>
__global__ void __launch_bounds__(kBlockSize, kResidentWalks<Real>)
    find(Task<Real> task, int64_t* all_indices, Real* all_distances) {
  const int64_t query = warp_item();
  if (query >= task.query_rows.num_rows) return;
  const int64_t cloud = task.query_rows.cloud_of(query);
  int64_t* indices = all_indices + (query * task.k);
  Real* distances = Region::kRanksByDistance ? all_distances + (query * task.k) : nullptr;
  SortedLanes<Real> found(task.k, indices, distances);
  walk<Region>(task, query, cloud, found);
  const int32_t filler = Region::kRanksByDistance ? -1 : __shfl_sync(kWholeWarp, found[lane_index()].row, 0);
  for (int64_t place = lane_index(); place < task.k; place += kWarpSize) {
    const Candidate<Real> own = found[place];
    indices[place] = task.forest.clouds.index_of(cloud, own.row < 0 ? filler : own.row);
    if (Region::kRanksByDistance) distances[place] = own.rank;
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

template <class Real>
__global__ void __launch_bounds__(kBlockSize, kResidentWalks<Real>)
    write_pairs(Task<Real> task, const int64_t* starts, int64_t* queries, int64_t* points) {
  const int64_t query = warp_item();
  if (query >= task.query_rows.num_rows || starts[query] == starts[query + 1]) return;
  const Range own{starts[query], starts[query + 1]};
  SortedLanes<Real> found(own.size(), points + own.begin, nullptr);
  walk<Ball<Real>>(task, query, task.query_rows.cloud_of(query), found);
  for (int64_t place = lane_index(); place < own.size(); place += kWarpSize) {
    queries[own.begin + place] = query;
    points[own.begin + place] = found[place].row;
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
    launch(context, find<Real, Region>, warp_per_item(search.query_rows().num_rows), task_of(search, problem),
           results.indices.as<int64_t>(), results.squared_distances.as<Real>());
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
    if (pairs.numel() == 0) return;
    if (is_padded) fill_bytes(context, pairs.data, pairs.numel() * dtype_bytes(pairs.dtype), 0xff);
    launch(context, write_pairs<Real>, warp_per_item(num_queries), task_of(search, problem), starts.data(),
           pairs.as<int64_t>(), pairs.as<int64_t>() + pairs.sizes[1]);
  });
}

}  // namespace driveops::gpu
