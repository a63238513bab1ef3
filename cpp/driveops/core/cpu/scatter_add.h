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
#include <utility>

#include "driveops/core/cpu/binned_terms.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/cpu/stream.h"
#include "driveops/core/platform.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {

struct Unweighted {};

template <class Weight>
struct RowTerm {
  uint64_t source : 48;  // the caller's own index for what is added
  uint64_t row : 16;     // within the tile
  DRIVEOPS_NO_UNIQUE_ADDRESS Weight weight;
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
    for_each_tiling([&](const RowScatterAdd& tiled) { tiled.sort_and_sum(num_items, list_terms, add, max_terms); });
  }

  // The same for items of at most one term, which need be listed only once.
  template <class ListTerms, class Add>
  void run_single_terms(int64_t num_items, const ListTerms& list_terms, const Add& add) const {
    // Few items are still in the cache for a second listing, which is then cheaper than a copy.
    const bool are_few = num_items < kMinBinnedItems;
    if (are_few || workers_.context().is_planning()) run(num_items, list_terms, add, num_items);
    if (!are_few) for_each_tiling([&](const RowScatterAdd& tiled) { tiled.bin_and_sum(num_items, list_terms, add); });
  }

 private:
  static constexpr int64_t kMaxTileRows = int64_t{1} << 16;
  static constexpr int64_t kChunksPerWorker = 4;
  static constexpr int64_t kMinBinnedItems = 100000;
  static constexpr int64_t kChunkItems = 8192;
  static constexpr int64_t kLookahead = 32;

  // A plan also covers fewer items, which get fewer workers and so larger tiles.
  template <class Body>
  void for_each_tiling(const Body& body) const {
    for (int count = workers_.context().is_planning() ? 1 : workers_.count(); count <= workers_.count(); ++count)
      body(RowScatterAdd(workers_.limited_to(count), result_, tile_bytes_));
  }

  template <class ListTerms, class Add>
  void bin_and_sum(int64_t num_items, const ListTerms& list_terms, const Add& add) const {
    const int64_t num_tiles = result_.sizes[0] * tiles_.count();
    const Partition chunks{num_items, std::min(std::max(kChunkItems, num_tiles), std::max<int64_t>(num_items, 1))};
    const BinnedTerms<Term> binned(workers_.context(), chunks.count(), num_tiles, num_items);
    {
      const Workers listing = workers_.limited_to(chunks.count());
      const PerWorker<Term> listed(listing, chunks.step);
      const PerWorker<int64_t> listed_tiles(listing, chunks.step);
      listing.run(chunks.count(), [&](int64_t chunk, int worker) {
        Term* terms = listed[worker];
        int64_t* tiles = listed_tiles[worker];
        int64_t count = 0;
        visit_terms(chunks[chunk], list_terms, [&](int64_t tile, Term term) DRIVEOPS_INLINE_LAMBDA {
          terms[count] = term;
          tiles[count++] = tile;
        });
        binned.add(chunk, chunks[chunk].begin, terms, count, [=](const Term& term) { return tiles[&term - terms]; });
      });
    }
    sum_tiles(add, binned.terms(), chunks.count(),
              [&](int64_t chunk, int64_t tile) DRIVEOPS_INLINE_LAMBDA { return binned.run_of(chunk, tile); });
  }

  template <class ListTerms, class Add>
  void sort_and_sum(int64_t num_items, const ListTerms& list_terms, const Add& add, int64_t max_terms) const {
    const int64_t num_tiles = result_.sizes[0] * tiles_.count();
    // Each chunk has a counter for every tile, so it is to have at least as many items.
    const int64_t max_chunks = workers_.count() == 1 ? 1 : kChunksPerWorker * workers_.count();
    const Partition chunks{num_items, std::max(ceil_div(num_items, max_chunks), num_tiles)};
    const int64_t pitch = round_up(num_tiles + 1, kCacheLineBytes / sizeof(int64_t));
    // [chunk, tile + 1]. Unlike the number of chunks, this bound never grows as the items get fewer.
    const Scratch<int64_t> bounds(workers_.context(), std::min(max_chunks, ceil_div(num_items, num_tiles)) * pitch);
    workers_.run(chunks.count(), [&](int64_t chunk, int) {
      int64_t* counts = &bounds[(chunk * pitch) + 1];
      std::memset(counts, 0, num_tiles * sizeof(int64_t));
      visit_terms(chunks[chunk], list_terms, [=](int64_t tile, Term) DRIVEOPS_INLINE_LAMBDA { ++counts[tile]; });
      int64_t total = 0;
      for (int64_t tile = 0; tile < num_tiles; ++tile) total += counts[tile];
      counts[-1] = total;
    });

    // Each chunk sorts its terms within a range of its own, so the serial scan is only over the chunks.
    const int64_t num_chunks = workers_.context().is_planning() ? 0 : chunks.count();
    int64_t num_terms = 0;
    for (int64_t chunk = 0; chunk < num_chunks; ++chunk) num_terms += std::exchange(bounds[chunk * pitch], num_terms);
    const Scratch<Term> terms(workers_.context(), workers_.context().is_planning() ? max_terms : num_terms);
    workers_.run(num_chunks, [&](int64_t chunk, int) {
      int64_t* next = &bounds[(chunk * pitch) + 1];
      for (int64_t tile = 0, first = next[-1]; tile < num_tiles; ++tile) first += std::exchange(next[tile], first);
      visit_terms(chunks[chunk], list_terms,
                  [next, sorted = terms.data()](int64_t tile, Term term)
                      DRIVEOPS_INLINE_LAMBDA { sorted[next[tile]++] = term; });
    });

    sum_tiles(add, terms.data(), num_chunks, [&](int64_t chunk, int64_t tile) DRIVEOPS_INLINE_LAMBDA {
      return Range{bounds[(chunk * pitch) + tile], bounds[(chunk * pitch) + tile + 1]};
    });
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

  // `run_of(chunk, tile)` is the range of a chunk's `terms` for a tile.
  template <class Add, class RunOf>
  void sum_tiles(const Add& add, const Term* terms, int64_t num_chunks, const RunOf& run_of) const {
    const int64_t num_tiles = result_.sizes[0] * tiles_.count();
    const Workers summing = workers_.limited_to(num_tiles);
    const PerWorker<Real> sums(summing, tiles_.step * row_pitch_);
    summing.run(num_tiles,
                [&](int64_t tile, int worker) { sum_tile(tile, sums[worker], add, terms, num_chunks, run_of); });
  }

  template <class Add, class RunOf>
  void sum_tile(int64_t tile, Real* sums, const Add add, const Term* terms, int64_t num_chunks,
                const RunOf& run_of) const {
    const Range rows = tiles_[tile % tiles_.count()];
    const T* first = result_.as<T>() + (tile / tiles_.count() * result_.strides[0]) + (rows.begin * result_.strides[1]);
    const MatrixView target(first, result_.strides[1], result_.strides[2]);
    const int64_t pitch = row_pitch_;
    int64_t count = 0;
    for (int64_t chunk = 0; chunk < num_chunks; ++chunk) {
      prefetch(terms + run_of(chunk, tile).begin);
      count += run_of(chunk, tile).size();
    }
    if (count == 0) return (streams_ ? stream_zero_matrix : clear_matrix)(target, rows.size(), result_.sizes[2]);
    std::memset(sums, 0, rows.size() * pitch * sizeof(Real));

    // Two cursors go through the runs of all chunks, one kLookahead terms ahead of the other.
    struct Cursor {
      int64_t chunk = -1;
      Range run{0, 0};
    };
    const auto rest_of_run = [&](Cursor& cursor) DRIVEOPS_INLINE_LAMBDA {
      while (cursor.run.begin == cursor.run.end) cursor.run = run_of(++cursor.chunk, tile);
      return cursor.run.size();
    };
    Cursor current;
    Cursor ahead;
    for (int64_t gap = count > kLookahead ? kLookahead : 0; gap > 0;) {
      const int64_t size = minimum(rest_of_run(ahead), gap);
      ahead.run.begin += size;
      gap -= size;
    }
    while (count > 0) {
      int64_t size = rest_of_run(current);
      int64_t distance = 0;  // the last terms have none ahead
      if (count > kLookahead) {
        size = minimum(size, rest_of_run(ahead));
        distance = ahead.run.begin - current.run.begin;
        ahead.run.begin += size;
      }
      for (const Term *next = terms + current.run.begin, *end = next + size; next != end; ++next) {
        const Term term = *next;
        add(term, next[distance], sums + (static_cast<int64_t>(term.row) * pitch));
      }
      current.run.begin += size;
      count -= size;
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
