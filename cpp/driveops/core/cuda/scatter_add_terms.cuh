// The terms of a RowScatterAdd as its kernels see them, and its two methods: atomics and sorting.
#pragma once

#include <cstdint>

#include "driveops/core/cuda/divisor.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/scatter_add.cuh"

namespace driveops::gpu {

// Terms a thread loads before it uses the first, to hide the memory's latency.
inline constexpr int kTermsInFlight = 4;

struct Terms {
  uint32_t* rows;
  const void* weights;          // of Real, or null for ones
  const uint32_t* source_rows;  // or null if each source has `terms_per_source` terms in turn
  const void* sources;
  const void* group_weights;  // of Real, or null for ones
  int64_t source_stride;
  int64_t num_channels;
  uint32_t num_groups;
  FastDivisor group_size;
  uint32_t count;
  FastDivisor terms_per_source;
  FastDivisor terms_per_group_row;

  template <class Real>
  [[nodiscard]] __device__ __forceinline__ Real weight(uint32_t term) const {
    return weights == nullptr ? Real{1} : static_cast<const Real*>(weights)[term];
  }

  template <class Real>
  [[nodiscard]] __device__ __forceinline__ Real group_weight(uint32_t group_row, uint32_t group) const {
    return static_cast<const Real*>(group_weights)[(uint64_t{group_row} * num_groups) + group];
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t source_row(uint32_t term) const {
    return source_rows == nullptr ? term / terms_per_source : source_rows[term];
  }

  template <class T>
  [[nodiscard]] __device__ __forceinline__ const T* source(uint32_t index) const {
    return static_cast<const T*>(sources) + (index * source_stride);
  }
};

// `dtype` is that of the sources, and `sums` is a channels-last Accumulator for it.
void accumulate_atomic(Context& context, const Terms& terms, DType dtype, const TensorView& sums);

// `packable` says that the sources' channels, and their groups, come in whole packs.
void accumulate_sorted(Context& context, const Terms& terms, DType dtype, bool packable, const TensorView& sums);
void reduce_sorted(Context& context, const Terms& terms, bool packable, const TensorView& target);

}  // namespace driveops::gpu
