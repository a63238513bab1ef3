// Greedy NMS in one pass over each sample's centres, which stops when enough are kept.
#include <algorithm>

#include "driveops/boxes/nms/descending_key.h"
#include "driveops/boxes/nms_circle/kernels.h"
#include "driveops/core/memory.h"
#include "driveops/core/radix_sort.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// `ranking` has the sample's centres by descending score.
template <class Real>
void select(const CircleProblem& problem, int64_t sample, const int32_t* ranking, const KeptCenters<Real>& table,
            int64_t* kept) {
  const auto claim = [](uint32_t* slot, uint32_t value) DRIVEOPS_INLINE_LAMBDA {
    if (*slot != 0) return false;
    *slot = value;
    return true;
  };
  std::fill_n(table.slots, table.num_slots, 0);
  const Circles<Real> circles(problem);
  Circle<Real> circle{{}, circles.reach_of(0)};
  uint32_t num_kept = 0;
  for (int64_t rank = 0; rank < problem.scores.sizes[1] && num_kept < problem.max_kept; ++rank) {
    const Center<Real> center = circles.center_at(sample, ranking[rank]);
    if (center.label != circle.center.label) circle.reach = circles.reach_of(center.label);
    circle.center = center;
    if (circle.may_contain_any()) {
      if (table.any_in(circle)) continue;
      table.insert(num_kept, circle, claim);
    }
    kept[num_kept++] = ranking[rank];
  }
}

// `keys` and `ranking` have room for the sample's scores.
void rank_by_score(Context& context, const TensorView& scores, int64_t sample, uint64_t* keys, int32_t* ranking) {
  const int64_t count = scores.sizes[1];
  const int64_t stride = scores.strides[1];
  dispatch_floating(scores.dtype, [&]<class T>() {
    const T* row = scores.as<T>() + (sample * scores.strides[0]);
    for (int32_t index = 0; index < count; ++index) {
      keys[index] = descending_key<BitsOf<RealOf<T>>>(widen(row[index * stride]));
      ranking[index] = index;
    }
  });
  sort_by_key(context, keys, ranking, count);
}

}  // namespace

void nms_circle_cpu(Context& context, const CircleProblem& problem, const TensorView& kept) {
  if (!context.is_planning()) std::fill_n(kept.as<int64_t>(), kept.numel(), -1);
  if (problem.max_kept == 0) return;
  const Scratch<uint64_t> keys(context, problem.scores.sizes[1]);
  const Scratch<int32_t> ranking(context, problem.scores.sizes[1]);
  const Scratch<uint32_t> slots(context, problem.num_slots());
  dispatch_real(problem.centers.dtype, [&]<class Real>() {
    const Scratch<Center<Real>> centers(context, problem.max_kept);
    if (context.is_planning()) return sort_by_key(context, keys.data(), ranking.data(), problem.scores.sizes[1]);
    const KeptCenters<Real> table{centers.data(), slots.data(), static_cast<uint32_t>(problem.num_slots())};
    for (int64_t sample = 0; sample < kept.sizes[0]; ++sample) {
      rank_by_score(context, problem.scores, sample, keys.data(), ranking.data());
      select(problem, sample, ranking.data(), table, kept.as<int64_t>() + (sample * kept.sizes[1]));
    }
  });
}

}  // namespace driveops::DRIVEOPS_ISA
