// The bilinear sampler on CUDA: a gather for the result, dot products for the gradients of weights and positions, and a
// chunked scatter-add for those of the maps. A thread per sample computes its geometry once, into shared memory, and
// threads per pack then share it.
//
// Locators and maps are indexed by level, which would copy them to the stack if they were not __grid_constant__.
#pragma once

#include <algorithm>
#include <cstdint>

#include "driveops/camera/sampling/sample.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/divisor.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/scatter_add.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {

inline constexpr int kSamplingThreads = 128;

// Unravels the flat indices of rows and samples. Nothing in the shape but levels or points is 0.
struct SampleIndexer {
  explicit SampleIndexer(const SamplingShape& shape)
      : num_rows(checked_count(shape.num_rows())),
        samples_per_row(checked_count(shape.samples_per_row())),
        queries(shape.num_queries),
        heads(shape.num_heads),
        points(std::max<int64_t>(shape.num_points, 1)) {}

  [[nodiscard]] __device__ __forceinline__ SampleIndex unravel(uint32_t row, uint32_t index) const {
    return {row / heads / queries, row / heads % queries, row % heads, index / points, index % points};
  }

  uint32_t num_rows;
  uint32_t samples_per_row;
  FastDivisor queries;
  FastDivisor heads;
  FastDivisor points;
};

// The rows that a sample reads, with null for a corner that it leaves out.
template <class T, int kCorners>
struct CornerRows {
  CornerRows() = default;

  template <class Uses>
  __device__ __forceinline__ CornerRows(const MapRows& maps, int64_t level, const Sample<RealOf<T>>& sample,
                                        const Uses& uses) {
    const auto* map = static_cast<const T*>(maps.of_level(level));
#pragma unroll
    for (int corner = 0; corner < kCorners; ++corner) {
      rows[corner] = uses(corner) ? map + (sample.row(corner, maps.rows_per_pixel) * maps.num_channels) : nullptr;
    }
  }

  template <int kWidth>
  __device__ __forceinline__ void load(int64_t channel, Pack<T, kWidth> (&packs)[kCorners]) const {
#pragma unroll
    for (int corner = 0; corner < kCorners; ++corner) {
      packs[corner] = load_pack_if<kWidth>(rows[corner] != nullptr, rows[corner], channel);
    }
  }

  const T* rows[kCorners];
};

template <class T, int kCorners>
struct alignas(16) WeightedCorners {
  template <class Locator>
  __device__ __forceinline__ WeightedCorners(const Locator& locator, const MapRows& maps,
                                             const SampleIndex& sample_index) {
    const Sample<RealOf<T>> sample = locator.at(sample_index);
    corners = {maps, sample_index.level, sample, [&](int corner) { return sample.contributes(corner); }};
#pragma unroll
    for (int corner = 0; corner < kCorners; ++corner) {
      const bool is_bad = std::isnan(sample.fraction_x);
      factors[corner] = sample.contributes(corner) || is_bad ? sample.weight * sample.bilinear_weight(corner) : 0;
    }
  }

  CornerRows<T, kCorners> corners;
  RealOf<T> factors[kCorners];
};

// A block's rows, and how many of each one's samples its table holds at a time.
struct ForwardTile {
  int num_rows;
  FastDivisor samples;
  FastDivisor packs;
};

// A block per tile of rows, and a thread per row and pack. A thread has several only if one table serves all.
template <class T, int kWidth, class Result, class Locator>
__global__ void __launch_bounds__(kSamplingThreads, 2 * kResidentBlocks<T> - 2)
    bilinear_sampler_forward_kernel(const __grid_constant__ Locator locator, const __grid_constant__ MapRows maps,
                                    SampleIndexer indexer, ForwardTile tile, Result* result) {
  using Entry = WeightedCorners<T, Locator::kCorners>;
  auto* table = reinterpret_cast<Entry*>(dynamic_shared());  // [rows, samples]
  const uint32_t first_row = blockIdx.x * tile.num_rows;
  const auto own_rows = minimum<uint32_t>(tile.num_rows, indexer.num_rows - first_row);
  const bool refills = indexer.samples_per_row > tile.samples.value();
  for (uint32_t first_item = 0; first_item < own_rows * tile.packs.value(); first_item += kSamplingThreads) {
    const uint32_t row = (first_item + threadIdx.x) / tile.packs;
    const int64_t channel = int64_t{(first_item + threadIdx.x) % tile.packs} * kWidth;
    Pack<RealOf<T>, kWidth> sum{};
    for (uint32_t first = 0; first < indexer.samples_per_row; first += tile.samples.value()) {
      const uint32_t count = minimum(tile.samples.value(), indexer.samples_per_row - first);
      if (refills || first_item == 0) {
        __syncthreads();  // which ends all reading of the old entries
        for (uint32_t entry = threadIdx.x; entry < own_rows * count; entry += kSamplingThreads) {
          table[entry] = {locator, maps,
                          indexer.unravel(first_row + (entry / tile.samples), first + (entry % tile.samples))};
        }
        __syncthreads();
      }
      if (row >= own_rows) continue;
#pragma unroll 2
      for (uint32_t index = 0; index < count; ++index) {
        const Entry entry = table[(row * count) + index];
        Pack<T, kWidth> packs[Locator::kCorners];
        entry.corners.load(channel, packs);
#pragma unroll
        for (int corner = 0; corner < Locator::kCorners; ++corner)
          accumulate(sum, entry.factors[corner], packs[corner]);
      }
    }
    if (row < own_rows)
      store_pack(result + ((first_row + row) * maps.num_channels) + channel, narrow_pack<Result>(sum));
  }
}

// A thread per sample. A team of lanes takes the dot products of each of its own samples in turn.
template <class T, int kWidth, class Upstream, class Locator, class Real = RealOf<T>>
__global__ void __launch_bounds__(kSamplingThreads, 2 * kResidentBlocks<T> - 2)
    bilinear_sampler_backward_samples_kernel(const __grid_constant__ Locator locator,
                                             const __grid_constant__ MapRows maps, SampleIndexer indexer,
                                             const Upstream* grad_rows, int team_size, AnyArray grad_weights,
                                             AnyArray grad_positions) {
  struct Table {
    CornerRows<T, Locator::kCorners> corners[kSamplingThreads];
    uint32_t rows[kSamplingThreads];
  };
  auto& table = shared<Table>();
  const int64_t num_samples = int64_t{indexer.num_rows} * indexer.samples_per_row;
  const int64_t own = (int64_t{blockIdx.x} * kSamplingThreads) + threadIdx.x;
  const int64_t flat_index = minimum(own, num_samples - 1);
  const auto row = static_cast<uint32_t>(flat_index / indexer.samples_per_row);
  const SampleIndex sample_index = indexer.unravel(row, flat_index - (int64_t{row} * indexer.samples_per_row));
  const Sample<Real> sample = locator.at(sample_index);
  table.corners[thread_index()] = {maps, sample_index.level, sample, [&](int corner) { return sample.has(corner); }};
  table.rows[thread_index()] = row;
  __syncthreads();

  const int lane = thread_index() % team_size;
  Real own_dots[4] = {};
#pragma unroll 1
  for (int turn = 0; turn < team_size; ++turn) {
    const CornerRows<T, Locator::kCorners> corners = table.corners[thread_index() - lane + turn];
    const Upstream* gradient = grad_rows + (table.rows[thread_index() - lane + turn] * maps.num_channels);
    Real dots[Locator::kCorners] = {};
#pragma unroll 1
    for (int64_t channel = lane * kWidth; channel < maps.num_channels; channel += team_size * kWidth) {
      Pack<T, kWidth> packs[Locator::kCorners];
      corners.load(channel, packs);
      const Pack<Upstream, kWidth> upstream = load_pack<kWidth>(gradient + channel);
#pragma unroll
      for (int corner = 0; corner < Locator::kCorners; ++corner)
        dots[corner] = add_dot(dots[corner], upstream, packs[corner]);
    }
#pragma unroll
    for (int corner = 0; corner < Locator::kCorners; ++corner) {
      const Real dot = warp_reduce_sum(dots[corner], team_size);
      if (turn == lane) own_dots[corner] = dot;
    }
  }
  if (own >= num_samples) return;
  const SampleGrad<Real> grads = sample.gradients(own_dots);
  if (grad_weights.data != nullptr) grad_weights.set(own, grads.weight);
  if (grad_positions.data == nullptr) return;
  grad_positions.set(2 * own, grads.x);
  grad_positions.set((2 * own) + 1, grads.y);
}

// Lists the terms of the scatter-add. A thread per sample, of some rows and some of each one's samples.
template <class Locator, class Real = typename Locator::Real>
__global__ void __launch_bounds__(kBlockSize)
    bilinear_sampler_backward_indices_kernel(const __grid_constant__ Locator locator, SampleIndexer indexer, Range rows,
                                             uint32_t first_index, FastDivisor indices, int64_t rows_per_pixel,
                                             uint32_t* targets, Real* weights, uint32_t* sources) {
  const auto flat_index = static_cast<uint32_t>(thread_item());
  if (flat_index / indices >= rows.size()) return;
  const auto row = static_cast<uint32_t>(rows.begin + (flat_index / indices));
  const Sample<Real> sample = locator.at(indexer.unravel(row, first_index + (flat_index % indices)));
  Pack<uint32_t, Locator::kCorners> own_targets;
  Pack<Real, Locator::kCorners> own_weights;
  Pack<uint32_t, Locator::kCorners> own_sources;
#pragma unroll
  for (int corner = 0; corner < Locator::kCorners; ++corner) {
    own_targets.values[corner] =
        sample.contributes(corner) ? static_cast<uint32_t>(sample.row(corner, rows_per_pixel)) : kNoKey;
    own_weights.values[corner] = sample.weight * sample.bilinear_weight(corner);
    own_sources.values[corner] = row;
  }
  store_pack(targets + (int64_t{Locator::kCorners} * flat_index), own_targets);
  store_pack(weights + (int64_t{Locator::kCorners} * flat_index), own_weights);
  store_pack(sources + (int64_t{Locator::kCorners} * flat_index), own_sources);
}

// The steps of both passes, on rows that are contiguous and not empty. They are of Real if `kRealRows`, and
// otherwise of the maps' type.
template <class Locator, bool kRealRows>
struct SamplingSteps {
  using Real = typename Locator::Real;

  void interpolate(const MapRows& maps, const TensorView& rows) const {
    constexpr int64_t kMaxEntries = 512;
    dispatch(maps, rows, [&]<class T, int kWidth, class Row>() {
      const int64_t samples = std::clamp<int64_t>(shape.samples_per_row(), 1, kMaxEntries);
      const int64_t packs = maps.num_channels / kWidth;
      const int64_t tile_rows = std::clamp<int64_t>(tuned("sampler_block_packs") / packs, 1, kMaxEntries / samples);
      const Grid grid{ceil_div(shape.num_rows(), tile_rows), kSamplingThreads,
                      tile_rows * samples * static_cast<int64_t>(sizeof(WeightedCorners<T, Locator::kCorners>))};
      launch(context, bilinear_sampler_forward_kernel<T, kWidth, Row, Locator>, grid, locator, maps,
             SampleIndexer(shape), ForwardTile{static_cast<int>(tile_rows), FastDivisor(samples), FastDivisor(packs)},
             rows.as<Row>());
    });
  }

  void sample_gradients(const MapRows& maps, const TensorView& grad_rows, const TensorView& grad_weights,
                        const TensorView& grad_positions) const {
    dispatch(maps, grad_rows, [&]<class T, int kWidth, class Row>() {
      launch(context, bilinear_sampler_backward_samples_kernel<T, kWidth, Row, Locator>,
             {ceil_div(shape.num_samples(), kSamplingThreads), kSamplingThreads}, locator, maps, SampleIndexer(shape),
             grad_rows.as<Row>(),
             team_size_for(ceil_div(maps.num_channels / kWidth, tuned("sampler_gradient_lane_packs")), 16),
             AnyArray(grad_weights), AnyArray(grad_positions));
    });
  }

  // Adds to `sums`, an Accumulator for the map that `levels` read, a chunk of the rows at a time.
  void scatter_add(const char* operator_name, const TensorView& grad_rows, Range levels, int64_t rows_per_pixel,
                   const TensorView& sums) const {
    const int64_t indices = levels.size() * shape.num_points;
    if (indices == 0) return;
    const Partition parts{shape.num_rows(), ceil_div(terms_per_chunk(), indices * Locator::kCorners)};
    for (int64_t part = 0; part < parts.count(); ++part) {
      const int64_t num_samples = parts[part].size() * indices;
      const RowScatterAdd scatter(context, operator_name, as_target(sums, shape.num_channels),
                                  num_samples * Locator::kCorners, RowScatterAdd::Fields::kWeightsAndSources);
      launch(context, bilinear_sampler_backward_indices_kernel<Locator>, thread_per_item(num_samples), locator,
             SampleIndexer(shape), parts[part], levels.begin * shape.num_points, FastDivisor(indices), rows_per_pixel,
             scatter.rows(), scatter.weights<Real>(), scatter.sources());
      scatter.add(as_rows(grad_rows, shape.num_channels));
    }
  }

  template <class Body>
  void dispatch(const MapRows& maps, const TensorView& rows, const Body& body) const {
    bool packable = is_packable(as_rows(rows, maps.num_channels), 1);
    for (const void* map : maps.data)
      packable &= reinterpret_cast<uintptr_t>(map) % (kPackWidth * dtype_bytes(maps.dtype)) == 0;
    dispatch_packs(maps.dtype, packable, [&]<class T, int kWidth>() {
      if constexpr (std::is_same_v<RealOf<T>, Real>) {
        body.template operator()<T, kWidth, std::conditional_t<kRealRows, Real, T>>();
      }
    });
  }

  Context& context;
  Locator locator;
  SamplingShape shape;
};

// The passes over whole tensors, like those of the CPU's Sampler.
template <class Locator>
struct Sampler {
  Sampler(Context& context, const Locator& locator, const SamplingShape& shape) : steps{context, locator, shape} {}

  void forward(const Maps& maps, const TensorView& output) const {
    steps.interpolate(DenseMaps<DenseTensor>(steps.context, maps).rows(steps.shape), output);
  }

  void backward(const char* operator_name, const Maps& maps, const TensorView& grad_output,
                const SamplingGradients& gradients) const {
    Context& context = steps.context;
    if (grad_output.numel() == 0) return gradients.clear<clear_tensor>(context);
    const DenseTensor upstream(context, grad_output, grad_output.dtype);
    if (gradients.weights.numel() > 0 || gradients.positions.numel() > 0) {
      steps.sample_gradients(DenseMaps<DenseTensor>(context, maps).rows(steps.shape), upstream.view(),
                             gradients.weights, gradients.positions);
    }
    for (int map = 0; map < maps.count; ++map) {
      if (gradients.maps.views[map].numel() == 0) continue;
      const Accumulator sums(context, gradients.maps.views[map]);
      steps.scatter_add(operator_name, upstream.view(), levels_of(maps, map, steps.shape), steps.shape.num_heads,
                        sums.view());
      sums.finish();
    }
  }

  SamplingSteps<Locator, false> steps;
};

}  // namespace driveops::gpu
