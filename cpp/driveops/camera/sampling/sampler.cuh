// The sampling engine on CUDA. A thread per sample works its geometry out once, and threads per pack then share it.
// Fronts and maps are indexed by level, which would copy them to the stack if they were not __grid_constant__.
#pragma once

#include <algorithm>
#include <cstdint>

#include "driveops/camera/sampling/sample.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/divisor.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/scatter_rows.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {

inline constexpr int kSamplingThreads = 128;

// From the numbers of rows and samples to their places. Nothing in the shape but levels or points is 0.
struct Numbering {
  explicit Numbering(const SamplingShape& shape)
      : num_rows(checked_count(shape.num_rows())),
        samples_per_row(checked_count(shape.samples_per_row())),
        queries(shape.num_queries),
        heads(shape.num_heads),
        points(std::max<int64_t>(shape.num_points, 1)) {}

  [[nodiscard]] __device__ __forceinline__ SamplePlace place(uint32_t row, uint32_t index) const {
    return {row / heads / queries, row / heads % queries, row % heads, index / points, index % points};
  }

  uint32_t num_rows;
  uint32_t samples_per_row;
  Divisor queries;
  Divisor heads;
  Divisor points;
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
  template <class Front>
  __device__ __forceinline__ WeightedCorners(const Front& front, const MapRows& maps, const SamplePlace& place) {
    const Sample<RealOf<T>> sample = front.at(place);
    corners = {maps, place.level, sample, [&](int corner) { return sample.adds(corner); }};
#pragma unroll
    for (int corner = 0; corner < kCorners; ++corner) {
      const bool is_bad = std::isnan(sample.fraction_x);
      factors[corner] = sample.adds(corner) || is_bad ? sample.weight * sample.share(corner) : 0;
    }
  }

  CornerRows<T, kCorners> corners;
  RealOf<T> factors[kCorners];
};

// A block's rows, and how many of each one's samples its table holds at a time.
struct BlendTile {
  int num_rows;
  Divisor samples;
  Divisor packs;
};

// A block per tile of rows, and a thread per row and pack. A thread has several only if one table serves all.
template <class T, int kWidth, class Result, class Front>
__global__ void __launch_bounds__(kSamplingThreads, 2 * kResidentBlocks<T> - 2)
    blend_rows(const __grid_constant__ Front front, const __grid_constant__ MapRows maps, Numbering numbering,
               BlendTile tile, Result* result) {
  using Entry = WeightedCorners<T, Front::kCorners>;
  auto* table = reinterpret_cast<Entry*>(dynamic_shared());  // [rows, samples]
  const uint32_t first_row = blockIdx.x * tile.num_rows;
  const auto own_rows = minimum<uint32_t>(tile.num_rows, numbering.num_rows - first_row);
  const bool refills = numbering.samples_per_row > tile.samples.value();
  for (uint32_t first_item = 0; first_item < own_rows * tile.packs.value(); first_item += kSamplingThreads) {
    const uint32_t row = (first_item + threadIdx.x) / tile.packs;
    const int64_t channel = int64_t{(first_item + threadIdx.x) % tile.packs} * kWidth;
    Pack<RealOf<T>, kWidth> sum{};
    for (uint32_t first = 0; first < numbering.samples_per_row; first += tile.samples.value()) {
      const uint32_t count = minimum(tile.samples.value(), numbering.samples_per_row - first);
      if (refills || first_item == 0) {
        __syncthreads();  // which ends all reading of the old entries
        for (uint32_t entry = threadIdx.x; entry < own_rows * count; entry += kSamplingThreads) {
          table[entry] = {front, maps,
                          numbering.place(first_row + (entry / tile.samples), first + (entry % tile.samples))};
        }
        __syncthreads();
      }
      if (row >= own_rows) continue;
#pragma unroll 2
      for (uint32_t index = 0; index < count; ++index) {
        const Entry entry = table[(row * count) + index];
        Pack<T, kWidth> packs[Front::kCorners];
        entry.corners.load(channel, packs);
#pragma unroll
        for (int corner = 0; corner < Front::kCorners; ++corner) accumulate(sum, entry.factors[corner], packs[corner]);
      }
    }
    if (row < own_rows)
      store_pack(result + ((first_row + row) * maps.num_channels) + channel, narrow_pack<Result>(sum));
  }
}

// A thread per sample. A team of lanes takes the dot products of each of its own samples in turn.
template <class T, int kWidth, class Upstream, class Front, class Real = RealOf<T>>
__global__ void __launch_bounds__(kSamplingThreads, 2 * kResidentBlocks<T> - 2)
    differentiate_samples(const __grid_constant__ Front front, const __grid_constant__ MapRows maps,
                          Numbering numbering, const Upstream* grad_rows, int team_size, AnyArray grad_weights,
                          AnyArray grad_positions) {
  struct Table {
    CornerRows<T, Front::kCorners> corners[kSamplingThreads];
    uint32_t rows[kSamplingThreads];
  };
  auto& table = shared<Table>();
  const int64_t num_samples = int64_t{numbering.num_rows} * numbering.samples_per_row;
  const int64_t own = (int64_t{blockIdx.x} * kSamplingThreads) + threadIdx.x;
  const int64_t number = minimum(own, num_samples - 1);
  const auto row = static_cast<uint32_t>(number / numbering.samples_per_row);
  const SamplePlace place = numbering.place(row, number - (int64_t{row} * numbering.samples_per_row));
  const Sample<Real> sample = front.at(place);
  table.corners[thread_index()] = {maps, place.level, sample, [&](int corner) { return sample.has(corner); }};
  table.rows[thread_index()] = row;
  __syncthreads();

  const int lane = thread_index() % team_size;
  Real own_dots[4] = {};
#pragma unroll 1
  for (int turn = 0; turn < team_size; ++turn) {
    const CornerRows<T, Front::kCorners> corners = table.corners[thread_index() - lane + turn];
    const Upstream* gradient = grad_rows + (table.rows[thread_index() - lane + turn] * maps.num_channels);
    Real dots[Front::kCorners] = {};
#pragma unroll 1
    for (int64_t channel = lane * kWidth; channel < maps.num_channels; channel += team_size * kWidth) {
      Pack<T, kWidth> packs[Front::kCorners];
      corners.load(channel, packs);
      const Pack<Upstream, kWidth> upstream = load_pack<kWidth>(gradient + channel);
#pragma unroll
      for (int corner = 0; corner < Front::kCorners; ++corner)
        dots[corner] = add_dot(dots[corner], upstream, packs[corner]);
    }
#pragma unroll
    for (int corner = 0; corner < Front::kCorners; ++corner) {
      const Real dot = sum_lanes(dots[corner], team_size);
      if (turn == lane) own_dots[corner] = dot;
    }
  }
  if (own >= num_samples) return;
  const SampleSlopes<Real> slopes = sample.slopes(own_dots);
  if (grad_weights.data != nullptr) grad_weights.set(own, slopes.weight);
  if (grad_positions.data == nullptr) return;
  grad_positions.set(2 * own, slopes.x);
  grad_positions.set((2 * own) + 1, slopes.y);
}

// A thread per sample, of some rows and some of each one's samples.
template <class Front, class Real = typename Front::Real>
__global__ void __launch_bounds__(kBlockSize)
    list_corners(const __grid_constant__ Front front, Numbering numbering, Range rows, uint32_t first_index,
                 Divisor indices, int64_t rows_per_pixel, uint32_t* targets, Real* weights, uint32_t* sources) {
  const auto number = static_cast<uint32_t>(thread_item());
  if (number / indices >= rows.size()) return;
  const auto row = static_cast<uint32_t>(rows.begin + (number / indices));
  const Sample<Real> sample = front.at(numbering.place(row, first_index + (number % indices)));
  Pack<uint32_t, Front::kCorners> own_targets;
  Pack<Real, Front::kCorners> own_weights;
  Pack<uint32_t, Front::kCorners> own_sources;
#pragma unroll
  for (int corner = 0; corner < Front::kCorners; ++corner) {
    own_targets.values[corner] =
        sample.adds(corner) ? static_cast<uint32_t>(sample.row(corner, rows_per_pixel)) : kNoKey;
    own_weights.values[corner] = sample.weight * sample.share(corner);
    own_sources.values[corner] = row;
  }
  store_pack(targets + (int64_t{Front::kCorners} * number), own_targets);
  store_pack(weights + (int64_t{Front::kCorners} * number), own_weights);
  store_pack(sources + (int64_t{Front::kCorners} * number), own_sources);
}

// The steps of both passes, on rows that are contiguous and not empty. They are of Real if `kRealRows`, and
// otherwise of the maps' type.
template <class Front, bool kRealRows>
struct SamplingSteps {
  using Real = typename Front::Real;

  void blend(const MapRows& maps, const TensorView& rows) const {
    constexpr int64_t kMostEntries = 512;
    dispatch(maps, rows, [&]<class T, int kWidth, class Row>() {
      const int64_t samples = std::clamp<int64_t>(shape.samples_per_row(), 1, kMostEntries);
      const int64_t packs = maps.num_channels / kWidth;
      const int64_t tile_rows = std::clamp<int64_t>(tuned("sampler_block_packs") / packs, 1, kMostEntries / samples);
      const Grid grid{ceil_div(shape.num_rows(), tile_rows), kSamplingThreads,
                      tile_rows * samples * static_cast<int64_t>(sizeof(WeightedCorners<T, Front::kCorners>))};
      launch(context, blend_rows<T, kWidth, Row, Front>, grid, front, maps, Numbering(shape),
             BlendTile{static_cast<int>(tile_rows), Divisor(samples), Divisor(packs)}, rows.as<Row>());
    });
  }

  void differentiate(const MapRows& maps, const TensorView& grad_rows, const TensorView& grad_weights,
                     const TensorView& grad_positions) const {
    dispatch(maps, grad_rows, [&]<class T, int kWidth, class Row>() {
      launch(context, differentiate_samples<T, kWidth, Row, Front>,
             {ceil_div(shape.num_samples(), kSamplingThreads), kSamplingThreads}, front, maps, Numbering(shape),
             grad_rows.as<Row>(),
             team_size_for(ceil_div(maps.num_channels / kWidth, tuned("sampler_gradient_lane_packs")), 16),
             AnyArray(grad_weights), AnyArray(grad_positions));
    });
  }

  // Adds to `sums`, an Accumulator for the map that `levels` read, a part of the rows at a time.
  void spread(const char* operator_name, const TensorView& grad_rows, Range levels, int64_t rows_per_pixel,
              const TensorView& sums) const {
    const int64_t indices = levels.size() * shape.num_points;
    if (indices == 0) return;
    const Partition parts{shape.num_rows(), ceil_div(terms_per_part(), indices * Front::kCorners)};
    for (int64_t part = 0; part < parts.count(); ++part) {
      const int64_t num_samples = parts[part].size() * indices;
      const RowScatter scatter(context, operator_name, as_target(sums, shape.num_channels),
                               num_samples * Front::kCorners, RowScatter::Lists::kWeightsAndSources);
      launch(context, list_corners<Front>, thread_per_item(num_samples), front, Numbering(shape), parts[part],
             levels.begin * shape.num_points, Divisor(indices), rows_per_pixel, scatter.rows(), scatter.weights<Real>(),
             scatter.sources());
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
  Front front;
  SamplingShape shape;
};

// The passes over whole tensors, like those of the CPU's Sampler.
template <class Front>
struct Sampler {
  Sampler(Context& context, const Front& front, const SamplingShape& shape) : steps{context, front, shape} {}

  void blend(const Maps& maps, const TensorView& output) const {
    steps.blend(DenseMaps<DenseTensor>(steps.context, maps).rows(steps.shape), output);
  }

  void differentiate(const char* operator_name, const Maps& maps, const TensorView& grad_output,
                     const SamplingGradients& gradients) const {
    Context& context = steps.context;
    if (grad_output.numel() == 0) return gradients.clear<clear_tensor>(context);
    const DenseTensor upstream(context, grad_output, grad_output.dtype);
    if (gradients.weights.numel() > 0 || gradients.positions.numel() > 0) {
      steps.differentiate(DenseMaps<DenseTensor>(context, maps).rows(steps.shape), upstream.view(), gradients.weights,
                          gradients.positions);
    }
    for (int map = 0; map < maps.count; ++map) {
      if (gradients.maps.views[map].numel() == 0) continue;
      const Accumulator sums(context, gradients.maps.views[map]);
      steps.spread(operator_name, upstream.view(), levels_of(maps, map, steps.shape), steps.shape.num_heads,
                   sums.view());
      sums.finish();
    }
  }

  SamplingSteps<Front, false> steps;
};

}  // namespace driveops::gpu
