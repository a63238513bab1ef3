// A segment reduction. A counting sort lists each voxel's points in CSR form, and a task then owns voxels and reduces
// their rows in that order. The backward pass is a gather.
#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "driveops/core/cpu/binned_terms.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/workers.h"
#include "driveops/points/running_reduction.h"
#include "driveops/points/voxel_reduce/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kLookahead = 12;
constexpr int kMinWorkersToPartition = 4;  // since that doubles the sort's work

class VoxelSegments {
 public:
  VoxelSegments(Context& context, const ReductionProblem& problem)
      : starts_(context, problem.num_voxels + 1), rows_(context, problem.num_rows + kLookahead) {
    const DenseTensor dense(context, problem.indices, problem.indices.dtype);
    dispatch_index(problem.indices.dtype, [&]<class Index>() {
      sort(context, dense.view().as<Index>(), problem.num_rows, problem.num_voxels);
    });
    if (context.is_planning()) return;
    starts_[0] = 0;
    std::memset(&rows_[starts_[problem.num_voxels]], 0, kLookahead * sizeof(int32_t));
  }

  // A voxel's segment of `rows()`, which may be read kLookahead further.
  Range operator[](int64_t voxel) const { return {starts_[voxel], starts_[voxel + 1]}; }
  [[nodiscard]] const int32_t* rows() const { return rows_.data(); }

 private:
  struct Member {
    int32_t row;
    int32_t voxel;
  };

  // Several workers first partition the rows into bands of voxels, and then each sorts whole bands.
  template <class Index>
  void sort(Context& context, const Index* indices, int64_t num_rows, int64_t num_voxels) {
    const auto for_each_in = [=](Range rows, const auto& visit) DRIVEOPS_INLINE_LAMBDA {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        if (in_range(indices[row], num_voxels))
          visit(Member{static_cast<int32_t>(row), static_cast<int32_t>(indices[row])});
      }
    };
    const Workers workers(context, 10 * static_cast<double>(num_rows));
    if (workers.count() < kMinWorkersToPartition) {
      return workers.run(1, [&](int64_t, int) {
        sort_band({0, num_voxels}, 0, [&](const auto& visit) { for_each_in({0, num_rows}, visit); });
      });
    }
    const int64_t max_bands = int64_t{8} * workers.count();
    const int shift = std::bit_width(static_cast<uint64_t>(num_voxels / max_bands));
    const Partition bands{num_voxels, int64_t{1} << shift};
    const Partition parts{num_rows, ceil_div(num_rows, workers.count())};
    const BinnedTerms<Member> binned(context, workers.count(), max_bands, num_rows);
    workers.run(parts.count(), [&](int64_t part, int) {
      binned.fill(part, parts[part].begin, [&](const auto& emit) {
        for_each_in(parts[part], [&](Member member) { emit(member.voxel >> shift, member); });
      });
    });
    workers.run(bands.count(), [&](int64_t band, int) {
      sort_band(bands[band], binned.count_below(parts.count(), band), [&](const auto& visit) {
        binned.for_each({0, parts.count()}, band, [&](const Member* member, const Member* end) {
          for (; member != end; ++member) visit(*member);
        });
      });
    });
  }

  // Their rows go from `first` on. A voxel's cursor ends up as the start of the next.
  template <class ForEachMember>
  void sort_band(Range voxels, int64_t first, const ForEachMember& for_each_member) {
    int32_t* cursors = &starts_[1];
    int32_t* rows = rows_.data();
    std::memset(cursors + voxels.begin, 0, voxels.size() * sizeof(int32_t));
    for_each_member([=](Member member) { ++cursors[member.voxel]; });
    for (int64_t voxel = voxels.begin; voxel < voxels.end; ++voxel)
      first += std::exchange(cursors[voxel], static_cast<int32_t>(first));
    for_each_member([=](Member member) { rows[cursors[member.voxel]++] = member.row; });
  }

  Scratch<int32_t> starts_;
  Scratch<int32_t> rows_;
};

template <class T, bool kIsMax>
void reduce(const T* features, const ReductionProblem& problem, const VoxelSegments& segments, Range voxels,
            const ReducedVoxels& results) {
  const int64_t num_channels = problem.num_channels;
  const int32_t* rows = segments.rows();
  auto* record = results.record.as<int32_t>();
  const bool is_mean = problem.mode == Reduction::kMean;
  for (int64_t voxel = voxels.begin; voxel < voxels.end; ++voxel) {
    const Range segment = segments[voxel];
    if (is_mean) record[voxel] = static_cast<int32_t>(segment.size());
    const auto divisor = static_cast<RealOf<T>>(std::max<int64_t>(segment.size(), 1));
    for_each_span<T>(num_channels, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      RunningReduction<kIsMax, Vec<T>, Mask<T>> running[kVectors];
      for (auto& each : running) {
        each = {broadcast<RealOf<T>>(kIsMax && segment.size() > 0 ? -kInf<RealOf<T>> : 0),
                splat<Mask<T>>(segment.size() > 0 ? rows[segment.begin] : -1)};
      }
      for (int64_t position = segment.begin; position < segment.end; ++position) {
        for (int vector = 0; vector < kVectors; ++vector) {
          const T* column = features + first + (vector * kLanes<T>);
          prefetch(column + (rows[position + kLookahead] * num_channels));
          running[vector].take(load(column + (rows[position] * num_channels), count), splat<Mask<T>>(rows[position]));
        }
      }
      for (int vector = 0; vector < kVectors; ++vector) {
        const int64_t offset = (voxel * num_channels) + first + (vector * kLanes<T>);
        const Vec<T> value = running[vector].value;
        store(results.features.as<T>() + offset, is_mean ? value / divisor : value, count);
        if constexpr (kIsMax) store_ints<T>(record + offset, running[vector].row, count);
      }
    });
  }
}

template <class T>
void gather_gradient(const T* gradient, const ReductionProblem problem, const AnyArray indices, const int32_t* record,
                     Range rows, T* grad_features) {
  const int64_t num_channels = problem.num_channels;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t upcoming = indices.integer_at(std::min(row + kLookahead, rows.end - 1));
    if (in_range(upcoming, problem.num_voxels)) {
      prefetch_row(gradient + (upcoming * num_channels), num_channels);
      if (problem.mode == Reduction::kMax) prefetch_row(record + (upcoming * num_channels), num_channels);
    }
    const int64_t voxel = indices.integer_at(row);
    const bool is_member = in_range(voxel, problem.num_voxels);
    for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      Vec<T> value{};
      if (is_member) {
        value = load(gradient + (voxel * num_channels) + first, count);
        if (problem.mode == Reduction::kMean) value /= static_cast<RealOf<T>>(record[voxel]);
        if (problem.mode == Reduction::kMax) {
          const Mask<T> argmax = load_ints<T>(record + (voxel * num_channels) + first, count);
          value = argmax == static_cast<int32_t>(row) ? value : 0;
        }
      }
      store(grad_features + (row * num_channels) + first, value, count);
    });
  }
}

Workers workers_for(Context& context, const ReductionProblem& problem) {
  return {context,
          static_cast<double>(problem.num_rows + problem.num_voxels) * static_cast<double>(problem.num_channels + 8)};
}

}  // namespace

void voxel_reduce_cpu(Context& context, const ReductionProblem& problem, const TensorView& features,
                      const ReducedVoxels& results) {
  const DenseTensor dense(context, features, features.dtype);
  const VoxelSegments segments(context, problem);
  dispatch_floating(features.dtype, [&]<class T>() {
    workers_for(context, problem).run_ranges(problem.num_voxels, [&](Range voxels, int) {
      (problem.mode == Reduction::kMax ? reduce<T, true> : reduce<T, false>)(dense.view().as<T>(), problem, segments,
                                                                             voxels, results);
    });
  });
}

void voxel_reduce_backward_cpu(Context& context, const ReductionProblem& problem, const TensorView& grad_output,
                               const int32_t* record, const TensorView& grad_features) {
  const DenseTensor gradient(context, grad_output, grad_output.dtype);
  const DenseTensor indices(context, problem.indices, problem.indices.dtype);
  dispatch_floating(grad_output.dtype, [&]<class T>() {
    workers_for(context, problem).run_ranges(problem.num_rows, [&](Range rows, int) {
      gather_gradient(gradient.view().as<T>(), problem, AnyArray(indices.view()), record, rows, grad_features.as<T>());
    });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
