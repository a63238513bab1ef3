// The gradient of the features. Anchors' terms are kept and sorted by tile of rows. A tile's task then sums each row in
// L1, and writes it once.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

#include "driveops/camera/deformable_aggregation/anchor_order.h"
#include "driveops/camera/deformable_aggregation/grouped_rows.h"
#include "driveops/core/cpu/binned_terms.h"
#include "driveops/core/cpu/stream.h"

namespace driveops::DRIVEOPS_ISA {

// Consecutive positions of the anchors' order, within one batch element.
struct Chunks {
  [[nodiscard]] int64_t count() const { return batch_size * of_batch.count(); }
  Range operator[](int64_t chunk) const {
    const int64_t first = chunk / of_batch.count() * of_batch.total;
    const Range own = of_batch[chunk % of_batch.count()];
    return {first + own.begin, first + own.end};
  }

  int64_t batch_size;
  Partition of_batch;
};

template <class T, class Real = RealOf<T>>
class FeatureGradient {
 public:
  FeatureGradient(const Workers& workers, const AnchorSamples<Real>& samples, const AnchorOrder& order, Chunks chunks,
                  const GroupedSums<Real>& grouped, const TensorView& result)
      : workers_(workers.context(), samples.operations() + static_cast<double>(result.numel())),
        grouped_(grouped),
        result_(result),
        chunks_(chunks),
        tile_shift_(std::countr_zero(std::bit_floor(
            static_cast<uint64_t>(std::min(workers_.split(result.sizes[1], result.sizes[0]).step, kMaxTileRows))))),
        tiles_{result.sizes[1], int64_t{1} << tile_shift_},
        starts_(workers.context(), chunks.count() + 1),
        max_chunk_terms_(find_starts(workers, samples, order)),
        weights_(workers.context(), (starts_[chunks.count()] * grouped.padded_groups()) + kLanes<T>),
        binned_(workers.context(), chunks.count(), tiles_.count(), starts_[chunks.count()]),
        listed_(workers, max_chunk_terms_) {}

  // What a chunk has so far: weights for all its terms, and a Term for those inside their maps.
  struct Counts {
    int64_t weights = 0;
    int64_t terms = 0;
  };

  void add(const AnchorTerms<Real>& terms, const Real* gradient, int64_t chunk, int worker, Counts& kept) const {
    const int64_t pitch = grouped_.padded_groups();
    Real* weights = &weights_[(starts_[chunk] + kept.weights) * pitch];
    terms.sum_weights(weights, pitch);
    Term* next = listed_[worker] + kept.terms;
    for (int64_t term = 0; term < terms.num_terms; ++term) {
      *next = {gradient, weights + (term * pitch), {terms.rows[term]}};
      next += terms.rows[term] == kOutside ? 0 : 1;
    }
    kept = {kept.weights + terms.num_terms, next - listed_[worker]};
  }

  void finish_chunk(int64_t chunk, int worker, Counts kept) const {
    binned_.add(chunk, starts_[chunk], listed_[worker], kept.terms,
                [shift = tile_shift_](const Term& term) DRIVEOPS_INLINE_LAMBDA { return term.row >> shift; });
  }

  void write() const {
    const Workers workers = workers_.limited_to(result_.sizes[0] * tiles_.count());
    const PerWorker<Real> sums(workers, grouped_.padded_channels());
    workers.run(result_.sizes[0] * tiles_.count(), [&](int64_t task, int worker) {
      write_tile(task / tiles_.count(), task % tiles_.count(), sums[worker]);
    });
  }

 private:
  static constexpr int64_t kMaxTileRows = 256;

  struct Term {
    const Real* gradient;
    const Real* weights;
    union {
      int64_t row;
      const Term* next;  // of the same row, once its tile has linked them
    };
  };

  // Gives each chunk room for a term for each corner in view, and returns the most.
  [[nodiscard]] int64_t find_starts(const Workers& workers, const AnchorSamples<Real>& samples,
                                    const AnchorOrder& order) const {
    workers.run(chunks_.count(), [&](int64_t chunk, int) {
      int64_t in_view = 0;
      const Range positions = chunks_[chunk];
      for (int64_t position = positions.begin; position < positions.end; ++position) {
        if (position + 2 < positions.end) samples.prefetch_locations(order[position + 2]);
        samples.for_each_in_view(order[position], [&](int64_t) DRIVEOPS_INLINE_LAMBDA { return ++in_view > 0; });
      }
      starts_[chunk + 1] = in_view * samples.sizes().num_levels * 4;
    });
    int64_t most = starts_[0] = 0;
    for (int64_t chunk = 0; chunk < chunks_.count(); ++chunk) {
      most = std::max(most, starts_[chunk + 1]);
      starts_[chunk + 1] += starts_[chunk];
    }
    return most;
  }

  void write_tile(int64_t batch, int64_t tile, Real* sum) const {
    const Range rows = tiles_[tile];
    const int64_t num_channels = result_.sizes[2];
    const Term* lasts[kMaxTileRows];
    std::fill_n(lasts, rows.size(), nullptr);
    const int64_t per_batch = chunks_.of_batch.count();
    binned_.for_each({batch * per_batch, (batch + 1) * per_batch}, tile, [&](Term* term, const Term* end) {
      for (; term != end; ++term) {
        __builtin_prefetch(term->weights);
        term->next = std::exchange(lasts[term->row - rows.begin], term);
      }
    });
    const bool streams = is_streamed(result_);
    const int64_t row_bytes = num_channels * sizeof(T);
    const Term padding{grouped_.zeros(), grouped_.zeros(), {.next = nullptr}};
    T* target = result_.as<T>() + (((batch * result_.sizes[1]) + rows.begin) * num_channels);
    for (int64_t row = 0; row < rows.size();) {
      int64_t end = row;
      while (end < rows.size() && lasts[end] == nullptr) ++end;
      if (end > row) {
        if (streams) stream_zeros(target + (row * num_channels), (end - row) * row_bytes);
        if (!streams) std::memset(static_cast<void*>(target + (row * num_channels)), 0, (end - row) * row_bytes);
        row = end;
        continue;
      }
      const Real* start = grouped_.zeros();
      for (const Term* term = lasts[row]; term != nullptr; start = sum) {
        const Real* gradients[kRowsAtOnce];
        const Real* weights[kRowsAtOnce];
#pragma GCC unroll 4
        for (int index = 0; index < kRowsAtOnce; ++index) {
          const Term* taken = term != nullptr ? term : &padding;
          gradients[index] = taken->gradient;
          weights[index] = taken->weights;
          term = taken->next;
        }
        grouped_.add(gradients, weights, start, sum);
      }
      if constexpr (!std::is_same_v<T, Real>) {
        for (int64_t first = 0; first < num_channels; first += kLanes<T>)
          store(reinterpret_cast<T*>(sum) + first, load(sum + first));
      }
      write_bytes(target + (row * num_channels), sum, row_bytes, streams);
      ++row;
    }
    if (streams) finish_streaming();
  }

  Workers workers_;
  const GroupedSums<Real>& grouped_;
  TensorView result_;
  Chunks chunks_;
  int tile_shift_;
  Partition tiles_;
  Scratch<int64_t> starts_;  // of each chunk's terms
  int64_t max_chunk_terms_;
  Scratch<Real> weights_;
  BinnedTerms<Term> binned_;
  PerWorker<Term> listed_;
};

}  // namespace driveops::DRIVEOPS_ISA
