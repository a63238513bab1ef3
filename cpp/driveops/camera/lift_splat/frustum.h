// From a pixel of the features and a depth to a cell of the grid, on any device.
#pragma once

#include <cmath>
#include <cstdint>

#include "driveops/camera/lift_splat/lift_splat.h"
#include "driveops/core/any_array.h"
#include "driveops/core/lanewise.h"

namespace driveops {

inline constexpr int32_t kOutsideGrid = -1;
inline constexpr int32_t kBadCamera = INT32_MIN + 1;  // which no conversion of NaN or infinity gives

struct Point3 {
  double x;
  double y;
  double z;
};

// A linear map, by columns, and then a shift.
struct Affine {
  Point3 columns[3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
  Point3 shift = {0, 0, 0};

  // The identity if the tensor is absent. `first` is the offset of the matrix, which is 4x4 if it `has_shift`.
  // One with another last row than 0, 0, 0, 1, as a transposed one has, is not finite.
  template <int kRank>
  DRIVEOPS_INLINE static Affine read(const AnyTensor<kRank>& tensor, int64_t first, bool has_shift) {
    if (tensor.array.data == nullptr) return {};
    const auto at = [&](int row, int column) DRIVEOPS_INLINE_LAMBDA {
      return tensor.array.template real_at<double>(first + (row * tensor.strides[kRank - 2]) +
                                                   (column * tensor.strides[kRank - 1]));
    };
    const auto column = [&](int index)
                            DRIVEOPS_INLINE_LAMBDA { return Point3{at(0, index), at(1, index), at(2, index)}; };
    if (!has_shift) return {{column(0), column(1), column(2)}};
    constexpr double kRoundingOfAnInverse = 1e-2;
    const double stray = std::abs(at(3, 0)) + std::abs(at(3, 1)) + std::abs(at(3, 2)) + std::abs(at(3, 3) - 1);
    return {{column(0), column(1), column(2)}, stray < kRoundingOfAnInverse ? column(3) : Point3{NAN, NAN, NAN}};
  }

  [[nodiscard]] DRIVEOPS_INLINE Point3 turn(Point3 point) const {
    return {(columns[0].x * point.x) + (columns[1].x * point.y) + (columns[2].x * point.z),
            (columns[0].y * point.x) + (columns[1].y * point.y) + (columns[2].y * point.z),
            (columns[0].z * point.x) + (columns[1].z * point.y) + (columns[2].z * point.z)};
  }

  DRIVEOPS_INLINE Point3 operator()(Point3 point) const {
    const Point3 turned = turn(point);
    return {turned.x + shift.x, turned.y + shift.y, turned.z + shift.z};
  }

  [[nodiscard]] DRIVEOPS_INLINE Affine after(const Affine& first) const {
    return {{turn(first.columns[0]), turn(first.columns[1]), turn(first.columns[2])}, (*this)(first.shift)};
  }

  // Not finite if there is none.
  [[nodiscard]] DRIVEOPS_INLINE Affine inverse() const {
    const auto cross = [](Point3 a, Point3 b) DRIVEOPS_INLINE_LAMBDA {
      return Point3{(a.y * b.z) - (a.z * b.y), (a.z * b.x) - (a.x * b.z), (a.x * b.y) - (a.y * b.x)};
    };
    const Point3 x = cross(columns[1], columns[2]);
    const Point3 y = cross(columns[2], columns[0]);
    const Point3 z = cross(columns[0], columns[1]);
    const double scale = 1 / ((columns[0].x * x.x) + (columns[0].y * x.y) + (columns[0].z * x.z));
    Affine result{{{x.x * scale, y.x * scale, z.x * scale},
                   {x.y * scale, y.y * scale, z.y * scale},
                   {x.z * scale, y.z * scale, z.z * scale}}};
    result.shift = result.turn({-shift.x, -shift.y, -shift.z});
    return result;
  }

  // Zero times each element is 0 only if all are finite.
  [[nodiscard]] DRIVEOPS_INLINE bool is_finite() const {
    const Point3 zeros = turn({0, 0, 0});
    return zeros.x + zeros.y + zeros.z + (0 * shift.x) + (0 * shift.y) + (0 * shift.z) == 0;
  }
};

// A camera's four matrices, each as it applies on the way from a pixel to the grid.
struct CameraSteps {
  Affine to_original;
  Affine to_camera;
  Affine to_ego;
  Affine to_grid;
};

struct GridAxis {
  double low;
  double extent;
  double least;  // a position in cells must be above it
  double num_cells;

  [[nodiscard]] DRIVEOPS_INLINE double position(double coordinate) const {
    return (coordinate - low) * num_cells / extent;
  }
  [[nodiscard]] DRIVEOPS_INLINE bool holds(double position) const {
    return both(position > least, position < num_cells);
  }
};

struct CameraFrustum {
  Affine to_original;
  Affine to_grid;  // from (u * depth, v * depth, depth)
  GridAxis axes[3];

  [[nodiscard]] DRIVEOPS_INLINE int32_t cell(double u, double v, double depth) const {
    const Point3 pixel = to_original({u, v, depth});
    const Point3 point = to_grid({pixel.x * pixel.z, pixel.y * pixel.z, pixel.z});
    const double x = axes[0].position(point.x);
    const double y = axes[1].position(point.y);
    const double z = axes[2].position(point.z);
    const bool inside = both(both(axes[0].holds(x), axes[1].holds(y)), axes[2].holds(z));
    const auto whole = [&](double position)
                           DRIVEOPS_INLINE_LAMBDA { return static_cast<int32_t>(inside ? position : 0); };
    const int32_t index =
        (((whole(z) * static_cast<int32_t>(axes[1].num_cells)) + whole(y)) * static_cast<int32_t>(axes[0].num_cells)) +
        whole(x);
    return inside ? index : kOutsideGrid;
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
    return {Affine::read(image_augmentation_, image_augmentation_.offset_of(batch, own, 0, 0), true).inverse(),
            Affine::read(intrinsics_, intrinsics_.offset_of(batch, own, 0, 0), false).inverse(),
            Affine::read(camera_to_ego_, camera_to_ego_.offset_of(batch, own, 0, 0), true),
            Affine::read(bev_augmentation_, bev_augmentation_.offset_of(batch, 0, 0), true)};
  }

  [[nodiscard]] DRIVEOPS_INLINE CameraFrustum frustum(int64_t camera) const {
    const CameraSteps own = steps(camera);
    return {own.to_original, own.to_grid.after(own.to_ego).after(own.to_camera), {axes_[0], axes_[1], axes_[2]}};
  }

  [[nodiscard]] DRIVEOPS_INLINE double u(int32_t column) const { return column * step_u_; }
  [[nodiscard]] DRIVEOPS_INLINE double v(int32_t row) const { return row * step_v_; }
  [[nodiscard]] DRIVEOPS_INLINE double depth(int64_t bin) const { return depth_bins_.real_at<double>(bin); }

 private:
  AnyTensor<1> depth_bins_;
  AnyTensor<4> intrinsics_;
  AnyTensor<4> camera_to_ego_;
  AnyTensor<4> image_augmentation_;
  AnyTensor<3> bev_augmentation_;
  int64_t num_cameras_;
  double step_u_;  // pixels of the input from one of the features to the next
  double step_v_;
  GridAxis axes_[3];
};

}  // namespace driveops
