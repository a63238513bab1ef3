// Deformable aggregation as a gather, vectorized over channels. A task owns anchors, and sums each in a row that stays
// in L1.
#include <cstring>

#include "driveops/camera/deformable_aggregation/anchor_order.h"
#include "driveops/camera/deformable_aggregation/grouped_rows.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

template <class T>
void aggregate(Context& context, const AggregationProblem& problem, const TensorView& output) {
  using Real = RealOf<T>;
  const int64_t num_channels = problem.sizes.num_channels;
  const AnchorSamples<Real> samples(context, problem);
  const Workers workers = Workers(context, samples.operations()).limited_to(samples.num_anchors());
  const GroupedSums<Real> grouped(context, problem.sizes);
  const int64_t pitch = grouped.padded_groups();
  const DenseRows features(context, problem.inputs.features);
  const AnchorOrder order(workers, samples);
  const PerWorker<char> memory(workers, AnchorTerms<Real>::bytes(samples));
  const PerWorker<Real> sums(
      workers, grouped.padded_channels() + (((4 * samples.samples_per_anchor()) + kRowsAtOnce + 1) * pitch));

  workers.run_ranges(samples.num_anchors(), [&](Range positions, int worker) {
    AnchorTerms<Real> terms(samples, memory[worker]);
    Real* sum = sums[worker];
    Real* weights = sum + grouped.padded_channels();
    for (int64_t position = positions.begin; position < positions.end; ++position) {
      const int64_t anchor = order[position];
      if (position + 1 < positions.end) samples.prefetch_locations(order[position + 1]);
      terms.list(anchor);
      const TermRows<T> term_rows(features.view(), anchor / problem.sizes.num_anchors, terms.rows,
                                  grouped.template zeros<T>());
      terms.sum_weights(weights, pitch);
      terms.clear_outside_weights(weights, pitch);
      std::memset(weights + (terms.num_terms * pitch), 0, kRowsAtOnce * pitch * sizeof(Real));
      const Real* start = grouped.zeros();
      for (int64_t term = 0; term < terms.num_terms; term += kRowsAtOnce, start = sum) {
        const T* rows[kRowsAtOnce];
        term_rows.find(term, rows);
        const Real* first = weights + (term * pitch);
        grouped.add(rows, {first, first + pitch, first + (2 * pitch), first + (3 * pitch)}, start, sum);
      }
      copy_matrix({output.as<T>() + (anchor * num_channels), 0, 1}, {start, 0, 1}, 1, num_channels);
    }
  });
}

}  // namespace

void deformable_aggregation_cpu(Context& context, const AggregationProblem& problem, const TensorView& output) {
  dispatch_floating(output.dtype, [&]<class T>() { aggregate<T>(context, problem, output); });
}

}  // namespace driveops::DRIVEOPS_ISA
