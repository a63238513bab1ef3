// Boxes are sorted, and then decided a chunk at a time: those kept so far strike boxes of the chunk out, a matrix of
// bits says which of the rest suppress which, and one block walks it. So memory is linear, and once enough boxes are
// kept the later kernels do nothing. The host never learns a count.
#include <algorithm>
#include <optional>

#include "driveops/boxes/nms/filter.h"
#include "driveops/boxes/nms/kernels.h"
#include "driveops/boxes/prepared.cuh"
#include "driveops/core/cuda/divisor.cuh"
#include "driveops/core/cuda/sort.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

constexpr int kChunkWords = 128;
constexpr int kChunkBoxes = kChunkWords * kWarpSize;

// What must be set before any box is decided. The first kernel does so, which saves two fills.
struct Blanks {
  uint32_t* zeros;
  int64_t num_zeros;
  int64_t* kept;  // to be -1
  int64_t num_kept;
};

enum class KeyPart : uint8_t { kWhole, kLow, kHigh };

// Of the boxes in `order`, or else in their own.
__global__ void __launch_bounds__(kBlockSize) key_scores(AnyArray scores, int64_t stride, int64_t count, KeyPart part,
                                                         const uint32_t* order, uint32_t* keys, Blanks blanks) {
  const int64_t place = thread_item();
  if (place < blanks.num_zeros) blanks.zeros[place] = 0;
  if (place < blanks.num_kept) blanks.kept[place] = -1;
  if (place >= count) return;
  const int64_t offset = (order == nullptr ? place : order[place]) * stride;
  keys[place] = part == KeyPart::kWhole ? rank_key<uint32_t>(scores.real_at<float>(offset))
                                        : static_cast<uint32_t>(rank_key<uint64_t>(scores.real_at<double>(offset)) >>
                                                                (part == KeyPart::kHigh ? 32 : 0));
}

// Float64 is sorted by the low half of its keys and then by the high half.
class Ranking {
 public:
  Ranking(Context& context, const TensorView& scores, const Blanks& blanks) : keys_(context, scores.numel()) {
    const Grid grid = thread_per_item(std::max({scores.numel(), blanks.num_zeros, blanks.num_kept}));
    const auto sort = [&](std::optional<ItemSort>& into, KeyPart part, const uint32_t* order) {
      launch(context, key_scores, grid, AnyArray(scores), scores.strides[0], scores.numel(), part, order, keys_.data(),
             blanks);
      into.emplace(context, keys_.data(), scores.numel(), 32, order);
      return into->items();
    };
    order_ = scores.dtype == DType::kFloat64 ? sort(last_, KeyPart::kHigh, sort(first_, KeyPart::kLow, nullptr))
                                             : sort(last_, KeyPart::kWhole, nullptr);
  }

  // The index of the box of each rank.
  [[nodiscard]] const uint32_t* order() const { return order_; }

 private:
  Scratch<uint32_t> keys_;
  std::optional<ItemSort> first_;
  std::optional<ItemSort> last_;
  const uint32_t* order_;
};

struct Selection {
  const uint32_t* order;
  uint32_t* num_kept;
  uint32_t* struck;      // a bit per rank
  uint32_t* kept_ranks;  // [most_kept]
  uint32_t* matrix;      // [boxes of a chunk, words_per_row]: the later ones of the chunk that each suppresses
  uint32_t words_per_row;
  uint32_t most_kept;

  [[nodiscard]] __device__ __forceinline__ bool is_struck(uint32_t rank) const {
    return ((struck[rank / kWarpSize] >> (rank % kWarpSize)) & 1) != 0;
  }
};

struct Chunk {
  uint32_t first;  // rank
  uint32_t count;
};

// The rule of suppression, for shapes of doubles and for Filtered ones.
struct Rule {
  double threshold;
  SuppressionFilter filter;
  double core_share;
  float rounded_core_share;

  [[nodiscard]] __device__ __forceinline__ bool may_suppress(const Bounds<double>& kept,
                                                             const Bounds<double>& box) const {
    return kept.is_near(box) && cores_may_meet(kept, box, core_share) && driveops::may_suppress(kept, box, threshold);
  }
  [[nodiscard]] __device__ __forceinline__ bool may_suppress(const Bounds<float>& kept,
                                                             const Bounds<float>& box) const {
    return kept.is_near(box) && cores_may_meet(kept, box, rounded_core_share) && filter.may_suppress(kept, box);
  }

  template <class Shape>
  [[nodiscard]] __device__ __forceinline__ bool suppresses(const Shape& kept, const Shape& box) const {
    return driveops::suppresses(Shape(kept), Shape(box), threshold);
  }
  template <class Shape>
  [[nodiscard]] __device__ __forceinline__ bool suppresses(const Filtered<Shape, float>& kept,
                                                           const Filtered<Shape, float>& box) const {
    const std::optional<bool> settled = filter.suppresses(kept, box);
    if (settled.has_value()) return *settled;
    return may_suppress(kept.exact.bounds, box.exact.bounds) && suppresses(kept.exact, box.exact);
  }
};

template <class Shape>
struct Candidates {
  const Shape* shapes;  // by rank
  const uint32_t* order;
  AnyArray labels;
  int64_t label_stride;
  Rule rule;

  [[nodiscard]] __device__ __forceinline__ bool may_suppress(uint32_t kept, uint32_t box) const {
    return rule.may_suppress(shapes[kept].bounds, shapes[box].bounds) &&
           (labels.data == nullptr ||
            labels.integer_at(order[kept] * label_stride) == labels.integer_at(order[box] * label_stride));
  }
  [[nodiscard]] __device__ __forceinline__ bool suppresses(uint32_t kept, uint32_t box) const {
    return rule.suppresses(shapes[kept], shapes[box]);
  }
};

// A block per tile of kept boxes and boxes of the chunk. The grid is for as many as may have been kept.
template <class Shape>
__global__ void __launch_bounds__(kBlockSize, 2)
    strike_out(Candidates<Shape> boxes, Selection selection, Chunk chunk, Divisor words) {
  const uint32_t num_kept = *selection.num_kept;
  const uint32_t first_row = blockIdx.x / words * kPairRows;
  if (first_row >= num_kept || num_kept == selection.most_kept) return;
  const uint32_t* kept = selection.kept_ranks + first_row;
  const uint32_t offset = blockIdx.x % words * kPairColumns;
  const uint32_t first = chunk.first + offset;
  for_each_wanted_pair(
      minimum<uint32_t>(kPairRows, num_kept - first_row), minimum<uint32_t>(kPairColumns, chunk.count - offset),
      [&](int row, int column) { return boxes.may_suppress(kept[row], first + column); },
      [&](int row, int column) {
        if (boxes.suppresses(kept[row], first + column)) atomicOr(&selection.struck[first / kWarpSize], 1U << column);
      });
}

// A block per tile of the matrix that reaches its diagonal or lies above it.
template <class Shape>
__global__ void __launch_bounds__(kBlockSize, 2)
    fill_matrix(Candidates<Shape> boxes, Selection selection, Chunk chunk, Divisor words) {
  struct Tile {
    uint32_t words[kPairRows];
  };
  const uint32_t first_row = blockIdx.x / words * kPairRows;
  const uint32_t word = blockIdx.x % words;
  if (word < first_row / kWarpSize || *selection.num_kept == selection.most_kept) return;
  auto& tile = shared<Tile>();
  if (thread_index() < kPairRows) tile.words[thread_index()] = 0;
  const uint32_t rows = chunk.first + first_row;
  const uint32_t columns = chunk.first + (word * kPairColumns);
  const int num_rows = minimum<uint32_t>(kPairRows, chunk.count - first_row);
  for_each_wanted_pair(
      num_rows, minimum<uint32_t>(kPairColumns, chunk.count - (word * kPairColumns)),
      [&](int row, int column) {
        return rows + row < columns + column && !selection.is_struck(rows + row) &&
               !selection.is_struck(columns + column) && boxes.may_suppress(rows + row, columns + column);
      },
      [&](int row, int column) {
        if (boxes.suppresses(rows + row, columns + column)) atomicOr(&tile.words[row], 1U << column);
      });
  __syncthreads();
  if (thread_index() < num_rows)
    selection.matrix[((first_row + threadIdx.x) * selection.words_per_row) + word] = tile.words[thread_index()];
}

// One block, with a thread per word of boxes. Each in turn decides its own, and the later ones take that in.
__global__ void __launch_bounds__(kChunkWords, 1) walk_matrix(Selection selection, Chunk chunk, int64_t* kept) {
  struct Decided {
    uint32_t words[kChunkWords];
  };
  auto& decided = shared<Decided>().words;
  uint32_t num_kept = *selection.num_kept;
  const uint32_t own = threadIdx.x;
  const uint32_t num_words = (chunk.count + kWarpSize - 1) / kWarpSize;
  uint32_t alive = 0;
  if (own < num_words) {
    const auto num_boxes = minimum<uint32_t>(kWarpSize, chunk.count - (own * kWarpSize));
    alive = ~selection.struck[(chunk.first / kWarpSize) + own] & (kWholeWarp >> (kWarpSize - num_boxes));
  }
  uint32_t place = selection.most_kept;
  for (uint32_t turn = 0; turn < num_words && num_kept < selection.most_kept; ++turn) {
    uint32_t rows[kWarpSize];
#pragma unroll
    for (uint32_t bit = 0; bit < kWarpSize; ++bit) {
      const uint32_t row = (turn * kWarpSize) + bit;
      rows[bit] = load_pack_if<1>(own >= turn && own < num_words && row < chunk.count, selection.matrix,
                                  (row * selection.words_per_row) + own)
                      .values[0];
    }
    if (own == turn) {
#pragma unroll
      for (int bit = 0; bit < kWarpSize; ++bit) alive &= ((alive >> bit) & 1) != 0 ? ~rows[bit] : kWholeWarp;
      decided[turn] = alive;
      place = num_kept;
    }
    __syncthreads();
    const uint32_t chosen = decided[turn];
#pragma unroll
    for (int bit = 0; bit < kWarpSize; ++bit) alive &= ((chosen >> bit) & 1) != 0 ? ~rows[bit] : kWholeWarp;
    num_kept += __popc(chosen);
    if (own == 0) *selection.num_kept = minimum(num_kept, selection.most_kept);
  }
  for (uint32_t bit = 0; bit < kWarpSize && place < selection.most_kept; ++bit) {
    if (((alive >> bit) & 1) == 0) continue;
    const uint32_t rank = chunk.first + (own * kWarpSize) + bit;
    selection.kept_ranks[place] = rank;
    kept[place++] = selection.order[rank];
  }
}

__global__ void __launch_bounds__(kBlockSize) keep_best(const uint32_t* order, int64_t count, int64_t* kept) {
  if (thread_item() < count) kept[thread_item()] = order[thread_item()];
}

void rank_all(Context& context, const NmsProblem& problem, const TensorView& kept) {
  const Ranking ranking(context, problem.scores, {nullptr, 0, kept.as<int64_t>(), kept.numel()});
  launch(context, keep_best, thread_per_item(problem.most_kept), ranking.order(), problem.most_kept,
         kept.as<int64_t>());
}

template <class Shape>
void select(Context& context, const NmsProblem& problem, const TensorView& kept) {
  const int64_t count = problem.boxes.sizes[0];
  const int64_t num_words = ceil_div(count, kWarpSize);
  const Scratch<uint32_t> state(context, 1 + num_words);
  const Ranking ranking(context, problem.scores, {state.data(), 1 + num_words, kept.as<int64_t>(), kept.numel()});
  const Prepared<Shape> shapes(context, problem.boxes, ranking.order());
  const AnyArray labels(problem.labels);
  const double share = core_share(problem.iou_threshold);
  const Candidates<Shape> boxes{
      shapes.data(),
      ranking.order(),
      labels,
      problem.labels.strides[0],
      {problem.iou_threshold, SuppressionFilter(problem.iou_threshold), share, static_cast<float>(share)}};

  const int64_t words_per_row = std::min<int64_t>(num_words, kChunkWords);
  const Scratch<uint32_t> kept_ranks(context, problem.most_kept);
  const Scratch<uint32_t> matrix(context, words_per_row * kWarpSize * words_per_row);
  const Selection selection{ranking.order(),
                            &state[0],
                            &state[1],
                            kept_ranks.data(),
                            matrix.data(),
                            static_cast<uint32_t>(words_per_row),
                            static_cast<uint32_t>(problem.most_kept)};

  for (int64_t first = 0; first < count; first += kChunkBoxes) {
    const Chunk chunk{static_cast<uint32_t>(first),
                      static_cast<uint32_t>(std::min<int64_t>(kChunkBoxes, count - first))};
    const int64_t words = ceil_div(chunk.count, kWarpSize);
    launch(context, strike_out<Shape>, {ceil_div(std::min(first, problem.most_kept), kPairRows) * words}, boxes,
           selection, chunk, Divisor(words));
    launch(context, fill_matrix<Shape>, {ceil_div(chunk.count, kPairRows) * words}, boxes, selection, chunk,
           Divisor(words));
    launch(context, walk_matrix, {1, kChunkWords}, selection, chunk, kept.as<int64_t>());
  }
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void nms_cuda(Context& context, const NmsProblem& problem, const TensorView& kept) {
  if (problem.most_kept == 0)
    return fill_bytes(context, kept.data, kept.numel() * static_cast<int64_t>(sizeof(int64_t)), 0xff);  // -1
  if (problem.keeps_all()) return rank_all(context, problem, kept);
  dispatch_shape(problem.shape, [&]<template <class> class Kind>() {
    if (tuned("nms_filters") != 0 && fit_float32(problem.boxes))
      return select<Filtered<Kind<double>, float>>(context, problem, kept);
    select<Kind<double>>(context, problem, kept);
  });
}

}  // namespace driveops::gpu
