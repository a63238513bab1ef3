// Bitmask NMS, in chunks of boxes sorted by score. For each chunk, the boxes kept so far suppress its boxes, a bit
// matrix records which of the rest suppress which, and one block makes the greedy pass over that mask. So time is
// quadratic and memory linear, and once enough boxes are kept the later kernels exit at once. There is no
// synchronization with the host.
#include <algorithm>
#include <optional>

#include "driveops/boxes/nms/filter.h"
#include "driveops/boxes/nms/kernels.h"
#include "driveops/boxes/nms/score_order.cuh"
#include "driveops/boxes/prepared.cuh"
#include "driveops/core/cuda/divisor.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

constexpr int kChunkWords = 128;
constexpr int kChunkBoxes = kChunkWords * kWarpSize;

struct NmsState {
  const uint32_t* order;
  uint32_t* num_kept;
  uint32_t* suppressed;  // a bit per rank, set by the kept boxes of earlier chunks
  uint32_t* kept_ranks;  // [max_kept]
  uint32_t* mask;        // [boxes of a chunk, words_per_row]: the later ones of the chunk that each suppresses
  uint32_t words_per_row;
  uint32_t max_kept;

  [[nodiscard]] __device__ __forceinline__ bool is_suppressed(uint32_t rank) const {
    return ((suppressed[rank / kWarpSize] >> (rank % kWarpSize)) & 1) != 0;
  }
};

struct Chunk {
  uint32_t first;  // rank
  uint32_t count;
};

// For shapes of doubles and for Filtered ones.
struct SuppressionTest {
  double threshold;
  SuppressionFilter filter;
  double core_scale;
  float rounded_core_scale;

  [[nodiscard]] __device__ __forceinline__ bool may_suppress(const Bounds<double>& kept,
                                                             const Bounds<double>& box) const {
    return kept.is_near(box) && cores_may_intersect(kept, box, core_scale) &&
           driveops::may_suppress(kept, box, threshold);
  }
  [[nodiscard]] __device__ __forceinline__ bool may_suppress(const Bounds<float>& kept,
                                                             const Bounds<float>& box) const {
    return kept.is_near(box) && cores_may_intersect(kept, box, rounded_core_scale) && filter.may_suppress(kept, box);
  }

  template <class Shape>
  [[nodiscard]] __device__ __forceinline__ bool suppresses(const Shape& kept, const Shape& box) const {
    return driveops::suppresses(Shape(kept), Shape(box), threshold);
  }
  template <class Shape>
  [[nodiscard]] __device__ __forceinline__ bool suppresses(const Filtered<Shape, float>& kept,
                                                           const Filtered<Shape, float>& box) const {
    const std::optional<bool> decision = filter.suppresses(kept, box);
    if (decision.has_value()) return *decision;
    return may_suppress(kept.exact.bounds, box.exact.bounds) && suppresses(kept.exact, box.exact);
  }
};

template <class Shape>
struct Candidates {
  const Shape* shapes;  // by rank
  const uint32_t* order;
  AnyArray labels;
  int64_t label_stride;
  SuppressionTest test;

  [[nodiscard]] __device__ __forceinline__ bool may_suppress(uint32_t kept, uint32_t box) const {
    return test.may_suppress(shapes[kept].bounds, shapes[box].bounds) &&
           (labels.data == nullptr ||
            labels.integer_at(order[kept] * label_stride) == labels.integer_at(order[box] * label_stride));
  }
  [[nodiscard]] __device__ __forceinline__ bool suppresses(uint32_t kept, uint32_t box) const {
    return test.suppresses(shapes[kept], shapes[box]);
  }
};

// Suppresses boxes of the chunk by those kept in earlier chunks, with a block per tile of such pairs. The grid is sized
// for as many as may have been kept.
template <class Shape>
__global__ void __launch_bounds__(kBlockSize, 2)
    nms_forward_suppress_kernel(Candidates<Shape> boxes, NmsState state, Chunk chunk, FastDivisor words) {
  const uint32_t num_kept = *state.num_kept;
  const uint32_t first_row = blockIdx.x / words * kPairRows;
  if (first_row >= num_kept || num_kept == state.max_kept) return;
  const uint32_t* kept = state.kept_ranks + first_row;
  const uint32_t offset = blockIdx.x % words * kPairColumns;
  const uint32_t first = chunk.first + offset;
  for_each_candidate_pair(
      minimum<uint32_t>(kPairRows, num_kept - first_row), minimum<uint32_t>(kPairColumns, chunk.count - offset),
      [&](int row, int column) { return boxes.may_suppress(kept[row], first + column); },
      [&](int row, int column) {
        if (boxes.suppresses(kept[row], first + column)) atomicOr(&state.suppressed[first / kWarpSize], 1U << column);
      });
}

// A block per tile of the mask's upper triangle, with the diagonal.
template <class Shape>
__global__ void __launch_bounds__(kBlockSize, 2)
    nms_forward_mask_kernel(Candidates<Shape> boxes, NmsState state, Chunk chunk, FastDivisor words) {
  struct Tile {
    uint32_t words[kPairRows];
  };
  const uint32_t first_row = blockIdx.x / words * kPairRows;
  const uint32_t word = blockIdx.x % words;
  if (word < first_row / kWarpSize || *state.num_kept == state.max_kept) return;
  auto& tile = shared<Tile>();
  if (thread_index() < kPairRows) tile.words[thread_index()] = 0;
  const uint32_t rows = chunk.first + first_row;
  const uint32_t columns = chunk.first + (word * kPairColumns);
  const int num_rows = minimum<uint32_t>(kPairRows, chunk.count - first_row);
  for_each_candidate_pair(
      num_rows, minimum<uint32_t>(kPairColumns, chunk.count - (word * kPairColumns)),
      [&](int row, int column) {
        return rows + row < columns + column && !state.is_suppressed(rows + row) &&
               !state.is_suppressed(columns + column) && boxes.may_suppress(rows + row, columns + column);
      },
      [&](int row, int column) {
        if (boxes.suppresses(rows + row, columns + column)) atomicOr(&tile.words[row], 1U << column);
      });
  __syncthreads();
  if (thread_index() < num_rows)
    state.mask[((first_row + threadIdx.x) * state.words_per_row) + word] = tile.words[thread_index()];
}

// The serial greedy pass: one block, with a thread per word of 32 boxes. In each step one thread decides its word, and
// the later ones clear what its kept boxes suppress.
__global__ void __launch_bounds__(kChunkWords, 1)
    nms_forward_select_kernel(NmsState state, Chunk chunk, int64_t* kept) {
  struct Decided {
    uint32_t words[kChunkWords];
  };
  auto& decided = shared<Decided>().words;
  uint32_t num_kept = *state.num_kept;
  const uint32_t own = threadIdx.x;
  const uint32_t num_words = (chunk.count + kWarpSize - 1) / kWarpSize;
  uint32_t alive = 0;
  if (own < num_words) {
    const auto num_boxes = minimum<uint32_t>(kWarpSize, chunk.count - (own * kWarpSize));
    alive = ~state.suppressed[(chunk.first / kWarpSize) + own] & (kFullWarpMask >> (kWarpSize - num_boxes));
  }
  uint32_t position = state.max_kept;
  for (uint32_t step = 0; step < num_words && num_kept < state.max_kept; ++step) {
    uint32_t rows[kWarpSize];
#pragma unroll
    for (uint32_t bit = 0; bit < kWarpSize; ++bit) {
      const uint32_t row = (step * kWarpSize) + bit;
      rows[bit] = load_pack_if<1>(own >= step && own < num_words && row < chunk.count, state.mask,
                                  (row * state.words_per_row) + own)
                      .values[0];
    }
    if (own == step) {
#pragma unroll
      for (int bit = 0; bit < kWarpSize; ++bit) alive &= ((alive >> bit) & 1) != 0 ? ~rows[bit] : kFullWarpMask;
      decided[step] = alive;
      position = num_kept;
    }
    __syncthreads();
    const uint32_t chosen = decided[step];
#pragma unroll
    for (int bit = 0; bit < kWarpSize; ++bit) alive &= ((chosen >> bit) & 1) != 0 ? ~rows[bit] : kFullWarpMask;
    num_kept += __popc(chosen);
    if (own == 0) *state.num_kept = minimum(num_kept, state.max_kept);
  }
  for (uint32_t bit = 0; bit < kWarpSize && position < state.max_kept; ++bit) {
    if (((alive >> bit) & 1) == 0) continue;
    const uint32_t rank = chunk.first + (own * kWarpSize) + bit;
    state.kept_ranks[position] = rank;
    kept[position++] = state.order[rank];
  }
}

// For a threshold at which nothing is suppressed.
__global__ void __launch_bounds__(kBlockSize)
    nms_forward_top_k_kernel(const uint32_t* order, int64_t count, int64_t* kept) {
  if (thread_item() < count) kept[thread_item()] = order[thread_item()];
}

void top_k_by_score(Context& context, const NmsProblem& problem, const TensorView& kept) {
  const ScoreOrder ranking(context, problem.scores, {nullptr, 0, kept.as<int64_t>(), kept.numel()});
  launch(context, nms_forward_top_k_kernel, thread_per_item(problem.max_kept), ranking.order(), problem.max_kept,
         kept.as<int64_t>());
}

template <class Shape>
void select(Context& context, const NmsProblem& problem, const TensorView& kept) {
  const int64_t count = problem.boxes.sizes[0];
  const int64_t num_words = ceil_div(count, kWarpSize);
  const Scratch<uint32_t> state_words(context, 1 + num_words);
  const ScoreOrder ranking(context, problem.scores,
                           {state_words.data(), 1 + num_words, kept.as<int64_t>(), kept.numel()});
  const Prepared<Shape> shapes(context, problem.boxes, ranking.order());
  const AnyArray labels(problem.labels);
  const double shrink = core_scale(problem.iou_threshold);
  const Candidates<Shape> boxes{
      shapes.data(),
      ranking.order(),
      labels,
      problem.labels.strides[0],
      {problem.iou_threshold, SuppressionFilter(problem.iou_threshold), shrink, static_cast<float>(shrink)}};

  const int64_t words_per_row = std::min<int64_t>(num_words, kChunkWords);
  const Scratch<uint32_t> kept_ranks(context, problem.max_kept);
  const Scratch<uint32_t> mask(context, words_per_row * kWarpSize * words_per_row);
  const NmsState state{ranking.order(),
                       &state_words[0],
                       &state_words[1],
                       kept_ranks.data(),
                       mask.data(),
                       static_cast<uint32_t>(words_per_row),
                       static_cast<uint32_t>(problem.max_kept)};

  for (int64_t first = 0; first < count; first += kChunkBoxes) {
    const Chunk chunk{static_cast<uint32_t>(first),
                      static_cast<uint32_t>(std::min<int64_t>(kChunkBoxes, count - first))};
    const int64_t words = ceil_div(chunk.count, kWarpSize);
    launch(context, nms_forward_suppress_kernel<Shape>,
           {ceil_div(std::min(first, problem.max_kept), kPairRows) * words}, boxes, state, chunk, FastDivisor(words));
    launch(context, nms_forward_mask_kernel<Shape>, {ceil_div(chunk.count, kPairRows) * words}, boxes, state, chunk,
           FastDivisor(words));
    launch(context, nms_forward_select_kernel, {1, kChunkWords}, state, chunk, kept.as<int64_t>());
  }
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void nms_cuda(Context& context, const NmsProblem& problem, const TensorView& kept) {
  if (problem.max_kept == 0)
    return memset_async(context, kept.data, kept.numel() * static_cast<int64_t>(sizeof(int64_t)), 0xff);  // -1
  if (problem.keeps_all()) return top_k_by_score(context, problem, kept);
  dispatch_shape(problem.shape, [&]<template <class> class Kind>() {
    if (tuned("nms_filters") != 0 && fit_float32(problem.boxes))
      return select<Filtered<Kind<double>, float>>(context, problem, kept);
    select<Kind<double>>(context, problem, kept);
  });
}

}  // namespace driveops::gpu
