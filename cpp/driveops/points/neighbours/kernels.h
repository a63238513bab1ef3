// The kernels' arguments.
#pragma once

#include <cstdint>

#include "driveops/core/cuda_library.h"
#include "driveops/points/cloud_rows.h"
#include "driveops/points/neighbours/bvh_columns.h"
#include "driveops/points/neighbours/neighbours.h"
#include "driveops/points/neighbours/regions.h"

namespace driveops {

enum class RegionKind : uint8_t { kNearest, kBall, kCylinder, kCube };

struct SearchProblem {
  SearchInputs inputs;
  DType real;  // of the arithmetic
  RegionKind kind;
  int64_t k;                  // the maximum number of points for one query
  double squared_radius = 0;  // this and the next two are exact in `real`
  double squared_min_radius = 0;
  double half_size = 0;
  double min_height = 0;
  double max_height = 0;
  TensorView rotations = {nullptr, DType::kFloat32, {0}, {1}};
};

// Returns the type of the arithmetic. The names are those of the second clouds and of their counts.
DType check_search(const Context& context, const Checker& check, const SearchInputs& inputs, const Axis& columns,
                   const char* queries_name, const char* counts_name);

// With more columns, three of them say too little about which points are the nearest, so `knn` tests all pairs.
inline constexpr int64_t kMaxBvhColumns = 8;

DRIVEOPS_HOST_INLINE bool tests_all_pairs(const SearchProblem& problem) {
  return problem.kind == RegionKind::kNearest && problem.inputs.points.num_columns() > kMaxBvhColumns;
}

// The most pairs that one query can have.
DRIVEOPS_HOST_INLINE int64_t most_neighbours(const SearchProblem& problem) {
  return minimum(problem.k, problem.inputs.points.most_points());
}

// A problem's tensors as a kernel reads them. The last four parameters are those of its device.
template <class Real, class Dense, class Table, class OwnedBvh, ProjectColumns<Real> kProjectColumns>
class BasicSearch {
 public:
  BasicSearch(Context& context, const SearchProblem& problem, bool keeps_order = false)
      : points_(context, problem.inputs.points.points, kDTypeOf<Real>),
        centres_(context, problem.inputs.queries.points, kDTypeOf<Real>),
        rotations_(context, problem.rotations, kDTypeOf<Real>),
        point_table_(context, problem.inputs.points),
        query_table_(context, problem.inputs.queries),
        positions_(context, {points_.view(), centres_.view(), point_table_.rows(), query_table_.rows(),
                             rounded(problem.squared_radius)}),
        bvh_(context, positions_.of_points(), point_table_.rows(), keeps_order ? 0 : query_table_.rows().num_rows),
        queries_{positions_.of_queries().template as<Real>(),
                 centres_.view().template as<Real>(),
                 points_.view().template as<Real>(),
                 rotations_.view().template as<Real>(),
                 problem.inputs.points.num_columns(),
                 rounded(problem.squared_radius),
                 rounded(problem.squared_min_radius),
                 rounded(problem.min_height),
                 rounded(problem.max_height),
                 rounded(problem.half_size)} {}

  [[nodiscard]] auto bvh() const { return bvh_.bvh(); }
  [[nodiscard]] const CloudRows& query_rows() const { return query_table_.rows(); }
  [[nodiscard]] const Queries<Real>& queries() const { return queries_; }

 private:
  static Real rounded(double value) { return static_cast<Real>(value); }

  Dense points_;
  Dense centres_;
  Dense rotations_;
  Table point_table_;
  Table query_table_;
  BvhPositions<Real, kProjectColumns> positions_;
  OwnedBvh bvh_;
  Queries<Real> queries_;
};

// Calls `body.template operator()<Real, Region>()`.
template <class Body>
DRIVEOPS_HOST_INLINE void dispatch_region(const SearchProblem& problem, const Body& body) {
  dispatch_real(problem.real, [&]<class Real>() DRIVEOPS_INLINE_LAMBDA {
    if (problem.kind == RegionKind::kNearest) {
      if (problem.inputs.points.num_columns() > 3) return body.template operator()<Real, WideNearest<Real>>();
      return body.template operator()<Real, Nearest<Real>>();
    }
    if (problem.kind == RegionKind::kBall) return body.template operator()<Real, Ball<Real>>();
    return body.template operator()<Real, Cylinder<Real>>();
  });
}

// The same for the regions whose pairs are listed.
template <class Body>
DRIVEOPS_HOST_INLINE void dispatch_pair_region(const SearchProblem& problem, const Body& body) {
  dispatch_real(problem.real, [&]<class Real>() DRIVEOPS_INLINE_LAMBDA {
    if (problem.kind == RegionKind::kCube) return body.template operator()<Real, Cube<Real>>();
    return body.template operator()<Real, Ball<Real>>();
  });
}

// `find_neighbours` writes distances only for kNearest. `radius_pairs` serves a ball or a cube, and makes its result,
// with `num_pairs` columns unless that is kUnlimited. There is at least one query.
DRIVEOPS_DECLARE_CPU_KERNELS(void find_neighbours_cpu(Context& context, const SearchProblem& problem,
                                                      const NearestPoints& results);
                             void radius_pairs_cpu(Context& context, const SearchProblem& problem, int64_t num_pairs,
                                                   TensorView& pairs);)

DRIVEOPS_CUDA_LAUNCHER void find_neighbours_cuda(Context& context, const SearchProblem& problem,
                                                 const NearestPoints& results);
DRIVEOPS_CUDA_LAUNCHER void radius_pairs_cuda(Context& context, const SearchProblem& problem, int64_t num_pairs,
                                              TensorView& pairs);

}  // namespace driveops
