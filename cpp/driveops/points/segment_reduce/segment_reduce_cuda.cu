// A thread owns a pack of channels: of a tile, then of a segment, and in the backward pass of a few rows.
// The first launch of each pass also checks the offsets, so that the second reads no row by a bad one.
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/launch.cuh"
#include "driveops/points/running_reduction.h"
#include "driveops/points/segment_reduce/kernels.h"

namespace driveops::gpu {
namespace {

constexpr int64_t kRowsPerThread = 8;  // of the backward pass. They share most of their searches and loads

// The index of a tile, a segment or a run of rows, and the first channel of the pack.
struct PackPlace {
  int64_t index;
  int64_t channel;
};

template <int kWidth>
__device__ __forceinline__ PackPlace own_place(const SegmentProblem& problem) {
  const int64_t index = thread_item() * kWidth / problem.num_channels;
  return {index, (thread_item() * kWidth) - (index * problem.num_channels)};
}

__device__ __forceinline__ void check_own_offset(const SegmentProblem& problem, int32_t* are_bad) {
  if (thread_item() <= problem.num_segments && problem.is_bad_offset(thread_item())) atomicCAS(are_bad, 0, 1);
}

template <class T, int kWidth, bool kSelects>
class PackReduction {
 public:
  using Real = RealOf<T>;

  __device__ __forceinline__ PackReduction(const SegmentProblem& problem, int64_t channel, int64_t first_row)
      : num_channels_(problem.num_channels), channel_(channel), sign_(static_cast<Real>(problem.sign())) {
#pragma unroll
    for (auto& each : running_) each = {kSelects ? -kInf<Real> : 0, static_cast<int32_t>(first_row)};
  }

  __device__ __forceinline__ void take_rows(const T* features, Range rows) {
#pragma unroll 4
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const auto own = load_pack<kWidth>(features + offset_of(row));
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) {
        running_[lane].take(kSelects ? widen(own.values[lane]) * sign_ : widen(own.values[lane]),
                            static_cast<int32_t>(row));
      }
    }
  }

  __device__ __forceinline__ void take_tiles(const TileResults<Real>& results, Range tiles) {
#pragma unroll 4
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const auto values = load_pack<kWidth>(results.values + offset_of(tile));
      const auto rows = load_pack_if<kWidth>(kSelects, results.rows, offset_of(tile));
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) running_[lane].take(values.values[lane], rows.values[lane]);
    }
  }

  template <class Target, class Finish>
  __device__ __forceinline__ void write(Target* values, int32_t* rows, int64_t index, const Finish& finish) const {
    Pack<Target, kWidth> finished;
    Pack<int32_t, kWidth> selected;
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      finished.values[lane] = narrow<Target>(finish(running_[lane].value));
      selected.values[lane] = running_[lane].row;
    }
    store_pack(values + offset_of(index), finished);
    if (kSelects && rows != nullptr) store_pack(rows + offset_of(index), selected);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int64_t offset_of(int64_t row) const {
    return (row * num_channels_) + channel_;
  }

  RunningReduction<kSelects, Real, int32_t> running_[kWidth];
  int64_t num_channels_;
  int64_t channel_;
  Real sign_;
};

template <class T, int kWidth, bool kSelects>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    segment_reduce_forward_tiles_kernel(SegmentProblem problem, const T* features, TileResults<RealOf<T>> results,
                                        int32_t* are_bad) {
  check_own_offset(problem, are_bad);
  const auto [tile, channel] = own_place<kWidth>(problem);
  if (tile >= problem.num_tiles() || !problem.is_within_a_segment(tile)) return;
  PackReduction<T, kWidth, kSelects> pack(problem, channel, rows_of_tile(tile).begin);
  pack.take_rows(features, rows_of_tile(tile));
  pack.write(results.values, results.rows, tile, [](RealOf<T> value) { return value; });
}

template <class T, int kWidth, bool kSelects>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    segment_reduce_forward_kernel(SegmentProblem problem, const T* features, TileResults<RealOf<T>> tile_results,
                                  const int32_t* are_bad, T* reduced, int32_t* argmax) {
  using Real = RealOf<T>;
  const auto [segment, channel] = own_place<kWidth>(problem);
  if (segment >= problem.num_segments) return;
  const bool is_bad = *are_bad != 0;
  const Range rows = is_bad ? Range{} : problem.rows_of(segment);
  PackReduction<T, kWidth, kSelects> pack(problem, channel, rows.size() > 0 ? rows.begin : -1);
  for_each_part(
      rows, [&](Range loose) { pack.take_rows(features, loose); },
      [&](Range tiles) { pack.take_tiles(tile_results, tiles); });
  pack.write(reduced, argmax, segment, [&](Real value) -> Real {
    if (rows.size() == 0) return is_bad ? kNaN<Real> : 0;
    if (problem.mode == SegmentMode::kMean) return value / static_cast<Real>(rows.size());
    return value * static_cast<Real>(problem.sign());
  });
}

__global__ void __launch_bounds__(kBlockSize)
    segment_reduce_backward_check_kernel(SegmentProblem problem, int32_t* are_bad) {
  check_own_offset(problem, are_bad);
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    segment_reduce_backward_kernel(SegmentProblem problem, const T* gradient, const int32_t* argmax,
                                   const int32_t* are_bad, T* grad_features) {
  using Real = RealOf<T>;
  const auto [run, channel] = own_place<kWidth>(problem);
  const bool is_bad = *are_bad != 0;
  const int64_t end = minimum((run + 1) * kRowsPerThread, problem.num_rows);
  int64_t segment = -1;
  for (int64_t row = run * kRowsPerThread; row < end;) {
    // The row is mostly in the next segment, but any number of empty ones may lie between.
    const bool is_next = row > run * kRowsPerThread && problem.rows_of(segment + 1).end > row;
    if (!is_bad) segment = is_next ? segment + 1 : problem.segment_of(row);
    const Range rows = is_bad ? Range{0, end} : problem.rows_of(segment);
    const bool is_member = in_range(segment, problem.num_segments);
    const int64_t source = (segment * problem.num_channels) + channel;
    const auto upstream = load_pack_if<kWidth>(is_member, gradient, source);
    const auto selected = load_pack_if<kWidth>(is_member && problem.selects(), argmax, source);
    const auto divisor = static_cast<Real>(problem.mode == SegmentMode::kMean ? rows.size() : 1);
    for (; row < minimum(rows.end, end); ++row) {
      Pack<Real, kWidth> values;
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) {
        const bool receives = !problem.selects() || selected.values[lane] == row;
        values.values[lane] = receives ? widen(upstream.values[lane]) / divisor : 0;
        if (is_bad) values.values[lane] = kNaN<Real>;
      }
      store_pack(grad_features + (row * problem.num_channels) + channel, narrow_pack<T>(values));
    }
  }
}

template <class T, int kWidth, bool kSelects>
void reduce(Context& context, const SegmentProblem& problem, const T* features, const ReducedSegments& results) {
  const int64_t num_packs = problem.num_channels / kWidth;
  const Scratch<RealOf<T>> values(context, problem.num_tiles() * problem.num_channels);
  const Scratch<int32_t> rows(context, kSelects ? problem.num_tiles() * problem.num_channels : 0);
  const TileResults<RealOf<T>> tile_results{values.data(), rows.data()};
  const Scratch<int32_t> are_bad(context, 1);
  memset_async(context, are_bad.data(), sizeof(int32_t), 0);
  launch(context, segment_reduce_forward_tiles_kernel<T, kWidth, kSelects>,
         thread_per_item(maximum(problem.num_tiles() * num_packs, problem.num_segments + 1)), problem, features,
         tile_results, are_bad.data());
  launch(context, segment_reduce_forward_kernel<T, kWidth, kSelects>, thread_per_item(problem.num_segments * num_packs),
         problem, features, tile_results, are_bad.data(), results.features.as<T>(), argmax_of(results));
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void segment_reduce_cuda(Context& context, const SegmentProblem& problem,
                                                const TensorView& features, const ReducedSegments& results) {
  const DenseTensor dense(context, features, features.dtype);
  dispatch_packs(features.dtype, is_packable(dense.view(), 1), [&]<class T, int kWidth>() {
    (problem.selects() ? reduce<T, kWidth, true> : reduce<T, kWidth, false>)(context, problem, dense.view().as<T>(),
                                                                             results);
  });
}

DRIVEOPS_CUDA_LAUNCHER void segment_reduce_backward_cuda(Context& context, const SegmentProblem& problem,
                                                         const TensorView& grad_output, const int32_t* argmax,
                                                         const TensorView& grad_features) {
  const DenseTensor gradient(context, grad_output, grad_output.dtype);
  const Scratch<int32_t> are_bad(context, 1);
  memset_async(context, are_bad.data(), sizeof(int32_t), 0);
  launch(context, segment_reduce_backward_check_kernel, thread_per_item(problem.num_segments + 1), problem,
         are_bad.data());
  const bool packable =
      is_packable(gradient.view(), 1) && reinterpret_cast<uintptr_t>(argmax) % sizeof(Pack<int32_t, kPackWidth>) == 0;
  dispatch_packs(grad_output.dtype, packable, [&]<class T, int kWidth>() {
    launch(context, segment_reduce_backward_kernel<T, kWidth>,
           thread_per_item(ceil_div(problem.num_rows, kRowsPerThread) * (problem.num_channels / kWidth)), problem,
           gradient.view().as<T>(), argmax, are_bad.data(), grad_features.as<T>());
  });
}

}  // namespace driveops::gpu
