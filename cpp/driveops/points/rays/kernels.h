// The kernels' declarations, and all that they compute for one ray.
#pragma once

#include <cmath>
#include <cstdint>

#include "driveops/core/any_array.h"
#include "driveops/core/cuda_library.h"
#include "driveops/points/rays/rays.h"
#include "driveops/points/rays/voxel_walk.h"

namespace driveops {

// The rays of all samples, numbered through the batch, and the sizes of their grids.
struct RayGeometry {
  DRIVEOPS_HOST_INLINE RayGeometry(const TensorView& origins, const TensorView& directions, const Dims& grid_size)
      : origins(origins),
        directions(directions),
        num_samples(origins.sizes[0]),
        rays_per_sample(origins.sizes[1]),
        depth(grid_size[1]),
        height(grid_size[2]),
        width(grid_size[3]) {}

  [[nodiscard]] DRIVEOPS_INLINE int64_t count() const { return num_samples * rays_per_sample; }
  // On one ray.
  [[nodiscard]] DRIVEOPS_INLINE int64_t max_voxels() const { return grid_voxels() > 0 ? depth + height + width : 0; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t grid_voxels() const { return depth * height * width; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t sample_of(int64_t ray) const { return ray / rays_per_sample; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t within_sample(int64_t ray) const { return ray % rays_per_sample; }

  // Of the ray's sample, in the whole batch of grids.
  [[nodiscard]] DRIVEOPS_INLINE int64_t first_voxel(int64_t ray) const { return sample_of(ray) * grid_voxels(); }

  [[nodiscard]] DRIVEOPS_INLINE double direction(int64_t ray, int axis) const {
    return directions.real_at<double>(sample_of(ray), within_sample(ray), axis);
  }

  [[nodiscard]] DRIVEOPS_INLINE AxisWalk along(int64_t ray, int axis, Range faces) const {
    return {origins.real_at<double>(sample_of(ray), within_sample(ray), axis), direction(ray, axis), faces};
  }

  AnyTensor<3> origins;
  AnyTensor<3> directions;
  int64_t num_samples;
  int64_t rays_per_sample;
  int64_t depth;
  int64_t height;
  int64_t width;
};

// With the grids' values, which are contiguous.
template <class T>
struct Rays : RayGeometry {
  // Calls `visit(passage, value)` for each voxel on the way, until that returns true. Returns the entry.
  template <class Visit>
  DRIVEOPS_INLINE Crossing walk(int64_t ray, const Visit& visit) const {  // NOLINT(modernize-use-nodiscard)
    const T* values = grids + first_voxel(ray);
    VoxelWalk voxels{along(ray, 0, {0, width}), along(ray, 1, {0, height}), along(ray, 2, {0, depth}), width,
                     height * width};
    return voxels.run([&](const Passage& passage) DRIVEOPS_INLINE_LAMBDA {
      return visit(passage, static_cast<double>(widen(values[passage.voxel])));
    });
  }

  const T* grids;
};

// A weighted sum of the derivatives of a ray's crossings. For t = (face - origin) / direction they are -1 / direction
// and -t / direction, along the axis of the face.
struct CrossingSums {
  DRIVEOPS_INLINE void add(const Crossing& crossing, double weight) {
    DRIVEOPS_UNROLL(3)
    for (int axis = 0; axis < 3; ++axis) {
      weights[axis] += crossing.axis == axis ? weight : 0;
      moments[axis] += crossing.axis == axis ? weight * crossing.distance : 0;
    }
  }

  double weights[3] = {};
  double moments[3] = {};
};

class RayGradientWriter {
 public:
  DRIVEOPS_HOST_INLINE explicit RayGradientWriter(const RayGradients& gradients)
      : origins_(gradients.origins), directions_(gradients.directions) {}

  [[nodiscard]] DRIVEOPS_INLINE bool is_needed() const {
    return origins_.data != nullptr || directions_.data != nullptr;
  }

  DRIVEOPS_INLINE void write(const RayGeometry& rays, int64_t ray, const CrossingSums& sums) const {
    DRIVEOPS_UNROLL(3)
    for (int axis = 0; axis < 3; ++axis) {
      const double direction = rays.direction(ray, axis);
      const auto derivative = [&](double sum) DRIVEOPS_INLINE_LAMBDA { return sum == 0 ? 0 : -sum / direction; };
      if (origins_.data != nullptr) origins_.set((3 * ray) + axis, derivative(sums.weights[axis]));
      if (directions_.data != nullptr) directions_.set((3 * ray) + axis, derivative(sums.moments[axis]));
    }
  }

 private:
  AnyArray origins_;
  AnyArray directions_;
};

struct Hit {
  Passage passage{-1, {}, {}, true};
  bool is_occupied = false;
};

template <class T>
DRIVEOPS_INLINE Hit first_hit(const Rays<T>& rays, int64_t ray, double threshold) {
  Hit hit;
  rays.walk(ray, [&](const Passage& passage, double value) DRIVEOPS_INLINE_LAMBDA {
    if (value > threshold || passage.is_last) hit = {passage, value > threshold};
    return value > threshold;
  });
  return hit;
}

template <class T>
struct CastForward {
  DRIVEOPS_HOST_INLINE CastForward(const Rays<T>& rays, double threshold, const RayHits& results)
      : rays(rays),
        threshold(widen(narrow<T>(static_cast<RealOf<T>>(threshold)))),
        distances(results.distances),
        voxels(results.voxels.as<int64_t>()),
        hits(results.hits.as<bool>()) {}

  DRIVEOPS_INLINE void operator()(int64_t ray) const {
    const Hit hit = first_hit(rays, ray, threshold);
    distances.set(2 * ray, std::abs(hit.passage.enter.distance));  // a face at the origin may be at -0
    distances.set((2 * ray) + 1, std::abs(hit.passage.leave.distance));
    voxels[ray] = hit.passage.voxel;
    hits[ray] = hit.is_occupied;
  }

  Rays<T> rays;
  double threshold;
  AnyArray distances;
  int64_t* voxels;
  bool* hits;
};

struct CastBackward {
  DRIVEOPS_INLINE void operator()(int64_t ray) const {
    const int64_t sample = rays.sample_of(ray);
    const int64_t own = rays.within_sample(ray);
    CrossingSums sums;
    if (const int64_t voxel = voxels.integer_at(sample, own); in_range(voxel, rays.grid_voxels())) {
      const auto across = [&](int axis, int64_t low)
                              DRIVEOPS_INLINE_LAMBDA { return rays.along(ray, axis, {low, low + 1}); };
      const AxisWalk x = across(0, voxel % rays.width);
      const AxisWalk y = across(1, voxel / rays.width % rays.height);
      const AxisWalk z = across(2, voxel / rays.width / rays.height);
      sums.add(entry_of(x, y, z), grad_output.real_at<double>(sample, own, 0));
      sums.add(exit_of(x, y, z), grad_output.real_at<double>(sample, own, 1));
    }
    writer.write(rays, ray, sums);
  }

  RayGeometry rays;
  AnyTensor<2> voxels;
  AnyTensor<3> grad_output;
  RayGradientWriter writer;
};

// e^-thickness. Most voxels are nearly transparent, and for those this Taylor series is as exact as std::exp.
DRIVEOPS_INLINE double transmittance_of(double thickness) {
  if (std::abs(thickness) < 1.0 / 16) [[likely]] {
    const double x = -thickness;
    const double square = x * x;
    const double low = (1.0 / 2) + (x * (1.0 / 6)) + (square * ((1.0 / 24) + (x * (1.0 / 120))));
    const double high = (1.0 / 720) + (x * (1.0 / 5040)) + (square * (1.0 / 40320));
    return 1 + (x + (square * (low + (square * square * high))));
  }
  return std::exp(-thickness);
}

struct RenderStep {
  Passage passage;
  double density;
  double transmittance;    // before the voxel
  double expected_length;  // up to its end: the sum of each voxel's length times the transmittance before it
};

// The expected distance is that of the entry, plus the expected length.
struct Rendering {
  Crossing entry;
  double expected_length = 0;
};

// Also calls `visit(step)` for each voxel.
template <class T, class Visit>
DRIVEOPS_INLINE Rendering render(const Rays<T>& rays, int64_t ray, const Visit& visit) {
  double transmittance = 1;
  double expected_length = 0;
  const Crossing entry = rays.walk(ray, [&](const Passage& passage, double density) DRIVEOPS_INLINE_LAMBDA {
    expected_length += transmittance * passage.length();
    visit(RenderStep{passage, density, transmittance, expected_length});
    transmittance *= transmittance_of(density * passage.length());
    return false;
  });
  return {entry, expected_length};
}

struct Ignore {
  template <class... Arguments>
  DRIVEOPS_INLINE void operator()(const Arguments&... /*arguments*/) const {}
};

template <class T>
struct RenderForward {
  DRIVEOPS_INLINE void operator()(int64_t ray) const {
    const Rendering rendering = render(rays, ray, Ignore{});
    output.set(ray, rendering.entry.distance + rendering.expected_length);
  }

  Rays<T> rays;
  AnyArray output;
};

template <class T>
struct RenderBackward {
  // Writes the ray's own gradients, and calls `add(voxel, term)` for each term of the densities', with the voxel
  // numbered through the batch. `replay(visit)` goes through the steps that gave `whole` again.
  template <class Replay, class Add>
  DRIVEOPS_INLINE void operator()(int64_t ray, const Rendering& whole, const Replay& replay, const Add& add) const {
    const auto upstream = grad_output.real_at<double>(rays.sample_of(ray), rays.within_sample(ray));
    const int64_t first_voxel = rays.first_voxel(ray);
    const bool moves_ray = writer.is_needed();
    CrossingSums sums;
    sums.add(whole.entry, upstream);
    replay([&](const RenderStep& step) DRIVEOPS_INLINE_LAMBDA {
      const Passage& passage = step.passage;
      const double behind = whole.expected_length - step.expected_length;
      if (!passage.is_last) add(first_voxel + passage.voxel, -upstream * passage.length() * behind);
      if (!moves_ray) return;
      const double by_length = upstream * (step.transmittance - (passage.is_last ? 0 : step.density * behind));
      sums.add(passage.enter, -by_length);
      sums.add(passage.leave, by_length);
    });
    writer.write(rays, ray, sums);
  }

  Rays<T> rays;
  AnyTensor<2> grad_output;
  RayGradientWriter writer;
};

// Calls `body(rays)` with the Rays of the grid's type. `Dense` is a device's DenseTensor.
template <class Dense, class Body>
DRIVEOPS_HOST_INLINE void dispatch_rays(Context& context, const RayInputs& inputs, const Body& body) {
  const Dense grid(context, inputs.grid, inputs.grid.dtype);
  dispatch_floating(inputs.grid.dtype, [&]<class T>() DRIVEOPS_INLINE_LAMBDA {
    body(Rays<T>{{inputs.origins, inputs.directions, inputs.grid.sizes}, grid.view().template as<T>()});
  });
}

DRIVEOPS_DECLARE_CPU_KERNELS(void cast_rays_cpu(Context& context, const RayInputs& inputs, double threshold,
                                                const RayHits& results);
                             void cast_rays_backward_cpu(Context& context, const CastBackward& backward);
                             void render_rays_cpu(Context& context, const RayInputs& inputs, const TensorView& output);
                             void render_rays_backward_cpu(Context& context, const RayInputs& inputs,
                                                           const TensorView& grad_output,
                                                           const RayGradients& gradients);)

DRIVEOPS_CUDA_LAUNCHER void cast_rays_cuda(Context& context, const RayInputs& inputs, double threshold,
                                           const RayHits& results);
DRIVEOPS_CUDA_LAUNCHER void cast_rays_backward_cuda(Context& context, const CastBackward& backward);
DRIVEOPS_CUDA_LAUNCHER void render_rays_cuda(Context& context, const RayInputs& inputs, const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void render_rays_backward_cuda(Context& context, const RayInputs& inputs,
                                                      const TensorView& grad_output, const RayGradients& gradients);

}  // namespace driveops
