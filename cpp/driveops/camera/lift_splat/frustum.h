// Unprojection: from a pixel of the features and a depth to a cell of the grid, on any device.
#pragma once

#include <cmath>
#include <cstdint>

#include "driveops/camera/lift_splat/lift_splat.h"
#include "driveops/core/any_array.h"
#include "driveops/core/lanewise.h"

namespace driveops {

inline constexpr int32_t kOutsideGrid = -1;
inline constexpr int32_t kBadCamera = INT32_MIN + 1;  // which no conversion of NaN or infinity gives

template <class Real>
struct Point3 {
  Real x;
  Real y;
  Real z;
};

// A linear map, by columns, and then a shift.
template <class Real>
struct Affine {
  using Point = Point3<Real>;

  Point columns[3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
  Point shift = {0, 0, 0};

  // The identity if the tensor is absent. `first` is the offset of the matrix, which is 3x3, 3x4 or 4x4.
  // One with another fourth row than 0, 0, 0, 1, as a transposed one has, is not finite.
  template <int kRank>
  DRIVEOPS_INLINE static Affine read(const AnyTensor<kRank>& tensor, int64_t first, int64_t num_rows = 4,
                                     int64_t num_columns = 4) {
    if (tensor.array.data == nullptr) return {};
    const auto at = [&](int row, int column) DRIVEOPS_INLINE_LAMBDA {
      return tensor.array.template real_at<Real>(first + (row * tensor.strides[kRank - 2]) +
                                                 (column * tensor.strides[kRank - 1]));
    };
    const auto column = [&](int index)
                            DRIVEOPS_INLINE_LAMBDA { return Point{at(0, index), at(1, index), at(2, index)}; };
    if (num_columns == 3) return {{column(0), column(1), column(2)}};
    if (num_rows == 3) return {{column(0), column(1), column(2)}, column(3)};
    constexpr Real kRoundingOfAnInverse = 1e-2;
    const Real stray = std::abs(at(3, 0)) + std::abs(at(3, 1)) + std::abs(at(3, 2)) + std::abs(at(3, 3) - 1);
    return {{column(0), column(1), column(2)}, stray < kRoundingOfAnInverse ? column(3) : Point{NAN, NAN, NAN}};
  }

  [[nodiscard]] DRIVEOPS_INLINE Point linear(Point point) const {
    return {(columns[0].x * point.x) + (columns[1].x * point.y) + (columns[2].x * point.z),
            (columns[0].y * point.x) + (columns[1].y * point.y) + (columns[2].y * point.z),
            (columns[0].z * point.x) + (columns[1].z * point.y) + (columns[2].z * point.z)};
  }

  DRIVEOPS_INLINE Point operator()(Point point) const {
    const Point linear_part = linear(point);
    return {linear_part.x + shift.x, linear_part.y + shift.y, linear_part.z + shift.z};
  }

  [[nodiscard]] DRIVEOPS_INLINE Affine after(const Affine& first) const {
    return {{linear(first.columns[0]), linear(first.columns[1]), linear(first.columns[2])}, (*this)(first.shift)};
  }

  // Not finite if there is none.
  [[nodiscard]] DRIVEOPS_INLINE Affine inverse() const {
    const auto cross = [](Point a, Point b) DRIVEOPS_INLINE_LAMBDA {
      return Point{(a.y * b.z) - (a.z * b.y), (a.z * b.x) - (a.x * b.z), (a.x * b.y) - (a.y * b.x)};
    };
    const Point x = cross(columns[1], columns[2]);
    const Point y = cross(columns[2], columns[0]);
    const Point z = cross(columns[0], columns[1]);
    const Real scale = 1 / ((columns[0].x * x.x) + (columns[0].y * x.y) + (columns[0].z * x.z));
    Affine result{{{x.x * scale, y.x * scale, z.x * scale},
                   {x.y * scale, y.y * scale, z.y * scale},
                   {x.z * scale, y.z * scale, z.z * scale}}};
    result.shift = result.linear({-shift.x, -shift.y, -shift.z});
    return result;
  }

  // Itself, or else one that is not finite.
  [[nodiscard]] DRIVEOPS_INLINE Affine only_if(bool condition) const {
    return {{columns[0], columns[1], columns[2]}, condition ? shift : Point{NAN, NAN, NAN}};
  }

  // Zero times each element is 0 only if all are finite.
  [[nodiscard]] DRIVEOPS_INLINE bool is_finite() const {
    const Point zeros = linear({0, 0, 0});
    return zeros.x + zeros.y + zeros.z + (0 * shift.x) + (0 * shift.y) + (0 * shift.z) == 0;
  }
};

// Whether the third row of a projection gives a length along one axis. In a pinhole's matrix, which has zeros below or,
// if it is transposed, beside its last element, that row is 0, 0, 1. With a pose in it the row is rotated, and an
// augmentation may have scaled it.
DRIVEOPS_INLINE bool yields_depth(const Affine<double>& projection) {
  const auto& [x, y, z] = projection.columns;
  const double aside = std::abs(x.z) + std::abs(y.z);
  if (aside == 0 || (z.x == 0 && z.y == 0)) return aside + std::abs(std::abs(z.z) - 1) < 0.01;
  const double square = (x.z * x.z) + (y.z * y.z) + (z.z * z.z);
  return square > 0.3 && square < 3.5;
}

// Whether an augmentation moves a pixel by less than one for each unit of depth, and the reverse. A 3x3 matrix for
// (u, v, 1) has its shift in the first place, or transposed in the second.
DRIVEOPS_INLINE bool keeps_rays(const Affine<double>& augmentation) {
  const auto& [x, y, z] = augmentation.columns;
  return std::abs(z.x) < 1 && std::abs(z.y) < 1 && std::abs(x.z) < 1 && std::abs(y.z) < 1;
}

// A camera's four matrices, each as it applies on the way from a pixel to the grid.
struct CameraSteps {
  Affine<double> to_original;
  Affine<double> to_camera;
  Affine<double> to_ego;
  Affine<double> to_grid;
};

template <class Real>
struct GridAxis {
  Real low;
  Real extent;
  Real lower_bound;  // a position in cells must be above it
  Real num_cells;

  [[nodiscard]] DRIVEOPS_INLINE Real position(Real coordinate) const { return (coordinate - low) * num_cells / extent; }
  [[nodiscard]] DRIVEOPS_INLINE bool holds(Real position) const {
    return both(position > lower_bound, position < num_cells);
  }
};

template <class Real>
struct CameraFrustum {
  Affine<Real> to_original;
  Affine<Real> to_grid;  // from (u * depth, v * depth, depth)
  GridAxis<Real> axes[3];

  [[nodiscard]] DRIVEOPS_INLINE Point3<Real> point(Real u, Real v, Real depth) const {
    const Point3<Real> pixel = to_original({u, v, depth});
    return to_grid({pixel.x * pixel.z, pixel.y * pixel.z, pixel.z});
  }

  // Of a position in cells.
  [[nodiscard]] DRIVEOPS_INLINE int32_t cell_at(Point3<Real> at) const {
    const bool inside = both(both(axes[0].holds(at.x), axes[1].holds(at.y)), axes[2].holds(at.z));
    const auto whole = [&](Real position)
                           DRIVEOPS_INLINE_LAMBDA { return static_cast<int32_t>(inside ? position : 0); };
    const int32_t index = (((whole(at.z) * static_cast<int32_t>(axes[1].num_cells)) + whole(at.y)) *
                           static_cast<int32_t>(axes[0].num_cells)) +
                          whole(at.x);
    return inside ? index : kOutsideGrid;
  }

  [[nodiscard]] DRIVEOPS_INLINE int32_t cell(Real u, Real v, Real depth) const {
    const Point3<Real> at = point(u, v, depth);
    return cell_at({axes[0].position(at.x), axes[1].position(at.y), axes[2].position(at.z)});
  }
};

// Cameras are numbered through the batch.
class Rig {
 public:
  // Of a geometry that is checked, for cells of these sizes.
  Rig(const FrustumGeometry& geometry, const Dims& cell_sizes);

  [[nodiscard]] DRIVEOPS_INLINE CameraSteps steps(int64_t camera) const {
    const int64_t batch = camera / num_cameras_;
    const int64_t own = camera % num_cameras_;
    const auto augmentation =
        Affine<double>::read(image_augmentation_, image_augmentation_.offset_of(batch, own, 0, 0));
    const auto projection =
        Affine<double>::read(intrinsics_, intrinsics_.offset_of(batch, own, 0, 0), intrinsic_rows_, intrinsic_columns_);
    return {augmentation.only_if(keeps_rays(augmentation)).inverse(),
            projection.only_if(yields_depth(projection)).inverse(),
            Affine<double>::read(camera_to_ego_, camera_to_ego_.offset_of(batch, own, 0, 0)),
            Affine<double>::read(bev_augmentation_, bev_augmentation_.offset_of(batch, 0, 0))};
  }

  [[nodiscard]] DRIVEOPS_INLINE CameraFrustum<double> frustum(int64_t camera) const {
    const CameraSteps own = steps(camera);
    return {own.to_original, own.to_grid.after(own.to_ego).after(own.to_camera), {axes_[0], axes_[1], axes_[2]}};
  }

  [[nodiscard]] DRIVEOPS_INLINE double u(int32_t column) const { return column * step_u_; }
  [[nodiscard]] DRIVEOPS_INLINE double v(int32_t row) const { return row * step_v_; }

  template <class Real = double>
  [[nodiscard]] DRIVEOPS_INLINE Real depth(int64_t bin) const {
    return depth_bins_.real_at<Real>(bin);
  }

 private:
  AnyTensor<1> depth_bins_;
  AnyTensor<4> intrinsics_;
  AnyTensor<4> camera_to_ego_;
  AnyTensor<4> image_augmentation_;
  AnyTensor<3> bev_augmentation_;
  int64_t intrinsic_rows_;
  int64_t intrinsic_columns_;
  int64_t num_cameras_;
  double step_u_;  // pixels of the input from one of the features to the next
  double step_v_;
  GridAxis<double> axes_[3];
};

}  // namespace driveops
