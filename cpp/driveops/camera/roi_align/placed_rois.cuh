// What the CUDA kernels of both passes share: the RoIs, checked and laid on the map by a kernel, and their samples.
#pragma once

#include <cstdint>

#include "driveops/camera/interpolation.h"
#include "driveops/camera/roi_align/kernels.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/divisor.cuh"
#include "driveops/core/memory.h"

namespace driveops::gpu {

inline constexpr int64_t kBadRoi = -1;

struct alignas(16) PixelBox {
  int32_t left;
  int32_t top;
  int32_t right;  // one past the last column
  int32_t bottom;
};

struct DeviceRoi {
  PixelBox pixels;  // all that its samples read
  int64_t image;    // or kBadRoi, and then it has no samples
  double sample_weight;
  RoiLattice lattice;
};

class DeviceRois {
 public:
  // Also writes each RoI's image, or kNoKey, to `image_keys` unless that is null.
  DeviceRois(Context& context, const UncheckedRois& problem, uint32_t* image_keys = nullptr);

  [[nodiscard]] const DeviceRoi* data() const { return rois_.data(); }

 private:
  Scratch<DeviceRoi> rois_;
};

// How far a sample lies from a pixel towards its right and lower neighbours, each of which counts only if that is
// not 0. Corner i lies on side i % 2 in x and i / 2 in y.
template <class Real>
struct Fractions {
  Real x;
  Real y;

  [[nodiscard]] __device__ __forceinline__ bool has(int corner) const {
    return (corner % 2 == 0 || x != 0) && (corner / 2 == 0 || y != 0);
  }
  [[nodiscard]] __device__ __forceinline__ Real weight(int corner, Real sample_weight) const {
    return (corner / 2 == 0 ? 1 - y : y) * sample_weight * (corner % 2 == 0 ? 1 - x : x);
  }
};

template <class Real>
struct alignas(16) RoiSample {
  int32_t x;  // negative if the sample is off the map
  int32_t y;
  Fractions<Real> fractions;

  // The sample `u` steps along a row and `v` along a column. Its position is double until it is rounded once.
  // The map is not empty.
  __device__ __forceinline__ static RoiSample at(const RoiLattice& lattice, double u, double v, int64_t height,
                                                 int64_t width) {
    const double x = (lattice.centre_x + (v * lattice.along_column.step_x)) + (u * lattice.along_row.step_x);
    const double y = (lattice.centre_y + (v * lattice.along_column.step_y)) + (u * lattice.along_row.step_y);
    const auto column = edge_clamped_tap(static_cast<Real>(x), width);
    const auto row = edge_clamped_tap(static_cast<Real>(y), height);
    return {column.inside && row.inside ? static_cast<int32_t>(column.lower) : -1,
            static_cast<int32_t>(row.lower),
            {column.fraction, row.fraction}};
  }

  [[nodiscard]] __device__ __forceinline__ bool is_on_map() const { return x >= 0; }
};

// Sample `index` of a bin, which has few enough to number them in 32 bits. Bins and samples go row by row.
template <class Real>
__device__ __forceinline__ RoiSample<Real> sample_of_bin(const RoiLattice& lattice, unsigned bin,
                                                         const FastDivisor& bins_x, unsigned index, int64_t height,
                                                         int64_t width) {
  const auto per_row = static_cast<unsigned>(lattice.along_row.samples_per_bin);
  const unsigned row = index / per_row;
  return RoiSample<Real>::at(lattice, lattice.along_row.in_bin(bin % bins_x).first + (index % per_row),
                             lattice.along_column.in_bin(bin / bins_x).first + row, height, width);
}

}  // namespace driveops::gpu
