// Warp and block collectives: shuffle reductions, stream compaction and grouping by key. Every thread makes the call.
#pragma once

#include <bit>
#include <cstdint>

#include "driveops/core/cuda/launch.cuh"
#include "driveops/core/cuda/shared_memory.cuh"

namespace driveops::gpu {

inline constexpr unsigned kFullWarpMask = 0xffffffffU;

// The key of an item that is to be left out.
inline constexpr uint32_t kNoKey = 0xffffffffU;

__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int lane_index() { return thread_index() % kWarpSize; }

// The lowest lane of a ballot that is not 0.
__device__ __forceinline__ int first_lane(unsigned ballot) { return __popc((ballot - 1) & ~ballot); }

// A team is a group of consecutive threads that works on one item, such as a row of channels. This is the size, a power
// of two, of a team within a warp that shares `num_items` and then calls warp_reduce_sum.
inline int team_size_for(int64_t num_items, int64_t max_lanes) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(minimum<int64_t>(num_items, max_lanes))));
}

// The sum over each aligned run of `num_lanes` lanes, a power of two, in all of them.
template <class Real>
__device__ __forceinline__ Real warp_reduce_sum(Real value, int num_lanes) {
  for (int distance = num_lanes / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kFullWarpMask, value, distance);
  return value;
}

// The minimum of a warp's values, in all lanes. None is NaN.
template <class Number>
__device__ __forceinline__ Number warp_reduce_min(Number value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    value = minimum(value, __shfl_xor_sync(kFullWarpMask, value, distance));
  return value;
}

// Block-wide stream compaction into shared memory, by ballots. Each thread may give one entry at a time.
template <class Entry, int kThreads>
struct BlockList {
  // Replaces the entries by `make()` of the threads that `keep`, in the threads' order, and returns their count.
  template <class Make>
  __device__ __forceinline__ int refill(bool keep, const Make& make) {
    const int warp = thread_index() / kWarpSize;
    const int lane = thread_index() % kWarpSize;
    const unsigned kept = __ballot_sync(kFullWarpMask, keep);
    if (lane == 0) counts[warp] = __popc(kept);
    __syncthreads();  // which also ends all reading of the old entries
    int position = __popc(kept & ((1U << lane) - 1));
    int total = 0;
#pragma unroll
    for (int other = 0; other < kThreads / kWarpSize; ++other) {
      position += other < warp ? counts[other] : 0;
      total += counts[other];
    }
    if (keep) entries[position] = make();
    __syncthreads();
    return total;
  }

  Entry entries[kThreads];
  int counts[kThreads / kWarpSize];
};

// Gives a block's items positions from 0 so that equal keys are neighbours, and returns how many have a key. It is a
// counting sort on a hash: keys that collide are mixed, and the order changes from run to run. Once per kernel.
template <int kThreads, int kEach>
__device__ __forceinline__ int group_by_key(const uint32_t (&keys)[kEach], int (&positions)[kEach]) {
  constexpr int kHashBits = std::countr_zero(unsigned{kThreads * kEach});
  struct Buckets {
    int sizes[1 << kHashBits];  // and then starts
    int total;
  };
  auto& buckets = shared<Buckets>();
  const auto bucket_of = [&](int item) -> int& {
    return buckets.sizes[(keys[item] * 2654435761U) >> (32 - kHashBits)];
  };

  for (int bucket = thread_index(); bucket < (1 << kHashBits); bucket += kThreads) buckets.sizes[bucket] = 0;
  if (thread_index() == 0) buckets.total = 0;
  __syncthreads();
#pragma unroll
  for (int item = 0; item < kEach; ++item) positions[item] = keys[item] == kNoKey ? -1 : atomicAdd(&bucket_of(item), 1);
  __syncthreads();
#pragma unroll
  for (int item = 0; item < kEach; ++item) {
    if (positions[item] == 0) bucket_of(item) = atomicAdd(&buckets.total, bucket_of(item));
  }
  __syncthreads();
#pragma unroll
  for (int item = 0; item < kEach; ++item) {
    if (keys[item] != kNoKey) positions[item] += bucket_of(item);
  }
  return buckets.total;
}

}  // namespace driveops::gpu
