// A stable sort brings each row's terms together, and the thread that owns a pack of the row sums and writes it.
// So that a crowded row holds no block up, its terms are first summed in pieces, by threads of their own.
// Pieces count from the row's first term: a row's sum does not depend on what other rows hold.
#include "driveops/core/cuda/row_tiles.cuh"
#include "driveops/core/cuda/sort.cuh"
#include "driveops/core/cuda/terms.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

// The piece from place p of the sorted list has the number p / kPieceTerms, which no other piece shares.
constexpr uint32_t kPieceTerms = 64;

template <class T, bool kGrouped, int kWidth, class Real>
__device__ __forceinline__ void add_places(const Terms& terms, const uint32_t* sorted_terms, KeySpan places,
                                           int64_t channel, Pack<Real, kWidth>& sum) {
  if (places.begin == places.end) return;
  const uint32_t group = kGrouped ? static_cast<uint32_t>(channel) / terms.group_size : 0;
#pragma unroll 1
  for (uint32_t at = places.begin; at < places.end; at += kTermsAtOnce) {
    uint32_t numbers[kTermsAtOnce];
#pragma unroll
    for (int ahead = 0; ahead < kTermsAtOnce; ++ahead)
      numbers[ahead] = sorted_terms[minimum(at + ahead, places.end - 1)];
    Pack<T, kWidth> packs[kTermsAtOnce];
    Real weights[kTermsAtOnce];
#pragma unroll
    for (int ahead = 0; ahead < kTermsAtOnce; ++ahead) {
      packs[ahead] =
          load_pack_if<kWidth>(at + ahead < places.end, terms.source<T>(terms.source_row(numbers[ahead])), channel);
      weights[ahead] = terms.weight<Real>(numbers[ahead]);
      if (kGrouped) weights[ahead] *= terms.group_weight<Real>(numbers[ahead] / terms.terms_per_group_row, group);
    }
#pragma unroll
    for (int ahead = 0; ahead < kTermsAtOnce; ++ahead)
      accumulate(sum, at + ahead < places.end ? weights[ahead] : 0, packs[ahead]);
  }
}

// A thread per piece and pack. Piece n, if there is one, holds the last of the places with that number.
template <class T, int kWidth, bool kGrouped>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    sum_pieces(Terms terms, SortedItems sorted, RealOf<T>* pieces /* [count / kPieceTerms, channels] */) {
  const int64_t num_packs = terms.num_channels / kWidth;
  const int64_t piece = thread_item() / num_packs;
  if (piece >= terms.count / kPieceTerms) return;
  const uint32_t place = (piece * kPieceTerms) + kPieceTerms - 1;
  const uint32_t row = sorted.keys[place];
  if (row == kNoKey) return;
  const KeySpan span = sorted.spans == nullptr ? sorted.span_around(place) : sorted.spans[row];
  const uint32_t begin = place - ((place - span.begin) % kPieceTerms);
  if (begin + kPieceTerms > span.end) return;
  Pack<RealOf<T>, kWidth> sum{};
  add_places<T, kGrouped>(terms, sorted.items, {begin, begin + kPieceTerms}, thread_item() % num_packs * kWidth, sum);
  store_pack(pieces + (thread_item() * kWidth), sum);
}

// Adds all terms of a row: its whole pieces, and then the rest.
template <class T, bool kGrouped, int kWidth, class Real>
__device__ __forceinline__ void add_row(const Terms& terms, const uint32_t* sorted_terms, const Real* pieces,
                                        KeySpan span, int64_t channel, Pack<Real, kWidth>& sum) {
#pragma unroll 4
  for (; span.end - span.begin >= kPieceTerms; span.begin += kPieceTerms) {
    accumulate(sum, Real{1}, load_pack<kWidth>(pieces + (span.begin / kPieceTerms * terms.num_channels) + channel));
  }
  add_places<T, kGrouped>(terms, sorted_terms, span, channel, sum);
}

// A thread per place and pack, of which those at a row's first place work. Rows without terms cost nothing.
template <class T, int kWidth>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    add_to_rows(Terms terms, SortedItems sorted, const RealOf<T>* pieces, RealOf<T>* sums /* [rows, channels] */) {
  const int64_t num_packs = terms.num_channels / kWidth;
  const int64_t place = thread_item() / num_packs;
  const uint32_t row = place < terms.count ? sorted.keys[place] : kNoKey;
  if (row == kNoKey || (place > 0 && sorted.keys[place - 1] == row)) return;
  const int64_t channel = (thread_item() - (place * num_packs)) * kWidth;
  RealOf<T>* target = sums + (row * terms.num_channels) + channel;
  Pack<RealOf<T>, kWidth> sum = load_pack<kWidth>(target);
  add_row<T, false>(terms, sorted.items, pieces, sorted.span_around(place), channel, sum);
  store_pack(target, sum);
}

// A thread per row and pack. The weights of groups take more registers.
template <class T, int kWidth, bool kGrouped>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T> - kGrouped)
    sum_rows(Terms terms, SortedItems sorted, const RealOf<T>* pieces, RowTiles<T, kWidth> tiles,
             int64_t rows_per_sample) {
  const RowTile tile = tiles.tile();
  auto* spans = reinterpret_cast<KeySpan*>(tiles.own_shared());
  if (thread_index() < tile.num_rows) {
    spans[thread_index()] = sorted.spans[(tile.batch * rows_per_sample) + tile.first_row + thread_index()];
  }
  __syncthreads();
  tiles.write(tile, [&](int row, int64_t channel) {
    Pack<RealOf<T>, kWidth> sum{};
    add_row<T, kGrouped>(terms, sorted.items, pieces, spans[row], channel, sum);
    return sum;
  });
}

// Calls `finish.template operator()<T, kWidth>(sorted, pieces)`, with a table of spans if it looks up `all_rows`.
template <class Finish>
void sort_and_sum_pieces(Context& context, const Terms& terms, DType dtype, bool packable, const TensorView& target,
                         bool all_rows, const Finish& finish) {
  const KeySort sort(context, terms.rows, terms.count, target.sizes[0] * target.sizes[2], all_rows);
  dispatch_packs(dtype, packable, [&]<class T, int kWidth>() {
    const int64_t num_pieces = terms.count / kPieceTerms;
    const Scratch<RealOf<T>> pieces(context, num_pieces * terms.num_channels);
    launch(context, terms.group_weights == nullptr ? sum_pieces<T, kWidth, false> : sum_pieces<T, kWidth, true>,
           thread_per_item(num_pieces * terms.num_channels / kWidth), terms, sort.sorted(), pieces.data());
    finish.template operator()<T, kWidth>(sort.sorted(), pieces.data());
  });
}

}  // namespace

void add_in_order(Context& context, const Terms& terms, DType dtype, bool packable, const TensorView& sums) {
  const auto add = [&]<class T, int kWidth>(const SortedItems& sorted, const RealOf<T>* pieces) {
    launch(context, add_to_rows<T, kWidth>, thread_per_item(terms.count * terms.num_channels / kWidth), terms, sorted,
           pieces, sums.as<RealOf<T>>());
  };
  sort_and_sum_pieces(context, terms, dtype, packable, sums, false, add);
}

void sum_in_order(Context& context, const Terms& terms, bool packable, const TensorView& target) {
  const auto write = [&]<class T, int kWidth>(const SortedItems& sorted, const RealOf<T>* pieces) {
    const RowTiles<T, kWidth> tiles(target, tuned("pool_tile_channels"));
    launch(context, terms.group_weights == nullptr ? sum_rows<T, kWidth, false> : sum_rows<T, kWidth, true>,
           tiles.grid(tiles.tile_rows() * sizeof(KeySpan)), terms, sorted, pieces, tiles, target.sizes[2]);
  };
  sort_and_sum_pieces(context, terms, target.dtype, packable, target, true, write);
}

}  // namespace driveops::gpu
