// Terms that are listed in chunks, and then read by tile of a result. Each chunk's task makes a stable counting sort of
// its own terms, so there is no serial scan. Read chunk by chunk, a tile's terms come in the order of their listing,
// however that was cut.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "driveops/core/arithmetic.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/memory.h"

namespace driveops::DRIVEOPS_ISA {

template <class Term>
class BinnedTerms {
 public:
  BinnedTerms(Context& context, int64_t num_chunks, int64_t num_tiles, int64_t max_terms)
      : pitch_(round_up(num_tiles + 1, kCacheLineBytes / sizeof(int64_t))),
        bounds_(context, num_chunks * pitch_),
        terms_(context, max_terms) {}

  // Keeps a chunk's terms from position `first` on. `list(emit)` calls `emit(tile, term)` for each, and is called
  // twice.
  template <class List>
  DRIVEOPS_INLINE void fill(int64_t chunk, int64_t first, const List& list) const {
    int64_t* bounds = &bounds_[chunk * pitch_];
    std::fill_n(bounds, pitch_, 0);
    const Term* place = terms_.data() + first;
    list([bounds, &place](int64_t tile, const Term&) DRIVEOPS_INLINE_LAMBDA {
      prefetch(place++);
      ++bounds[tile + 1];
    });
    for (int64_t bound = 0, pitch = pitch_; bound < pitch; ++bound) first += std::exchange(bounds[bound], first);
    list([bounds, sorted = terms_.data()](int64_t tile, const Term& term)
             DRIVEOPS_INLINE_LAMBDA { sorted[bounds[tile + 1]++] = term; });
  }

  // The same from an array.
  template <class TileOf>
  DRIVEOPS_INLINE void add(int64_t chunk, int64_t first, const Term* terms, int64_t count, const TileOf tile_of) const {
    fill(chunk, first, [=](const auto& emit) DRIVEOPS_INLINE_LAMBDA {
      for (int64_t index = 0; index < count; ++index) emit(tile_of(terms[index]), terms[index]);
    });
  }

  // Null if there are none.
  [[nodiscard]] DRIVEOPS_INLINE Term* terms() const { return terms_.data(); }

  // Where a chunk's terms for a tile are among those.
  [[nodiscard]] DRIVEOPS_INLINE Range run_of(int64_t chunk, int64_t tile) const {
    return {bounds_[(chunk * pitch_) + tile], bounds_[(chunk * pitch_) + tile + 1]};
  }

  // Calls `visit(begin, end)` with a tile's terms from each of the `chunks` in turn.
  template <class Visit>
  DRIVEOPS_INLINE void for_each(Range chunks, int64_t tile, const Visit& visit) const {
    for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) prefetch(terms() + run_of(chunk, tile).begin);
    for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      const Range run = run_of(chunk, tile);
      visit(terms() + run.begin, terms() + run.end);
    }
  }

  // How many terms all lower tiles have.
  [[nodiscard]] DRIVEOPS_INLINE int64_t count_below(int64_t num_chunks, int64_t tile) const {
    int64_t count = 0;
    for (int64_t chunk = 0; chunk < num_chunks; ++chunk) count += run_of(chunk, tile).begin - run_of(chunk, 0).begin;
    return count;
  }

 private:
  int64_t pitch_;
  Scratch<int64_t> bounds_;  // [chunk, tile + 1]
  Scratch<Term> terms_;
};

}  // namespace driveops::DRIVEOPS_ISA
