// What the CUDA kernels share: the points of a grid, and the passes for each layout of the volume.
#pragma once

#include <cstdint>

#include "driveops/camera/grid_sample_3d/kernels.h"
#include "driveops/core/cuda/elements.cuh"

namespace driveops::gpu {

// The input or its gradient, [N, C, D, H, W] and not empty. Bits 0, 1 and 2 of a corner's number are its sides
// in x, y and z.
struct Volume : TensorView {
  explicit Volume(const TensorView& tensor) : TensorView(tensor) {
    for (int corner = 0; corner < 8; ++corner) {
      corner_steps[corner] =
          ((corner >> 2) * strides[2]) + (((corner >> 1) & 1) * strides[3]) + ((corner & 1) * strides[4]);
      corner_bytes[corner] = corner_steps[corner] * dtype_bytes(dtype);
    }
  }

  int64_t corner_steps[8]{};  // elements from corner 0
  int64_t corner_bytes[8]{};
};

// What a kernel keeps of a point.
template <class Real>
struct Voxels {
  int64_t first;  // the offset of corner 0, which may lie outside, in channel 0 of the point's sample
  Real fractions[3];
  uint32_t inside;  // a bit per corner

  [[nodiscard]] __device__ __forceinline__ bool has(int corner) const { return ((inside >> corner) & 1) != 0; }

  [[nodiscard]] __device__ __forceinline__ Real weight(int corner) const {
    const auto along = [&](int axis) { return ((corner >> axis) & 1) == 0 ? 1 - fractions[axis] : fractions[axis]; };
    return along(0) * along(1) * along(2);
  }

  // The eight corners from a channel on, with zeros for those outside.
  template <int kWidth, class T>
  __device__ __forceinline__ void load(const Volume& volume, int64_t channel, Pack<T, kWidth> (&packs)[8]) const {
    // In bytes, so that a corner costs one addition.
    const char* bytes = volume.as<char>() + ((first + (kWidth > 1 ? channel : channel * volume.strides[1])) *
                                             static_cast<int64_t>(sizeof(T)));
#pragma unroll
    for (int corner = 0; corner < 8; ++corner) {
      packs[corner] =
          load_pack_if<kWidth>(has(corner), reinterpret_cast<const T*>(bytes + volume.corner_bytes[corner]), 0);
    }
  }

  // Axis by axis, which takes fewer registers than eight weights.
  template <int kWidth, class T>
  [[nodiscard]] __device__ __forceinline__ Pack<Real, kWidth> interpolate(const Pack<T, kWidth> (&packs)[8]) const {
    Pack<Real, kWidth> interpolated;
#pragma unroll
    for (int index = 0; index < kWidth; ++index) {
      const auto along_x = [&](int corner) {
        return lerp_axis(widen(packs[corner].values[index]), widen(packs[corner + 1].values[index]), 0);
      };
      interpolated.values[index] =
          lerp_axis(lerp_axis(along_x(0), along_x(2), 1), lerp_axis(along_x(4), along_x(6), 1), 2);
    }
    return interpolated;
  }

  [[nodiscard]] __device__ __forceinline__ Real lerp_axis(Real lower, Real upper, int axis) const {
    return std::fma(fractions[axis], upper, (1 - fractions[axis]) * lower);
  }
};

// Points are numbered through the batch.
struct GridPass {
  Volume volume;
  const void* grid;  // [points, 3] of Real
  int64_t points_per_sample;
  GridSampleOptions options;
  bool regroups;  // whether a block orders its points by cache line, where channels come first

  [[nodiscard]] DRIVEOPS_INLINE int64_t num_points() const { return volume.sizes[0] * points_per_sample; }

  template <class Real>
  [[nodiscard]] __device__ __forceinline__ GridPoint<Real> point(int64_t point_index, TapUse use) const {
    const Real* at = static_cast<const Real*>(grid) + (3 * point_index);
    const Real coordinates[3] = {at[0], at[1], at[2]};
    return {coordinates, volume.sizes, options, use};
  }

  template <class Real>
  [[nodiscard]] __device__ __forceinline__ Voxels<Real> voxels(int64_t point_index, TapUse use) const {
    const GridPoint<Real> at = point<Real>(point_index, use);
    uint32_t inside = 0;
#pragma unroll
    for (int corner = 0; corner < 8; ++corner) inside |= at.inside(corner) ? 1U << corner : 0;
    return {(point_index / points_per_sample * volume.strides[0]) + at.offset(0, volume.strides),
            {at.x.fraction, at.y.fraction, at.z.fraction},
            inside};
  }

  // Writes a point's gradient, from that with respect to its position in voxels. One that reads no voxel gets 0
  // whatever came from upstream.
  template <class Real>
  __device__ __forceinline__ void store_gradient(const AnyArray& grad_grid, int64_t point_index, bool reads_voxels,
                                                 const Real (&grads)[3]) const {
    const GridPoint<Real> at = point<Real>(point_index, TapUse::kGradients);
    grad_grid.set((3 * point_index) + 0, reads_voxels ? grads[0] * at.x.grad_scale : 0);
    grad_grid.set((3 * point_index) + 1, reads_voxels ? grads[1] * at.y.grad_scale : 0);
    grad_grid.set((3 * point_index) + 2, reads_voxels ? grads[2] * at.z.grad_scale : 0);
  }
};

// For a channel stride of 1. `output` is [N, C, points], and `grad_output` is [points, C].
void sample_rows(Context& context, const GridPass& pass, const TensorView& output);
void backward_grid_rows(Context& context, const GridPass& pass, const TensorView& grad_output,
                        const TensorView& grad_grid);

// For any strides. `output` and `grad_output` are contiguous.
void sample_planes(Context& context, const GridPass& pass, const TensorView& output);
void backward_grid_planes(Context& context, const GridPass& pass, const TensorView& grad_output,
                          const TensorView& grad_grid);

}  // namespace driveops::gpu
