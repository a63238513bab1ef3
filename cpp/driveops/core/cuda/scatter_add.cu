// Scatter-add of rows: the choice between atomics and the sorted segment reduction.
#include <algorithm>
#include <limits>
#include <string>

#include "driveops/core/checker.h"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/scatter_add.cuh"
#include "driveops/core/cuda/scatter_add_terms.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

int64_t num_rows_of(const TensorView& target) { return target.sizes[0] * target.sizes[2]; }

int64_t checked_num_terms(const char* operator_name, const TensorView& target, int64_t num_terms) {
  if (std::max(num_terms, num_rows_of(target)) > std::numeric_limits<int32_t>::max()) {
    Checker(operator_name)
        .fail("a sum on CUDA", "of under 2^31 rows of channels into under 2^31",
              std::to_string(num_terms) + " into " + std::to_string(num_rows_of(target)));
  }
  return num_terms;
}

bool sums_in_place(const TensorView& target) {
  return target.dtype == real_dtype(target.dtype) && target.is_dense(Layout::kChannelsLast);
}

// Atomics cost a pass over the target to clear it, and two more to transpose it or to round it. Sorting writes the
// target once, but passes over the terms, and takes some ten launches.
int64_t min_atomic_terms_per_row(const TensorView& target) {
  return sums_in_place(target) ? tuned("scatter_atomic_terms_in_place") : tuned("scatter_atomic_terms_by_copy");
}

bool atomics_are_faster(const TensorView& target, int64_t num_terms) {
  return target.numel() <= tuned("scatter_small_target") ||
         num_terms >= num_rows_of(target) * min_atomic_terms_per_row(target);
}

// Fewer terms or a smaller target may change the method. So a plan covers the largest job that each would get.
void plan_both_methods(Context& context, Terms terms, const TensorView& target) {
  const int64_t per_row = min_atomic_terms_per_row(target);
  if (!sums_in_place(target)) {
    const int64_t filled = per_row == 0 ? target.numel() : terms.count / per_row * target.sizes[1];
    const ScratchTensor sums(context, real_dtype(target.dtype),
                             {std::min(target.numel(), std::max(filled, tuned("scatter_small_target")))});
  }
  if (atomics_are_faster(target, 0)) return;
  terms.count = std::min<int64_t>(terms.count, num_rows_of(target) * per_row);
  reduce_sorted(context, terms, false, target);
}

}  // namespace

RowScatterAdd::RowScatterAdd(Context& context, const char* operator_name, const TensorView& target, int64_t num_terms,
                             Fields fields)
    : context_(context),
      target_(target),
      num_terms_(checked_num_terms(operator_name, target, num_terms)),
      rows_(context, num_terms),
      weights_(context, fields == Fields::kRowsOnly ? 0 : num_terms, dtype_bytes(real_dtype(target.dtype))),
      sources_(context, fields == Fields::kWeightsAndSources ? num_terms : 0) {}

Terms RowScatterAdd::terms_of(const TensorView& sources, const GroupWeights& groups) const {
  checked_count(sources_.data() == nullptr ? 0 : sources.sizes[0]);  // listed sources have 32 bits
  const bool in_turn = sources_.data() == nullptr && num_terms_ > 0;
  const int64_t num_channels = checked_count(target_.sizes[1]);
  return {.rows = rows_.data(),
          .weights = weights_.data(),
          .source_rows = sources_.data(),
          .sources = sources.data,
          .group_weights = groups.data,
          .source_stride = sources.strides[0],
          .num_channels = num_channels,
          .num_groups = static_cast<uint32_t>(groups.num_groups),
          .group_size = FastDivisor(num_channels / groups.num_groups),
          .count = static_cast<uint32_t>(num_terms_),
          .terms_per_source = FastDivisor(in_turn ? num_terms_ / sources.sizes[0] : 1),
          .terms_per_group_row = FastDivisor(groups.terms_per_row)};
}

void RowScatterAdd::run(const TensorView& sources, const GroupWeights& groups) const {
  const Terms terms = terms_of(sources, groups);
  const bool may_use_atomics = !context_.cuda()->deterministic;
  if (may_use_atomics && context_.is_planning()) return plan_both_methods(context_, terms, target_);
  if (may_use_atomics && atomics_are_faster(target_, num_terms_)) {
    const Accumulator sums(context_, target_, Layout::kChannelsLast);
    accumulate_atomic(context_, terms, sources.dtype, sums.view());
    sums.finish();
  } else {
    reduce_sorted(context_, terms, is_packable(sources, 1) && target_.sizes[1] / groups.num_groups % kPackWidth == 0,
                  target_);
  }
}

void RowScatterAdd::add(const TensorView& sources) const {
  if (context_.cuda()->deterministic) {
    accumulate_sorted(context_, terms_of(sources, {}), sources.dtype, is_packable(sources, 1), target_);
  } else {
    accumulate_atomic(context_, terms_of(sources, {}), sources.dtype, target_);
  }
}

TensorView as_rows(const TensorView& tensor, int64_t num_channels) {
  return {tensor.data, tensor.dtype, {tensor.numel() / num_channels, num_channels}, {num_channels, 1}};
}

TensorView as_target(const TensorView& tensor, int64_t num_channels) {
  return {
      tensor.data, tensor.dtype, {1, num_channels, tensor.numel() / num_channels}, {tensor.numel(), 1, num_channels}};
}

}  // namespace driveops::gpu
