// A block for each matrix. All threads scan a source's costs, where they lie, and one settles the nearest target.
#include "driveops/boxes/linear_assignment/kernels.h"
#include "driveops/boxes/linear_assignment/matching.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/core/memory.h"

namespace driveops::gpu {
namespace {

using State = Matching<int32_t>;

constexpr int kRefused = -2;
constexpr int kNumWarps = kBlockSize / kWarpSize;

// What a block gets without asking the driver for more, less the `Exchange`.
constexpr int64_t kMaxSharedBytes = 47 << 10;

struct Candidate {
  double distance;
  int priority;
};

struct Exchange {
  Candidate nearest[kNumWarps];
  SearchFront front;
};

__device__ __forceinline__ Candidate nearer(Candidate first, Candidate second) {
  const bool wins =
      second.distance < first.distance || (second.distance == first.distance && second.priority < first.priority);
  return {wins ? second.distance : first.distance, wins ? second.priority : first.priority};
}

// One matrix, as sources by targets.
struct Costs {
  AnyArray array;
  int64_t offset;
  int64_t source_stride;
  int64_t target_stride;
};

// The nearest of a warp's targets, in all lanes. An invalid cost is at -inf.
__device__ __forceinline__ Candidate scan(const State& state, const Costs& costs, int num_targets,
                                          const SearchFront& front) {
  const int64_t line = costs.offset + (front.source * costs.source_stride);
  Candidate nearest{kInf<double>, 0};
  for (int target = thread_index(); target < num_targets; target += kBlockSize) {
    const auto cost = costs.array.real_at<double>(line + (target * costs.target_stride));
    double distance = is_valid_cost(cost) ? front.distance_to(cost, state.target_duals[target]) : -kInf<double>;
    if (front.num_settled == 0 || distance < state.distances[target]) {
      state.distances[target] = distance;
      state.predecessors[target] = front.source;
    } else {
      distance = state.distances[target];
    }
    nearest = nearer(nearest, {distance, state.priorities[target]});
  }
#pragma unroll
  for (int gap = kWarpSize / 2; gap > 0; gap /= 2) {
    nearest = nearer(nearest, {__shfl_xor_sync(kFullWarpMask, nearest.distance, gap),
                               __shfl_xor_sync(kFullWarpMask, nearest.priority, gap)});
  }
  return nearest;
}

// False, in all threads, if the matrix is to be refused.
__device__ __forceinline__ bool match_sources(const State& state, const Costs& costs, int num_sources,
                                              int num_targets) {
  auto& exchange = shared<Exchange>();
  for (int target = thread_index(); target < num_targets; target += kBlockSize) state.clear(target);
  for (int root = 0; root < num_sources; ++root) {
    for (SearchFront front = State::start(root); front.source >= 0;) {
      Candidate nearest = scan(state, costs, num_targets, front);
      if (lane_index() == 0) exchange.nearest[thread_index() / kWarpSize] = nearest;
      __syncthreads();
      if (thread_index() == 0) {
#pragma unroll
        for (int warp = 1; warp < kNumWarps; ++warp) nearest = nearer(nearest, exchange.nearest[warp]);
        exchange.front = magnitude(nearest.distance) > kMaxPathLength
                             ? State::start(kRefused)
                             : state.settle(root, front.num_settled, nearest.distance, nearest.priority);
      }
      __syncthreads();
      front = exchange.front;
      if (front.source == kRefused) return false;
    }
  }
  return true;
}

// A block's state is `state_bytes` of `scratch`, or if that is null, in shared memory.
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<double>)
    linear_assignment_forward_kernel(AnyTensor<3> cost, ColumnCounts counts, int rows, char* scratch,
                                     int64_t state_bytes, int64_t* result) {
  const int64_t matrix = blockIdx.x;
  const bool has_valid_count = in_range(counts[matrix], counts.all + 1);
  const int columns = has_valid_count ? static_cast<int>(counts[matrix]) : 0;
  const bool by_column = matches_by_column(rows, columns);
  const int num_sources = minimum(rows, columns);
  const int num_targets = maximum(rows, columns);
  const Costs costs{cost.array, matrix * cost.strides[0], by_column ? cost.strides[2] : cost.strides[1],
                    by_column ? cost.strides[1] : cost.strides[2]};
  const State state(scratch == nullptr ? dynamic_shared() : scratch + (matrix * state_bytes), num_sources, num_targets,
                    num_targets);
  const bool is_matched = match_sources(state, costs, num_sources, num_targets) && has_valid_count;
  for (int row = thread_index(); row < rows; row += kBlockSize) {
    result[(matrix * rows) + row] = is_matched ? state.column_of(row, by_column) : kRefused;
  }
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void linear_assignment_cuda(Context& context, const TensorView& cost, const ColumnCounts& counts,
                                                   int64_t* result) {
  const int64_t batch = cost.sizes[0];
  const int64_t rows = cost.sizes[1];
  const int64_t state_bytes = State::bytes_for(minimum(rows, cost.sizes[2]), maximum(rows, cost.sizes[2]));
  const bool is_shared = state_bytes <= kMaxSharedBytes;
  const Buffer scratch(context, is_shared ? 0 : batch, state_bytes);
  launch(context, linear_assignment_forward_kernel, {batch, kBlockSize, is_shared ? state_bytes : 0},
         AnyTensor<3>(cost), counts, static_cast<int>(rows), is_shared ? nullptr : static_cast<char*>(scratch.data()),
         state_bytes, result);
}

}  // namespace driveops::gpu
