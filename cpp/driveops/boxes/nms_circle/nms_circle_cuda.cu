// Greedy NMS with a block per sample, which takes the centres a block's worth at a time, by descending score. Each
// thread looks for earlier kept centres in the hash table, and the warps then settle the chunk's own conflicts in turn.
// Time and memory are linear, and there is no synchronization with the host.
#include <bit>
#include <optional>

#include "driveops/boxes/nms/score_order.cuh"
#include "driveops/boxes/nms_circle/kernels.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/divisor.cuh"

namespace driveops::gpu {
namespace {

constexpr int kWarps = kBlockSize / kWarpSize;

// A thread per rank in the whole batch: the keys of the stable sort that parts the samples again.
__global__ void __launch_bounds__(kBlockSize)
    nms_circle_forward_samples_kernel(const uint32_t* order, int64_t count, FastDivisor per_sample, uint32_t* keys) {
  if (thread_item() < count) keys[thread_item()] = order[thread_item()] / per_sample;
}

template <class Real>
struct Chunk {
  Center<Real> centers[kBlockSize];
  uint32_t kept[kWarps];  // a bit per thread
};

// Which of the `candidates` among a warp's centres lie in the circle.
template <class Real>
__device__ __forceinline__ uint32_t lanes_in(const Circle<Real>& circle, const Center<Real>* centers,
                                             uint32_t candidates) {
  uint32_t inside = 0;
  for (; candidates != 0; candidates &= candidates - 1) {
    const int lane = first_lane(candidates);
    if (circle.contains(centers[lane])) inside |= 1U << lane;
  }
  return inside;
}

// The greedy pass within a warp, over the `active` lanes. `conflicts` has the earlier ones that would suppress this
// lane. A lane with no conflict left is certain to be kept, and each round decides at least the first open one.
__device__ __forceinline__ uint32_t select_in_warp(uint32_t active, uint32_t conflicts) {
  while (true) {
    const uint32_t certain = __ballot_sync(kFullWarpMask, (conflicts & active) == 0) & active;
    if (certain == active) return active;
    active &= ~__ballot_sync(kFullWarpMask, (conflicts & certain) != 0);
  }
}

// Fills `chunk.kept` from the threads that no earlier chunk suppresses.
template <class Real>
__device__ __forceinline__ void select_in_chunk(Chunk<Real>& chunk, const Circle<Real>& circle, bool is_active) {
  const int warp = thread_index() / kWarpSize;
  const uint32_t earlier = __ballot_sync(kFullWarpMask, is_active) & ((1U << lane_index()) - 1);
  chunk.centers[thread_index()] = circle.center;
  __syncthreads();
  const uint32_t conflicts = is_active ? lanes_in(circle, chunk.centers + (warp * kWarpSize), earlier) : 0;
  for (int step = 0; step < kWarps; ++step) {
    if (step == warp) {
      const uint32_t kept = select_in_warp(__ballot_sync(kFullWarpMask, is_active), conflicts);
      if (lane_index() == 0) chunk.kept[step] = kept;
    }
    __syncthreads();
    if (step < warp && is_active)
      is_active = lanes_in(circle, chunk.centers + (step * kWarpSize), chunk.kept[step]) == 0;
  }
}

struct Samples {
  const uint32_t* order;  // [B, count]: indices into the batch, by descending score
  uint32_t count;
  uint32_t max_kept;
  int64_t* kept;  // [B, length], full of -1
  int64_t length;
};

// `tables` is the first sample's, and the others follow it.
template <class Real>
__global__ void __launch_bounds__(kBlockSize, 2)
    nms_circle_forward_select_kernel(Circles<Real> circles, Samples samples, KeptCenters<Real> tables) {
  auto& chunk = shared<Chunk<Real>>();
  const int64_t sample = blockIdx.x;
  const KeptCenters<Real> table{tables.centers + (sample * samples.max_kept),
                                tables.slots + (sample * tables.num_slots), tables.num_slots};
  const int warp = thread_index() / kWarpSize;
  uint32_t num_kept = 0;
  for (uint32_t first = 0; first < samples.count && num_kept < samples.max_kept; first += kBlockSize) {
    const uint32_t rank = minimum(first + threadIdx.x, samples.count - 1);
    const int64_t index = samples.order[(sample * samples.count) + rank] - (sample * samples.count);
    const Center<Real> center = circles.center_at(sample, index);
    const Circle<Real> circle{center, circles.reach_of(center.label)};
    const bool is_active = first + threadIdx.x < samples.count && !(circle.may_contain_any() && table.any_in(circle));
    select_in_chunk(chunk, circle, is_active);

    uint32_t position = num_kept + __popc(chunk.kept[warp] & ((1U << lane_index()) - 1));
    for (int other = 0; other < kWarps; ++other) {
      position += other < warp ? __popc(chunk.kept[other]) : 0;
      num_kept += __popc(chunk.kept[other]);
    }
    if (((chunk.kept[warp] >> lane_index()) & 1) != 0 && position < samples.max_kept) {
      samples.kept[(sample * samples.length) + position] = index;
      if (circle.may_contain_any())
        table.insert(position, circle, [](uint32_t* slot, uint32_t value) { return atomicCAS(slot, 0, value) == 0; });
    }
    __syncthreads();  // the next chunk reads the table
  }
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void nms_circle_cuda(Context& context, const CircleProblem& problem, const TensorView& kept) {
  if (problem.max_kept == 0)
    return memset_async(context, kept.data, kept.numel() * static_cast<int64_t>(sizeof(int64_t)), 0xff);  // -1
  const int64_t batch_size = kept.sizes[0];
  const int64_t count = problem.scores.sizes[1];
  const int64_t total = batch_size * count;
  const Scratch<uint32_t> slots(context, batch_size * problem.num_slots());
  const DenseTensor scores(context, problem.scores, problem.scores.dtype);
  const ScoreOrder ranking(context, view_of(scores.view().data, problem.scores.dtype, {total}),
                           {slots.data(), batch_size * problem.num_slots(), kept.as<int64_t>(), kept.numel()});

  const Scratch<uint32_t> keys(context, batch_size > 1 ? total : 0);
  std::optional<RadixSort> by_sample;
  if (batch_size > 1) {
    launch(context, nms_circle_forward_samples_kernel, thread_per_item(total), ranking.order(), total,
           FastDivisor(count), keys.data());
    by_sample.emplace(context, keys.data(), total, std::bit_width(static_cast<uint32_t>(batch_size - 1)),
                      ranking.order());
  }

  const Samples samples{by_sample ? by_sample->items() : ranking.order(), static_cast<uint32_t>(count),
                        static_cast<uint32_t>(problem.max_kept), kept.as<int64_t>(), kept.sizes[1]};
  dispatch_real(problem.centers.dtype, [&]<class Real>() {
    const Scratch<Center<Real>> centers(context, batch_size * problem.max_kept);
    launch(context, nms_circle_forward_select_kernel<Real>, {batch_size}, Circles<Real>(problem), samples,
           KeptCenters<Real>{centers.data(), slots.data(), static_cast<uint32_t>(problem.num_slots())});
  });
}

}  // namespace driveops::gpu
