// Scatter-add of rows, as a counting sort followed by a segment reduction. A term is one addend: a source row, its
// weight, and the row of the result that it is added to.
//
// The terms are stably sorted by tile of the result. One task then sums a tile in cache, in float32 or more, and writes
// it once. Unlike a private result for each thread, that is deterministic whatever the tiles and the threads.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/cpu/stream.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {

struct Unweighted {};

template <class Weight>
struct RowTerm {
  uint64_t source : 48;  // the caller's own index for what is added
  uint64_t row : 16;     // within the tile
  [[no_unique_address]] Weight weight;
};

template <class T, class Weight>
class RowScatterAdd {
 public:
  using Real = RealOf<T>;
  using Term = RowTerm<Weight>;

  // `result` is [B, rows, C] of T, with any strides, and is not empty.
  RowScatterAdd(const Workers& workers, const TensorView& result, int64_t tile_bytes)
      : workers_(workers), result_(result), tile_bytes_(tile_bytes), row_pitch_(round_up(result.sizes[2], kLanes<T>)) {
    const int64_t fitting = tile_bytes / (row_pitch_ * static_cast<int64_t>(sizeof(Real)));
    const int64_t balanced = workers.split(result.sizes[1], result.sizes[0]).step;
    const auto rows = clamp_value<int64_t>(std::min(fitting, balanced), 1, kMaxTileRows);
    tile_shift_ = std::countr_zero(std::bit_floor(static_cast<uint64_t>(rows)));
    tiles_ = {result.sizes[1], int64_t{1} << tile_shift_};
  }

  // Writes all of the result.
  //   list_terms(item, emit)  calls emit(batch, row, source, weight) for each term of one of `num_items` items.
  //                           It is called twice for each, and must list the same terms.
  //   add(term, upcoming, sum)  adds a term to `sum`, a row padded to whole vectors. `upcoming` is a later term,
  //                           whose source is worth prefetching.
  //   max_terms               bounds the terms of all items, for a plan. Backward passes have none.
  template <class ListTerms, class Add>
  void run(int64_t num_items, const ListTerms& list_terms, const Add& add, int64_t max_terms = 0) const {
    // A plan also covers fewer items, which get fewer workers and so larger tiles.
    for (int count = workers_.context().is_planning() ? 1 : workers_.count(); count <= workers_.count(); ++count)
      RowScatterAdd(workers_.limited_to(count), result_, tile_bytes_)
          .sort_and_sum(num_items, list_terms, add, max_terms);
  }

 private:
  static constexpr int64_t kMaxTileRows = int64_t{1} << 16;
  static constexpr int64_t kChunksPerWorker = 4;
  static constexpr int64_t kLookahead = 24;

  template <class ListTerms, class Add>
  void sort_and_sum(int64_t num_items, const ListTerms& list_terms, const Add& add, int64_t max_terms) const {
    const int64_t num_tiles = result_.sizes[0] * tiles_.count();
    // Each chunk has a counter for every tile, so it is to have at least as many items.
    const int64_t max_chunks = workers_.count() == 1 ? 1 : kChunksPerWorker * workers_.count();
    const Partition chunks{num_items, std::max(ceil_div(num_items, max_chunks), num_tiles)};
    const int64_t pitch = round_up(num_tiles, kCacheLineBytes / sizeof(int64_t));
    // [chunk, tile]. Unlike the number of chunks, this bound never grows as the items get fewer.
    const Scratch<int64_t> cursors(workers_.context(), std::min(max_chunks, ceil_div(num_items, num_tiles)) * pitch);
    workers_.run(chunks.count(), [&](int64_t chunk, int) {
      int64_t* counts = &cursors[chunk * pitch];
      std::memset(counts, 0, num_tiles * sizeof(int64_t));
      visit_terms(chunks[chunk], list_terms, [=](int64_t tile, Term) DRIVEOPS_INLINE_LAMBDA { ++counts[tile]; });
    });

    const Scratch<int64_t> starts(workers_.context(), num_tiles + 1);
    const int64_t num_terms = workers_.context().is_planning()
                                  ? max_terms
                                  : scan_counts(cursors.data(), chunks.count(), pitch, num_tiles, starts.data());
    const Scratch<Term> terms(workers_.context(), num_terms);
    workers_.run(chunks.count(), [&](int64_t chunk, int) {
      visit_terms(chunks[chunk], list_terms,
                  [next = &cursors[chunk * pitch], sorted = terms.data()](int64_t tile, Term term)
                      DRIVEOPS_INLINE_LAMBDA { sorted[next[tile]++] = term; });
    });

    const Workers summing = workers_.limited_to(num_tiles);
    const PerWorker<Real> sums(summing, tiles_.step * row_pitch_);
    summing.run(num_tiles, [&](int64_t tile, int worker) {
      sum_tile(tile, terms.data() + starts[tile], starts[tile + 1] - starts[tile], sums[worker], add);
    });
  }

  // Turns the counts in `cursors` into positions among the sorted terms, and returns the number of terms.
  static int64_t scan_counts(int64_t* cursors, int64_t num_chunks, int64_t pitch, int64_t num_tiles, int64_t* starts) {
    int64_t num_terms = 0;
    for (int64_t tile = 0; tile < num_tiles; ++tile) {
      starts[tile] = num_terms;
      for (int64_t chunk = 0; chunk < num_chunks; ++chunk) {
        num_terms += std::exchange(cursors[(chunk * pitch) + tile], num_terms);
      }
    }
    starts[num_tiles] = num_terms;
    return num_terms;
  }

  template <class ListTerms, class Visit>
  DRIVEOPS_INLINE void visit_terms(Range items, const ListTerms list_terms, const Visit visit) const {
    const int shift = tile_shift_;
    const int64_t tiles_per_batch = tiles_.count();
    const auto emit = [&](int64_t batch, int64_t row, int64_t source, Weight weight) DRIVEOPS_INLINE_LAMBDA {
      const auto row_in_tile = static_cast<uint64_t>(row & ((int64_t{1} << shift) - 1));
      visit((batch * tiles_per_batch) + (row >> shift), Term{static_cast<uint64_t>(source), row_in_tile, weight});
    };
    for (int64_t item = items.begin; item < items.end; ++item) list_terms(item, emit);
  }

  template <class Add>
  void sum_tile(int64_t tile, const Term* terms, int64_t num_terms, Real* sums, const Add add) const {
    const Range rows = tiles_[tile % tiles_.count()];
    const T* first = result_.as<T>() + (tile / tiles_.count() * result_.strides[0]) + (rows.begin * result_.strides[1]);
    const MatrixView target(first, result_.strides[1], result_.strides[2]);
    if (num_terms == 0) {
      (streams_ ? stream_zero_matrix : clear_matrix)(target, rows.size(), result_.sizes[2]);
      return;
    }
    const int64_t pitch = row_pitch_;
    std::memset(sums, 0, rows.size() * pitch * sizeof(Real));
    for (int64_t index = 0; index < num_terms; ++index) {
      const Term term = terms[index];
      add(term, terms[std::min(index + kLookahead, num_terms - 1)], sums + (static_cast<int64_t>(term.row) * pitch));
    }
    (streams_ ? stream_matrix : copy_matrix)(target, {sums, pitch, 1}, rows.size(), result_.sizes[2]);
  }

  Workers workers_;
  TensorView result_;
  int64_t tile_bytes_;
  int64_t row_pitch_;
  bool streams_ = is_streamed(result_);
  int tile_shift_ = 0;
  Partition tiles_;  // of the rows of one batch element
};

}  // namespace driveops::DRIVEOPS_ISA
