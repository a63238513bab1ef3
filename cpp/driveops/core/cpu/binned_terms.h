// Terms that are listed once, in chunks, and then read by tile of a result. Each chunk's task makes a stable counting
// sort of its own terms, so there is no pass to count them and no serial scan. Read chunk by chunk, a tile's terms come
// in the order of their listing, however that was cut.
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
      : num_tiles_(num_tiles), bounds_(context, num_chunks * (num_tiles + 1)), terms_(context, max_terms) {}

  // Keeps a chunk's terms from position `first` on. `tile_of(term)` is below `num_tiles`.
  template <class TileOf>
  DRIVEOPS_INLINE void add(int64_t chunk, int64_t first, const Term* terms, int64_t count, const TileOf tile_of) const {
    int64_t* bounds = &bounds_[chunk * (num_tiles_ + 1)];
    std::fill_n(bounds, num_tiles_ + 1, 0);
    int64_t* cursors = bounds + 1;
    Term* sorted = terms_.data();
    for (int64_t index = 0; index < count; ++index) {
      prefetch(sorted + first + index);
      ++cursors[tile_of(terms[index])];
    }
    for (int64_t bound = 0, end = num_tiles_; bound <= end; ++bound) first += std::exchange(bounds[bound], first);
    for (int64_t index = 0; index < count; ++index) sorted[cursors[tile_of(terms[index])]++] = terms[index];
  }

  // Calls `visit(begin, end)` with a tile's terms from each of the `chunks` in turn.
  template <class Visit>
  DRIVEOPS_INLINE void for_each(Range chunks, int64_t tile, const Visit& visit) const {
    const int64_t pitch = num_tiles_ + 1;
    const int64_t* bounds = bounds_.data() + tile;
    Term* terms = terms_.data();  // null if there are none
    for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) prefetch(terms + bounds[chunk * pitch]);
    for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      visit(terms + bounds[chunk * pitch], terms + bounds[(chunk * pitch) + 1]);
    }
  }

 private:
  int64_t num_tiles_;
  Scratch<int64_t> bounds_;  // [chunk, tile + 1]
  Scratch<Term> terms_;
};

}  // namespace driveops::DRIVEOPS_ISA
