// Up to three nearest neighbours in up to three columns on the CPU by brute force, with a query in each SIMD lane. It
// beats building a BVH where the clouds are small or have few queries.
#pragma once

#include <cstdint>
#include <cstring>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/workers.h"
#include "driveops/points/bvh/kd_bvh.h"
#include "driveops/points/neighbours/kernels.h"

namespace driveops::DRIVEOPS_ISA {

template <class Real>
class NearestScan {
 public:
  static constexpr int kMaxK = 3;

  NearestScan(Context& context, const SearchProblem& problem)
      : context_(context),
        problem_(problem),
        clouds_(context, problem.inputs.points),
        queries_(context, problem.inputs.queries) {
    for (int64_t cloud = 0; cloud < clouds_.rows().num_clouds; ++cloud)
      num_steps_ += clouds_.rows()[cloud].size() * ceil_div(queries_.rows()[cloud].size(), kLanes<Real>);
  }

  [[nodiscard]] bool beats_a_bvh() const {
    return num_steps_ <= (kStepsPerBuiltPoint * clouds_.rows().num_rows) + (kStepsPerSearch * queries_.rows().num_rows);
  }

  void run(const NearestPoints& results) const {
    const DenseTensor points(context_, problem_.inputs.points.points, kDTypeOf<Real>);
    const DenseTensor centres(context_, problem_.inputs.queries.points, kDTypeOf<Real>);
    const int64_t num_columns = problem_.inputs.points.num_columns();
    const auto scan_some = num_columns == 3   ? &NearestScan::scan<3>
                           : num_columns == 2 ? &NearestScan::scan<2>
                                              : &NearestScan::scan<1>;
    const CloudRows& queries = queries_.rows();
    const Workers workers(context_, 50 * static_cast<double>(num_steps_ + queries.num_rows));
    const Partition parts = workers.split(queries.num_rows, 1, kLanes<Real>);
    workers.run(parts.count(), [&](int64_t task, int) {
      const Range part = parts[task];
      for (int64_t first = part.begin, cloud = queries.cloud_of(first); first < part.end;) {
        while (queries.start(cloud + 1) <= first) ++cloud;
        const Range some{first, minimum(first + kLanes<Real>, minimum(part.end, queries.start(cloud + 1)))};
        (this->*scan_some)(points.view().as<Real>(), centres.view().as<Real>(), cloud, some, results);
        first = some.end;
      }
    });
  }

 private:
  // What a BVH costs, in steps. A step tests one point against a vector of queries.
  static constexpr int64_t kStepsPerBuiltPoint = 8;
  static constexpr int64_t kStepsPerSearch = 32;

  // For at most a vector of one cloud's queries. Rows ascend, so a tie keeps the lower.
  template <int kColumns>
  void scan(const Real* points, const Real* centres, int64_t cloud, Range queries, const NearestPoints& results) const {
    Position<Vec<Real>> centre{};
    for (int axis = 0; axis < kColumns; ++axis) {
      centre.at[axis] =
          load_strided(centres + (kColumns * queries.begin) + axis, kColumns, static_cast<int>(queries.size()));
    }
    Vec<Real> keys[kMaxK];
    Mask<Real> rows[kMaxK];
    for (int slot = 0; slot < kMaxK; ++slot) {
      keys[slot] = broadcast(kInf<Real>);
      rows[slot] = ~Mask<Real>{};
    }
    const Range own = clouds_.rows()[cloud];
    auto row = splat<Mask<Real>>(static_cast<RowFor<Real>>(clouds_.rows().index_of(cloud, own.begin)));
    for (int64_t point = own.begin; point < own.end; ++point, row += 1) {
      const Vec<Real> key = squared_distance(position_of(points, kColumns, point), centre);
#pragma GCC unroll 3
      for (int slot = kMaxK - 1; slot > 0; --slot) {
        rows[slot] = key < keys[slot - 1] ? rows[slot - 1] : key < keys[slot] ? row : rows[slot];
        keys[slot] = maximum(keys[slot - 1], minimum(keys[slot], key));
      }
      rows[0] = key < keys[0] ? row : rows[0];
      keys[0] = minimum(keys[0], key);
    }
    Real all_keys[kMaxK][kLanes<Real>];
    RowFor<Real> all_rows[kMaxK][kLanes<Real>];
    std::memcpy(all_keys, keys, sizeof(keys));
    std::memcpy(all_rows, rows, sizeof(rows));
    for (int64_t lane = 0, entry = queries.begin * problem_.k; lane < queries.size(); ++lane) {
      for (int64_t slot = 0; slot < problem_.k; ++slot, ++entry) {
        results.squared_distances.as<Real>()[entry] = all_keys[slot][lane];
        results.indices.as<int64_t>()[entry] = all_rows[slot][lane];
      }
    }
  }

  Context& context_;
  const SearchProblem& problem_;
  CloudTable clouds_;
  CloudTable queries_;
  int64_t num_steps_ = 0;
};

}  // namespace driveops::DRIVEOPS_ISA
